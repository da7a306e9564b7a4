"""The `pack` job: probe, plan, fill, and swap the finished pack into its folder."""

import os
from contextlib import nullcontext
from typing import Any

from msgspec.structs import replace

from collate_core.jobs.fitting.methods import choose_methods
from collate_core.jobs.inputs.difference import difference
from collate_core.jobs.inputs.gathering import Given, Inputs, Path, Piped, gather
from collate_core.jobs.inputs.identity import job_id
from collate_core.jobs.inputs.skipping import BAD_DATA
from collate_core.jobs.inputs.streams import settle_streams
from collate_core.jobs.reading.feed import Supply
from collate_core.jobs.reading.handover import lend_scratch
from collate_core.jobs.report import Report, notes_on, report_on
from collate_core.jobs.running.runner import Runner, open_runner
from collate_core.jobs.scan import list_sequences
from collate_core.jobs.side_files import write_side_files
from collate_core.jobs.writing import parts
from collate_core.jobs.writing.blueprint import Blueprint, draw_blueprint
from collate_core.jobs.writing.packing import Packing
from collate_core.jobs.writing.records import describe_pack, load_static
from collate_core.spec import parsing
from collate_core.spec.errors import CollateError, UsageError
from collate_core.spec.listing import Listing
from collate_core.spec.manifest import MANIFEST, Manifest
from collate_core.spec.options import Options, PackOptions, parse_options
from collate_core.spec.progress import Progress, silent
from collate_core.spec.sequences import shown
from collate_core.store.folder import Folder
from collate_core.store.journal import Journal
from collate_core.store.scratch import NO_FILE

_REPEATS_WORTH_A_NOTE = 4


def pack(paths: Given = None, out: Path = "packed", *, progress: Progress = silent, **flags: Any) -> Report:
    """Write a pack, as `collate-tool pack` does. Each flag is a keyword.

    pack("clips", "kinetics", resize=224, crop=224, normalize="imagenet", window=16, dtype="float16")
    """
    options, folder, job = parse_options("pack", flags), Folder(parsing.path(out)), None
    if options.write.finish and paths is None and options.pack == PackOptions():
        if (recalled := parts.recall(folder, options)) is None:
            return _already_finished(folder, options)
        job, paths, options = recalled
    options.pack.check()
    fills_all = not (options.write.dry_run or options.write.part or options.write.finish)
    lending = lend_scratch(paths.file, folder.path) if fills_all and isinstance(paths, Piped) else nullcontext(NO_FILE)
    with lending as lent:
        inputs = gather(paths, options, folder.path)
        return _pack(inputs, options, job or job_id(inputs, options), folder, lent, progress)


def _pack(inputs: Inputs, options: Options, job: str, folder: Folder, lent: int, progress: Progress) -> Report:
    if options.write.dry_run:
        with open_runner(options.run, Journal(None), progress) as runner:
            blueprint, _ = _plan(inputs, options, runner)
        return _planned(blueprint, inputs, options, job, folder)

    with folder.locked(options.write.part):
        finished = folder.finished()
        if finished and finished.job == job and folder.is_whole(finished):
            if options.write.part:
                folder.note_latest(job)
            return _unchanged(folder, finished, inputs, options, progress)
        if finished and finished.job != job and not options.write.overwrite:
            cause = difference(folder, finished, inputs, options)
            raise CollateError(
                f"{shown(folder.path)} holds a finished pack of another job: {cause}",
                "add --overwrite to replace it, or choose another -o",
            )
        journal = Journal(parts.journal_path(folder, job, options.write.part))
        # Finishing computes nothing, so it may run where there is no GPU.
        run = replace(options.run, device="cpu", ray=None) if options.write.finish else options.run
        with folder.tidied(job, options.write.part is None), open_runner(run, journal, progress) as runner:
            blueprint, to_fit = _plan(inputs, options, runner)
            packing = Packing(blueprint, to_fit, options, folder, job, runner, inputs.skips)
            manifest = packing.write_part(options.write.part) if options.write.part else packing.write_all(lent)
            # Before the manifest appears, so that Make never finds it without them.
            _write_side_files(blueprint.listing, bool(to_fit), manifest, options)
        if not options.write.part:
            folder.swap_in(manifest, packing.source, options.write.overwrite)
    known = {
        "notes": _notes(blueprint) + _nvdec_note(blueprint, options),
        "resumed": runner.resumed,
        "decoded": packing.decoded,
    }
    return report_on(manifest, "part" if options.write.part else "written", folder.path, **known)


