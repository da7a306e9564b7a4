"""Turns filled shards into finished ones, closing the gaps that skipped sequences left."""

import os
from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import msgspec
import numpy as np

from collate_core.jobs.blueprint import Blueprint
from collate_core.jobs.filling import GAPS, Written
from collate_core.jobs.runner import Runner, Stage
from collate_core.plan.rows import SurvivingRows
from collate_core.spec.manifest import Shard
from collate_core.store.files import remove, sync
from collate_core.store.shards import ShardFiles
from collate_core.store.tensorfile import byte_count
from collate_core.store.writer import RowWriter

_BLOCK_BYTES = 8 << 20


def seal(blueprint: Blueprint, files: ShardFiles, shards: range, written: Written, runner: Runner) -> list[Shard]:
    """Finish these shards, and make them durable."""
    seals, unsealed = dict(written.seals), [shard for shard in shards if shard not in written.seals]
    for shard in unsealed:
        seals[shard] = files.seal(shard, written.shares.get(shard, 0), blueprint.index_blocks(shard))
    for done, shard in enumerate(unsealed, 1):
        runner.journal.sync(files.path(shard))
        runner.progress("Syncing", done, len(unsealed), "shards")
    sync(files.folder)
    return [_entry(blueprint, files, shard, *seals[shard]) for shard in shards]


def _entry(blueprint: Blueprint, files: ShardFiles, shard: int, checksum: str, header_checksum: str) -> Shard:
    span, size = blueprint.spans[shard], files.layout(shard).size
    return Shard(span.file, size, checksum, span.split, len(span.samples), len(span.rows), header_checksum)


def close_gaps(blueprint: Blueprint, written: ShardFiles, files: ShardFiles, runner: Runner) -> list[Shard]:
    """Copy the surviving rows of `written` into `files`, in their order.

    Nothing is decoded again. Each old shard goes as soon as its rows are safe, so the disk holds little more than one
    pack.
    """
    rows = blueprint.data
    assert isinstance(rows, SurvivingRows)
    os.makedirs(files.folder, exist_ok=True)

    def copy(shards: list[int]) -> Iterator[tuple[int, bytes]]:
        removed = 0
        for shard in shards:
            files.create(shard)
            checksums = files.seal(shard, _copy_rows(rows, written, files, shard), blueprint.index_blocks(shard))
            yield shard, msgspec.msgpack.encode(_entry(blueprint, files, shard, *checksums))
            runner.journal.commit()
            if (following := files.row_bounds[shard + 1]) < files.row_bounds[-1]:
                needed = rows.written_at(np.array([following]))[0]
                while written.row_bounds[removed + 1] <= needed:
                    remove(written.path(removed))
                    removed += 1

    stage = Stage(GAPS, "Closing gaps", "shards", dict.fromkeys(range(len(files.names)), 1.0))
    folders = [os.path.dirname(files.folder), files.folder]
    results = runner.journalled(stage, copy, Shard, lambda shard: [*folders, os.path.join(files.folder, shard.file)])
    return [shard for _, shard in sorted(results)]


def _copy_rows(rows: SurvivingRows, written: ShardFiles, files: ShardFiles, shard: int) -> int:
    def read(tensor: str, old: np.ndarray, out: np.ndarray) -> None:
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(old) != 1) + 1).tolist(), len(old)]):
            written.read(tensor, int(old[start]), out[start:stop])

    writer, mine = RowWriter(files, partial(np.empty, dtype=np.uint8)), range(*files.row_bounds[shard : shard + 2])
    try:
        for tensor, row in files.data.items():
            size = max(1, _BLOCK_BYTES // max(8, byte_count(*row)))
            for first in mine[::size]:
                new = np.arange(first, min(first + size, mine.stop))
                writer.write(tensor, new, partial(read, tensor, rows.written_at(new)))
        return writer.then(lambda shares: shares.get(shard, 0)).result()
    finally:
        writer.close()
