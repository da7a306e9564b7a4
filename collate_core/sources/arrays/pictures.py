"""Shows the steps of an array as pictures."""

import math
from collections.abc import Generator
from contextlib import closing
from functools import lru_cache
from typing import Literal

import numpy as np

from collate_core.sources.arrays.readers import open_array
from collate_core.spec import pulse
from collate_core.spec.pictures import Form, Picture
from collate_core.spec.sequences import Source

_BLOCK_BYTES = 1 << 20
_MODELS: dict[int, Literal["gray", "rgb"]] = {1: "gray", 3: "rgb"}


@lru_cache(maxsize=256)
def _form(channels: int, height: int, width: int, depth: int, planar: bool) -> Form:
    return Form(height, width, _MODELS.get(channels, "bands"), (1,) * channels if planar else (channels,), depth)


def read_pictures(source: Source, steps: np.ndarray, threads: int, gpu: int | None) -> Generator[Picture]:
    sizes, stored = dict(zip("CHW", source.shape, strict=True)), source.details["order"]
    stored = stored if "C" in stored else "C" + stored
    planar, dtype = stored[0] == "C", np.dtype(source.dtype)
    form = _form(*source.shape, 8 * dtype.itemsize, planar)
    order = [0, *(1 + stored.index(letter) for letter in ("CHW" if planar else "HWC"))]
    most = max(1, _BLOCK_BYTES // (math.prod(source.shape) * dtype.itemsize))
    with closing(open_array(source)) as reader:
        for run in np.split(steps, np.flatnonzero(np.diff(steps) != 1) + 1):
            for first in range(0, len(run), most):
                # A new block each time: the caller may still hold pictures of the last one.
                block = np.empty((min(most, len(run) - first), *map(sizes.__getitem__, source.details["order"])), dtype)
                reader.read(int(run[first]), block)
                pulse.beat()
                block = block.reshape(len(block), *(sizes[letter] for letter in stored)).transpose(order)
                for pixels in np.ascontiguousarray(block):
                    yield Picture(form, tuple(pixels) if planar else (pixels.reshape(form.height, -1),))
