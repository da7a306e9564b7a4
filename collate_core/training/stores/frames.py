"""The frames store and the video store: a row is one step, and windows are cut from those."""

from collections.abc import Iterable
from functools import cache, lru_cache, partial
from typing import TypeVar

import msgspec
import numpy as np
import torch
from msgspec.structs import replace

from collate_core.plan.steps import sample_steps
from collate_core.spec.conversion import PADDING, Conversion
from collate_core.spec.errors import UsageError
from collate_core.spec.manifest import OBSERVED, Manifest, conversion_for, keeping_own_sizes
from collate_core.spec.sequences import Stream
from collate_core.spec.windows import Windows
from collate_core.training.asked import Asked
from collate_core.training.crop import Crop, Cut
from collate_core.training.finishing import Finisher
from collate_core.training.gathering import Allocate, Fields, gathered
from collate_core.training.memory import as_array
from collate_core.training.packs import Packs
from collate_core.training.shards import Selection
from collate_core.training.stores.choosing import Choice, Chosen
from collate_core.training.stores.index import Index
from collate_core.training.stores.pictures import Pictures

T = TypeVar("T")


class FramesReader:
    def __init__(self, packs: Packs, asked: Asked) -> None:
        self._packs, self._asked, self._index = packs, asked, Index(packs)
        self._choice, self._pictures = Choice(packs, self._index.own, asked), Pictures(packs, self._index)
        first, crop = packs.manifests[0], asked.crop
        # Arrays with these axes, such as masks and depth maps, follow the pictures, which come first.
        planar = [name for name in first.windows.streams if crop and set("HW") <= set(first.streams[name].axes)]
        self._cropped = sorted(planar, key=lambda name: not first.streams[name].framing)
        if crop:
            self._check(crop)
        # A kind of sample is one of the sizes as they come out, with one of the windows.
        self._sizes, self._size_of = _distinct([self._as_cropped(each) for each in self._index.sizes])
        self._windows, self._window_of = _distinct(self._choice.windows)
        self.own_sizes = keeping_own_sizes(self._sizes)
        self.runs, self.shape = self._choice.runs, cache(self._shape)
        self._conversions = lru_cache(maxsize=256)(_conversions)

    def _check(self, crop: Crop) -> None:
        first, name = self._packs.manifests[0], self._packs.name
        if not self._cropped or not (framing := (lead := first.streams[self._cropped[0]]).framing):
            raise UsageError(f"crop= is for pictures, and {name} has none", "crop its arrays in a transform")
        for each in self._cropped if framing.cuts else ():
            if not first.streams[each].framing and _size(first.streams[each]) != _size(lead):
                raise UsageError(
                    f"crop= cannot line {each} up with the pictures of {name}, which alone were cut when packed",
                    "pack without --crop and cover:",
                )
        for tensor, take in first.windows.takes.items():
            statistics = first.statistics and first.statistics.of(take.stream)
            by_pixel = first.tensors[tensor].observed or (statistics and set(statistics.per) & set("HW"))
            if take.stream in self._cropped and by_pixel:
                raise UsageError(
                    f"crop= would mix the pixels of {tensor}, which in {name} have their own statistics or gaps",
                    "crop it in a transform",
                )
        for kind, line in zip(*np.unique(self._index.size, return_index=True), strict=True):
            for stream in map(self._index.sizes[kind].get, self._cropped if crop.kind != "random" else ()):
                if stream and stream.framing:
                    crop.placed(_size(stream), 0, f"{self._packs.sequence(line)['id']} in {name}")

    def _as_cropped(self, streams: dict[str, Stream]) -> dict[str, Stream]:
        size, streams = dict(zip("HW", self._asked.crop.size, strict=True)) if self._asked.crop else {}, dict(streams)
        for name in self._cropped:
            streams[name] = replace(own := streams[name], shape=tuple(map(size.get, own.axes, own.shape)))
        return streams

    def kinds(self, samples: np.ndarray) -> np.ndarray:
        """A number for each sample's shape."""
        if len(self._sizes) * len(self._windows) == 1:
            return np.zeros_like(samples)
        return self._kinds(self._choice.at(samples, None))

    def _kinds(self, chosen: Chosen) -> np.ndarray:
        return self._size_of[self._index.size[chosen.line]] * len(self._windows) + self._window_of[chosen.window]

    def _shape(self, kind: int) -> Manifest:
        """The pack as it would be if every sample were of this kind."""
        first, tensors = self._packs.manifests[0], {}
        streams, windows = self._sizes[kind // len(self._windows)], self._windows[kind % len(self._windows)]
        for name, take in windows.takes.items():
            stream, tensor = streams[take.stream], first.tensors[name]
            sizes = dict(zip("T" + stream.axes, (take.length, *stream.shape), strict=True))
            tensors[name] = replace(tensor, shape=tuple(sizes[axis] for axis in tensor.axes))
        return replace(first, streams=streams, tensors=tensors, windows=windows)

    def gather(
        self,
        samples: np.ndarray,
        draws: np.ndarray | None,
        finishers: Iterable[Finisher],
        normalize: bool,
        allocate: Allocate,
    ) -> Fields:
        """Samples of one kind. Without `normalize`, the tensors that the reader normalizes are left raw."""
        chosen, fields, index = self._choice.at(samples, draws), {}, self._index
        shape, lines = self.shape(int(self._kinds(chosen)[0])), chosen.line
        cuts = self._cuts(chosen, draws)
        for finisher in finishers:
            name, tensor, stream = finisher.name, shape.tensors[finisher.name], finisher.take.stream
            steps, real = self._steps(shape.windows, name, chosen)
            padded = None if real is None else steps == PADDING
            # Where a value fills in, a step that the sample has anyway stands in for it.
            steps = steps if padded is None else np.where(padded, np.maximum(steps.max(1), chosen.low)[:, None], steps)
            finished, raw, flags = self._conversions(finisher, shape.streams[stream])
            conversion = raw if finisher.normalizes and not normalize else finished
            emit = partial(finisher.emit, conversion)
            if stream in cuts:
                addresses, _held = self._pictures.render(stream, lines, steps, cuts[stream])
                fields[name] = allocate((len(lines), *tensor.shape), getattr(torch, conversion.target))
                emit(addresses if padded is None else np.where(padded, PADDING, addresses), as_array(fields[name]))
            else:
                rows = Selection(index.steps, steps + (index.row[lines] - index.low[lines])[:, None], padded)
                fields[name] = gathered(rows, stream, tensor.shape, conversion.target, allocate, emit)
            if shape.windows.masked:
                fields[finisher.mask] = allocate(steps.shape, torch.bool)
                fields[finisher.mask].numpy()[...] = True if real is None else real
            if tensor.observed:
                emit = partial(finisher.emit, flags)
                fields[finisher.observed] = gathered(
                    rows, OBSERVED.format(stream), tensor.shape, "bool", allocate, emit
                )
            if conversion is finished and fields[name].is_floating_point():
                finisher.fill(fields)
        listed = {"sequence": lines.copy(), "start": chosen.start.copy()}
        listed |= {} if index.label is None else {"label": index.label[lines]}
        listed |= {"view": chosen.rank} if self._asked.has_views else {}
        listed |= {"box": np.array([cut.box for cut in cuts[self._cropped[0]]])} if self._cropped else {}
        return fields | {name: torch.from_numpy(values) for name, values in listed.items()}

    def _steps(self, windows: Windows, name: str, chosen: Chosen) -> tuple[np.ndarray, np.ndarray | None]:
        steps, real = sample_steps(windows, windows.takes[name], chosen.start, chosen.low, chosen.begin, chosen.end)
        if windows.segments and self._asked.windows == "random":
            # Segments ignore the start, so move them to the one that was drawn.
            steps = np.where(steps == PADDING, PADDING, steps + (chosen.start[:, None] - steps[:, :1]))
        return steps, real

    def _cuts(self, chosen: Chosen, draws: np.ndarray | None) -> dict[str, list[Cut]]:
        """For each stream that is cropped or decoded."""
        crop, cuts, names = self._asked.crop, dict[str, list[Cut]](), self._cropped or self._pictures.coded
        kinds = self._index.size[chosen.line].tolist() if names else []
        sizes = {name: [_size(self._index.sizes[kind][name]) for kind in kinds] for name in names}
        for name, own in sizes.items():
            if not crop:
                cuts[name] = [Cut.whole(*own[0])] * len(own)
            elif cuts and (crop.kind == "random" or not self._index.sizes[0][name].framing):
                # Drawn again, a box might fit one size and not another.
                lead = next((other for other in cuts if sizes[other] == own), names[0])
                cuts[name] = list(map(Cut.moved, cuts[lead], sizes[lead], own))
            else:
                cuts[name] = crop.cuts(own, chosen.rank % crop.views, draws)
        return cuts


def _size(stream: Stream) -> tuple[int, ...]:
    return stream.shape[stream.axes.index("H")], stream.shape[stream.axes.index("W")]


def _distinct(items: list[T]) -> tuple[list[T], np.ndarray]:
    """Each once, and the position of each among those."""
    keys = list(map(msgspec.json.encode, items))
    places = {key: place for place, key in enumerate(dict.fromkeys(keys))}
    return list(dict(zip(keys, items, strict=True)).values()), np.array([places[key] for key in keys])


def _conversions(finisher: Finisher, stream: Stream) -> tuple[Conversion, Conversion, Conversion]:
    """From stored steps to samples: finished, raw, and their flags of what was observed."""
    tensor = finisher.tensor
    shift, scale = finisher.terms if finisher.terms and finisher.normalizes else (None, None)
    return (
        conversion_for(stream, tensor.axes, tensor.dtype, shift=shift, scale=scale, pad=finisher.pad or 0.0),
        conversion_for(stream, tensor.axes, stream.dtype),
        conversion_for(Stream(stream.axes, stream.shape, "bool"), tensor.axes, "bool"),
    )
