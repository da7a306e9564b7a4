"""Writes a planned pack, or one part of it, into its staging folder."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace

import msgspec

from collate_core.jobs.fitting.fit import fit, refuse_if_counted, training_lines
from collate_core.jobs.inputs.identity import check_inputs, digest
from collate_core.jobs.inputs.skipping import Skips, with_siblings
from collate_core.jobs.reading.feed import DECODED, Kept, Supply
from collate_core.jobs.reading.kept import Spill, StoredFrames
from collate_core.jobs.reading.missing import missing_in
from collate_core.jobs.running.runner import Runner
from collate_core.jobs.writing import parts
from collate_core.jobs.writing.blueprint import Blueprint
from collate_core.jobs.writing.fill import Fill
from collate_core.jobs.writing.filling import GAPS, Written, fill_shards, forget_if_replanned, summed
from collate_core.jobs.writing.records import describe_pack, load_static, record_names, write_records
from collate_core.jobs.writing.sealing import CLOSED, close_gaps, forget_gaps_if_lost, seal
from collate_core.spec.errors import CollateError
from collate_core.spec.manifest import MANIFEST, Manifest, Shard
from collate_core.spec.options import Options
from collate_core.store.files import remove, replace_file, write_file
from collate_core.store.folder import Folder
from collate_core.store.manifest import encode_manifest
from collate_core.store.scratch import NO_FILE, scratch_file
from collate_core.store.shards import ShardFiles

_RECORDS_ALLOWANCE = 200  # bytes a sequence, for sequences.jsonl and the like


class Packing:
    def __init__(
        self,
        blueprint: Blueprint,
        to_fit: list[str],
        options: Options,
        folder: Folder,
        job: str,
        runner: Runner,
        skips: Skips,
    ) -> None:
        self.blueprint = blueprint
        self.decoded: dict[str, int] = {}
        self._to_fit, self._options, self._folder, self._job = to_fit, options, folder, job
        self._runner, self._skips, self._staging = runner, skips, folder.staging(job)
        self.source = os.path.join(self._staging, "shards")  # the folder that holds the newest shards
        self._static = load_static(options.pack)
        folder.check_free_of([span.file for span in blueprint.spans] + record_names(options.pack))

    def write_all(self, lent: int) -> Manifest:
        """`lent` is the scratch file of a fit earlier in the pipe, or NO_FILE."""
        # A frames store holds raw pictures, so those are fitted afterwards, from its own shards.
        later = self._to_fit if self._options.pack.store == "frames" and self._stored_pictures() == self._to_fit else []
        if self._options.write.finish:
            filled, shards = self._collect_parts()
        else:
            filled, shards = self._fit_and_fill([] if later else self._to_fit, lent), []
        written = self.blueprint.files(self.source)
        if bad := with_siblings(self.blueprint.listing, filled.bad):
            refuse_if_counted(self.blueprint.listing, bad, filled.bad)
            self.blueprint = self.blueprint.closing_gaps(bad)
            self.source = os.path.join(self._staging, CLOSED)
            shards = close_gaps(self.blueprint, written, self.blueprint.files(self.source), self._runner)
        elif not shards:
            shards = seal(self.blueprint, written, range(len(written.names)), filled, self._runner)
        if later:
            steps = self.blueprint.data.samples.without(self.blueprint.bad)
            self._fit(later, StoredFrames(self.blueprint.files(self.source), steps, later))
        check_inputs(self.blueprint.listing)
        files = write_records(self.blueprint, self._static, self.source)
        manifest = self._manifest(shards=shards, files=files, underflowed=filled.underflowed)
        write_file(os.path.join(self.source, MANIFEST), [encode_manifest(manifest)])
        return manifest

    def write_part(self, part: tuple[int, int]) -> Manifest:
        count, path = len(self.blueprint.spans), parts.receipt_path(self._staging, *part)
        mine = range(part[0] * count // part[1], (part[0] + 1) * count // part[1])
        self.source += f"-of-{part[1]}"
        self._folder.note_latest(self._job)
        files, receipt = self.blueprint.files(self.source), parts.read_receipt(path)
        if not (receipt and receipt.plan == self._plan_digest() and all(map(files.exists, mine))):
            remove(path)
            self._check_space(files, mine)
            parts.remember(self._staging, self.blueprint.listing, self._options)
            filled = self._fill(files, mine, None)
            receipt = parts.Receipt(
                self._plan_digest(), seal(self.blueprint, files, mine, filled, self._runner), filled
            )
            check_inputs(self.blueprint.listing)
            replace_file(path, msgspec.json.encode(receipt))
        return self._manifest(shards=receipt.shards, underflowed=receipt.filled.underflowed)

    def _fit_and_fill(self, to_fit: list[str], lent: int) -> Written:
        files = self.blueprint.files(self.source)
        handed = self._handed_over(lent, files)
        needed = 0 if self._runner.journal.earlier(GAPS) else self._check_space(files, range(len(files.names)))
        with self._spill(to_fit, needed) as spill:
            if to_fit:
                self._fit(to_fit, None, spill)
            files = self.blueprint.files(self.source)
            return self._fill(files, range(len(files.names)), spill or handed)

    def _handed_over(self, lent: int, files: ShardFiles) -> Spill | None:
        if lent == NO_FILE or self._to_fit or not os.fstat(lent).st_size:
            return None
        listing = self.blueprint.listing
        assert listing.statistics
        fitted = [name for name, statistics in listing.statistics.streams.items() if statistics.count]
        spill = Spill(listing, fitted, training_lines(listing))
        spill.descriptor = lent
        # The space that the file takes is no longer free.
        if spill.is_signed(listing) and spill.fits(lent, files.space_needed(range(len(files.names))) - spill.size):
            return spill
        os.ftruncate(lent, 0)  # the pack may need the space
        return None

    @contextlib.contextmanager
    def _spill(self, to_fit: list[str], reserved: int) -> Iterator[Spill | None]:
        """Room for the fit's pictures. If it is left from an earlier run, it has those of all the journal's units."""
        listing = self.blueprint.listing
        spill = Spill(listing, to_fit, training_lines(listing) if to_fit and not self._runner.cluster else [])
        fresh = spill.fits(self._folder.path, reserved) and not self._runner.journal.has_earlier("fit")
        with scratch_file(self._staging, wanted=spill.size > 0, create=fresh) as spill.descriptor:
            yield None if spill.descriptor == NO_FILE else spill

    def _supply(self, kept: Kept | None) -> Supply:
        return Supply(self.blueprint.listing, self._skips.allowed, bool(self._options.run.decoder), kept=kept)

    def _fit(self, names: list[str], kept: Kept | None, spill: Spill | None = None) -> None:
        listing, bad = fit(self._supply(kept), names, self._runner, self._skips, spill, self.blueprint.bad)
        self.blueprint = replace(self.blueprint, listing=listing)
        if bad and kept is None:
            self.blueprint = self.blueprint.leaving_out(bad)

    def _stored_pictures(self) -> list[str]:
        listing = self.blueprint.listing
        return [
            name
            for name in self._to_fit
            if name in self.blueprint.stored
            and listing.sequences[0].sources[name].file.format in DECODED
            and missing_in(listing, name).value is None
        ]

    def _plan_digest(self) -> str:
        listing = self.blueprint.listing
        return digest([(s.id, s.steps) for s in listing.sequences], self.blueprint.bad, listing.statistics)

    def _fill(self, files: ShardFiles, shards: range, kept: Kept | None) -> Written:
        journal, blueprint = self._runner.journal, self.blueprint
        forget_if_replanned(journal, self._plan_digest())
        forget_gaps_if_lost(journal, files)
        trials = blueprint.trials(unfitted=[] if blueprint.listing.fitted else self._to_fit)
        job = Fill(self._supply(kept), blueprint.data, files, blueprint.conversions(), trials)
        unit = "samples" if self._options.pack.store == "windows" else "steps"
        filled = fill_shards(job, shards, self._runner, self._skips, unit, blueprint.index_blocks)
        self.decoded = dict(filled.decoded)
        return filled

    def _collect_parts(self) -> tuple[Written, list[Shard]]:
        receipts = parts.collect(self._folder, self._job)
        self.source += f"-of-{len(receipts)}"
        files, shard = self.blueprint.files(self.source), 0
        forget_gaps_if_lost(self._runner.journal, files)
        plan = self._plan_digest()
        for part, receipt in enumerate(receipts):
            mine, shard = range(shard, shard + len(receipt.shards)), shard + len(receipt.shards)
            whole = self._runner.journal.earlier(GAPS) or all(map(files.exists, mine))
            if receipt.plan != plan or not whole:
                raise CollateError(
                    f"part {part}/{len(receipts)} "
                    + ("skipped other inputs than this run" if whole else "lost a shard"),
                    "run that part again; giving every part one saved listing keeps them alike",
                )
        filled = summed((receipt.filled for receipt in receipts), self.blueprint.listing, self._skips)
        return filled, [shard for receipt in receipts for shard in receipt.shards]

    def _check_space(self, files: ShardFiles, shards: range) -> int:
        needed = files.space_needed(shards)
        needed += sum(array.nbytes for array in self._static.values()) + _RECORDS_ALLOWANCE * len(self.blueprint.lines)
        self._folder.check_space(needed, self._job, alone=not self._options.write.part)
        return needed

    def _manifest(self, **found: object) -> Manifest:
        return describe_pack(self.blueprint, self._job, self._options, skipped=self._skips.items, **found)
