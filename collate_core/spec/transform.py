"""The first stage of a transform, as data: resampling weights and a colour matrix. Engines only apply them."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from collate_core.spec.pictures import Form, Framing

# The shares of red and blue in luma, by ITU-T H.273 matrix code.
LUMA_SHARES = {
    1: (0.2126, 0.0722),
    4: (0.30, 0.11),
    5: (0.299, 0.114),
    6: (0.299, 0.114),
    7: (0.212, 0.087),
    9: (0.2627, 0.0593),
}
YCGCO = 8
TAPS_KEPT = 2048  # random crops come in many sizes
_GRAY = np.array([[0.299, 0.587, 0.114]])
_YUV = np.vstack([_GRAY, ([0, 0, 1] - _GRAY) / 1.772, ([1, 0, 0] - _GRAY) / 1.402])  # BT.601, at full range
_YUV_ZERO = np.array([0, 128, 128]) / 255


class Taps(NamedTuple):
    """Output i is `weights[i] @ stored[first[i] : first[i] + taps]`, which never passes the end of `stored`."""

    first: np.ndarray  # (outputs,) int64
    weights: np.ndarray  # (outputs, taps) float32

    @classmethod
    def summing(cls, places: np.ndarray, weights: np.ndarray, size: int) -> "Taps":
        """From each output's places, which may repeat, and their weights."""
        used, outputs = abs(weights) > 1e-9, len(places)
        first = np.where(used, places, size).min(1)
        count = int((np.where(used, places, -1).max(1) - first).max()) + 1
        first = np.minimum(first, size - count)
        cells = np.arange(outputs)[:, None] * count + (places - first[:, None]).clip(0, count - 1)
        table = np.bincount(cells.ravel(), (weights * used).ravel(), outputs * count)
        return cls(first, table.reshape(-1, count).astype(np.float32))

    def __hash__(self) -> int:
        """Engines cache their work by identity."""
        return id(self)

    @property
    def span(self) -> tuple[int, int]:
        """The start and stop of what is read of `stored`."""
        return int(self.first.min()), int(self.first.max()) + self.weights.shape[1]


class Side(NamedTuple):
    """Along one axis: the stored pixels `shown` are resized to `resized`, of which `kept` are kept, in that order."""

    shown: range
    resized: int
    kept: range


@dataclass(frozen=True, eq=False)
class Transform:
    """Resample each component, mix them, then either round or look up `tone`; last, swap the axes if `transpose`."""

    planes: tuple[tuple[Taps, Taps], ...]  # (down, across) for each plane; flips and the crop are in the weights
    matrix: np.ndarray  # (channels, components + 1) float32, from stored samples to levels; the last column is added
    peak: int  # levels are clipped to 0..peak and rounded to the nearest integer
    # If set, `matrix` has three rows, and its clipped levels, over `peak`, are a point in this table of
    # (n, n, n, channels) float32, interpolated tetrahedrally. The result is in output levels, to be rounded.
    tone: np.ndarray | None
    transpose: bool

    @property
    def levels(self) -> str:
        return f"uint{self.peak.bit_length()}"

    @property
    def mixing(self) -> tuple[np.ndarray, np.ndarray]:
        """`matrix` without its zeros: each channel's three components, and their factors with the term to add."""
        return _mixing(self.matrix.tobytes(), len(self.matrix))


@lru_cache(maxsize=64)
def _mixing(values: bytes, channels: int) -> tuple[np.ndarray, np.ndarray]:
    matrix = np.frombuffer(values, np.float32).reshape(channels, -1)
    shares = np.pad(matrix[:, :-1], ((0, 0), (0, 2)))
    terms = np.sort(np.argsort(shares == 0, axis=1, kind="stable")[:, :3])
    factors = np.column_stack([np.take_along_axis(shares, terms, 1), matrix[:, -1]])
    return np.minimum(terms, matrix.shape[1] - 2), factors


