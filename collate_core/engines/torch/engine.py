"""The engine behind `--device cuda`. It also runs on torch's CPU device, so that it can be tested without a GPU."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import groupby, islice

import numpy as np
import torch
from torch import Tensor

from collate_core.engines.torch.accumulator import TorchAccumulator
from collate_core.engines.torch.convert import cast, laid_out, missing, normalized, signed
from collate_core.engines.torch.lane import Lane, as_array, as_tensor
from collate_core.engines.torch.render import Renderer
from collate_core.spec.conversion import PADDING, Conversion, Faults
from collate_core.spec.pictures import Form, Framing, Picture
from collate_core.spec.sequences import Stream


class TorchEngine:
    """Works in batches that are bounded by the size of the device, never by the size of the input."""

    block_bytes = 16 << 20

    def __init__(self, device: str) -> None:
        self._lane = Lane(device)
        self._renderer = lru_cache(maxsize=16)(Renderer)
        self.gpu: int | None = self._lane.device.index

    def steps(self, count: int, stream: Stream) -> Tensor:
        with self._lane.working():
            return torch.empty(count, *stream.shape, dtype=getattr(torch, stream.dtype), device=self._lane.device)

    def host_bytes(self, count: int) -> np.ndarray:
        with self._lane.working():
            return self._lane.staging((count,), torch.uint8).numpy()

    def load(self, out: Tensor, read: Callable[[np.ndarray], None]) -> None:
        with self._lane.working():
            staging = self._lane.staging(out.shape, out.dtype)
            read(as_array(staging))
            out.copy_(staging, non_blocking=True)
            self._lane.keep_pace()

    def render(self, pictures: Iterator[Picture], framing: Framing, out: Tensor) -> None:
        done = 0
        with self._lane.working():
            for (form, on_host), run in groupby(islice(pictures, len(out)), _kind):
                renderer = self._renderer(form, framing, self._lane.device)
                size = max(1, self._lane.batch_bytes // renderer.bytes_a_picture)
                while batch := [picture.planes for picture in islice(run, size)]:
                    gather = self._upload if on_host else self._collect
                    planes = zip(zip(*batch, strict=True), renderer.regions, strict=True)
                    renderer([gather(plane, region) for plane, region in planes], out[done : done + len(batch)])
                    done += len(batch)
                    batch.clear()  # lets the decoder reuse these frames for the next batch
                    self._lane.keep_pace()
        if done < len(out):
            raise ValueError(f"{done} pictures came, of {len(out)}")

    def _upload(self, planes: tuple[np.ndarray, ...], region: tuple[slice, slice]) -> Tensor:
        parts = [plane[region] for plane in planes]
        staging = self._lane.staging((len(parts), *parts[0].shape), getattr(torch, parts[0].dtype.name))
        np.stack(parts, out=staging.numpy())
        return staging.to(self._lane.device, non_blocking=True)

    def _collect(self, planes: tuple[Tensor, ...], region: tuple[slice, slice]) -> Tensor:
        return self._lane.stack_decoded(planes)[:, region[0], region[1]]

    def emit(self, steps: Tensor, index: np.ndarray, conversion: Conversion, out: np.ndarray) -> Faults:
        if not index.size:
            return Faults()
        if index.max() >= len(steps):
            raise IndexError(f"step {index.max()} of {len(steps)}")
        sample = (index.shape[1], *conversion.shape)
        samples = as_tensor(out).view(len(index), *(sample[axis] for axis in conversion.order))
        fit = self._lane.steps_a_batch(conversion.shape)
        rows, time_axis = max(1, fit // index.shape[1]), 1 + conversion.order.index(0)
        with self._lane.working():
            faults = torch.zeros(len(Faults._fields), dtype=torch.int64, device=self._lane.device)
            for row in range(0, len(index), rows):
                for position in range(0, index.shape[1], fit):
                    block = index[row : row + rows, position : position + fit]
                    target = samples[row : row + rows].narrow(time_axis, position, block.shape[1])
                    converted = laid_out(self._converted(steps, block, conversion, faults), conversion)
                    signed(target).copy_(converted, non_blocking=target.is_contiguous())
            return Faults(*self._lane.download(faults).tolist())

    def _converted(self, steps: Tensor, index: np.ndarray, conversion: Conversion, faults: Tensor) -> Tensor:
        """Samples with time first, as `signed` bits. What could not be carried over is added to `faults`."""
        real = np.flatnonzero(index != PADDING)
        values = self._picked(steps, index.ravel()[real])
        absent = missing(values, conversion.missing_value)
        exact = normalized(values, conversion, absent)
        result = cast(exact, conversion)
        if absent is not None:
            faults[0].add_(absent.sum())
        if result.is_floating_point():
            faults[1:].add_(torch.stack([result.isinf().sum(), ((result == 0) & exact.bool()).sum()]))
        result = signed(result)
        if len(real) < index.size:
            pad = signed(cast(torch.tensor(conversion.pad, dtype=torch.float64), conversion))
            padded = result.new_full((index.size, *conversion.shape), pad.item())
            result = padded.index_copy_(0, self._lane.upload(real), result)
        return result.view(*index.shape, *conversion.shape)

    def _picked(self, steps: Tensor, numbers: np.ndarray) -> Tensor:
        if (np.diff(numbers) == 1).all():
            return steps[numbers[0] : numbers[-1] + 1] if len(numbers) else steps[:0]
        return signed(steps).index_select(0, self._lane.upload(numbers)).view(steps.dtype)

    def to_host(self, steps: Tensor) -> np.ndarray:
        with self._lane.working():
            return self._lane.download(steps)

    def accumulator(self, stream: Stream, shape: tuple[int, ...], missing_value: float | None) -> TorchAccumulator:
        return TorchAccumulator(self._lane, shape, missing_value)


def _kind(picture: Picture) -> tuple[Form, bool]:
    return picture.form, isinstance(picture.planes[0], np.ndarray)
