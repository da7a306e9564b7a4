"""A pack as a map-style dataset."""

import operator
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch.utils.data import Dataset

from collate_core.disk.manifest import pack_folder, read_side_file
from collate_core.spec.errors import CollateError, UsageError
from collate_core.spec.keywords import Path
from collate_core.spec.manifest import STATIC, Manifest
from collate_core.spec.sequences import shown
from collate_core.training.asked import Asked, Transform
from collate_core.training.batch import Batch
from collate_core.training.bucket_order import over_buckets
from collate_core.training.crop import Crop
from collate_core.training.loader import Loader
from collate_core.training.order import Order, place_in_world, whole_number
from collate_core.training.packs import Packs
from collate_core.training.reader import Reader

_MIXED = (
    "so a DataLoader cannot stack them without a collate_fn that pads; "
    "use data.loader(), whose batches have one shape, or open the pack with crop= or window="
)


def open_pack(
    path: Path | Iterable[Path],
    split: str | None = None,
    *,
    transform: Transform | None = None,
    normalize: bool = True,
    windows: str = "stored",
    window: int | None = None,
    dilation: int | None = None,
    stride: int | None = None,
    crop: Crop | None = None,
    columns: Sequence[str] = (),
) -> "PackDataset":
    """One split of a pack, as a dataset whose samples are dicts of tensors. With one split, `split` may be left out.

    A list of packs reads as one. `columns` adds columns of the pack's lists to each sample.
    `transform` takes a sample and returns it, before the reader normalizes. It sees raw values in a frames or video
    store or with `--dtype source`, and normalized values if the pack was stored normalized.
    `normalize=False` leaves raw values as they are.

    A frames or video store also takes a `crop`, which comes before the transform, and cuts other samples:
    `windows="random"` gives one fresh window of each sequence and `windows="spread:5"` five, and `window`, `dilation`
    and `stride` take the place of the pack's.
    """
    if not re.fullmatch("stored|random|spread:[1-9][0-9]{0,8}", str(windows)):
        raise UsageError(f"windows={windows!r} is not valid", "expected 'stored' or 'random', or 'spread:N'")
    if stride is not None and windows != "stored":
        raise UsageError(f"stride= does nothing with windows={windows!r}", "keep one of them")
    if not isinstance(crop, Crop | None):
        raise UsageError(f"crop={crop!r} is not valid", "expected a Crop, as in crop=Crop.center(224)")
    given = {"window": window, "dilation": dilation, "stride": stride}
    window, dilation, stride = (None if n is None else whole_number(name, n, 1, 1 << 40) for name, n in given.items())
    names = (columns,) if isinstance(columns, str) else tuple(columns or ())
    folders = [pack_folder(each) for each in ([path] if isinstance(path, str | PathLike) else path)]
    if not folders:
        raise UsageError("open_pack was given an empty list", "name at least one pack")
    return PackDataset(folders, split, Asked(transform, normalize, windows, window, dilation, stride, crop, names))


class PackDataset(Dataset[dict[str, Any]]):
    """Made by `open_pack`. Every tensor that it returns is the caller's own, to keep or to write to.

    Of several packs, `folder` and `manifest` are the first one's.
    """

    def __init__(self, folders: list[str], split: str | None, asked: Asked) -> None:
        packs = self._packs = Packs(folders, split)
        self.folder, self.manifest, self.split = folders[0], packs.manifests[0], packs.splits[0]
        self._arguments, self._reader = (folders, split, asked), Reader(packs, asked)

    def __reduce__(self) -> tuple:
        return _reopen, (self._arguments, [manifest.checksum for manifest in self._packs.manifests])

    def __repr__(self) -> str:
        return f"<{len(self):,} samples in split {self.split!r} of {self._packs.name}>"

    def __len__(self) -> int:
        return self._reader.count

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        samples = np.array([_within(index, len(self), "sample") for index in indices], np.int64)
        found = self._reader.samples(samples, self._draws(samples)) if len(samples) else []
        if len(samples) > 1 and not self._arguments[2].transform and np.ptp(self._reader.store.kinds(samples)):
            # It cannot be an error here, since the caller's collate_fn may pad.
            warnings.warn(f"the samples of {self._packs.name} differ in shape, {_MIXED}", stacklevel=1)
        return found

    def _draws(self, samples: np.ndarray) -> np.ndarray | None:
        # From torch's generator, which a DataLoader seeds anew in each worker for each epoch.
        return torch.randint(1 << 62, samples.shape, device="cpu").numpy() if self._reader.random else None

    def batches(self) -> Iterator[Batch]:
        """The stored batches, in order."""
        for samples in over_buckets(Order(len(self), self.manifest.batch_size), self._reader.buckets).batches(0, 0):
            yield self._reader.batch(samples, self._draws(samples))

    def shape_of(self, index: int) -> Manifest:
        """The manifest, with the streams, tensors and windows that this sample has."""
        return self._reader.shape_of(_within(index, len(self), "sample"))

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
        size = whole_number("batch_size", self.manifest.batch_size if batch_size is None else batch_size, 1)
        place = place_in_world(rank, world_size)
        order = Order(len(self), size, bool(shuffle), whole_number("seed", seed, 0), *place, drop_last, exact)
        return Loader(self._reader, over_buckets(order, self._reader.buckets), device, trim, threads)

    @property
    def classes(self) -> dict[str, int]:
        """The label of each class name."""
        return dict(self._packs.classes)

    @cached_property
    def static(self) -> Batch:
        """The arrays of `--static`, by name."""
        data = read_side_file(self.folder, self.manifest, STATIC)
        return Batch(safetensors.torch.load(data)) if data else _NoStatic()

    def sequence(self, line: int | torch.Tensor) -> dict[str, Any]:
        """The id, split and columns of a sequence, by the number that samples hold in `sequence`."""
        return self._packs.sequence(_within(line, int(self._packs.sequence_bounds[-1]), "sequence"))

    def denormalize(
        self, name: str, values: torch.Tensor, axes: str | None = None, sequence: int | torch.Tensor | None = None
    ) -> torch.Tensor:
        """Undo the normalization of tensor `name`, giving its own units; for pictures, 0..1.

        `values` has that tensor's axes, after any batch axes. For other layouts, name its last `axes`.
        Under `--per SC`, `sequence` says whose statistics apply, as in `batch["sequence"]`.
        """
        finishers = self._reader.finishers
        if self.manifest.encoded:
            raise UsageError(
                f"{shown(self.folder)} holds what a model returned, which is not normalized",
                "data.manifest.encoded has the mean and std of each tensor",
            )
        if name not in finishers:
            raise UsageError(f"{shown(self.folder)} has no tensor {name!r}", "its tensors are " + ", ".join(finishers))
        return finishers[name].denormalize(torch.as_tensor(values), axes, sequence)


class _NoStatic(Batch):
    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"the pack has no static fields; add one with --static {name}=FILE")


def _within(index: Any, count: int, noun: str) -> int:
    number = operator.index(index)
    if not -count <= number < count:
        raise IndexError(f"{noun} {number} does not exist: there are {count:,}")
    return number % count


def _reopen(arguments: tuple, checksums: list[str]) -> PackDataset:
    data = PackDataset(*arguments)
    for folder, manifest, checksum in zip(data._packs.folders, data._packs.manifests, checksums, strict=True):
        if manifest.checksum != checksum:
            raise CollateError(f"{shown(folder)} was replaced after it was opened", "open it again")
    return data
