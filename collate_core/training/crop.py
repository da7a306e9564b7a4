"""Which part of its pictures a sample shows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Literal, NamedTuple

import numpy as np

from collate_core.spec.errors import UsageError
from collate_core.spec.transform import Side
from collate_core.training.order import uniform, whole_number

Size = int | Sequence[int]
_ATTEMPTS = 10  # as torchvision makes


class Cut(NamedTuple):
    rows: Side
    columns: Side

    @classmethod
    def whole(cls, height: int, width: int) -> "Cut":
        return cls(*(Side(range(size), size, range(size)) for size in (height, width)))

    def moved(self, stored: tuple[int, ...], other: tuple[int, ...]) -> "Cut":
        """The same shares of a picture of another size, to the nearest pixels."""
        sides = []
        for side, old, new in zip(self, stored, other, strict=True):
            start = min(round(side.shown.start * new / old), new - 1)
            sides.append(side._replace(shown=range(start, max(round(side.shown.stop * new / old), start + 1))))
        return Cut(*sides)

    @property
    def box(self) -> tuple[int, ...]:
        """Top, left, height, width and whether it is flipped, in the nearest stored pixels."""
        starts, sizes = [], []
        for shown, resized, kept in self:
            first = min(kept[0], kept[-1])
            start, stop = (round(edge * len(shown) / resized) for edge in (first, first + len(kept)))
            starts.append(shown.start + start)
            sizes.append(stop - start)
        return *starts, *sizes, self.columns.kept.step < 0


@dataclass(frozen=True)
class Crop:
    """For `open_pack(crop=...)`. Make one with `random`, `center` or `three`. A size is S, or (height, width)."""

    kind: Literal["random", "center", "three"]
    size: tuple[int, int]
    resize: int | None = None
    scale: tuple[float, float] = (1, 1)
    ratio: tuple[float, float] = (1, 1)
    flip: bool = False

    @classmethod
    def random(
        cls,
        size: Size,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        flip: bool = False,
    ) -> "Crop":
        """As torchvision's RandomResizedCrop: a share of the area within `scale`, and width over height within `ratio`.

        With `flip`, half of the samples are mirrored.
        """
        if (shares := _bounds("scale", scale))[0] > 1:  # no box would fit, so every crop would be the middle
            raise UsageError(f"scale={scale!r} is not valid", "expected shares of the picture's area, as in (0.5, 1.0)")
        return cls("random", _pair(size), None, shares, _bounds("ratio", ratio), bool(flip))

    @classmethod
    def center(cls, size: Size, resize: int | None = None) -> "Crop":
        """The middle, after the short side is resized to `resize`."""
        return cls("center", _pair(size), None if resize is None else whole_number("resize", resize, 1))

    @classmethod
    def three(cls, size: Size, resize: int | None = None) -> "Crop":
        """Three samples for each: the first, middle and last part of the long side. `resize` defaults to `size`."""
        return cls("three", _pair(size), min(_pair(size)) if resize is None else whole_number("resize", resize, 1))

    @property
    def views(self) -> int:
        return 3 if self.kind == "three" else 1

    def cuts(self, sizes: list[tuple[int, ...]], views: np.ndarray, draws: np.ndarray | None) -> list[Cut]:
        """For each sample, from its height and width."""
        if self.kind != "random":
            return [self.placed(size, view) for size, view in zip(sizes, views.tolist(), strict=True)]
        assert draws is not None
        numbers = uniform(draws, 3 + 2 * _ATTEMPTS).tolist()
        return [self._drawn(size[0], size[1], own) for size, own in zip(sizes, numbers, strict=True)]

    def placed(self, stored: tuple[int, ...], view: int = 0, subject: str = "a picture") -> Cut:
        sizes = [size * self.resize // min(stored) if self.resize else size for size in stored]
        spare = [size - kept for size, kept in zip(sizes, self.size, strict=True)]
        if min(spare) < 0:
            raise UsageError(
                f"{subject} is {sizes[0]}x{sizes[1]}{' after its resize' if self.resize else ''}, "
                f"smaller than the crop of {self.size[0]}x{self.size[1]}",
                f"crop less, or scale it first with resize={max(self.size)}",
            )
        starts = [round(each / 2) for each in spare]
        if self.kind == "three":
            along = int(spare[1] >= spare[0])
            starts[along] = (0, starts[along], spare[along])[view]
        sides = zip(stored, sizes, starts, self.size, strict=True)
        return Cut(*(Side(range(size), resized, range(start, start + kept)) for size, resized, start, kept in sides))

    def _drawn(self, height: int, width: int, numbers: list[float]) -> Cut:
        down, across, mirror, *attempts = numbers
        (least, most), (narrowest, widest) = self.scale, self.ratio
        for share, slant in zip(attempts[::2], attempts[1::2], strict=True):
            area, ratio = height * width * (least + share * (most - least)), narrowest * (widest / narrowest) ** slant
            tall, wide = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < tall <= height and 0 < wide <= width:
                top, left = int(down * (height - tall + 1)), int(across * (width - wide + 1))
                break
        else:
            tall, wide = max(1, min(height, round(width / narrowest))), max(1, min(width, round(height * widest)))
            top, left = (height - tall) // 2, (width - wide) // 2
        rows, columns = map(range, self.size)
        return Cut(
            Side(range(top, top + tall), len(rows), rows),
            Side(range(left, left + wide), len(columns), columns[::-1] if self.flip and mirror < 0.5 else columns),
        )


def _pair(size: Size) -> tuple[int, int]:
    height, width = size if isinstance(size, Sequence) and len(size) == 2 else (size, size)
    return whole_number("size", height, 1), whole_number("size", width, 1)


def _bounds(name: str, pair: Sequence[float]) -> tuple[float, float]:
    numbers = isinstance(pair, Sequence) and len(pair) == 2 and all(isinstance(each, Real) for each in pair)
    if not (numbers and 0 < pair[0] <= pair[1] < math.inf):
        raise UsageError(f"{name}={pair!r} is not valid", "expected two numbers above 0, the lower first")
    return float(pair[0]), float(pair[1])