def _triangle(centres: np.ndarray, radius: float, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The places around each centre, and their weights under a triangle filter that is cut off at the edges."""
    places = np.floor(centres - radius).astype(np.int64)[..., None] + np.arange(1, int(np.ceil(2 * radius)) + 1)
    weights = np.maximum(0, 1 - abs(places - centres[..., None]) / radius) * ((places >= 0) & (places < size))
    return places.clip(0, size - 1), weights / weights.sum(-1, keepdims=True)


@lru_cache(maxsize=TAPS_KEPT)
def _taps(size: int, shown: range, resized: int, kept: range, subsampling: int, cosited: bool, stretched: bool) -> Taps:
    ratio = len(shown) / resized
    places, weights = _triangle((np.array(kept) + 0.5) * ratio - 0.5, max(ratio, 1), len(shown))
    places += shown.start
    if subsampling > 1:
        # Chroma is interpolated to the luma grid and then resized; both are linear, so one set of weights does it.
        size, luma = -(-size // subsampling), size
        centres = (places + 0.5) * (size / luma if stretched else 1 / subsampling) - (
            0.5 / subsampling if cosited else 0.5
        )
        places, shares = _triangle(centres.clip(0, size - 1), 1, size)
        places, weights = places.reshape(len(kept), -1), (weights[..., None] * shares).reshape(len(kept), -1)
    return Taps.summing(places, weights, size)


def side_taps(side: Side) -> Taps:
    """For a plane that begins with what is shown. So sides of one length share their taps, wherever they lie."""
    return _taps(len(side.shown), range(len(side.shown)), side.resized, side.kept, 1, False, True)


def _plane_taps(form: Form, rows: Side, columns: Side) -> tuple[tuple[Taps, Taps], ...]:
    """Down and across, for each plane."""
    return tuple(
        (
            _taps(form.height, *rows, down, form.cosited[0] and down > 1, form.stretched),
            _taps(form.width, *columns, across, form.cosited[1] and across > 1, form.stretched),
        )
        for down, across in [(1, 1), *[form.subsampling] * (len(form.components) - 1)]
    )


def _colour_matrix(form: Form) -> np.ndarray:
    """From stored samples, with a 1 appended, to RGB (or the bands themselves) in 0..1."""
    components, top, unit = sum(form.components), (1 << form.depth) - 1, 2.0 ** (form.depth - 8)
    zero = np.full(components, 0 if form.full_range else 16 * unit)
    extent = np.full(components, top if form.full_range else 219 * unit)
    mix = np.ones((3, 1)) if form.model == "gray" else np.eye(components)
    if form.model == "yuv":
        zero[1:], extent[1:] = 128 * unit, top if form.full_range else 224 * unit
        red, blue = LUMA_SHARES.get(form.matrix, LUMA_SHARES[6])
        green, from_u, from_v = 1 - red - blue, 2 * (1 - blue), 2 * (1 - red)
        mix = np.array([[1, 0, from_v], [1, -from_u * blue / green, -from_v * red / green], [1, from_u, 0]])
        if form.matrix == YCGCO:
            mix = np.array([[1, -1, 1], [1, 1, 0], [1, -1, -1]])
    mix = mix / extent
    return np.column_stack([mix / (1 << form.padding_bits), -mix @ zero])


@lru_cache(maxsize=64)
def transform_for(form: Form, framing: Framing) -> Transform:
    resized = framing.resized(*form.upright)
    top, left, height, width = framing.box(*form.upright, "a frame")
    upright = [(resized[0], range(top, top + height)), (resized[1], range(left, left + width))]
    sides = [
        Side(shown, size, range(size - 1 - kept.start, size - 1 - kept.stop, -1) if flip else kept)
        for shown, (size, kept), flip in zip(
            form.shown, upright[:: -1 if form.transpose else 1], (form.flip_rows, form.flip_columns), strict=True
        )
    ]
    matrix, peak, tone = _colour_matrix(form), (1 << framing.bits) - 1, None
    to_output = _GRAY if framing.channels == 1 else _YUV if framing.yuv else np.eye(framing.channels)
    zero = _YUV_ZERO if framing.yuv else 0
    if form.transfer != "sdr" and framing.tonemap:
        from collate_core.spec.tonemap import tone_table

        tone = ((tone_table(form.transfer, form.primaries) @ to_output.T + zero) * peak).astype(np.float32)
        peak = 65535
    else:
        matrix = to_output @ matrix
        matrix[:, -1] += zero
    return Transform(_plane_taps(form, *sides), (matrix * peak).astype(np.float32), peak, tone, form.transpose)
