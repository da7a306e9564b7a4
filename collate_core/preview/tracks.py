"""A sample's tensors as what there is to draw: in their own units, in one axis order, and thinned to fit a page."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch

from collate_core.plan.steps import sample_steps
from collate_core.spec.manifest import Manifest
from collate_core.spec.sequences import Stream
from collate_core.spec.windows import Take, Windows
from collate_core.training.dataset import PackDataset

Kind = Literal["picture", "grid", "lines", "heat"]
TILES = 8  # in a row
_MOST_STEPS, _MOST_FEATURES, _MOST_PIXELS = 2000, 512, 320
_MOST_LINES, _MOST_MAPS = 10, 3
_VALUES_AT_ONCE = 1 << 22
_FAR = 1 << 62


@dataclass(frozen=True)
class Track:
    """One tensor of one sample. Its arrays have an entry for each step that is drawn."""

    name: str
    kind: Kind
    values: np.ndarray  # (steps, channels), then height and width for pictures and grids; NaN where there is no value
    steps: np.ndarray  # in the recording; for padding, the step that it stands for
    real: np.ndarray
    channels: list[str]
    take: Take
    target: bool  # it runs on after another tensor of the sample has ended
    omitted: list[str]  # such as "8 of 16 steps"


def evenly_spaced(count: int, most: int) -> np.ndarray:
    """Up to `most` positions, evenly from the first to the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.int64)


def read_track(data: PackDataset, manifest: Manifest, sample: dict[str, Any], name: str) -> Track:
    """`manifest` has this sample's shapes."""
    windows = manifest.windows
    take = windows.takes[name]
    stream = manifest.streams[take.stream]
    kind = _kind_of(stream)
    real = sample[f"{name}_mask"].numpy() if windows.masked else np.ones(take.length, bool)
    positions = _tile_positions(real) if kind in ("picture", "grid") else evenly_spaced(take.length, _MOST_STEPS)
    channels, names = _channels_of(stream, kind)

    # A few steps at a time: large frames in float64 are held only until they are thinned.
    count = max(1, _VALUES_AT_ONCE // math.prod(stream.shape))
    blocks = (_in_own_units(data, sample, name, positions[at : at + count]) for at in range(0, len(positions), count))
    values = np.concatenate([_thinned(block, stream, kind, channels) for block in blocks])
    if not isinstance(take.pad, str):
        values[~real[positions]] = np.nan  # a pad value such as -100 says nothing, and would spoil the scale
    if kind == "grid" and _was_picture(data.manifest, stream, values):
        kind = "picture"

    counts = ((len(positions), take.length, "steps"), (len(channels), _channel_count(stream, kind), "channels"))
    omitted = [f"{drawn:,} of {count:,} {noun}" for drawn, count, noun in counts if drawn < count]
    if kind == "grid":
        omitted += [f"{axis} = {size // 2} of {size:,}" for axis, size in list(_space(stream).items())[:-2]]
    steps = _steps_of(windows, take, int(sample["start"]), data.sequence(sample["sequence"]))
    target = take.offset + take.length > min(other.offset + other.length for other in windows.takes.values())
    return Track(name, kind, values, steps[positions], real[positions], names, take, target, omitted)


def _space(stream: Stream) -> dict[str, int]:
    """The axes of a step that have any extent, besides its channels."""
    sizes = zip(stream.axes, stream.shape, strict=True)
    return {axis: size for axis, size in sizes if axis != "C" and (size > 1 or stream.framing)}


def _kind_of(stream: Stream) -> Kind:
    if stream.framing and stream.framing.channels in (1, 3):
        return "picture"
    if len(_space(stream)) > 1:
        return "grid"
    # A table's columns have units of their own, which one colour scale would not do justice.
    count = math.prod(stream.shape)
    return "lines" if count <= _MOST_LINES or count == len(stream.channels) else "heat"


def _channel_count(stream: Stream, kind: Kind) -> int:
    """In a series, every value of a step counts as a channel."""
    return math.prod(stream.shape) // (math.prod(_space(stream).values()) if kind in ("picture", "grid") else 1)


def _channels_of(stream: Stream, kind: Kind) -> tuple[np.ndarray, list[str]]:
    count = _channel_count(stream, kind)
    chosen = evenly_spaced(count, {"lines": _MOST_LINES, "heat": _MOST_FEATURES}.get(kind, _MOST_MAPS))
    if len(stream.channels) == count:
        return chosen, [stream.channels[channel] for channel in chosen]
    return chosen, [str(channel) if count > 1 else "" for channel in chosen]


def _tile_positions(real: np.ndarray) -> np.ndarray:
    """Real steps come first; padding at either end keeps one tile."""
    if len(real) <= TILES or not real.any():
        return evenly_spaced(len(real), TILES)
    inside, padded_ends = np.flatnonzero(real), [at for at in (0, len(real) - 1) if not real[at]]
    return np.sort([*inside[evenly_spaced(len(inside), TILES - len(padded_ends))], *padded_ends])


def _in_own_units(data: PackDataset, sample: dict[str, Any], name: str, positions: np.ndarray) -> np.ndarray:
    """Float64 steps, with time and then channels first. A picture's are in 0..1."""
    manifest = data.manifest
    tensor, source = manifest.tensors[name], manifest.windows.takes[name].stream
    stream = manifest.streams[source]
    axes = "T" + "".join(sorted(stream.axes, key=lambda axis: axis != "C"))

    def picked(field: str) -> torch.Tensor:
        steps = sample[field].permute([tensor.axes.index(axis) for axis in axes])
        return torch.stack([steps[position] for position in positions.tolist()])

    values = picked(name).double()
    normalized = manifest.statistics and manifest.statistics.of(source)
    values = data.denormalize(name, values, axes, sample["sequence"]) if normalized else values / stream.peak
    return (values.where(picked(f"{name}_observed"), torch.nan) if tensor.observed else values).numpy()


def _thinned(steps: np.ndarray, stream: Stream, kind: Kind, channels: np.ndarray) -> np.ndarray:
    if kind in ("lines", "heat"):
        return steps.reshape(len(steps), -1)[:, channels]
    *depths, height, width = _space(stream).values()
    every = math.ceil(max(height, width) / _MOST_PIXELS)
    planes = steps.reshape(len(steps), -1, *depths, height, width)
    for depth in depths:
        planes = planes[:, :, depth // 2]
    return planes[:, channels, ::every, ::every]


def _was_picture(manifest: Manifest, stream: Stream, values: np.ndarray) -> bool:
    """`normalize -o` writes pictures as plain arrays. Undone, they are in 0..1 again, give or take rounding."""
    fits = manifest.prenormalized and stream.axes == "CHW" and stream.shape[0] in (1, 3)
    return fits and not (np.abs(values - 0.5) > 0.51).any()


def _steps_of(windows: Windows, take: Take, start: int, sequence: dict[str, Any]) -> np.ndarray:
    # As if the recording were long enough, so that padding too has its place in time.
    end = max(sequence["end"], sequence["begin"] + take.length) if windows.segments else _FAR
    return sample_steps(windows, take, *np.array([[start], [-_FAR], [sequence["begin"]], [end]]))[0][0]
