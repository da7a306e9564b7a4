"""Finds and probes inputs."""

import re
from collections.abc import Iterable
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from collate_core import sources
from collate_core.jobs.inputs.annotate import annotate
from collate_core.jobs.inputs.applicable import check_applicable, check_stream_names
from collate_core.jobs.inputs.gathering import Given, Inputs, gather
from collate_core.jobs.reading.feed import DECODED, raise_blaming
from collate_core.jobs.running.runner import Runner, Stage, open_runner
from collate_core.jobs.side_files import write_side_files
from collate_core.spec import limits
from collate_core.spec.errors import SKIP_HINT, CollateError, DataError, UsageError
from collate_core.spec.listing import Listing
from collate_core.spec.options import parse_options
from collate_core.spec.progress import Progress, silent
from collate_core.spec.sequences import Candidate, Reading, Sequence, Skipped, Source
from collate_core.store.journal import Journal
from collate_core.system import pulse

_WANTED_TASKS, _LARGEST_TASK = 64, 256
_SUGGESTED_FLAG = re.compile(r"(example|as in) --(axes|key) ")


def scan(paths: Given = None, *, progress: Progress = silent, **flags: Any) -> Listing:
    """Find and probe inputs, as `collate-tool scan` does. Each flag is a keyword: `scan("clips", label_from="parent")`.

    `paths` is a file, a folder, a glob, several of those, or a listing.
    """
    options = parse_options("scan", flags)
    inputs = gather(paths, options)
    with open_runner(options.run, Journal(None), progress) as runner:
        listing = list_sequences(inputs, runner)
    write_side_files(listing, options)
    return listing


def list_sequences(inputs: Inputs, runner: Runner) -> Listing:
    skips, found = inputs.skips, inputs.content
    on_error = "skip" if skips.allowed else "fail"
    if isinstance(found, Listing):
        check_stream_names(inputs.options, found.sequences[0].sources)
        return replace(found, on_error=on_error)
    streams = found.candidates[0].files if found.candidates else inputs.options.stream
    check_applicable(inputs.options, {name: {each.files[name].format for each in found.candidates} for name in streams})
    sequences: list[Sequence] = []
    for probed in probe_all(
        found.candidates, {name: inputs.options.reading(name) for name in streams}, runner, skips.allowed
    ):
        sequences += probed.sequences
        limits.enforce("the job", len(sequences), limits.SEQUENCES, "sequences", "divide it", CollateError)
        for item in probed.skipped:
            skips.add(item)
    if not sequences:
        raise CollateError(f"every input has bad data. The first: {skips.items[0].reason}", "mend or replace them")
    for name in streams:
        _check_guessed_axes([sequence.sources[name] for sequence in sequences], f"{name}=" * (len(streams) > 1))
    skips.sequences = len(sequences) + len(skips.items)
    listing = Listing(sequences=sequences, options=inputs.options, skipped=list(skips.items), dropped=found.dropped)
    return replace(annotate(listing, inputs.options), on_error=on_error)


class Probed(Struct):
    sequences: list[Sequence]
    skipped: list[Skipped]


def probe_all(
    candidates: list[Candidate], readings: dict[str, Reading], runner: Runner, skip: bool
) -> Iterable[Probed]:
    size = min(max(1, len(candidates) // _WANTED_TASKS), _LARGEST_TASK)
    batches = [candidates[start : start + size] for start in range(0, len(candidates), size)]
    sources.preload({file.format for candidate in candidates for file in candidate.files.values()})
    stage = Stage("probe", "Probing", "files", dict(enumerate(map(len, batches))))
    results = dict(runner.run(stage, partial(_Prober, batches, readings, skip), Probed))
    return [results[task] for task in range(len(batches))]


class _Prober:
    def __init__(self, batches: list[list[Candidate]], readings: dict[str, Reading], skip: bool) -> None:
        self._batches, self._readings, self._skip = batches, readings, skip

    def __call__(self, task: int, broken: dict[int, str]) -> Probed:
        probed = Probed([], [])
        for number, candidate in enumerate(self._batches[task]):
            try:
                probed.sequences += self._probe(candidate, number, broken.get(number))
            except DataError as error:
                if not self._skip:
                    raise
                probed.skipped.append(Skipped(candidate.id, error.message))
        return probed

    def _probe(self, candidate: Candidate, number: int, crash: str | None) -> list[Sequence]:
        if crash:
            raise DataError(f"{' or '.join(map(str, candidate.files.values()))} {crash}", SKIP_HINT)
        found = {}
        for name, file in candidate.files.items():
            pulse.hold(number, file.format in DECODED)
            try:
                found[name] = sources.probe(file, self._readings[name])
            except Exception as error:
                if isinstance(error, CollateError) and len(candidate.files) > 1:
                    error.hint = _SUGGESTED_FLAG.sub(rf"\g<0>{name}=", error.hint)
                raise_blaming(file, error)
        first, *others = found.values()
        for other in others:
            for what, mine, theirs in (
                ("sequences", len(other), len(first)),
                ("steps", other[0].steps, first[0].steps),
            ):
                if mine != theirs:
                    raise DataError(
                        f"{candidate.id}: {other[0].file} has {mine} {what}, but {first[0].file} has {theirs}",
                        f"the streams of a sequence must be equally long: {_length_hint(found)}",
                    )
        return [
            Sequence(
                id=candidate.id if source.index is None else f"{candidate.id}#{source.index}",
                steps=source.steps,
                sources={name: group[position] for name, group in found.items()},
            )
            for position, source in enumerate(first)
        ]


def _length_hint(found: dict[str, list[Source]]) -> str:
    lengths = {group[0].steps for group in found.values()}
    for name, (source, *_) in found.items():
        if source.guessed and source.shape[0] in lengths:
            return f"if the columns of {source.file} are its steps, add --axes {name}=CT"
    return "mend it, or use --on-error skip"


def _check_guessed_axes(group: list[Source], prefix: str) -> None:
    if all(source.guessed and source.shape[0] > source.steps for source in group):
        raise UsageError(
            f"{group[0].file} has shape ({group[0].steps}, {group[0].shape[0]}), and every input is wider than it is "
            "long, so it is not clear which axis is time",
            f"add --axes {prefix}TC if rows are steps, or --axes {prefix}CT if columns are",
        )
