"""The engine behind `--device cpu`."""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np

from collate_core.engines.cpu.renderer import Renderer
from collate_core.engines.cpu.values import Converter, CpuAccumulator
from collate_core.spec.conversion import Conversion, Faults
from collate_core.spec.dtypes import numpy_dtype
from collate_core.spec.pictures import Framing, Picture
from collate_core.spec.sequences import Stream
from collate_core.system.memory import aligned


class CpuEngine:
    gpu: int | None = None

    def __init__(self) -> None:
        self._renderer = lru_cache(maxsize=16)(Renderer.framing)
        self._converter = lru_cache(maxsize=64)(Converter)

    def steps(self, count: int, stream: Stream) -> np.ndarray:
        return aligned(count * math.prod(stream.shape), numpy_dtype(stream.dtype)).reshape(count, *stream.shape)

    def host_bytes(self, count: int) -> np.ndarray:
        return np.empty(count, np.uint8)

    def load(self, out: np.ndarray, read: Callable[[np.ndarray], None]) -> None:
        read(out)

    def render(self, pictures: Iterator[Picture], framing: Framing, out: np.ndarray) -> None:
        last = None
        for target in out:
            form, planes = next(pictures)
            if form is not last:
                last, renderer = form, self._renderer(form, framing)
            renderer(planes, target)

    def emit(self, steps: np.ndarray, index: np.ndarray, conversion: Conversion, out: np.ndarray) -> Faults:
        return self._converter(conversion)(steps, index, out)

    def to_host(self, steps: np.ndarray) -> np.ndarray:
        return steps

    def accumulator(self, stream: Stream, shape: tuple[int, ...], missing_value: float | None) -> CpuAccumulator:
        return CpuAccumulator(stream, shape, missing_value)
