"""Finds and probes inputs."""

import tempfile
from typing import Unpack, cast

from msgspec.structs import replace

from collate_core.disk.journal import Journal
from collate_core.disk.scratch import open_scratch
from collate_core.jobs.inputs.annotate import annotate
from collate_core.jobs.inputs.applicable import check_applicable
from collate_core.jobs.inputs.assembling import assemble, check_guessed_axes
from collate_core.jobs.inputs.episodes import probe_episodes
from collate_core.jobs.inputs.gathering import Inputs, gather
from collate_core.jobs.inputs.given import Given
from collate_core.jobs.inputs.probing import probe_all
from collate_core.jobs.inputs.refreshing import refreshed
from collate_core.jobs.inputs.skipping import require_any
from collate_core.jobs.running.runner import Runner, open_runner
from collate_core.jobs.side_files import write_side_files
from collate_core.spec.keywords import ScanKeywords, parse_options
from collate_core.spec.listing import Lines, Listing, Spools
from collate_core.spec.progress import Progress, silent
from collate_core.spec.recordings import Recordings
from collate_core.spec.sequences import Candidate, Skipped, Source


def scan(paths: Given = None, *, progress: Progress = silent, **flags: Unpack[ScanKeywords]) -> Listing:
    """Find and probe inputs, as `collate-tool scan` does. Each flag is a keyword: `scan("clips", label_from="parent")`.

    `paths` is a file, a folder, a glob, several of those, or a listing.
    """
    options = parse_options("scan", flags)
    inputs = gather(paths, options)
    with open_runner(options.run, Journal(), progress) as runner:
        listing = list_sequences(inputs, runner, to_read=False)
    write_side_files(options, listing)
    return listing


def list_sequences(inputs: Inputs, runner: Runner, to_read: bool = True) -> Listing:
    """`to_read` says that this command goes on to read the steps."""
    found = inputs.content
    if isinstance(found, Listing):
        listing = replace(refreshed(found, runner) if found.stale else found, options=inputs.options, spooled={})
    else:
        spooled = Spools()
        if found.datasets:
            recordings, lines = probe_episodes(found, inputs.options, runner, inputs.skips)
        else:
            recordings, spooled = _probed(found.candidates, inputs, runner, to_read)
            lines = Lines.whole(recordings.steps)
        skipped = list(inputs.skips.items)
        listing = Listing(
            recordings=recordings,
            lines=lines,
            options=inputs.options,
            skipped=skipped,
            dropped=found.dropped,
            spooled=spooled,
        )
    return replace(annotate(listing, inputs.added, inputs.skips), on_error="skip" if inputs.skips.allowed else "fail")


def _probed(candidates: list[Candidate], inputs: Inputs, runner: Runner, to_read: bool) -> tuple[Recordings, Spools]:
    options, skips = inputs.options, inputs.skips
    require_any(len(candidates), skips)
    files = [pair for candidate in candidates for pair in candidate.each()]
    formats = {name: {file.format for own, file in files if own == name} for name in candidates[0].files}
    check_applicable(options, formats)
    readings = {name: options.reading(name) for name in formats}
    if not runner.cluster and any(each & {"table", "parquet"} for each in formats.values()):
        shelf = runner.started.enter_context(open_scratch(tempfile.gettempdir())) if to_read else None
        threads = max(1, runner.options.cores // len(files))
        readings = {name: replace(reading, shelf=shelf, threads=threads) for name, reading in readings.items()}
    found = iter(probe_all([(file, readings[name]) for name, file in files], runner, skips.allowed))
    ids, spooled = list[str](), Spools()
    probed, stems = {name: list[Source]() for name in readings}, {name: list[int]() for name in readings}
    for candidate in candidates:
        own = [(name, next(found)) for name, _ in candidate.each()]
        if bad := [each for _, each in own if isinstance(each, Skipped)]:
            skips.add(replace(bad[0], id=candidate.id))
            continue
        for name, source in cast(list[tuple[str, Source]], own):
            if source.spooled and not runner.resumed:  # the shelf of an earlier run is gone
                spooled[name, source.file] = source.spooled
            probed[name].append(replace(source, spooled=None) if source.spooled else source)
            stems[name].append(len(ids))
        ids.append(candidate.id)
    require_any(len(ids), skips)
    recordings = assemble(ids, probed, options, skips, stems)
    for name, reading in readings.items():
        check_guessed_axes(probed[name], reading.prefix)
    return recordings, spooled
