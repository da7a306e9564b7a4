"""Engines apply transforms and accumulate statistics. The CPU's and the GPU's give the same bits."""

from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any, Protocol

import numpy as np

from collate_core.spec.conversion import Conversion, Faults
from collate_core.spec.moments import Moments
from collate_core.spec.pictures import Framing, Picture
from collate_core.spec.sequences import Stream

Steps = Any  # a C-contiguous array of (steps, *shape) on the engine's device; callers only slice its first axis
BLOCK_BYTES = 8 << 20  # of output to ask for in one call: smaller direct writes leave the disk waiting


class Accumulator(Protocol):
    def add(self, steps: Steps) -> int:
        """Count these steps in, and return how many values were left out as missing."""

    def clear(self) -> None:
        """Forget all that was added."""

    def moments(self) -> Moments:
        """In stored units, each array with the `shape` that the accumulator was made for."""


class Engine(Protocol):
    """One engine serves one thread."""

    gpu: int | None  # the GPU that may decode video for this engine, whose context is then the thread's

    def steps(self, count: int, stream: Stream) -> Steps:
        """Room for steps, uninitialized."""

    def host_bytes(self, count: int) -> np.ndarray:
        """A uint8 buffer of the kind that `emit` writes to fastest."""

    def load(self, out: Steps, read: Callable[[np.ndarray], None]) -> None:
        """Fill `out` with what `read` puts in a C-contiguous NumPy array of the same shape and dtype."""

    def render(self, pictures: Iterator[Picture], framing: Framing, out: Steps) -> None:
        """Stage one: take exactly `len(out)` pictures, and make each an upright integer picture in `out`."""

    def emit(self, steps: Steps, index: np.ndarray, conversion: Conversion, out: np.ndarray) -> Faults:
        """Stage two: for an int64 index of (samples, T), convert `steps[index]` into C-contiguous `out`."""

    def to_host(self, steps: Steps) -> np.ndarray: ...

    def accumulator(self, stream: Stream, shape: tuple[int, ...], missing_value: float | None) -> Accumulator:
        """`shape` is a step's, with 1 along each axis that is pooled."""


def engines_for(device: str) -> set[str]:
    """The CPU takes a share of every job."""
    return {"cpu", device.partition(":")[0]}


def import_engines(device: str) -> None:
    """Once, for all the workers that will be forked."""
    for name in engines_for(device):
        import_module(f"{__name__}.{name}.engine")


def open_engine(device: str) -> Engine:
    if device == "cpu":
        from collate_core.engines.cpu.engine import CpuEngine

        return CpuEngine()
    from collate_core.engines.cuda.engine import CudaEngine

    return CudaEngine(device)
