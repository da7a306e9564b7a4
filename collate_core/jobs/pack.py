"""The `pack` job: probe, plan, fill, and swap the finished pack into its folder."""

import os
from contextlib import nullcontext
from typing import Unpack

from msgspec.structs import replace

from collate_core.disk.files import all_there
from collate_core.disk.folder import Folder
from collate_core.disk.journal import Journal
from collate_core.disk.scratch import Scratch, open_scratch
from collate_core.jobs.encoding.code import Code, find_code
from collate_core.jobs.encoding.planning import from_parts, with_model
from collate_core.jobs.fitting.methods import choose_methods
from collate_core.jobs.inputs.difference import difference
from collate_core.jobs.inputs.gathering import Inputs, gather
from collate_core.jobs.inputs.given import Given, Piped
from collate_core.jobs.inputs.identity import digest, job_id
from collate_core.jobs.inputs.streams import settle_streams
from collate_core.jobs.reading.feed import Supply
from collate_core.jobs.reading.handover import handed_over, lend_scratch
from collate_core.jobs.report import Report, notes_on, report_on
from collate_core.jobs.running.runner import Runner, open_runner
from collate_core.jobs.scan import list_sequences
from collate_core.jobs.side_files import write_side_files
from collate_core.jobs.writing import parts
from collate_core.jobs.writing.blueprint import Blueprint
from collate_core.jobs.writing.records import describe_pack, load_static
from collate_core.jobs.writing.staging import Job, stage_pack, stage_part
from collate_core.jobs.writing.stores import draw_blueprint, size_as_video
from collate_core.jobs.writing.unit_writer import Written
from collate_core.spec import parsing
from collate_core.spec.errors import CollateError, UsageError
from collate_core.spec.keywords import PackKeywords, Path, parse_options
from collate_core.spec.listing import Listing
from collate_core.spec.manifest import MANIFEST, Manifest
from collate_core.spec.options import Options, PackOptions, RunOptions
from collate_core.spec.progress import Progress, silent
from collate_core.spec.sequences import Skipped, shown

_WEIGHTS = "the model's code is the same; its weights are not checked, so delete the pack if they have changed"
_GUESSED = "the size is an estimate: still or smooth footage takes less, and shaky or grainy footage more"
_WORTH_COMPRESSING = 100e9  # bytes
_UNTRIED = "these are the model's inputs: a dry run does not load it, so the size of what it returns is not known"


def pack(
    paths: Given = None, out: Path = "packed", *, progress: Progress = silent, **flags: Unpack[PackKeywords]
) -> Report:
    """Write a pack, as `collate-tool pack` does. Each flag is a keyword.

    pack("clips", "kinetics", resize=224, crop=224, normalize="imagenet", window=16, dtype="float16")
    """
    options, folder, job = parse_options("pack", flags), Folder(parsing.path(out)), None
    if options.write.finish and paths is None and options.pack == PackOptions():
        if (recalled := parts.recall(folder, options)) is None:
            return _already_finished(folder, options)
        job, paths, options = recalled
    options.pack.check()
    # A job that was recalled names its model too, but finishing never runs that.
    code = find_code(options.pack.encode, flags["encode"]) if options.pack.encode and not job else None
    writes_all = not (options.write.dry_run or options.write.part or options.write.finish)
    with open_scratch(folder.path) if writes_all and not code else nullcontext() as scratch:
        if scratch and isinstance(paths, Piped):
            lend_scratch(paths.file, scratch)
        inputs = gather(paths, options, folder.path)
        job = job or (digest(job_id(inputs, options), code.digest) if code else job_id(inputs, options))
        if options.write.dry_run:
            return _dry_run(inputs, options, job, folder, progress)
        with folder.locked(options.write.part):
            if (finished := folder.finished()) and finished.job == job and all_there(folder.path, finished.all_files):
                return _unchanged(folder, finished, inputs, options, progress)
            if finished and finished.job != job and not options.write.overwrite:
                cause = difference(folder, finished, inputs, options)
                raise CollateError(
                    f"{shown(folder.path)} holds a finished pack of another job: {cause}",
                    "add --overwrite to replace it, or choose another -o",
                )
            return _write(inputs, options, job, folder, scratch, code, progress)


