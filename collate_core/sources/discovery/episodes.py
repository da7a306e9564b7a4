"""Finds the episodes of LeRobot datasets, and the files that hold their streams."""

import os
import re
from collections import Counter
from collections.abc import Collection
from functools import cache

from msgspec import Struct

from collate_core.sources.discovery.kinds import Input
from collate_core.sources.discovery.locations import measure
from collate_core.sources.lists.entries import Entry
from collate_core.sources.lists.matching import Matcher
from collate_core.sources.robots.metadata import TIMESTAMP, Described, Info, read_episodes, read_info, read_tasks
from collate_core.sources.suffixes import DATASET_INFO
from collate_core.spec import limits, parsing
from collate_core.spec.dtypes import SAFETENSORS_CODES
from collate_core.spec.errors import CollateError, DataError, UsageError
from collate_core.spec.options import InputOptions, for_stream
from collate_core.spec.sequences import LONE_STREAM, Candidate, DepthScale, Dropped, Format, Location, Skipped, shown

_INDICES = (TIMESTAMP, "frame_index", "episode_index", "index", "task_index")
_Inputs = dict[str, dict[str, Input]]  # by id and stream
ABSENT_HINT = "download it, choose the episodes that are there with --list, or use --on-error skip"


class Episode(Struct, frozen=True, gc=False):
    """What the metadata says of a candidate."""

    described: Described
    rows: Location  # its file's timestamps and indices


class Dataset(Struct, frozen=True):
    id: str
    fps: float
    features: dict[str, str]  # by stream
    depths: dict[str, DepthScale | None]  # the streams that are arrays by default, although stored as pictures
    tasks: dict[int, str]
    notes: tuple[str, ...]
    episodes: list[Episode]  # one for each of its candidates


def find_episodes(
    inputs: _Inputs, options: InputOptions, lists: list[list[Entry]], taken: Collection[str], dropped: Counter[str]
) -> tuple[list[Dataset], list[Candidate], list[Skipped]]:
    """Of a dataset's features, only those `taken` are streams, if any are."""
    datasets, candidates, skipped, located = list[Dataset](), [], [], cache(_located)
    matcher = Matcher(inputs, options.root or os.getcwd())
    listed = {match[:2] for entries in lists for matches in matcher.every_match(entries) for match in matches}
    for id, streams in inputs.items():
        info = read_info(folder := _folder(streams))
        features, notes = _features(info, streams, options, taken)
        if options.join_time:
            raise UsageError(f"--join-time cannot join the episodes of {shown(folder)}, a LeRobot dataset", "drop it")
        own, subject = {name: info.features[key] for name, key in features.items()}, os.path.join(folder, DATASET_INFO)
        depths = {name: each.depth_scale(subject) for name, each in own.items() if each.is_depth}
        dataset = Dataset(id, info.fps, features, depths, read_tasks(folder), notes, [])
        datasets.append(dataset)
        _require_alike(dataset, datasets[0], options)
        videos = [key for key in dict.fromkeys(features.values()) if info.features[key].dtype == "video"]
        for each in read_episodes(folder, info, videos):
            if lists and not options.rest and listed.isdisjoint([(id, None), (id, str(each.number))]):
                dropped[Dropped.UNLISTED] += 1
                continue
            try:
                rows = located("lerobot", each.data, TIMESTAMP)
                filmed = {key: located("video", place.path) for key, place in each.videos.items()}
                files = {name: filmed.get(key) or located("lerobot", each.data, key) for name, key in features.items()}
            except DataError as problem:
                skipped.append(Skipped(f"{id}#{each.number}", f"{id}#{each.number}: {problem.message}"))
                continue
            dataset.episodes.append(Episode(each, rows))
            candidates.append(Candidate(f"{id}#{each.number}", files))
    limits.enforce("the job", len(candidates), limits.SEQUENCES, "sequences", "divide it", CollateError)
    if not (candidates or skipped):
        raise CollateError(f"the lists name no episode of {min(inputs)}", f"write one a line, as in {min(inputs)}#0")
    return datasets, candidates, skipped


def _located(format: Format, path: str, key: str | None = None) -> Location:
    if not os.path.lexists(path):
        raise DataError(f"{shown(path)} does not exist")
    return measure(format, path, key=key)


def _folder(streams: dict[str, Input]) -> str:
    first = next(iter(streams.values()))
    if other := next((each for each in streams.values() if each.format != "lerobot" or each.path != first.path), None):
        raise UsageError(
            f"{shown(other.path)} is not of the same LeRobot dataset as the other inputs",
            "a job reads LeRobot datasets alone, and a sequence's streams are features of one",
        )
    return first.path


def _features(
    info: Info, streams: dict[str, Input], options: InputOptions, taken: Collection[str]
) -> tuple[dict[str, str], tuple[str, ...]]:
    """The feature of each stream, and notes on those that cannot be one."""
    own = {key: each.dtype for key, each in info.features.items() if key not in _INDICES}
    offered = [key for key, dtype in own.items() if dtype in ("video", "image", *SAFETENSORS_CODES)]
    keys = {name: each.key or for_stream(options.key, name) for name, each in streams.items()}
    notes: tuple[str, ...] = ()
    if options.stream:
        features = {name: key or name for name, key in keys.items()}
    elif chosen := (list(parsing.names(keys[LONE_STREAM] or ())) or taken):
        features = {key: key for key in chosen}
    else:
        features = {key: key for key in offered if re.fullmatch(parsing.NAME, key)}
        if left := ", ".join(key for key in own if key not in features):
            notes = (f"features left out, which are not numbers or whose names cannot be a stream's: {left}",)
    folder = shown(_folder(streams))
    for name, key in features.items() or [("", "")]:
        if own.get(key, "string") == "string":  # any other type that was asked for is judged by its rows
            raise UsageError(
                f"{folder} has no feature {key!r} that can be a stream", f"its streams are: {', '.join(offered)}"
            )
        if not re.fullmatch(parsing.NAME, name):
            raise UsageError(f"{key!r} cannot be a stream's name", f"rename it, as in --stream 'x={folder}::{key}'")
    return features, notes


def _require_alike(dataset: Dataset, first: Dataset, options: InputOptions) -> None:
    if dataset.features.keys() != first.features.keys():
        raise CollateError(
            f"{dataset.id} has the streams {', '.join(dataset.features)}, "
            f"but {first.id} has {', '.join(first.features)}",
            "choose those that they share, with --take or --key",
        )
    if dataset.fps != first.fps and not options.fps:
        raise CollateError(
            f"{dataset.id} was recorded at {dataset.fps:g} fps, but {first.id} at {first.fps:g}",
            "give them one rate with --fps, or pack them apart",
        )
