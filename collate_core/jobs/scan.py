"""Finds and probes inputs."""

from typing import Unpack, cast

from msgspec.structs import replace

from collate_core.disk.journal import Journal
from collate_core.jobs.inputs.annotate import annotate
from collate_core.jobs.inputs.applicable import check_applicable
from collate_core.jobs.inputs.assembling import assemble, check_guessed_axes, require_any
from collate_core.jobs.inputs.episodes import probe_episodes
from collate_core.jobs.inputs.gathering import Given, Inputs, gather
from collate_core.jobs.inputs.probing import probe_all
from collate_core.jobs.inputs.refreshing import refreshed
from collate_core.jobs.running.runner import Runner, open_runner
from collate_core.jobs.side_files import write_side_files
from collate_core.spec.keywords import ScanKeywords
from collate_core.spec.listing import Lines, Listing
from collate_core.spec.options import parse_options
from collate_core.spec.progress import Progress, silent
from collate_core.spec.recordings import Recordings
from collate_core.spec.sequences import Candidate, Skipped, Source


def scan(paths: Given = None, *, progress: Progress = silent, **flags: Unpack[ScanKeywords]) -> Listing:
    """Find and probe inputs, as `collate-tool scan` does. Each flag is a keyword: `scan("clips", label_from="parent")`.

    `paths` is a file, a folder, a glob, several of those, or a listing.
    """
    options = parse_options("scan", flags)
    inputs = gather(paths, options)
    with open_runner(options.run, Journal(None), progress) as runner:
        listing = list_sequences(inputs, runner)
    write_side_files(options, listing)
    return listing


def list_sequences(inputs: Inputs, runner: Runner) -> Listing:
    found = inputs.content
    if isinstance(found, Listing):
        listing = replace(refreshed(found, runner) if found.stale else found, options=inputs.options)
    else:
        if found.datasets:
            recordings, lines = probe_episodes(found, inputs.options, runner, inputs.skips)
        else:
            lines = Lines.whole((recordings := _probed(found.candidates, inputs, runner)).steps)
        skipped = list(inputs.skips.items)
        listing = Listing(
            recordings=recordings, lines=lines, options=inputs.options, skipped=skipped, dropped=found.dropped
        )
    return replace(annotate(listing, inputs.added, inputs.skips), on_error="skip" if inputs.skips.allowed else "fail")


def _probed(candidates: list[Candidate], inputs: Inputs, runner: Runner) -> Recordings:
    options, skips = inputs.options, inputs.skips
    require_any(len(candidates), skips)
    readings = {name: options.reading(name) for name in candidates[0].files}
    check_applicable(options, {name: {each.files[name].format for each in candidates} for name in readings})
    wanted = [(each.files[name], reading) for each in candidates for name, reading in readings.items()]
    found = iter(probe_all(wanted, runner, skips.allowed))
    ids, probed = [], {name: list[Source]() for name in readings}
    for candidate, own in zip(candidates, zip(*[found] * len(readings), strict=True), strict=True):
        if bad := [each for each in own if isinstance(each, Skipped)]:
            skips.add(replace(bad[0], id=candidate.id))
            continue
        ids.append(candidate.id)
        for group, source in zip(probed.values(), own, strict=True):
            group.append(cast(Source, source))
    require_any(len(ids), skips)
    recordings = assemble(ids, probed, options, skips)
    for name, reading in readings.items():
        check_guessed_axes(probed[name], reading.prefix)
    return recordings