def _write(
    inputs: Inputs,
    options: Options,
    id: str,
    folder: Folder,
    scratch: Scratch | None,
    code: Code | None,
    progress: Progress,
) -> Report:
    part = options.write.part
    journal = Journal(parts.journal_path(folder, id, part))
    # Finishing computes nothing, so it may run where there is no GPU.
    run = replace(options.run, device="cpu", ray=None) if options.write.finish else _decoding(options)
    with folder.tidied(id, part is None), open_runner(run, journal, progress) as runner:
        blueprint, to_fit = _plan(inputs, options, runner)
        job = Job(id, options, folder, runner, inputs.skips, scratch, load_static(options.pack, blueprint.listing))
        notes, fitted = _notes(blueprint, options), bool(to_fit)
        if options.pack.encode and options.write.finish:
            blueprint = from_parts(blueprint, job)
        elif code:
            blueprint, to_fit = with_model(blueprint, to_fit, job, code), []
        kept = handed_over(scratch, blueprint.listing) if scratch and not runner.cluster else None
        staged = stage_part(blueprint, part, job) if part else stage_pack(blueprint, to_fit, job, kept)
        # Before the manifest appears, so that Make never finds it without them.
        _write_side_files(blueprint.listing, fitted, staged.manifest, options)
    if not part:
        folder.swap_in(staged.manifest, staged.source, options.write.overwrite)
    known = {"notes": notes, "resumed": runner.resumed, "decoded": staged.decoded}
    return report_on(staged.manifest, "part" if part else "written", folder.path, **known)


def _decoding(options: Options) -> RunOptions:
    """With a model, the device is torch's and the CPU decodes. A cluster has still to know that it needs GPUs."""
    return replace(options.run, device="cpu") if options.pack.encode and not options.run.ray else options.run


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
            write_side_files(options, None, manifest.statistics)
            os.utime(os.path.join(folder.path, MANIFEST))
    return report_on(manifest, "unchanged", folder.path)


def _plan(inputs: Inputs, options: Options, runner: Runner) -> tuple[Blueprint, list[str]]:
    listing, to_fit = choose_methods(
        settle_streams(list_sequences(inputs, runner)), options.normalize, None, inputs.skips
    )
    if to_fit and (options.write.part or options.write.finish):
        raise UsageError(
            "--part and --finish cannot fit statistics: each part would read all of the data",
            "fit once with `normalize --listing-out FILE`, and give that listing, or --stats, to every part",
        )
    if options.files.stats_out and not listing.statistics:
        raise UsageError("--stats-out has nothing to save", "add --normalize, or drop it")
    # --dtype is for what a model returns, and not for what it is given.
    return draw_blueprint(listing, replace(options.pack, dtype={}) if options.pack.encode else options.pack), to_fit


def _unchanged(folder: Folder, manifest: Manifest, inputs: Inputs, options: Options, progress: Progress) -> Report:
    if (bad := _bad_data(manifest)) and not inputs.skips.allowed and not inputs.skips.items:
        inputs.skips.add(bad[0])  # what was skipped then is an error now
    if options.write.part:
        folder.note_latest(manifest.job)
    if options.files.listing_out:
        with open_runner(_decoding(options), Journal(), progress) as runner:
            blueprint, to_fit = _plan(inputs, options, runner)
        _write_side_files(blueprint.listing, bool(to_fit), manifest, options)
    write_side_files(options, None, manifest.statistics)
    os.utime(os.path.join(folder.path, MANIFEST))
    return report_on(manifest, "unchanged", folder.path, notes=[_WEIGHTS] * bool(manifest.encoded))


def _bad_data(manifest: Manifest) -> list[Skipped]:
    return [item for item in manifest.skipped if item.kind != "short"]


def _write_side_files(listing: Listing, fitted: bool, manifest: Manifest, options: Options) -> None:
    if bad := {item.id for item in _bad_data(manifest)} - {item.id for item in listing.skipped}:
        listing = listing.without([line for line, id in enumerate(listing.ids()) if id in bad])
    changes = {"statistics": manifest.statistics, "fitted": listing.fitted or fitted, "skipped": _bad_data(manifest)}
    write_side_files(options, replace(listing, **changes))


def _dry_run(inputs: Inputs, options: Options, job: str, folder: Folder, progress: Progress) -> Report:
    with open_runner(_decoding(options), Journal(), progress) as runner:
        blueprint, _ = _plan(inputs, options, runner)
    static, files = load_static(options.pack, blueprint.listing), blueprint.files(folder.path)
    size = files.size + sum(a.nbytes for a in static.values())
    manifest = describe_pack(blueprint, job, options, inputs.skips.items, Written(), [])
    if options.pack.encode:
        return report_on(manifest, "planned", folder.path, notes=[_UNTRIED, *_notes(blueprint, options)])
    notes = _notes(blueprint, options) + [_GUESSED] * bool(manifest.video)
    return report_on(manifest, "planned", folder.path, notes=notes, shards=len(files.names), bytes=size)


def _notes(blueprint: Blueprint, options: Options) -> list[str]:
    notes, listing = notes_on(blueprint.listing) + blueprint.notes(), blueprint.listing
    if options.pack.encode:
        return notes_on(listing)
    if blueprint.files("").size > _WORTH_COMPRESSING and (advice := size_as_video(blueprint)):
        notes.append(advice)
    untrusted = options.run.device != "cpu" and not options.run.decoder
    if untrusted and Supply(listing, False, True).suits_nvdec() and not Supply(listing, False, False).suits_nvdec():
        notes.append("the CPU decodes the video, since the GPU's decoder hides damage; --decoder nvdec trusts that one")
    return notes
