"""Writes a planned pack, or one part of it, into its staging folder."""

import os
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np

from collate_core.disk.files import remove, replace_file, write_file
from collate_core.disk.folder import Folder
from collate_core.disk.manifest import encode_manifest
from collate_core.disk.scratch import Scratch
from collate_core.disk.shards import ShardFiles
from collate_core.jobs.fitting.fit import fit, refuse_if_counted
from collate_core.jobs.inputs.gathering import check_files
from collate_core.jobs.inputs.identity import digest
from collate_core.jobs.inputs.skipping import Skips, with_siblings
from collate_core.jobs.reading.feed import Supply
from collate_core.jobs.reading.kept import Kept
from collate_core.jobs.running.runner import Runner
from collate_core.jobs.writing import parts
from collate_core.jobs.writing.blueprint import Blueprint
from collate_core.jobs.writing.records import describe_pack, write_records
from collate_core.jobs.writing.sealing import CLOSED, close_gaps, forget_gaps_if_lost, seal
from collate_core.jobs.writing.shard_writer import GAPS, forget_if_replanned, summed
from collate_core.jobs.writing.stores import size_as_video
from collate_core.jobs.writing.unit_writer import WriteJob, Written
from collate_core.plan.rows import SurvivingRows
from collate_core.spec.errors import CollateError
from collate_core.spec.manifest import FORMAT, INDEX, MANIFEST, SEQUENCES, STATIC, TIMES, Manifest
from collate_core.spec.options import Options
from collate_core.system import quotas

_RECORDS_ALLOWANCE = 200  # bytes a sequence, for sequences.jsonl and the like


@dataclass(frozen=True)
class Job:
    id: str
    options: Options
    folder: Folder
    runner: Runner
    skips: Skips
    scratch: Scratch | None
    static: dict[str, np.ndarray]

    def place(self, name: str) -> str:
        return os.path.join(self.folder.staging(self.id), name)

    def supply(self, blueprint: Blueprint, kept: Kept | None) -> Supply:
        return Supply(blueprint.listing, self.skips.allowed, bool(self.options.run.decoder), kept=kept)


class Staged(NamedTuple):
    manifest: Manifest
    source: str  # the folder that holds the files
    decoded: dict[str, int]


def stage_pack(blueprint: Blueprint, to_fit: list[str], job: Job, kept: Kept | None) -> Staged:
    """`kept` has the steps that a fit earlier in the pipe has handed over."""
    _check_names(blueprint, job)
    later = to_fit if to_fit and blueprint.fitted_afterwards(to_fit) else []
    if job.options.write.finish:
        files, written = _collect_parts(blueprint, job)
    else:
        blueprint, files, written = _fit_and_write(blueprint, [] if later else to_fit, later, job, kept)
    if bad := with_siblings(blueprint.listing, written.bad):
        refuse_if_counted(blueprint.listing, bad, written.bad)
        blueprint = blueprint.closing_gaps(bad)
    if isinstance(blueprint.data, SurvivingRows):
        written.shards = close_gaps(blueprint, files, files := blueprint.files(job.place(CLOSED)), job.runner)
    elif not written.shards:
        written.shards = seal(blueprint, files, range(len(files.names)), written, job.runner)
    if later:
        supply = job.supply(blueprint, blueprint.kept(files, later))
        blueprint = replace(blueprint, listing=fit(supply, later, job.runner, job.skips, bad=blueprint.bad)[0])
    check_files(blueprint.listing)
    records = write_records(blueprint, job.static, files.folder)
    manifest = describe_pack(blueprint, job.id, job.options, job.skips.items, written, records)
    if encoded := blueprint.spreads(files, written):
        manifest = msgspec.structs.replace(manifest, format=FORMAT, encoded=encoded)
    write_file(os.path.join(files.folder, MANIFEST), [encode_manifest(manifest)])
    return Staged(manifest, files.folder, {} if job.options.write.finish else dict(written.decoded))


