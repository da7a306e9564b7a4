"""Probes the files of LeRobot datasets, each once, and makes each episode a range of them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import msgspec
import numpy as np

from collate_core.jobs.inputs.applicable import check_applicable
from collate_core.jobs.inputs.meaning import in_agreement
from collate_core.jobs.inputs.pairing import steps_of
from collate_core.jobs.inputs.probing import probe_all
from collate_core.jobs.inputs.skipping import Skips, require_any
from collate_core.jobs.running.runner import Runner
from collate_core.sources.discovery import Found
from collate_core.sources.discovery.episodes import Dataset, Episode
from collate_core.sources.robots.metadata import Place
from collate_core.spec.errors import DataError
from collate_core.spec.listing import Lines, objects
from collate_core.spec.options import InputOptions
from collate_core.spec.recordings import Ids, Pieces, Recordings
from collate_core.spec.sequences import Reading, Skipped, Source, shown

_HINT = "download the dataset again, or leave the episode out with --on-error skip"


class _Run(NamedTuple):
    """An episode's rows in its Parquet file."""

    first: int
    length: int
    times: list[float] | None  # the first and the last
    tasks: list[int]


def probe_episodes(found: Found, options: InputOptions, runner: Runner, skips: Skips) -> tuple[Recordings, Lines]:
    require_any(len(found.candidates), skips)
    names, options = list(found.candidates[0].files), msgspec.structs.replace(options, key={})
    check_applicable(options, {name: {each.files[name].format for each in found.candidates} for name in names})
    episodes = [(stem, dataset, each) for stem, dataset in enumerate(found.datasets) for each in dataset.episodes]
    # An episode's rows come first, under no name.
    files = [{"": episode.rows} | each.files for (_, _, episode), each in zip(episodes, found.candidates, strict=True)]
    places = {item: at for at, item in enumerate(dict.fromkeys(item for own in files for item in own.items()))}
    readings = {"": Reading()} | {name: _reading(name, options, found.datasets[0]) for name in names}
    shelf = _Probed(probe_all([(file, readings[name]) for name, file in places], runner, skips.allowed))

    kept, pieces, columns = [], {name: list[tuple[int, int]]() for name in names}, []
    for (stem, dataset, episode), candidate, own in zip(episodes, found.candidates, files, strict=True):
        numbers = {name: places[name, file] for name, file in own.items()}
        if bad := next((each for at in numbers.values() if isinstance(each := shelf.sources[at], Skipped)), None):
            skips.add(msgspec.structs.replace(bad, id=candidate.id))
            continue
        try:
            run, videos = shelf.run(numbers[""], episode), episode.described.videos
            firsts = [
                shelf.first_frame(numbers[name], place, run, dataset.fps) if place else run.first
                for name, place in ((name, videos.get(dataset.features[name])) for name in names)
            ]
        except DataError as problem:
            skips.add(Skipped(candidate.id, f"{candidate.id}: {problem.message}"), _HINT)
            continue
        for name, first in zip(names, firsts, strict=True):
            pieces[name].append((numbers[name], first))
            if (scale := dataset.depths.get(name)) and not options.reading(name).kind:
                fields = {"depths": scale, "dtype": "float32", "units": (scale.depth_unit or "mm",)}
                shelf.sources[numbers[name]] = msgspec.structs.replace(shelf.sources[numbers[name]], **fields)
            if not videos:  # with a video, every stream keeps that one's time
                shelf.sources[numbers[name]] = msgspec.structs.replace(shelf.sources[numbers[name]], rate=dataset.fps)
        kept.append((stem, episode.described.number, run.length))
        columns.append({"task": _task(dataset, episode, run)})
    require_any(len(kept), skips)
    recordings = _recordings(np.array(kept).T, pieces, shelf.sources, found.datasets)
    recordings = replace(recordings, steps=np.min([steps_of(recordings, name, options) for name in names], axis=0))
    return recordings, replace(Lines.whole(recordings.steps), columns=objects(columns))


