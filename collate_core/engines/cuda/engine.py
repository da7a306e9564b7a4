"""The engine behind `--device cuda`."""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import groupby, islice

import numpy as np

from collate_core.engines.cuda.lane import Lane, Memory
from collate_core.engines.cuda.renderer import Renderer
from collate_core.engines.cuda.values import Converter, CudaAccumulator, DeviceSteps
from collate_core.spec.conversion import Conversion, Faults
from collate_core.spec.dtypes import numpy_dtype
from collate_core.spec.pictures import Framing, Picture
from collate_core.spec.sequences import Stream


class CudaEngine:
    """Beside the steps that its caller holds, it needs memory for one batch, whatever the input."""

    def __init__(self, device: str) -> None:
        self._lane = Lane(device)
        self._renderer = lru_cache(maxsize=16)(partial(Renderer, self._lane))
        self._converter = lru_cache(maxsize=64)(partial(Converter, self._lane))
        self.gpu: int | None = self._lane.gpu.number

    def steps(self, count: int, stream: Stream) -> DeviceSteps:
        dtype = numpy_dtype(stream.dtype)
        memory = Memory(self._lane.gpu, count * math.prod(stream.shape) * dtype.itemsize)
        return DeviceSteps(memory, stream.shape, dtype, range(count))

    def host_bytes(self, count: int) -> np.ndarray:
        return self._lane.pinned(count)

    def load(self, out: DeviceSteps, read: Callable[[np.ndarray], None]) -> None:
        staging = self._lane.staging(out.size * out.dtype.itemsize)
        read(staging.view(out.dtype).reshape(len(out), *out.shape))
        self._lane.upload(out.address, staging)
        self._lane.wait()

    def render(self, pictures: Iterator[Picture], framing: Framing, out: DeviceSteps) -> None:
        for (form, on_device), run in groupby(islice(pictures, len(out)), lambda p: (p.form, p.on_device)):
            renderer, planes = self._renderer(form, framing), (picture.planes for picture in run)
            render = renderer.from_device if on_device else renderer.from_host
            while count := render(islice(planes, renderer.batch), out.address):
                out = out[count:]
        if len(out):
            raise ValueError(f"{len(out)} pictures did not come")

    def emit(self, steps: DeviceSteps, index: np.ndarray, conversion: Conversion, out: np.ndarray) -> Faults:
        return self._converter(conversion)(steps, index, out)

    def to_host(self, steps: DeviceSteps) -> np.ndarray:
        values = np.empty((len(steps), *steps.shape), steps.dtype)
        self._lane.download(values, steps.address)
        return values

    def accumulator(self, stream: Stream, shape: tuple[int, ...], missing_value: float | None) -> CudaAccumulator:
        return CudaAccumulator(self._lane, stream, shape, missing_value)
