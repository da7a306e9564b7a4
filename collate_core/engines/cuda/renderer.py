"""Drives the picture kernels."""

import math
from collections.abc import Iterable

import numpy as np

from collate_core.engines.cuda.lane import Lane, Memory
from collate_core.spec.pictures import DevicePlane, Form, Framing, sample_dtype
from collate_core.spec.transform import transform_for

_BATCH_BYTES = 48 << 20


class Renderer:
    """Renders batches of pictures of one form. Its tables hold addresses, so it keeps all that they point to."""

    def __init__(self, lane: Lane, form: Form, framing: Framing) -> None:
        transform = transform_for(form, framing)
        self._lane, self._kept = lane, list[Memory]()
        self._source, self._levels = np.dtype(sample_dtype(form.depth)), transform.levels
        height, width = (len(taps.first) for taps in transform.planes[0])
        self._pixels, self._components, self._channels = height * width, sum(form.components), len(transform.matrix)
        self._header = [height, width, self._components, len(form.components), self._channels, transform.peak]
        self._header += [*map(self._address, transform.mixing), *((1, height) if transform.transpose else (width, 1))]
        self._records: list[int] = []
        self._regions: list[tuple[slice, slice]] = []  # the part of each plane that is read
        for plane, (count, (down, across)) in enumerate(zip(form.components, transform.planes, strict=True)):
            taps = [field for side in (down, across) for field in (*map(self._address, side), side.weights.shape[1])]
            self._records += [field for offset in range(count) for field in (plane, offset, count, *taps)]
            self._regions.append((slice(*down.span), slice(*(edge * count for edge in across.span))))
        self._toned, self._tone = f"uint{framing.bits}", None
        if transform.tone is not None:
            self._tone = [self._pixels, self._address(transform.tone), *transform.tone.shape[2:]]
        stored = form.height * form.width * self._components * self._source.itemsize
        self.batch = max(1, _BATCH_BYTES // (stored + 4 * self._components * self._pixels + 6 * self._pixels))

    def _address(self, array: np.ndarray) -> int:
        self._kept.append(self._lane.keep(array))
        return self._kept[-1].address

    def from_device(self, pictures: Iterable[tuple[DevicePlane, ...]], out: int) -> int:
        """Render up to `batch` pictures to this address, and return how many there were."""
        if not (held := list(pictures)):
            return 0
        self._lane.follow_decoder()
        return self._render(np.array([[plane[:2] for plane in planes] for planes in held]), out)

    def from_host(self, pictures: Iterable[tuple[np.ndarray, ...]], out: int) -> int:
        """As `from_device`. Each picture is copied as it comes, while it is still in the cache."""
        size, count = self._source.itemsize, 0
        shapes = [tuple(side.stop - side.start for side in region) for region in self._regions]
        starts = np.cumsum([0, *map(math.prod, shapes)])
        staging = self._lane.staging(self.batch * int(starts[-1]) * size).view(self._source).reshape(self.batch, -1)
        targets = [part.reshape(-1, *s) for part, s in zip(np.hsplit(staging, starts[1:-1]), shapes, strict=True)]
        for count, planes in enumerate(pictures, 1):
            for target, plane, region in zip(targets, planes, self._regions, strict=True):
                target[count - 1] = plane[region]
        if not count:
            return 0
        # Where each plane would begin if all of it had been sent.
        pitches = np.array([columns for _, columns in shapes])
        corners = np.array([(rows.start, columns.start) for rows, columns in self._regions])
        origins = np.arange(count)[:, None] * starts[-1] + starts[:-1] - corners[:, 0] * pitches - corners[:, 1]
        addresses = self._lane.send("planes", staging[:count]) + origins * size
        return self._render(np.stack(np.broadcast_arrays(addresses, pitches * size), -1), out)

    def _render(self, places: np.ndarray, out: int) -> int:
        lane, pixels = self._lane, len(places) * self._pixels
        small = lane.scratch("small", 4 * self._components * pixels)
        levels = out if self._tone is None else lane.scratch("rgb", 6 * pixels)
        table = lane.send("table", np.concatenate([[*self._header, small, levels, *self._records], places.ravel()]))
        lane.launch(("resample", self._source.name), self._components * pixels, table)
        lane.launch(("mix", self._levels), self._channels * pixels, table)
        if self._tone is not None:
            lane.launch(("tone", self._toned), pixels, lane.send("table", np.array([*self._tone, levels, out])))
        lane.wait()  # after which the planes may be used again
        return len(places)
