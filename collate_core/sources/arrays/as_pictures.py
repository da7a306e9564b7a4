"""Shows the steps of an array as pictures."""

import math
from collections.abc import Generator
from contextlib import closing

import numpy as np

from collate_core.decoding.pixels import picture_from
from collate_core.sources.arrays.readers import open_array
from collate_core.spec.dtypes import is_float, numpy_dtype
from collate_core.spec.errors import DataError
from collate_core.spec.pictures import Picture
from collate_core.spec.runs import consecutive_runs
from collate_core.spec.sequences import Source
from collate_core.system import pulse

_BLOCK_BYTES = 1 << 20


def read_pictures(source: Source, steps: np.ndarray, threads: int, gpu: int | None) -> Generator[Picture]:
    letters, dtype = source.details["order"], numpy_dtype(source.dtype)
    shape = [source.shape["CHW".index(letter)] for letter in letters]
    most = max(1, _BLOCK_BYTES // (math.prod(shape) * dtype.itemsize))
    with closing(open_array(source)) as reader:
        for run in (steps[start:stop] for start, stop in consecutive_runs(steps)):
            for first in range(0, len(run), most):
                # A new block each time: the caller may still hold pictures of the last one.
                block = np.empty((min(most, len(run) - first), *shape), dtype)
                reader.read(int(run[first]), block)
                pulse.beat()
                for step in _levels(block, source, int(run[first])) if is_float(source.dtype) else block:
                    yield picture_from(np.atleast_3d(step.transpose([letters.index(a) for a in "HWC" if a in letters])))


def _levels(block: np.ndarray, source: Source, first: int) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        levels = block.astype(np.uint8)
    if (odd := levels != block).any():
        step = first + int(odd.reshape(len(odd), -1).any(1).argmax())
        raise DataError(
            f"step {step} of {source.file} holds {float(block[odd][0]):g}, which is no whole level from 0 to 255",
            "drop --kind picture to read it as an array, or save it as uint8",
            step,
        )
    return levels
