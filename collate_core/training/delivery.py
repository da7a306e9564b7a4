"""How a batch gets to its device: `prepare` runs on a reading thread, and `hand_over` on the one that trains."""

import numpy as np
import torch

from collate_core.spec.errors import UsageError
from collate_core.training.batch import Batch, map_tensors
from collate_core.training.memory import pinned_tensor
from collate_core.training.reader import Reader


class HostDelivery:
    """Finishes the batch on the CPU."""

    def __init__(self, device: torch.device, reader: Reader, trim: bool) -> None:
        self._device, self._reader, self._trim = device, reader, trim

    def prepare(self, samples: np.ndarray, draws: np.ndarray | None) -> Batch:
        batch = self._reader.batch(samples, draws)
        return self._reader.trim(batch) if self._trim else batch

    def hand_over(self, batch: Batch) -> Batch:
        return batch if self._device.type == "cpu" else batch.to(self._device)


class CudaDelivery:
    """Moves raw values, which are the fewest bytes, while the GPU trains; and normalizes them there."""

    def __init__(self, device: torch.device, reader: Reader, trim: bool) -> None:
        if (device.index or 0) >= torch.cuda.device_count():
            raise UsageError(f"there is no device {device}", "use device='cpu', or a GPU that torch can see")
        # A new thread's current GPU is the first, whichever this one has chosen.
        self._device = torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index)
        self._reader, self._trim, self._copies = reader, trim, torch.cuda.Stream(self._device)

    def prepare(self, samples: np.ndarray, draws: np.ndarray | None) -> Batch:
        with torch.cuda.device(self._device), torch.cuda.stream(self._copies):
            batch = self._reader.raw_batch(samples, draws, pinned_tensor)
            pinned = map_tensors(_pinned, self._reader.trim(batch) if self._trim else batch)
            moved = pinned.to(self._device, non_blocking=True)
            copied = torch.cuda.Event(blocking=True)
            copied.record(self._copies)
            copied.synchronize()
        return moved

    def hand_over(self, batch: Batch) -> Batch:
        stream = torch.cuda.current_stream(self._device)

        def keep_for_stream(tensor: torch.Tensor) -> torch.Tensor:
            # Or the next copy could be given this memory while the training stream still reads it.
            tensor.record_stream(stream)
            return tensor

        return self._reader.finish(map_tensors(keep_for_stream, batch))


def _pinned(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.pin_memory() if tensor.is_cpu else tensor


def delivery_to(name: torch.device | str | int, reader: Reader, trim: bool) -> HostDelivery | CudaDelivery:
    try:
        device = torch.device(name)
    except RuntimeError:
        raise UsageError(f"device={name!r} is not valid", "expected a device such as 'cpu' or 'cuda:0'") from None
    return (CudaDelivery if device.type == "cuda" else HostDelivery)(device, reader, trim)
