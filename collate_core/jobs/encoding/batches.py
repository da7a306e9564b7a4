"""Which samples the model sees together, and the workers that make those batches.

A batch goes by the number of a row. The first of a group is that of its first rows, since it shows how large the
model's output is, and so where shards end. The rest of each shard is batched in the order in which it is read, which
without --shuffle is that of its rows. So no batch depends on the workers, the parts, or what an earlier run has done.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from collate_core.disk.tensorfile import byte_count
from collate_core.jobs.inputs.identity import digest
from collate_core.jobs.reading.feed import Feed, Read, Supply
from collate_core.jobs.running.worker import Broken, Fill
from collate_core.jobs.writing.blueprint import Blueprint
from collate_core.jobs.writing.unit_writer import Cutter, Recipe
from collate_core.plan.rows import Rows
from collate_core.spec.dtypes import bits_dtype
from collate_core.system.memory import CACHE_LINE

_MOST_NAMED = 8


class Task(NamedTuple):
    """Some batches that one worker makes, in one pass over its files."""

    sorted_rows: range  # the rows whose samples are put in reading order, and then cut into batches
    batches: list[int]


class Made(Read, kw_only=True):
    batch: int
    rows: bytes  # int64: where its samples go


@dataclass
class Batches:
    inputs: Blueprint  # the pack that there would be without the model
    rows: Rows  # its rows, in reading order
    supply: Supply
    recipes: list[Recipe]
    _sorted: dict[range, np.ndarray] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return self.inputs.options.batch_size

    def group(self, row: int) -> int:
        return int(self.rows.bounds.searchsorted(row, "right")) - 1

    def samples(self, rows: range) -> np.ndarray:
        if rows not in self._sorted:
            self._sorted = {rows: np.sort(self.rows.holding(np.arange(rows.start, rows.stop)))}
        return self._sorted[rows]

    def room(self, batch: int) -> int:
        count, shapes = len(self.rows.within(group := self.group(batch))), self.inputs.row_shapes[group]
        return min(self.size, count) * shapes.data_bytes + CACHE_LINE * len(shapes.data)

    def laid_out(self, batch: int, count: int, room: memoryview) -> dict[str, tuple[str, np.ndarray]]:
        """A batch's tensors in a room: each one's dtype, and its bits."""
        tensors, offset = {}, 0
        for name, (dtype, shape) in self.inputs.row_shapes[self.group(batch)].data.items():
            size = count * byte_count(dtype, shape)
            tensors[name] = dtype, np.ndarray((count, *shape), bits_dtype(dtype), room, offset)
            offset += -(-size // CACHE_LINE) * CACHE_LINE
        return tensors

    def seed(self, batch: int) -> int:
        number = self.group(batch)
        group, place = self.rows.samples.groups[number], batch - self.rows.within(number).start
        return int(digest(self.inputs.options.seed, group.split, group.shape, place)[:15], 16)

    def lines(self, rows: np.ndarray) -> np.ndarray:
        return self.rows.samples.line[self.rows.samples.at(self.rows.holding(rows))[0]]

    @cached_property
    def _column_names(self) -> list[str]:
        return list(dict.fromkeys(name for columns in self.inputs.listing.lines.dicts() for name in columns))

    def columns(self, lines: np.ndarray) -> dict[str, list[Any]]:
        """Every batch has them all, with None where a line lacks one."""
        dicts = self.inputs.listing.lines.taken(lines).dicts()
        return {name: [columns.get(name) for columns in dicts] for name in self._column_names}

    def named(self, rows: np.ndarray) -> str:
        """Such as `a.mp4 from step 0, a.mp4 from step 16`."""
        owners, starts = self.rows.samples.at(self.rows.holding(rows[:_MOST_NAMED]))
        ids = map(self.inputs.listing.id, self.rows.samples.line[owners])
        more = f" and {len(rows) - _MOST_NAMED:,} more" if len(rows) > _MOST_NAMED else ""
        return ", ".join(f"{id} from step {start:,}" for id, start in zip(ids, starts.tolist(), strict=True)) + more


class BatchMaker:
    def __init__(self, batches: Batches, tasks: list[Task], niceness: int) -> None:
        os.nice(niceness)
        self._batches, self._tasks, self._feed = batches, tasks, Feed(batches.supply, "cpu")

    def __call__(self, task: int, broken: Broken) -> Iterator[Fill]:
        batches, (rows, numbers) = self._batches, self._tasks[task]
        self._feed.begin(broken)
        samples = [batches.samples(rows)[number - rows.start :][: batches.size] for number in numbers]
        cutter = Cutter(self._feed, batches.rows.samples, batches.recipes, np.concatenate(samples), batches.size)
        for number, own in zip(numbers, samples, strict=True):
            cutter.load()
            yield partial(self._fill, cutter, number, batches.rows.of(own))

    def _fill(self, cutter: Cutter, batch: int, rows: np.ndarray, room: memoryview) -> Made:
        feed, tensors = self._feed, self._batches.laid_out(batch, len(rows), room)

        def sink(name: str, places: np.ndarray, make: Any) -> Any:
            out = tensors[name][1]
            result = make(out[: len(places)])
            if len(places) < len(out):
                out[places] = out[: len(places)].copy()
            return result

        cutter.cut(sink, np.arange(len(rows)))
        # Samples with bad data keep their places, as zeros: the others' random numbers must not depend on them.
        for _, values in tensors.values() if feed.bad else ():
            values[np.isin(self._batches.lines(rows), list(feed.bad))] = 0
        made = Made(dict(feed.bad), dict(feed.decoded), batch=batch, rows=rows.astype(np.int64).tobytes())
        feed.decoded.clear()
        return made
