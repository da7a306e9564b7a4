"""The order of an epoch over several shapes of sample, in which every batch has one shape."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from collate_core.spec.errors import UsageError
from collate_core.spec.runs import bounds_of
from collate_core.training.order import BLOCK, Order, shuffled


@dataclass(frozen=True, kw_only=True)
class BucketOrder(Order):
    """Each bucket is dealt out as a pack of its own would be, and all ranks take those batches in one shuffled order.

    How far an epoch has come is the number of batches taken, until it is over.
    """

    buckets: list[list[range]]  # the samples of each

    @cached_property
    def counts(self) -> list[int]:
        return [sum(map(len, ranges)) for ranges in self.buckets]

    @cached_property
    def _orders(self) -> list[Order]:
        whole = Order(*(getattr(self, name) for name in Order.__dataclass_fields__))
        return [replace(whole, samples=count) for count in self.counts]

    @cached_property
    def _batches(self) -> np.ndarray:
        """This rank's, in each bucket. Only with `exact` can it have fewer than rank 0."""
        return np.array([order.batch_count(0) for order in self._orders])

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"buckets": self.counts}

    def dealing(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("batch_size", "world_size", "drop_last", "exact")}

    def batch_count(self, used: int) -> int:
        return 0 if used == self.samples else max(0, int(self._batches.sum()) - used)

    def used_after(self, used: int, batches: int) -> int:
        return used + batches if batches < self.batch_count(used) else self.samples

    def batches(self, epoch: int, used: int) -> Iterator[np.ndarray]:
        bounds = bounds_of(np.array([replace(order, rank=0).batch_count(0) for order in self._orders]))
        total, block = int(bounds[-1]), -(-BLOCK // self.batch_size)
        for first in range(0, total if self.batch_count(used) else 0, block):
            steps = np.arange(first, min(first + block, total))
            if self.shuffle:
                steps = shuffled(steps, total, self.seed, epoch, "buckets")
            buckets = bounds.searchsorted(steps, "right") - 1
            numbers = steps - bounds[buckets]
            mine = np.flatnonzero(numbers < self._batches[buckets])
            buckets, numbers, used = buckets[mine[used:]], numbers[mine[used:]], max(0, used - len(mine))
            batches = {bucket: self._within(bucket, numbers[buckets == bucket], epoch) for bucket in set(buckets)}
            yield from (next(batches[bucket]) for bucket in buckets)

    def _within(self, bucket: int, numbers: np.ndarray, epoch: int) -> Iterator[np.ndarray]:
        """These batches of one bucket."""
        order, ranges = self._orders[bucket], self.buckets[bucket]
        positions = order.positions(0)
        wanted = positions.start + (numbers[:, None] * self.batch_size + np.arange(self.batch_size)) * positions.step
        present = wanted < positions.stop
        places, bounds = order.at(wanted[present], epoch), bounds_of(np.array(list(map(len, ranges))))
        which = bounds.searchsorted(places, "right") - 1
        samples = np.array([each.start for each in ranges])[which] + places - bounds[which]
        return iter(np.split(samples, present.sum(1).cumsum()[:-1]))


def over_buckets(order: Order, buckets: list[list[range]]) -> Order:
    if order.drop_last and order.exact:
        raise UsageError("drop_last leaves samples out, but exact gives every one", "keep one of them")
    if order.drop_last and all(sum(map(len, ranges)) < order.stride for ranges in buckets):
        fault = "no bucket fills" if len(buckets) > 1 else f"{order.samples:,} samples do not fill"
        raise UsageError(
            f"{fault} one batch of {order.batch_size:,} on each of {order.world_size:,} ranks",
            "lower batch_size, or leave out drop_last",
        )
    return BucketOrder(**vars(order), buckets=buckets) if len(buckets) > 1 else order
