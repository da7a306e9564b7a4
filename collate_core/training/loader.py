"""Batches in the order of an epoch, read ahead by threads, with a position that can be saved."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import torch

from collate_core.spec.errors import UsageError
from collate_core.spec.options import RunOptions
from collate_core.system.threads import map_ahead
from collate_core.training.batch import Batch
from collate_core.training.delivery import Delivery
from collate_core.training.order import Order, draws, whole_number
from collate_core.training.reader import Reader

# Each thread holds a batch. A few fill the memory bus, unless they decode or crop.
_MOST_THREADS, _MOST_RENDERING_THREADS = 4, 16


class Loader:
    """Made by `PackDataset.loader`. Each pass over it is the next epoch, unless `set_epoch` names another."""

    def __init__(
        self, reader: Reader, order: Order, device: torch.device | str | int, trim: bool, threads: int | None
    ) -> None:
        self._reader, self._order = reader, order
        self._delivery = Delivery(device, reader, trim)
        default = min(_MOST_RENDERING_THREADS if reader.renders else _MOST_THREADS, RunOptions().cores)
        self._threads = default if threads is None else whole_number("threads", threads, 0)
        self._epoch = self._used = 0
        self._spent = False  # the next pass belongs to the next epoch
        self._restored: dict[int, int] = {}  # the positions used, in an epoch that was loaded and is not yet over
        self._turn = object()  # a pass that has been overtaken must not move the position

    def __len__(self) -> int:
        """This rank's batches in a whole epoch."""
        return self._order.batch_count(0)

    @property
    def epoch(self) -> int:
        """The epoch under way or, once its last batch has been taken, the next."""
        return self._epoch + (self._spent and self._used == self._order.samples)

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch. An epoch that `load_state_dict` restored goes on from where it was saved."""
        self._epoch = whole_number("epoch", epoch, 0)
        self._used, self._spent, self._turn = self._restored.get(self._epoch, 0), False, object()

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that was taken. Ranks that keep in step all give the same one."""
        return {"epoch": self._epoch, "used": self._used, **self._order.identity(), **self._order.dealing()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The batch size and the number of ranks may differ from those that the state was saved with.

        With several buckets, they may differ only between epochs.
        """
        for name, value in ({"buckets": None} | self._order.identity()).items():
            if state.get(name) != value:
                raise UsageError(
                    f"this state is from a loader with {name}={state.get(name)}, not {name}={value}",
                    "load it into a loader of the same pack, split, shuffle and seed",
                )
        used = whole_number("used", state.get("used"), 0, self._order.samples)
        for name, value in self._order.dealing().items() if 0 < used < self._order.samples else ():
            if state.get(name) != value:
                raise UsageError(
                    f"this state is from mid-epoch over buckets, with {name}={state.get(name)}, not {value}",
                    f"finish that epoch with {name}={state.get(name)}, or begin the next with set_epoch and no state",
                )
        self._restored = {whole_number("epoch", state.get("epoch"), 0): used}
        self.set_epoch(state["epoch"])
        self._spent = used == self._order.samples

    def __iter__(self) -> Iterator[Batch]:
        # The state changes at the first batch: some frameworks make an iterator only to see that they can.
        if self._spent:
            self._epoch, self._used = self._epoch + 1, 0
        self._spent, self._turn = True, object()
        order, turn, used = self._order, self._turn, self._used
        read = partial(self._read, self._epoch)
        with closing(map_ahead(read, order.batches(self._epoch, used), self._threads)) as batches:
            for step, batch in enumerate(batches, 1):
                if turn is self._turn:
                    self._move_to(order.used_after(used, step))
                yield self._delivery.hand_over(batch)
        if turn is self._turn:
            self._move_to(order.samples)

    def _move_to(self, used: int) -> None:
        self._used = used
        if self._used == self._order.samples:
            self._restored = {}

    def _read(self, epoch: int, samples: np.ndarray) -> Batch:
        return self._delivery.prepare(samples, draws(samples, self._order.seed, epoch) if self._reader.random else None)
