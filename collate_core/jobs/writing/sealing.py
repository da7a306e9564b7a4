"""Turns filled shards into finished ones, closing the gaps that skipped sequences left."""

import os
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import closing
from functools import partial

import msgspec
import numpy as np

from collate_core.disk.files import remove, sync
from collate_core.disk.journal import Journal
from collate_core.disk.shards import ShardFiles
from collate_core.disk.tensorfile import byte_count
from collate_core.disk.writer import RowWriter
from collate_core.jobs.running.runner import Runner, Stage
from collate_core.jobs.writing.blueprint import Blueprint
from collate_core.jobs.writing.shard_writer import GAPS
from collate_core.jobs.writing.unit_writer import Written
from collate_core.plan.rows import SurvivingRows
from collate_core.spec.manifest import Shard
from collate_core.spec.runs import consecutive_runs

CLOSED = "closed"  # the staging subfolder for shards without gaps
_BLOCK_BYTES = 8 << 20


class _Closed(msgspec.Struct):
    shard: Shard
    spent: int  # how many of the shards with gaps are needed no more


def seal(blueprint: Blueprint, files: ShardFiles, shards: range, written: Written, runner: Runner) -> list[Shard]:
    """Finish these shards, and make them durable."""
    seals, unsealed = dict(written.seals), [shard for shard in shards if shard not in written.seals]
    for shard in unsealed:
        seals[shard] = files.seal(shard, written.shares.get(shard, 0), blueprint.index_blocks(shard))
    for done, shard in enumerate(unsealed, 1):
        runner.journal.sync(files.path(shard))
        runner.progress("Syncing", done, len(unsealed), "shards")
    sync(files.folder)
    return [blueprint.entry(files, shard, *seals[shard]) for shard in shards]


def close_gaps(blueprint: Blueprint, written: ShardFiles, files: ShardFiles, runner: Runner) -> list[Shard]:
    """Copy the surviving rows of `written` into `files`, in their order.

    Nothing is decoded again. Each old shard goes as soon as its rows are safe, so the disk holds little more than one
    pack.
    """
    rows = blueprint.data
    assert isinstance(rows, SurvivingRows)
    os.makedirs(files.folder, exist_ok=True)

    def spent_after(shard: int) -> int:
        if (following := files.row_bounds[shard + 1]) == files.row_bounds[-1]:
            return len(written.names)
        return bisect_right(written.row_bounds, int(rows.written_at(np.array([following]))[0])) - 1

    def copy(shards: list[int]) -> Iterator[tuple[int, bytes]]:
        removed = 0
        for shard in shards:
            files.create(shard)
            checksums = files.seal(shard, _copy_rows(rows, written, files, shard), blueprint.index_blocks(shard))
            closed = _Closed(blueprint.entry(files, shard, *checksums), spent_after(shard))
            yield shard, msgspec.msgpack.encode(closed)
            runner.journal.commit()
            for old in range(removed, closed.spent):
                remove(written.path(old))
            removed = closed.spent

    stage = Stage(GAPS, "Closing gaps", "shards", dict.fromkeys(range(len(files.names)), 1.0))
    folders = [os.path.dirname(files.folder), files.folder]
    results = runner.journalled(stage, copy, _Closed, lambda done: [*folders, f"{files.folder}/{done.shard.file}"])
    return [closed.shard for _, closed in results]


def forget_gaps_if_lost(journal: Journal, written: ShardFiles) -> None:
    """Closing gaps can go on only if no file has been deleted that it made, or has yet to read."""
    done = [msgspec.msgpack.decode(record, type=_Closed) for record in journal.earlier(GAPS).values()]
    made = [os.path.join(os.path.dirname(written.folder), CLOSED, closed.shard.file) for closed in done]
    unread = range(done[-1].spent, len(written.names)) if done else ()
    if not (all(map(os.path.exists, made)) and all(map(written.exists, unread))):
        journal.forget(GAPS)


def _copy_rows(rows: SurvivingRows, written: ShardFiles, files: ShardFiles, shard: int) -> int:
    def read(tensor: str, old: np.ndarray, out: np.ndarray) -> None:
        for start, stop in consecutive_runs(old):
            written.read(tensor, int(old[start]), out[start:stop])

    mine = files.rows(shard)
    with closing(RowWriter(files)) as writer:
        for tensor, row in files.shapes[shard].data.items():
            size = max(1, _BLOCK_BYTES // max(8, byte_count(*row)))
            for first in mine[::size]:
                new = np.arange(first, min(first + size, mine.stop))
                writer.write(tensor, new, partial(read, tensor, rows.written_at(new)))
        return writer.then(lambda shares: shares.get(shard, 0)).result()
