"""A windows store of what a model returns. This process writes all of it, wherever the model runs."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial, reduce
from itertools import pairwise

import msgspec
import numpy as np

from collate_core.disk.shards import RowShapes, ShardFiles
from collate_core.disk.tensorfile import byte_count
from collate_core.disk.writer import RowWriter
from collate_core.engines import BLOCK_BYTES, open_engine
from collate_core.jobs.encoding.batches import Task
from collate_core.jobs.encoding.encoder import Encoded, Encoder
from collate_core.jobs.inputs.skipping import Skips
from collate_core.jobs.running.runner import Runner
from collate_core.jobs.writing.shard_writer import fill_by_unit, filled_earlier, summed
from collate_core.jobs.writing.stores.windows import WindowsStore
from collate_core.jobs.writing.unit_writer import Recipe, WriteJob, Written
from collate_core.plan.samples import Group
from collate_core.plan.units import cut_units
from collate_core.spec.dtypes import bits_dtype
from collate_core.spec.errors import CollateError
from collate_core.spec.manifest import RESERVED, Spread, Tensor
from collate_core.spec.moments import Moments
from collate_core.spec.runs import starts_of_equal
from collate_core.spec.sequences import Stream
from collate_core.system.descriptors import as_bytes

_TASKS_A_CORE, _MOST_UNITS_A_TASK = 4, 8  # a task that begins inside a video decodes from the key frame before
# Parts share out shards. A shard ends once its inputs would fill this many, or small features would leave most idle.
_MOST_SHRINKING = 16
_SENT_BYTES = 16 << 20  # of a task on a cluster, which holds its output until it is done


@dataclass(frozen=True, kw_only=True)
class EncodedStore(WindowsStore):
    outputs: dict[str, dict[str, Tensor]]  # by the shape of a group, as text
    encoder: Encoder | None  # None where parts have done the work
    firsts: list[Encoded]  # the batches that showed the outputs

    def tensors(self, group: Group) -> dict[str, Tensor]:
        """A group that has no rows has any."""
        return self.outputs.get(str(group.shape)) or next(iter(self.outputs.values()))

    def _row_shapes(self, group: Group) -> RowShapes:
        data = {name: (tensor.dtype, tensor.shape) for name, tensor in self.tensors(group).items()}
        return RowShapes(data, {name: row for name, row in self.index_shapes(group).items() if name in RESERVED})

    def _weight(self, group: int) -> int:
        given = super().tensors(self.samples.groups[group]).values()
        return max(super()._weight(group), sum(byte_count(each.dtype, each.shape) for each in given) // _MOST_SHRINKING)

    def recipes(self, unfitted: object) -> list[Recipe]:
        return []

    def fill(self, work: WriteJob, shards: range, runner: Runner, skips: Skips) -> Written:
        if filled := filled_earlier(runner.journal, self.listing, skips):
            return filled
        files, size = work.files, self.options.batch_size
        spans = (self.spans[shard].rows for shard in shards)
        sizes = {batch: float(min(size, rows.stop - batch)) for rows in spans for batch in rows[::size]}
        start = partial(self._write, files, shards, runner)
        results = fill_by_unit(files, shards, runner, "Encoding", self.unit, sizes, start)
        written = summed((result for _, result in results), self.listing, skips)
        runner.journal.commit()
        written.outputs = self.outputs
        for done, shard in enumerate(shards):
            runner.progress("Measuring", done, len(shards), "shards")
            written.moments[shard] = _measured(files, shard)
        return written

    def _write(self, files: ShardFiles, shards: range, runner: Runner, due: list[int]) -> Iterator[tuple[int, bytes]]:
        assert self.encoder
        wanted = set(due)
        with closing(RowWriter(files)) as writer:
            store = partial(self._store, writer)
            yield from (store(first) for first in self.firsts if first.batch in wanted)
            if tasks := self._tasks(shards, wanted - {first.batch for first in self.firsts}, runner):
                with closing(self.encoder.encode(tasks, runner)) as results:
                    yield from map(store, results)

    def _store(self, writer: RowWriter, result: Encoded) -> tuple[int, bytes]:
        assert self.encoder
        batches, rows = self.encoder.batches, np.frombuffer(result.rows, np.int64)
        expected = self.row_shapes[batches.group(result.batch)].data
        if result.shapes not in ({}, expected):
            raise CollateError(
                f"{self.encoder.code} returned {spelled(result.shapes)} for each of {batches.named(rows)}, "
                f"but {spelled(expected)} before",
                "inputs of one shape must give outputs of one shape and dtype: pad texts to a fixed length",
            )
        for name, (_, _, data) in result.outputs.items():
            writer.write(name, rows, partial(_copy, data))
        report: Callable[..., Written] = partial(Written, result.bad, result.decoded)
        return result.batch, msgspec.msgpack.encode(writer.then(report).result())

    def _tasks(self, shards: range, wanted: set[int], runner: Runner) -> list[Task]:
        """Neighbouring batches go to one worker, and are parted where an ordinary pack's units are."""
        assert self.encoder
        batches, size, tasks = self.encoder.batches, self.options.batch_size, []
        units = cut_units(batches.rows.samples, self.listing, [each.data_bytes for each in batches.inputs.row_shapes])
        joined = 1 if runner.cluster else len(units) // (_TASKS_A_CORE * runner.options.cores)
        starts = np.array([unit.start for unit in units[:: min(max(joined, 1), _MOST_UNITS_A_TASK)]])
        for span in (self.spans[shard] for shard in shards):
            head = size * (span.rows.start == self.index.within(span.group).start)
            most = max(1, _SENT_BYTES // (size * self.row_shapes[span.group].data_bytes)) if runner.cluster else None
            for rows in (span.rows[:head], span.rows[head:]):
                if mine := [batch for batch in rows[::size] if batch in wanted]:
                    unit = starts.searchsorted(batches.samples(rows)[np.array(mine) - rows.start], "right")
                    for low, high in pairwise([*starts_of_equal(unit).tolist(), len(mine)]):
                        step = most or high - low
                        tasks += [Task(rows, mine[at : min(at + step, high)]) for at in range(low, high, step)]
        return tasks

    def spreads(self, files: ShardFiles, written: Written) -> dict[str, Spread]:
        # Closing gaps has made other shards.
        shards = [_measured(files, n) if self.written else written.moments[n] for n in range(len(files.names))]
        spreads = {}
        for name in shards[0]:
            total = reduce(Moments.merged, (Moments(*np.array(shard[name])) for shard in shards))
            spreads[name] = Spread(float(total.mean), float(total.std))
        return spreads


def spelled(shapes: dict[str, tuple[str, tuple[int, ...]]]) -> str:
    return ", ".join(f"{name} as {dtype} {shape}" for name, (dtype, shape) in shapes.items())


def _copy(data: memoryview, out: np.ndarray) -> None:
    as_bytes(out)[:] = np.frombuffer(data, np.uint8)


def _measured(files: ShardFiles, shard: int) -> dict[str, list[float]]:
    """The moments of all of each tensor's values."""
    engine, rows, found = open_engine("cpu"), files.rows(shard), {}
    for name, (dtype, shape) in files.shapes[shard].data.items():
        sums = engine.accumulator(Stream("C", (1,), dtype), (1,), None)
        block = np.empty((min(len(rows), max(1, BLOCK_BYTES // byte_count(dtype, shape))), *shape), bits_dtype(dtype))
        for first in rows[:: len(block)]:
            files.read(name, first, values := block[: rows.stop - first])
            sums.add(values.reshape(-1, 1))
        found[name] = [each.item() for each in sums.moments()]
    return found
