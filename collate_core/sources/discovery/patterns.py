"""Inputs from `--stream` patterns, such as `X4/{id}` and `lift.hdf5::data/{id}/actions`."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterator

from msgspec.structs import replace

from collate_core.sources.discovery.kinds import Input, count_files, inputs_in, one_kind
from collate_core.sources.discovery.locations import measure
from collate_core.sources.discovery.walking import Walker
from collate_core.sources.lists.matching import relative_id
from collate_core.sources.lists.texts import ID, pattern_base
from collate_core.sources.suffixes import format_of, is_dataset
from collate_core.spec.errors import CollateError, UsageError
from collate_core.spec.sequences import Dropped, shown

_WILDCARDS = {"*": "[^/]*", "[0-9]": "[0-9]"}
_SPECIAL = re.compile(r"(\{id\}|\*|\[0-9\])")


def from_patterns(
    patterns: dict[str, str], root: str, exclude: Collection[str], dropped: Counter[str], join: bool
) -> dict[str, dict[str, Input]]:
    """Each stream's inputs, by id."""
    plain = [name for name, pattern in patterns.items() if ID not in pattern]
    if 0 < len(plain) < len(patterns):
        raise UsageError(
            f"--stream {plain[0]}={patterns[plain[0]]} has no {ID} to join it to the other streams",
            f"put {ID} in every pattern, or use --static for one array of the whole dataset",
        )
    streams: dict[str, dict[str, Input]] = {}
    for name, pattern in patterns.items():
        inputs = streams[name] = {}
        for found in _inputs(pattern, root, exclude, dropped):
            if plain:  # one sequence, named after the first stream's file
                found = replace(found, id=next(iter(next(iter(streams.values()))), relative_id(found.path, root)))
            if (other := inputs.setdefault(found.id, found)) is not found:
                if join:
                    inputs[found.id] = replace(other, others=(*other.others, found))
                    continue
                first, second = sorted(shown(each.files[0]) for each in (other, found))
                raise CollateError(
                    f"--stream {name}={pattern} matches both {first} and {second} for one sequence",
                    f"make {ID} cover all that differs between them, or add --join-time if they follow one another",
                )
        if not inputs:
            raise CollateError(f"no inputs: --stream {name}={pattern} matches nothing", "check the pattern")
    return streams


def _expression(pattern: str) -> re.Pattern[str]:
    first, *rest = (
        "".join(_WILDCARDS.get(part) or re.escape(part) for part in _SPECIAL.split(piece))
        for piece in pattern.split(ID)
    )
    return re.compile(first + ("(?P<id>.+)" if rest else "(?P<id>)") + "(?P=id)".join(rest), re.DOTALL)


def _inputs(pattern: str, root: str, exclude: Collection[str], dropped: Counter[str]) -> Iterator[Input]:
    path, _, key = os.path.expanduser(pattern).partition("::")
    whole = os.path.normpath(os.path.join(pattern_base(path, root), path))
    datasets = bool(key) and not (key.isdecimal() or ID in key or format_of(whole))  # as in robots/{id}::action
    is_one = is_dataset(whole) and ID not in key
    files = [Input("", "lerobot", whole)] if is_one else _files(whole, Walker(exclude, datasets), dropped)
    if ID in path or ID not in key:
        yield from (replace(found, key=key.replace(ID, found.id) or None) for found in files)
        return
    from collate_core.sources.arrays import array_keys

    # Of keys that are joined as channels, the first finds the ids.
    first, comma, others = key.partition(",")
    expression = _expression(first.lstrip("/"))
    for found in files:
        keys = list(array_keys(measure(found.format, found.path, found.names)))
        matches = [match for stored in keys if (match := expression.fullmatch(stored))]
        if not matches:
            raise CollateError(
                f"no array in {shown(found.path)} matches {first}",
                f"its arrays are {', '.join(keys[:12])}{', ...' if len(keys) > 12 else ''}",
            )
        for match in matches:
            yield replace(found, id=match["id"], key=match[0] + comma + others.replace(ID, match["id"]))


def _files(pattern: str, walker: Walker, dropped: Counter[str]) -> list[Input]:
    fixed, *special = _SPECIAL.split(pattern)
    top = os.path.dirname(fixed) if special else fixed
    if os.path.isdir(top):
        walker.add_folder(top)
    elif os.path.exists(top):
        walker.add_file(top)
    expression, inputs = _expression(pattern), []
    takes_any_name = pattern.endswith((ID, "*"))
    for folder, names in walker.files.items():
        whole, prefix = expression.fullmatch(folder), os.path.join(folder, "")
        by_id: dict[str, list[str]] = {}
        for name in sorted(names):
            # A folder that matches stands for its images: `X4/{id}` finds X4/000/17.png under the id 000.
            match = whole if whole and format_of(name) == "images" else expression.fullmatch(prefix + name)
            if match:
                by_id.setdefault(match["id"], []).append(name)
        for id, members in by_id.items():
            found = list(inputs_in(folder, os.curdir, members, walker.stores, named=not takes_any_name))
            # Frames leave no room for a cover picture beside them.
            found = [each for each in found if len(each.names) > 1] or found
            inputs += [replace(each, id=id) for each in found]
            dropped[Dropped.OTHER_KINDS] += len(members) - count_files(found)
    return one_kind(inputs, dropped)
