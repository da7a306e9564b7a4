"""A pack as a map-style dataset."""

import operator
import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, Literal

import msgspec
import numpy as np
import safetensors.torch
import torch
from torch.utils.data import Dataset

from collate_core.disk.manifest import pack_folder, read_manifest
from collate_core.spec.errors import CollateError, UsageError
from collate_core.spec.manifest import SEQUENCES, STATIC
from collate_core.spec.sequences import shown
from collate_core.training.batch import Batch
from collate_core.training.loader import Loader
from collate_core.training.order import order_for
from collate_core.training.reader import Reader, Transform
from collate_core.training.shards import read_side_file, require_present


def open_pack(
    path: str | os.PathLike[str],
    split: str | None = None,
    *,
    transform: Transform | None = None,
    normalize: bool = True,
    windows: Literal["stored", "random"] = "stored",
) -> "PackDataset":
    """One split of a pack, as a dataset whose samples are dicts of tensors. With one split, `split` may be left out.

    `transform` takes a sample and returns it, before the reader normalizes. It sees raw values in a frames store or
    with `--dtype source`, and normalized values if the pack was stored normalized.
    `normalize=False` leaves raw values as they are.
    `windows="random"` gives one fresh window of each sequence of a frames store.
    """
    if windows not in ("stored", "random"):
        raise UsageError(f"windows={windows!r} is not valid", "expected 'stored' or 'random'")
    return PackDataset(pack_folder(path), split, transform, normalize, windows == "random")


class PackDataset(Dataset[dict[str, Any]]):
    """Made by `open_pack`. Every tensor that it returns is the caller's own, to keep or to write to."""

    def __init__(
        self, folder: str, split: str | None, transform: Transform | None, normalize: bool, random: bool
    ) -> None:
        self.folder, self.manifest = folder, read_manifest(folder, checked=True)
        splits = list(self.manifest.splits)
        if split not in splits and (split is not None or len(splits) != 1):
            fault = "has several splits" if split is None else f"has no split {split!r}"
            raise UsageError(f"{shown(folder)} {fault}", "pass " + " or ".join(f"split={name!r}" for name in splits))
        self.split = split or splits[0]
        for shard in self.manifest.shards:
            if shard.split == self.split:
                require_present(folder, shard)
        self._arguments = folder, self.split, transform, normalize, random
        self._reader = Reader(folder, self.manifest, self.split, transform, normalize, random)

    def __reduce__(self) -> tuple:
        return _reopen, (self._arguments, self.manifest.checksum)

    def __repr__(self) -> str:
        return f"<{len(self):,} samples in split {self.split!r} of {shown(self.folder)}>"

    def __len__(self) -> int:
        return len(self._reader.store)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        samples = np.array([_within(index, len(self), "sample") for index in indices], np.int64)
        return self._reader.samples(samples, self._draws(samples)) if len(samples) else []

    def _draws(self, samples: np.ndarray) -> np.ndarray | None:
        # From torch's generator, which a DataLoader seeds anew in each worker for each epoch.
        return torch.randint(1 << 62, samples.shape, device="cpu").numpy() if self._reader.random else None

    def batches(self) -> Iterator[Batch]:
        """The stored batches, in order."""
        for first in range(0, len(self), self.manifest.batch_size):
            samples = np.arange(first, min(first + self.manifest.batch_size, len(self)))
            yield self._reader.batch(samples, self._draws(samples))

    def loader(
        self,
        batch_size: int | None = None,
        shuffle: bool = False,
        seed: int = 0,
        device: torch.device | str | int = "cpu",
        *,
        drop_last: bool = False,
        exact: bool = False,
        trim: bool = False,
        threads: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> Loader:
        """Batches for this rank, read ahead by threads. `batch_size` is for one rank, and defaults to the pack's.

        Every rank gets as many batches as the others: a few samples repeat, or with `drop_last` are left out.
        `exact`, for evaluation, gives each sample exactly once instead. `trim` cuts padding to the longest sample.
        `rank` and `world_size` default to those of `torch.distributed`.
        """
        size = self.manifest.batch_size if batch_size is None else batch_size
        order = order_for(len(self), size, shuffle, seed, rank, world_size, drop_last, exact)
        return Loader(self._reader, order, device, trim, threads)

    @property
    def classes(self) -> dict[str, int]:
        """The label of each class name."""
        return dict(self.manifest.classes)

    @cached_property
    def static(self) -> Batch:
        """The arrays of `--static`, by name."""
        data = read_side_file(self.folder, self.manifest, STATIC)
        return Batch(safetensors.torch.load(data) if data else {})

    def sequence(self, line: int | torch.Tensor) -> dict[str, Any]:
        """The id, split and columns of a sequence, by the number that samples hold in `sequence`."""
        text, starts = self._lines
        line = _within(line, len(starts) - 1, "sequence")
        return msgspec.json.decode(text[starts[line] : starts[line + 1]])

    @cached_property
    def _lines(self) -> tuple[bytes, np.ndarray]:
        text = read_side_file(self.folder, self.manifest, SEQUENCES) or b""
        return text, np.append(0, np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n")) + 1)

    def denormalize(self, name: str, values: torch.Tensor, axes: str | None = None) -> torch.Tensor:
        """Undo the normalization of tensor `name`, giving its own units; for pictures, 0..1.

        `values` has that tensor's axes, after any batch axes. For other layouts, name its last `axes`.
        """
        finishers = self._reader.finishers
        if name not in finishers:
            raise UsageError(f"{shown(self.folder)} has no tensor {name!r}", "its tensors are " + ", ".join(finishers))
        return finishers[name].denormalize(torch.as_tensor(values), axes)


def _within(index: Any, count: int, noun: str) -> int:
    number = operator.index(index)
    if not -count <= number < count:
        raise IndexError(f"{noun} {number} does not exist: there are {count:,}")
    return number % count


def _reopen(arguments: tuple, checksum: str) -> PackDataset:
    data = PackDataset(*arguments)
    if data.manifest.checksum != checksum:
        raise CollateError(f"{shown(data.folder)} was replaced after it was opened", "open it again")
    return data
