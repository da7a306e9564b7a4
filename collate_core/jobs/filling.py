"""Creates some shards and has workers fill them, taking up where an earlier run stopped."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np

from collate_core.jobs.devices import worker_shape
from collate_core.jobs.fill import Fill, Filled, Filler
from collate_core.jobs.pool import Shape, run_tasks
from collate_core.jobs.preparation import prepare
from collate_core.jobs.runner import Runner, Stage
from collate_core.jobs.skipping import Skips
from collate_core.plan.units import cut_units
from collate_core.spec.listing import Listing
from collate_core.store.files import sync
from collate_core.store.journal import Journal
from collate_core.store.shards import ShardFiles
from collate_core.store.tensorfile import byte_count

STAGES = ("fill", "fill by shard")
_BLOCK = 1 << 20


def fill_shards(job: Fill, shards: range, runner: Runner, skips: Skips, unit: str, trusted: bool = False) -> Filled:
    """Fill the data tensors of these shards, and add up what the workers report.

    `trusted` says that an earlier run finished this and went on, so that some of the files may rightly be gone.
    """
    supply, files = job.supply, job.files
    row_bytes = sum(byte_count(*row) for row in files.data.values())
    job = replace(job, units=cut_units(job.rows.samples, supply.listing, row_bytes))
    os.makedirs(files.folder, exist_ok=True)
    if trusted:
        records = [record for stage in STAGES for record in runner.journal.earlier(stage).values()]
        return summed((msgspec.msgpack.decode(record, type=Filled) for record in records), supply.listing, skips)
    mine, other = STAGES[:: -1 if runner.cluster else 1]
    # One way of filling makes the files anew, which voids what the other has recorded.
    runner.journal.forget(other)
    job.rows.of(np.arange(1))  # shuffle once, before the workers have their copies
    if runner.cluster:
        results = _on_cluster(job, shards, runner, unit)
    else:
        if not (runner.journal.earlier(mine) and all(map(files.exists, shards))):
            runner.journal.forget(mine)
            _create(files, shards)
        prepare(runner, supply.listing, conversions=[*job.conversions.values(), *job.trials.values()])
        job, sizes = _share(job, shards, runner.options.cores)
        results = runner.journalled(
            Stage(mine, "Writing", unit, sizes),
            lambda tasks: run_tasks(partial(Filler, job), tasks, worker_shape(runner.options), runner.options.timeout),
            Filled,
            lambda result: [files.folder, *map(files.path, result.shares)],
        )
    return summed((result for _, result in results), supply.listing, skips)


def forget_if_replanned(journal: Journal, plan: str) -> None:
    """The rows that an earlier run wrote are of no use if it had skipped other sequences by then."""
    if journal.earlier("plan").get(0) != plan.encode():
        for stage in (*STAGES, "gaps"):
            journal.forget(stage)
        journal.record("plan", 0, plan.encode())


def summed(results: Iterable[Filled], listing: Listing, skips: Skips | None) -> Filled:
    total, decoded = Filled(), Counter[str]()
    for result in results:
        for line, reason in result.bad.items():
            total.bad[line] = min(reason, total.bad.get(line, reason))  # the same, whichever unit ends first
            if skips:
                skips.add_line(listing, line, reason)
        for shard, share in result.shares.items():
            total.shares[shard] = total.shares.get(shard, 0) ^ share
        decoded.update(result.decoded)
        total.underflowed += result.underflowed
    total.decoded = decoded
    return total


def _create(files: ShardFiles, shards: range) -> None:
    for shard in shards:
        files.create(shard)


def _share(job: Fill, shards: range, cores: int) -> tuple[Fill, dict[int, float]]:
    """The job narrowed to these shards, and how many of their rows each unit has, in the order to run them."""
    owned = range(job.files.row_bounds[shards.start], job.files.row_bounds[shards.stop])
    starts, counts = np.array([unit.start for unit in job.units]), np.zeros(len(job.units), np.int64)
    for first in owned[::_BLOCK]:
        samples = job.rows.holding(np.arange(first, min(first + _BLOCK, owned.stop)))
        counts += np.bincount(np.searchsorted(starts, samples, "right") - 1, minlength=len(counts))
    # The dearest go first, so that no core is left alone with one at the end. Units of like cost keep their order.
    tasks = sorted(np.flatnonzero(counts).tolist(), key=lambda task: -int(job.units[task].cost).bit_length())
    supply = replace(job.supply, threads=max(1, cores // max(1, len(tasks))))
    return replace(job, supply=supply, owned=owned), {task: float(counts[task]) for task in tasks}


def _on_cluster(job: Fill, shards: range, runner: Runner, unit: str) -> Iterator[tuple[int, Filled]]:
    """A cluster's task is a whole shard, so that no file is written from two hosts."""
    cluster, files = runner.cluster, job.files
    assert cluster
    earlier = runner.journal.earlier(STAGES[1])
    if not all(files.exists(shard) for shard in earlier):
        runner.journal.forget(STAGES[1])
    sizes = {shard: float(files.row_bounds[shard + 1] - files.row_bounds[shard]) for shard in shards}
    work = partial(_fill_whole_shards, job, runner.options.timeout)
    start = partial(cluster.map, work, on_device=True, group=1)
    return runner.journalled(Stage(STAGES[1], "Writing", unit, sizes), start, Filled)


def _fill_whole_shards(job: Fill, timeout: float, shards: list[int], shape: Shape) -> list[tuple[int, bytes]]:
    done = []
    for shard in shards:
        job.files.create(shard)
        share, sizes = _share(job, range(shard, shard + 1), 1)
        results = run_tasks(partial(Filler, share), sizes, shape, timeout)
        total = summed((msgspec.msgpack.decode(result, type=Filled) for _, result in results), job.supply.listing, None)
        sync(job.files.path(shard))
        sync(job.files.folder)
        done.append((shard, msgspec.msgpack.encode(total)))
    return done
