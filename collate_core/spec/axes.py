"""Axis expressions such as `THWC` and `T(C:3,H:32,W)`."""

import math
import re
from dataclasses import dataclass
from functools import lru_cache

from collate_core.spec import limits
from collate_core.spec.errors import DataError, UsageError

_HINT = "write one capital letter an axis, as in THWC, or T(C:3,H:32,W) to unflatten one"
_GROUP = re.compile(r"([A-Z])|\(([^()]*)\)")
_PART = re.compile(r"([A-Z])(?::([1-9][0-9]{0,17}))?")


@dataclass(frozen=True)
class Axes:
    """One group for each stored axis: the letters that it unflattens into, with their sizes where given."""

    text: str
    groups: tuple[tuple[tuple[str, int | None], ...], ...]

    @property
    def letters(self) -> str:
        return "".join(letter for group in self.groups for letter, _ in group)

    def unflattened(self, shape: tuple[int, ...], subject: str) -> tuple[int, ...]:
        """The size of each letter: (10, 3072) under `T(C:3,H:32,W)` is (10, 3, 32, 32)."""
        if len(shape) != len(self.groups):
            raise DataError(
                f"{subject} has shape {shape}, but --axes {self.text} names {len(self.groups)} axes",
                "give one letter for each stored axis",
            )
        sizes: list[int] = []
        for stored, group in zip(shape, self.groups, strict=True):
            known = math.prod(size for _, size in group if size)
            if stored % known or (all(size for _, size in group) and stored != known):
                raise DataError(
                    f"{subject} has an axis of size {stored}, which does not unflatten as --axes {self.text} asks",
                    f"the sizes in the brackets must multiply to {stored}",
                )
            sizes += [size or stored // known for _, size in group]
        return tuple(sizes)


@lru_cache(maxsize=256)
def parse_axes(text: str) -> Axes:
    compact = text.replace(" ", "")
    if not compact or _GROUP.sub("", compact):
        raise UsageError(f"--axes {text!r} is not an axis expression", _HINT)
    groups = []
    for letter, inside in _GROUP.findall(compact):
        parts = [_PART.fullmatch(part) for part in (letter or inside).split(",")]
        group = tuple((part[1], int(part[2]) if part[2] else None) for part in parts if part)
        if len(group) != len(parts):
            raise UsageError(f"--axes {text!r}: cannot read ({inside})", _HINT)
        if sum(size is None for _, size in group) > 1:
            raise UsageError(f"--axes {text!r} leaves out more than one size in ({inside})", "give all sizes but one")
        groups.append(group)
    axes = Axes(compact, tuple(groups))
    limits.enforce(f"--axes {text}", len(axes.letters), limits.AXES, "axes", "merge some axes", UsageError)
    if len(set(axes.letters)) != len(axes.letters):
        raise UsageError(f"--axes {text} uses a letter twice", "give each axis its own letter")
    return axes
