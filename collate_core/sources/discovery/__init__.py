"""Finds the inputs that paths, patterns and lists name, without opening them."""

import os
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from collate_core.sources.discovery import frames
from collate_core.sources.discovery.episodes import ABSENT_HINT, Dataset, find_episodes
from collate_core.sources.discovery.kinds import Input, count_files, one_kind
from collate_core.sources.discovery.locations import check_unchanged, in_store, locate, measure
from collate_core.sources.discovery.numbers import Number
from collate_core.sources.discovery.paths import from_paths
from collate_core.sources.discovery.patterns import from_patterns
from collate_core.sources.lists import choosing
from collate_core.sources.lists.entries import read_lists
from collate_core.sources.lists.matching import relative_id
from collate_core.sources.lists.texts import ID
from collate_core.spec import limits
from collate_core.spec.errors import CollateError, DataError, UsageError
from collate_core.spec.natural import natural_order
from collate_core.spec.options import InputOptions
from collate_core.spec.sequences import LONE_STREAM, Candidate, Dropped, Location, Skipped, shown

__all__ = ["Found", "check_unchanged", "discover", "locate"]


class Found(NamedTuple):
    candidates: list[Candidate]
    skipped: list[Skipped]  # bad data, which the caller fails on or skips
    dropped: dict[str, int]  # counts of what was passed over
    hints: dict[str, str]  # the way out for some of `skipped`, by id
    datasets: Sequence[Dataset] = ()  # LeRobot's, if the candidates are their episodes


def discover(paths: list[str], options: InputOptions, exclude: Collection[str], taken: Collection[str] = ()) -> Found:
    """The sequences to probe, in natural order of id. Searches pass over the absolute paths in `exclude`.

    `taken` are the only streams that the job needs, if it is known.
    """
    if paths and options.stream:
        raise UsageError(f"{paths[0]} and --stream both give the inputs", "write every input as a --stream")
    root, lists, dropped = options.root or os.getcwd(), read_lists(options), Counter[str]()
    exclude = {*exclude, *(file for _, file in options.list), *filter(None, [options.classes])}
    skipped: list[Skipped] = []
    if options.stream:
        streams = from_patterns(options.stream, root, exclude, dropped, options.join_time)
        if lists:
            chosen, skipped = choosing.choose((id for inputs in streams.values() for id in inputs), lists, root)
    else:
        named, searched = from_paths(paths or choosing.listed_paths(lists, root), root, exclude, dropped)
        if lists:
            # The lists say which kind is meant, so unlisted files cannot make the folder a mixed one.
            chosen, skipped = choosing.choose((found.id for found in named + searched), lists, root)
            kinds = {found.kind for found in named + searched if found.id in chosen}
            dropped[Dropped.OTHER_KINDS] += count_files(found for found in searched if found.kind not in kinds)
            searched = [found for found in searched if found.kind in kinds]
        streams = {LONE_STREAM: {found.id: found for found in one_kind(searched, dropped) + named}}
    if options.join_time and all(streams.values()) and not any(ID in each for each in options.stream.values()):
        streams = _as_one(streams, root)
    ids = list(dict.fromkeys(chain(*streams.values())))
    if lists and not options.rest:
        dropped[Dropped.UNLISTED] = len(set(ids) - chosen)
        ids = [id for id in ids if id in chosen]
    limits.enforce("the job", len(ids), limits.SEQUENCES, "sequences", "divide it into several packs", CollateError)
    candidates, hints = [], {absent.id: choosing.ABSENT_HINT for absent in skipped}
    ids = natural_order(ids)
    if any(inputs[id].format == "lerobot" for inputs in streams.values() for id in ids if id in inputs):
        by_id = {id: {name: inputs[id] for name, inputs in streams.items()} for id in ids}
        datasets, episodes, lacking = find_episodes(by_id, options, lists, taken, dropped)
        hints |= {absent.id: ABSENT_HINT for absent in lacking}
        return Found(episodes, skipped + lacking, dict(+dropped), hints, datasets)
    for id in ids:
        try:
            candidates.append(_candidate(id, streams, options))
        except DataError as problem:
            skipped.append(Skipped(id, problem.message))
            hints[id] = problem.hint
    if not candidates and not skipped:
        raise _no_inputs(paths, dropped)
    return Found(candidates, skipped, dict(+dropped), hints)


def _as_one(streams: dict[str, dict[str, Input]], root: str) -> dict[str, dict[str, Input]]:
    """All the files of each stream, under the name of the folder that holds the first stream's."""
    files = {name: [each for found in own.values() for each in (found, *found.others)] for name, own in streams.items()}
    id = relative_id(os.path.commonpath([os.path.dirname(found.path) for found in next(iter(files.values()))]), root)
    id = "joined" if id == os.curdir else id  # a dot would be lost in an error's sentence
    return {name: {id: replace(own[0], others=own[1:])} for name, own in files.items()}


def _by_name(found: Input) -> list[Input]:
    if not found.others:
        return [found]
    parts = {f"{min(each.files)}::{each.key}": each for each in (found, *found.others)}
    return [parts[name] for name in natural_order(list(parts))]


def _candidate(id: str, streams: dict[str, dict[str, Input]], options: InputOptions) -> Candidate:
    locations, later, starts = dict[str, Location](), dict[str, list[Location]](), dict[Number, str]()
    for stream, inputs in streams.items():
        if (found := inputs.get(id)) is None:
            present = next(name for name in streams if id in streams[name])
            have, lack = (options.stream[name].replace(ID, id) for name in (present, stream))
            raise DataError(
                f"{have} has no partner in stream {stream}: {lack} was not found", "add it, or use --on-error skip"
            )
        for each in _by_name(found):
            names = each.names
            if len(names) > 1:
                names, first = frames.in_order(each.path, names, options.allow_gaps)
                starts |= {} if stream in locations else {first: shown(os.path.join(each.path, names[0]))}
            path, key = in_store(each.path) if each.format == "zarr" and not each.key else (each.path, each.key)
            location = measure(each.format, path, names, key)
            if locations.setdefault(stream, location) is not location:
                later.setdefault(stream, []).append(location)
    if len(starts) > 1 and not options.allow_gaps:
        early, late = starts[min(starts)], starts[max(starts)]
        raise DataError(f"the streams of {id} start at different frames: {early} and {late}", frames.GAP_HINT)
    return Candidate(id, locations, later)


def _no_inputs(paths: list[str], dropped: Counter[str]) -> CollateError:
    if not paths:
        return CollateError("no inputs", "name files or folders, pipe their paths in, or use --stream or --list")
    passed = "".join(f" ({what}: {count:,})" for what, count in (+dropped).items())
    return CollateError(
        f"no inputs in {', '.join(map(shown, paths[:3]))}{', ...' if len(paths) > 3 else ''}{passed}",
        "a search finds videos, images, arrays and tables by suffix, and passes over dotfiles and packs; "
        "name a file itself to learn why it is not read",
    )
