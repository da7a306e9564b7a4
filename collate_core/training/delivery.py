"""How a batch gets to its device: `prepare` runs on a reading thread, and `hand_over` on the one that trains."""

import numpy as np
import torch

from collate_core.spec.errors import UsageError
from collate_core.training.batch import Batch, map_tensors
from collate_core.training.memory import pinned_tensor
from collate_core.training.reader import Reader


class Delivery:
    """A GPU is sent raw values, which are the fewest bytes, while it trains. Other devices get finished batches."""

    def __init__(self, name: torch.device | str | int, reader: Reader, trim: bool) -> None:
        try:
            device = torch.device(name)
        except RuntimeError:
            raise UsageError(f"device={name!r} is not valid", "expected a device such as 'cpu' or 'cuda:0'") from None
        if device.type == "cuda":
            if (device.index or 0) >= torch.cuda.device_count():
                raise UsageError(f"there is no device {device}", "use device='cpu', or a GPU that torch can see")
            # A new thread's current GPU is the first, whichever this one has chosen.
            device = torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index)
        self._device, self._reader, self._trim = device, reader, trim
        self._copies = torch.cuda.Stream(device) if device.type == "cuda" else None

    def prepare(self, samples: np.ndarray, draws: np.ndarray | None) -> Batch:
        if self._copies is None:
            return self._read(samples, draws)
        with torch.cuda.device(self._device), torch.cuda.stream(self._copies):
            pinned = map_tensors(lambda each: each.pin_memory() if each.is_cpu else each, self._read(samples, draws))
            moved = pinned.to(self._device, non_blocking=True)
            self._copies.record_event(torch.cuda.Event(blocking=True)).synchronize()
        return moved

    def _read(self, samples: np.ndarray, draws: np.ndarray | None) -> Batch:
        batch = self._reader.batch(samples, draws, raw_into=None if self._copies is None else pinned_tensor)
        return self._reader.trim(batch) if self._trim else batch

    def hand_over(self, batch: Batch) -> Batch:
        if self._copies is None:
            return batch if self._device.type == "cpu" else batch.to(self._device)

        def keep_for_stream(tensor: torch.Tensor) -> torch.Tensor:
            # Or the next copy could be given this memory while the training stream still reads it.
            tensor.record_stream(torch.cuda.current_stream(self._device))
            return tensor

        return self._reader.finish(map_tensors(keep_for_stream, batch))
