"""Creates some shards and has workers fill them, taking up where an earlier run stopped."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np

from collate_core.disk.files import sync
from collate_core.disk.journal import Journal
from collate_core.disk.shards import ShardFiles
from collate_core.jobs.inputs.skipping import Skips, earliest
from collate_core.jobs.reading.preparation import prepare
from collate_core.jobs.running.devices import DeviceWork
from collate_core.jobs.running.runner import Runner, Stage, Start
from collate_core.jobs.writing.unit_writer import UnitWriter, WriteJob, Written
from collate_core.plan.reading_order import in_reading_order
from collate_core.plan.units import cut_units
from collate_core.spec.listing import Listing
from collate_core.spec.options import RunOptions

GAPS = "gaps"
BY_UNIT, BY_SHARD = "fill", "fill by shard"
_BLOCK = 1 << 20
_BYTES_A_GROUP = 1 << 28

Index = Callable[[int], Iterable[tuple[int, dict[str, np.ndarray]]]]  # a shard's index tensors, as `seal` takes them
Results = Iterator[tuple[int, Written]]
Fill = Callable[[list[int], Runner], Results]  # finishes these shards on one machine


def write_shards(
    job: WriteJob, shards: range, runner: Runner, skips: Skips, unit: str, index: Index | None = None
) -> Written:
    """Fill the data tensors of these shards, and add up what the workers report."""
    listing, journal = job.supply.listing, runner.journal
    if filled := filled_earlier(journal, listing, skips):
        return filled
    rows = in_reading_order(job.rows, listing)
    row_bytes = [job.files.shapes_at(min(row, rows.bounds[-1] - 1)).data_bytes for row in rows.bounds[:-1]]
    job = replace(job, rows=rows, units=cut_units(rows.samples, listing, row_bytes))
    job.rows.of(np.arange(1))  # shuffle once, before the workers have their copies
    # One way of filling makes the files anew, which voids what the other has recorded.
    journal.forget(BY_UNIT if runner.cluster else BY_SHARD)
    if runner.cluster:
        if not all(map(job.files.exists, journal.earlier(BY_SHARD))):
            journal.forget(BY_SHARD)
        group = max(1, _BYTES_A_GROUP // max((job.files.layout(shard).size for shard in shards), default=1))
        results = fill_on_cluster(job.files, shards, runner, "Writing", unit, partial(_whole_shards, job, index), group)
    else:
        prepare(runner, listing, conversions=job.conversions())
        results = _here(job, shards, runner, unit)
    return summed((result for _, result in results), listing, skips)


def filled_earlier(journal: Journal, listing: Listing, skips: Skips) -> Written | None:
    """If an earlier run finished filling and went on, some of the files are rightly gone."""
    records = (record for stage in (BY_UNIT, BY_SHARD) for record in journal.earlier(stage).values())
    results = (msgspec.msgpack.decode(record, type=Written) for record in records)
    return summed(results, listing, skips) if journal.earlier(GAPS) else None


def fill_by_unit(
    files: ShardFiles, shards: range, runner: Runner, title: str, unit: str, sizes: dict[int, float], start: Start
) -> Results:
    """Create the shards, unless an earlier run has begun them all, and `start` the tasks that it has not done."""
    os.makedirs(files.folder, exist_ok=True)
    if not (runner.journal.earlier(BY_UNIT) and all(map(files.exists, shards))):
        runner.journal.forget(BY_UNIT)
        for shard in shards:
            files.create(shard)
    stage = Stage(BY_UNIT, title, unit, sizes)
    return runner.journalled(stage, start, Written, lambda result: [files.folder, *map(files.path, result.shares)])


def fill_on_cluster(
    files: ShardFiles, shards: Iterable[int], runner: Runner, title: str, unit: str, fill: Fill, group: int
) -> Results:
    """A node fills and finishes whole shards, up to `group` at a time, so that no file is written from two hosts."""
    assert runner.cluster
    os.makedirs(files.folder, exist_ok=True)
    stage = Stage(BY_SHARD, title, unit, {shard: float(len(files.rows(shard))) for shard in shards})
    start = partial(runner.cluster.map, partial(_on_node, fill), on_device=True, group=group)
    return runner.journalled(stage, start, Written)


def _on_node(fill: Fill, shards: list[int], run: RunOptions) -> list[tuple[int, bytes]]:
    with (runner := Runner(run)).started:
        return [(shard, msgspec.msgpack.encode(written)) for shard, written in fill(shards, runner)]


def forget_if_replanned(journal: Journal, plan: str) -> None:
    """The rows that an earlier run wrote are of no use if it had skipped other sequences by then."""
    if journal.earlier("plan").get(0) != plan.encode():
        journal.forget(GAPS, BY_UNIT, BY_SHARD)
        journal.record("plan", 0, plan.encode())


def summed(results: Iterable[Written], listing: Listing, skips: Skips | None) -> Written:
    total, decoded = Written(), Counter[str]()
    for result in results:
        for line, item in result.bad.items():
            total.bad[line] = earliest(item, total.bad.get(line, item))
            if skips:
                skips.add_line(listing, line, item)
        for shard, share in result.shares.items():
            total.shares[shard] = total.shares.get(shard, 0) ^ share
        decoded.update(result.decoded)
        total.seals |= result.seals
        total.shards += result.shards
        total.moments |= result.moments
        total.underflowed += result.underflowed
    total.decoded = decoded
    return total


def _here(job: WriteJob, shards: range, runner: Runner, unit: str) -> Results:
    """Runs the units that have rows in these shards."""
    owned = range(job.files.row_bounds[shards.start], job.files.row_bounds[shards.stop])
    starts, counts = np.array([each.start for each in job.units]), np.zeros(len(job.units), np.int64)
    for first in owned[::_BLOCK]:
        samples = job.rows.holding(np.arange(first, min(first + _BLOCK, owned.stop)))
        counts += np.bincount(np.searchsorted(starts, samples, "right") - 1, minlength=len(counts))
    # The dearest go first, so that no core is left alone with one at the end. Units of like cost keep their order.
    tasks = sorted(np.flatnonzero(counts).tolist(), key=lambda task: -int(job.units[task].cost).bit_length())
    supply, sizes = job.supply.sharing(runner.options.cores, len(tasks)), {task: float(counts[task]) for task in tasks}
    work = DeviceWork(partial(UnitWriter, replace(job, supply=supply, owned=owned)), supply.suits_nvdec)
    return fill_by_unit(job.files, shards, runner, "Writing", unit, sizes, partial(runner.here, work))


def _whole_shards(job: WriteJob, index: Index | None, shards: list[int], runner: Runner) -> Results:
    prepare(runner, job.supply.listing, conversions=job.conversions())
    for shard in shards:
        results = _here(job, range(shard, shard + 1), runner, "")
        total = summed((result for _, result in results), job.supply.listing, None)
        total.seals[shard] = job.files.seal(shard, total.shares.get(shard, 0), index(shard) if index else ())
        sync(job.files.path(shard))
        yield shard, total
    sync(job.files.folder)
