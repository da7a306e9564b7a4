"""Stored arrays with their axes named, and joined as channels if there are several."""

import math
from dataclasses import dataclass
from functools import cached_property

from collate_core.sources.arrays import archives
from collate_core.sources.arrays.cf import Encoding, encoding_of
from collate_core.sources.arrays.naming import default_axes
from collate_core.sources.arrays.stored import Box, Stored
from collate_core.spec import limits
from collate_core.spec.axes import parse_axes
from collate_core.spec.dtypes import common_dtype
from collate_core.spec.errors import SKIP_HINT, DataError, UsageError
from collate_core.spec.sequences import Location


@dataclass(frozen=True)
class Part:
    """One stored array."""

    key: str
    array: Stored
    encoding: Encoding
    groups: tuple[str, ...]  # the letters that each stored axis unflattens into
    sizes: dict[str, int]  # by letter, in stored order
    guessed: bool

    def axis_of(self, letter: str) -> int | None:
        return next((axis for axis, group in enumerate(self.groups) if letter in group), None)

    def locate(self, wanted: dict[str, range]) -> tuple[Box, list[int], Box]:
        """The stored box that holds these ranges of S and T, its unflattened shape, and the ranges' place in that.

        Under `(S:4,T)C`, steps 2 and 3 of sequence 1 of a (40, 5) array are rows 12 and 13, as (1, 2, 5).
        """
        box, shape, inner = [], [], []
        for group in self.groups:
            start, extent = 0, math.prod(self.sizes[letter] for letter in group)
            single = True  # each letter so far picks one place, so the next one picks a run of the stored axis
            for letter in group:
                size = self.sizes[letter]
                kept = wanted.get(letter, range(size))
                if single:
                    stride = extent // size
                    start, extent, single = start + kept.start * stride, len(kept) * stride, len(kept) == 1
                    size, kept = len(kept), range(len(kept))
                shape.append(size)
                inner.append(slice(kept.start, kept.stop))
            box.append(slice(start, start + extent))
        return tuple(box), shape, tuple(inner)


@dataclass(frozen=True)
class NamedArrays:
    parts: tuple[Part, ...]
    sizes: dict[str, int]  # of the whole, by letter

    @cached_property
    def axes(self) -> str:
        return "".join(letter for letter in self.sizes if letter not in "ST")

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.sizes[letter] for letter in self.axes)

    @cached_property
    def as_stored(self) -> bool:
        """Whether the steps of a sequence are a box of one array, with no axis to move and no value to change."""
        in_order = "".join(self.sizes).removeprefix("S") == "T" + self.axes
        return len(self.parts) == 1 and in_order and self.parts[0].encoding.plain

    @property
    def dtype(self) -> str:
        return common_dtype(part.encoding.dtype for part in self.parts)

    @property
    def channels(self) -> tuple[str, ...]:
        if len(self.parts) == 1:
            return ()
        # Without the groups that all share, so that `demo_0/u,demo_0/v` and `demo_1/u,demo_1/v` are both u and v.
        paths = [part.key.split("/") for part in self.parts]
        shared = set.intersection(*map(set, paths))
        names = ["/".join(name for name in path if name not in shared) or path[-1] for path in paths]
        counts = [(name, part.sizes.get("C", 1)) for name, part in zip(names, self.parts, strict=True)]
        return tuple(name if count == 1 else f"{name}[{i}]" for name, count in counts for i in range(count))


def _part(location: Location, key: str, text: str | None, joined: bool, unwritten: bool, prefix: str) -> Part:
    array, subject = archives.numeric(location, key), archives.subject(location, key)
    if not array.shape or 0 in array.shape:
        raise DataError(f"{subject} has shape {array.shape}, so it has no steps to read", SKIP_HINT)
    limits.enforce(subject, array.nbytes, limits.ARRAY_BYTES, "bytes", "check its shape", DataError)
    guessed = False
    if text is None:
        text, guessed = default_axes(location, key, array, prefix)
    axes = parse_axes(text)
    if joined and (("C", None),) in axes.groups and len(axes.groups) == len(array.shape) + 1:
        axes = parse_axes(axes.text.replace("C", ""))  # this array is one channel
    sizes = dict(zip(axes.letters, axes.unflattened(array.shape, subject), strict=True))
    if "T" not in sizes:
        raise UsageError(f"the axes {text} of {subject} have no T", "name its axes with --axes, with T for time")
    groups = tuple("".join(letter for letter, _ in group) for group in axes.groups)
    return Part(key, array, encoding_of(array, unwritten), groups, sizes, guessed)


def lay_out(
    location: Location, keys: list[str], text: str | None, unwritten: bool = False, prefix: str = ""
) -> NamedArrays:
    parts = tuple(_part(location, key, text, len(keys) > 1, unwritten, prefix) for key in keys)
    first = parts[0]
    if len(parts) == 1:
        return NamedArrays(parts, first.sizes)
    for part in parts:
        if part.sizes | {"C": 1} != first.sizes | {"C": 1}:
            raise DataError(
                f"{archives.subject(location, part.key)} has shape {part.array.shape} as {''.join(part.sizes)}, "
                f"but {first.key} has {first.array.shape} as {''.join(first.sizes)}",
                "arrays joined as channels may differ only along C; read others with a --stream each",
            )
    # The channels go where --axes or an array has them, or else last.
    orders = [parse_axes(text).letters if text else "", *("".join(part.sizes) for part in parts)]
    letters = next((order for order in orders if "C" in order), orders[1] + "C")
    sizes = first.sizes | {"C": sum(part.sizes.get("C", 1) for part in parts)}
    return NamedArrays(parts, {letter: sizes[letter] for letter in letters})
