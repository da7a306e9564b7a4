"""One thread's way to a device: its stream, pinned memory, waiting, and the device's errors in our words.

Each lane has a CUDA stream of its own, so that one thread's upload, another's kernels and a third's download overlap.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

import numpy as np
import torch
from torch import Tensor

from collate_core.spec.dtypes import numpy_dtype
from collate_core.spec.errors import CollateError

_MOST_BATCH_BYTES = 384 << 20
_BATCHES_A_DEVICE = 96  # room for every lane of a job, with its decoder, and as much again to spare
_BYTES_A_VALUE = 32  # a value in float64, and the temporaries around it


def as_array(tensor: Tensor) -> np.ndarray:
    """The same memory, for a contiguous tensor on the host. Going by bytes lets bfloat16 through."""
    dtype = numpy_dtype(str(tensor.dtype).removeprefix("torch."))
    return tensor.view(-1).view(torch.uint8).numpy().view(dtype).reshape(tensor.shape)


def as_tensor(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array.reshape(-1).view(np.uint8)).view(getattr(torch, array.dtype.name)).view(array.shape)


class Lane:
    def __init__(self, device: str) -> None:
        self.device, self.batch_bytes = torch.device(device), _MOST_BATCH_BYTES
        self._stream: torch.cuda.Stream | None = None
        self._behind: torch.cuda.Event | None = None
        if self.device.type == "cuda":
            self.device = torch.device("cuda", self.device.index or 0)
            torch.set_num_threads(1)  # the job's cores go to its lanes, and a thread pool does not survive a fork
            with self.working():
                # A thread that stayed on GPU 0 would open a context there for its pinned memory.
                torch.cuda.set_device(self.device)
                self._stream = torch.cuda.Stream(self.device)
                memory = torch.cuda.get_device_properties(self.device).total_memory
            self.batch_bytes = min(_MOST_BATCH_BYTES, memory // _BATCHES_A_DEVICE)

    def steps_a_batch(self, shape: Sequence[int]) -> int:
        return max(1, self.batch_bytes // (_BYTES_A_VALUE * math.prod(shape)))

    @contextmanager
    def working(self) -> Iterator[None]:
        """All use of the device goes inside this."""
        try:
            with torch.cuda.stream(self._stream) if self._stream else nullcontext():
                yield
        except RuntimeError as error:
            cause = str(error).partition("\n")[0]
            if "out of memory" in cause:
                raise CollateError(
                    f"{self.device} ran out of memory",
                    "stop other programs that use the GPU, lower --jobs, or use --device cpu",
                ) from None
            if "CUDA" in cause:
                raise CollateError(f"{self.device} failed ({cause})", "check nvidia-smi, or use --device cpu") from None
            raise

    def staging(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """Host memory that the device copies from without waiting. Torch reuses it only once those copies are done."""
        return torch.empty(tuple(shape), dtype=dtype, pin_memory=self._stream is not None)

    def upload(self, array: np.ndarray) -> Tensor:
        source = as_tensor(array)
        return self.staging(source.shape, source.dtype).copy_(source).to(self.device, non_blocking=True)

    def download(self, tensor: Tensor) -> np.ndarray:
        """It waits for all that this lane has queued."""
        staging = self.staging(tensor.shape, tensor.dtype).copy_(tensor, non_blocking=True)
        if finished := self._mark():
            finished.synchronize()
        return as_array(staging)

    def stack_decoded(self, planes: Sequence[Tensor]) -> Tensor:
        """FFmpeg fills and refills its frames on the default stream, so they are read there and may then be freed."""
        if self._stream is None:
            return torch.stack(tuple(planes))
        default = torch.cuda.default_stream(self.device)
        with torch.cuda.stream(default):
            stacked = torch.stack(tuple(planes))
        self._stream.wait_stream(default)
        stacked.record_stream(self._stream)
        return stacked

    def keep_pace(self) -> None:
        """Call after queueing a batch. It waits for the one before, so that no more than two hold memory."""
        behind, self._behind = self._behind, self._mark()
        if behind:
            behind.synchronize()

    def _mark(self) -> torch.cuda.Event | None:
        # Waiting on a blocking event sleeps, where waiting on the stream would spin and take a core from a decoder.
        return self._stream.record_event(torch.cuda.Event(blocking=True)) if self._stream else None
