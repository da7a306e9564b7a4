"""Has workers encode the units of some shards, and assembles each shard as soon as all of its units are there."""

import os
from collections import defaultdict, deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np

from collate_core.disk.files import all_there, remove
from collate_core.jobs.inputs.skipping import Skips
from collate_core.jobs.reading.preparation import prepare
from collate_core.jobs.running.devices import DeviceWork
from collate_core.jobs.running.runner import Runner, Stage
from collate_core.jobs.writing.shard_writer import BY_SHARD, BY_UNIT, Results, fill_on_cluster, summed
from collate_core.jobs.writing.unit_writer import Written
from collate_core.jobs.writing.video.assembling import assemble
from collate_core.jobs.writing.video.unit_encoder import UnitEncoded, UnitEncoder, VideoJob
from collate_core.spec.manifest import Shard

_SORTED_UNITS = 256  # the dearest of so many go first; few shards are under way at once


def encode_shards(job: VideoJob, shards: range, runner: Runner, skips: Skips) -> Written:
    files, journal = job.work.files, runner.journal
    os.makedirs(files.folder, exist_ok=True)
    earlier = {n: msgspec.msgpack.decode(record, type=Written) for n, record in journal.earlier(BY_SHARD).items()}
    done = {n: written for n, written in earlier.items() if n in shards and all_there(files.folder, written.shards)}
    if done.keys() != earlier.keys():  # some files were lost
        journal.forget(BY_SHARD)
        for shard, written in done.items():
            journal.record(BY_SHARD, shard, msgspec.msgpack.encode(written))
    runner.resumed |= bool(done)
    remaining = [shard for shard in shards if shard not in done]
    if runner.cluster:
        fresh = fill_on_cluster(files, remaining, runner, "Encoding", "steps", partial(_here, job), group=1)
    else:
        fresh = _here(job, remaining, runner)

    def results() -> Iterator[Written]:
        yield from list(done.values())
        for shard, written in fresh:
            done[shard] = written
            yield written

    total = summed(results(), job.work.supply.listing, skips)
    total.shards = [entry for shard in shards for entry in done[shard].shards]
    return total


def _here(job: VideoJob, shards: list[int], runner: Runner) -> Results:
    work, journal = job.work, runner.journal
    owners = np.searchsorted(work.files.row_bounds, [unit.start for unit in work.units], "right") - 1
    tasks, needed = np.flatnonzero(np.isin(owners, shards)).tolist(), np.bincount(owners)
    if not all(os.path.exists(job.unit_path(task)) for task in journal.earlier(BY_UNIT).keys() & set(tasks)):
        journal.forget(BY_UNIT)
    tasks.sort(key=lambda task: (task // _SORTED_UNITS, -int(work.units[task].cost).bit_length()))
    prepare(runner, work.supply.listing, conversions=work.conversions(), kernels=["halve"])
    supply = work.supply.sharing(runner.options.cores, len(tasks))
    encode = DeviceWork(partial(UnitEncoder, replace(job, work=replace(work, supply=supply))), supply.suits_nvdec)
    stage = Stage(BY_UNIT, "Encoding", "steps", {t: float(work.units[t].stop - work.units[t].start) for t in tasks})

    units: dict[int, dict[int, UnitEncoded]] = defaultdict(dict)  # by shard
    assembling: deque[tuple[int, Future[list[Shard]]]] = deque()

    def finished(shard: int, entries: Future[list[Shard]]) -> tuple[int, Written]:
        mine = units.pop(shard)
        written = summed(mine.values(), supply.listing, None)
        written.shards = entries.result()
        journal.record(BY_SHARD, shard, msgspec.msgpack.encode(written))
        journal.commit()
        for task in mine:
            remove(job.unit_path(task))
        return shard, written

    def files_of(result: UnitEncoded) -> list[str]:
        return [work.files.folder, job.unit_path(result.task)]

    # On a thread, since workers get their next tasks from this one.
    with ThreadPoolExecutor(1) as assembler:
        for task, result in runner.journalled(stage, partial(runner.here, encode), UnitEncoded, files_of):
            units[shard := int(owners[task])][task] = result
            if len(units[shard]) == needed[shard]:
                assembling.append((shard, assembler.submit(assemble, job, shard, units[shard])))
            while assembling and (assembling[0][1].done() or len(assembling) > 2):
                yield finished(*assembling.popleft())
        while assembling:
            yield finished(*assembling.popleft())