def _already_finished(folder: Folder, options: Options) -> Report:
    with folder.locked():
        if (manifest := folder.finished()) is None:
            raise parts.none_finished(folder)
        if options.files.listing_out:
            raise UsageError(
                f"{shown(folder.path)} is already finished, and a pack does not keep its listing",
                "give --listing-out with the job's inputs and flags",
            )
        if not options.write.dry_run:
            write_side_files(Listing(statistics=manifest.statistics), options)
            os.utime(os.path.join(folder.path, MANIFEST))
    return report_on(manifest, "unchanged", folder.path)


def _plan(inputs: Inputs, options: Options, runner: Runner) -> tuple[Blueprint, list[str]]:
    listing, to_fit = choose_methods(settle_streams(list_sequences(inputs, runner)), options.normalize, None)
    if to_fit and (options.write.part or options.write.finish):
        raise UsageError(
            "--part and --finish cannot fit statistics: each part would read all of the data",
            "fit once with `normalize --listing-out FILE`, and give that listing, or --stats, to every part",
        )
    if options.files.stats_out and not listing.statistics:
        raise UsageError("--stats-out has nothing to save", "add --normalize, or drop it")
    return draw_blueprint(listing, options.pack), to_fit


def _unchanged(folder: Folder, manifest: Manifest, inputs: Inputs, options: Options, progress: Progress) -> Report:
    if BAD_DATA in manifest.dropped and not inputs.skips.allowed and not inputs.skips.items:
        inputs.skips.add(manifest.skipped[0])  # what was skipped then is an error now
    listing, to_fit = Listing(), list[str]()
    if options.files.listing_out:
        with open_runner(options.run, Journal(None), progress) as runner:
            blueprint, to_fit = _plan(inputs, options, runner)
        listing = blueprint.listing
    _write_side_files(listing, bool(to_fit), manifest, options)
    os.utime(os.path.join(folder.path, MANIFEST))
    return report_on(manifest, "unchanged", folder.path)


def _write_side_files(listing: Listing, fitted: bool, manifest: Manifest, options: Options) -> None:
    skipped = manifest.skipped[: manifest.dropped.get(BAD_DATA, 0)]
    bad = {item.id for item in skipped} - {item.id for item in listing.skipped}
    sound = [sequence for sequence in listing.sequences if sequence.id not in bad]
    changes = {"statistics": manifest.statistics, "fitted": listing.fitted or fitted, "skipped": skipped}
    write_side_files(replace(listing, sequences=sound, **changes), options)


def _planned(blueprint: Blueprint, inputs: Inputs, options: Options, job: str, folder: Folder) -> Report:
    static, files = load_static(options.pack), blueprint.files(folder.path)
    size = sum(files.layout(shard).size for shard in range(len(files.names))) + sum(a.nbytes for a in static.values())
    manifest = describe_pack(blueprint, job, options, skipped=inputs.skips.items)
    return report_on(manifest, "planned", folder.path, notes=_notes(blueprint), shards=len(files.names), bytes=size)


def _nvdec_note(blueprint: Blueprint, options: Options) -> list[str]:
    if options.run.device == "cpu" or options.run.decoder:
        return []
    if (
        Supply(blueprint.listing, False, False).suits_nvdec()
        or not Supply(blueprint.listing, False, True).suits_nvdec()
    ):
        return []
    return ["the CPU decoded the video, since the GPU's decoder hides damage; --decoder nvdec is faster on sound files"]


def _notes(blueprint: Blueprint) -> list[str]:
    notes, samples = notes_on(blueprint.listing), blueprint.samples
    streams = {take.stream for take in samples.windows.takes.values()}
    stored = int(samples.count.sum()) * sum(take.length for take in samples.windows.takes.values())
    repeats = stored / (len(streams) * int(samples.steps([]).count.sum()))
    if blueprint.options.store == "windows" and repeats > _REPEATS_WORTH_A_NOTE:
        notes.append(f"these windows store each step {repeats:.0f} times; --store frames stores it once")
    return notes