def stage_part(blueprint: Blueprint, part: tuple[int, int], job: Job) -> Staged:
    _check_names(blueprint, job)
    job.folder.note_latest(job.id)
    mine, path, decoded = _shards_of(blueprint, *part), parts.receipt_path(job.place(""), *part), dict[str, int]()
    files = blueprint.files(job.place(f"shards-of-{part[1]}"))
    receipt = parts.read_receipt(path)
    plan = plan_digest(blueprint)
    if not (receipt and receipt.plan == plan and all(map(files.exists, mine))):
        remove(path)
        job.folder.check_space(
            _space_needed(blueprint, files, mine, job), job.id, False, partial(size_as_video, blueprint)
        )
        parts.remember(job.place(""), blueprint.listing, job.options)
        written = _write(blueprint, files, mine, [], job, None)
        written.shards = written.shards or seal(blueprint, files, mine, written, job.runner)
        receipt, decoded = parts.Receipt(plan, written), written.decoded
        check_files(blueprint.listing)
        replace_file(path, msgspec.json.encode(receipt))
    manifest = describe_pack(blueprint, job.id, job.options, job.skips.items, receipt.written, [])
    return Staged(manifest, files.folder, dict(decoded))


def _shards_of(blueprint: Blueprint, part: int, parts: int) -> range:
    return range(part * len(blueprint.spans) // parts, (part + 1) * len(blueprint.spans) // parts)


def _check_names(blueprint: Blueprint, job: Job) -> None:
    records = [
        SEQUENCES,
        *[TIMES] * bool(blueprint.listing.clocks),
        *[STATIC] * bool(job.static),
        *[INDEX] * blueprint.raw,
    ]
    job.folder.check_free_of([span.file for span in blueprint.spans] + records)


def _fit_and_write(
    blueprint: Blueprint, now: list[str], later: list[str], job: Job, kept: Kept | None
) -> tuple[Blueprint, ShardFiles, Written]:
    files = blueprint.files(job.place("shards"))
    needed = 0 if job.runner.journal.earlier(GAPS) else _space_needed(blueprint, files, range(len(files.names)), job)
    if job.scratch and 2 * job.scratch.size > quotas.free_bytes(job.folder.path) + job.scratch.size - needed:
        job.scratch.clear()  # the pack may need the space
        kept = None
    job.folder.check_space(needed, job.id, True, partial(size_as_video, blueprint))
    if now:
        # Tables that probing has parsed need no second copy.
        parsed = len(blueprint.listing.spooled) == len(blueprint.listing.recordings.sources)
        scratch = job.scratch if blueprint.keeps_steps and not parsed else None
        listing, bad, kept = fit(job.supply(blueprint, None), now, job.runner, job.skips, scratch, needed)
        blueprint = replace(blueprint, listing=listing).leaving_out(bad)
        files = blueprint.files(files.folder)
    return blueprint, files, _write(blueprint, files, range(len(files.names)), later, job, kept)


def _write(
    blueprint: Blueprint, files: ShardFiles, shards: range, unfitted: list[str], job: Job, kept: Kept | None
) -> Written:
    forget_if_replanned(job.runner.journal, plan_digest(blueprint))
    forget_gaps_if_lost(job.runner.journal, files)
    work = WriteJob(job.supply(blueprint, kept), blueprint.data, files, blueprint.recipes(unfitted))
    return blueprint.fill(work, shards, job.runner, job.skips)


def _collect_parts(blueprint: Blueprint, job: Job) -> tuple[ShardFiles, Written]:
    receipts, journal = parts.collect(job.folder, job.id), job.runner.journal
    files, plan = blueprint.files(job.place(f"shards-of-{len(receipts)}")), plan_digest(blueprint)
    forget_gaps_if_lost(journal, files)
    for part, receipt in enumerate(receipts):
        mine = _shards_of(blueprint, part, len(receipts))
        if receipt.plan != plan or not (journal.earlier(GAPS) or all(map(files.exists, mine))):
            raise CollateError(
                f"part {part}/{len(receipts)} "
                + ("lost a shard" if receipt.plan == plan else "skipped other inputs than this run"),
                "run that part again; giving every part one saved listing keeps them alike",
            )
    return files, summed((receipt.written for receipt in receipts), blueprint.listing, job.skips)


def plan_digest(blueprint: Blueprint) -> str:
    listing = blueprint.listing
    lengths = (listing.lines.end - listing.lines.begin).astype(np.int64).tobytes()
    return digest(lengths, [item.id for item in listing.skipped], blueprint.bad, listing.statistics)


def _space_needed(blueprint: Blueprint, files: ShardFiles, shards: range, job: Job) -> int:
    records = sum(array.nbytes for array in job.static.values()) + _RECORDS_ALLOWANCE * len(blueprint.lines)
    return files.space_needed(shards) + records