def _reading(name: str, options: InputOptions, dataset: Dataset) -> Reading:
    reading = options.reading(name)
    kind = reading.kind or ("array" if name in dataset.depths else None)
    return msgspec.structs.replace(reading, kind=kind, prefix=f"{name}=")


def _task(dataset: Dataset, episode: Episode, run: _Run) -> str:
    """As its rows name them, which is what LeRobot's own reader goes by."""
    known = run.tasks and all(number in dataset.tasks for number in run.tasks)
    return "; ".join([dataset.tasks[number] for number in run.tasks] if known else episode.described.tasks)


def _recordings(
    kept: np.ndarray, pieces: dict[str, list[tuple[int, int]]], probed: list[Any], datasets: Sequence[Dataset]
) -> Recordings:
    (stem, part, lengths), sources, streams = kept, list[Source](), {}
    for name, own in pieces.items():
        numbers, firsts = np.array(own).T
        used, source = np.unique(numbers, return_inverse=True)
        streams[name] = Pieces(np.arange(len(own) + 1), source + len(sources), firsts, lengths)
        in_agreement([probed[number] for number in used.tolist()], {})
        notes = datasets[0].notes if not sources else ()
        if name in datasets[0].depths and probed[used[0]].showing:
            notes += (f"{name} holds depths in {''.join(probed[used[0]].units) or 'the stored codes'}",)
        sources.append(msgspec.structs.replace(first := probed[used[0]], notes=first.notes + notes))
        sources += [probed[number] for number in used[1:].tolist()]
    return Recordings(Ids([each.id for each in datasets], stem, part), lengths, sources, streams)


class _Probed:
    """Finds episodes in probed files. Whatever disagrees with the metadata is bad data."""

    def __init__(self, sources: list[Any]) -> None:
        self.sources = sources
        self._runs, self._times = cache(self._runs_in), cache(self._times_of)

    def _runs_in(self, number: int) -> dict[int, list[_Run]]:
        runs = defaultdict(list)
        for episode, *run in self.sources[number].details["episodes"]:
            runs[episode].append(_Run(*run))
        return runs

    def _times_of(self, number: int) -> np.ndarray:
        showing = self.sources[number].showing
        return ((times := showing.times.values()) - times[0]) * showing.tick[0] / showing.tick[1]

    def run(self, number: int, episode: Episode) -> _Run:
        runs, name = self._runs(number)[episode.described.number], shown(episode.rows.path)
        if (rows := sum(run.length for run in runs)) != episode.described.length or not rows:
            raise DataError(f"{name} has {rows:,} rows of it, but the metadata says {episode.described.length:,}")
        if len(runs) > 1 or not runs[0].times:
            raise DataError(f"its rows in {name} are not together and in order, with timestamps at one rate")
        return runs[0]

    def first_frame(self, number: int, place: Place, run: _Run, fps: float) -> int:
        """The nearest, since `from_timestamp` and `timestamp` are both rounded."""
        assert run.times
        times, file = self._times(number), self.sources[number].file
        frames = len(times) if place.until is None else (place.until - place.since) * fps
        if not abs(frames - run.times[0] * fps - run.length) < 0.5:
            late = f", from the timestamp {run.times[0]:g} s on" * bool(run.times[0])
            raise DataError(f"{file} has {frames:,.0f} frames for it, but the metadata says {run.length:,}{late}")
        wanted = place.since + np.linspace(run.times[0], run.times[1], run.length)
        first = int(times.searchsorted(wanted[0] - 0.5 / fps))
        if len(found := times[first : first + run.length]) < run.length:
            raise DataError(f"{file} ends at {times[-1]:g} s, but the metadata has frames up to {wanted[-1]:g} s")
        if len(off := np.flatnonzero(~(abs(found - wanted) <= 0.5 / fps))):
            raise DataError(f"{file} has no frame at {wanted[off[0]]:g} s, where the metadata has one")
        return first
