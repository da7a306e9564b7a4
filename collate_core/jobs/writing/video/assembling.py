"""Joins the files of some units into the shard that was planned for them, or into several if they outgrew it."""

import os
from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
from msgspec.structs import replace

from collate_core.disk.checksums import crc32
from collate_core.disk.files import drafted, sync
from collate_core.disk.tensorfile import TensorFile, byte_count
from collate_core.jobs.writing.video.unit_encoder import UnitEncoded, VideoJob
from collate_core.spec.manifest import Shard
from collate_core.spec.runs import bounds_of
from collate_core.spec.video import OFFSETS
from collate_core.system.descriptors import as_bytes, read_exactly

_PIECE = 8 << 20


class _Tensor:
    """The bytes of one tensor, which run through the files of the units."""

    def __init__(self, paths: list[str], places: list[int], sizes: np.ndarray) -> None:
        self._parts = list(zip(paths, places, pairwise(bounds_of(sizes).tolist()), strict=True))

    def pieces(self, start: int, stop: int) -> Iterator[np.ndarray]:
        for path, place, (begin, end) in self._parts:
            if wanted := range(max(start, begin), min(stop, end), _PIECE):
                with open(path, "rb") as file:
                    for at in wanted:
                        piece = np.empty(min(_PIECE, wanted.stop - at), np.uint8)
                        read_exactly(file.fileno(), piece, place + at - begin)
                        yield piece


def assemble(job: VideoJob, shard: int, units: dict[int, UnitEncoded]) -> list[Shard]:
    """Write the shards, durably."""
    work, planned, tasks = job.work, job.planned[shard], sorted(units)
    rows = np.arange(*work.files.row_bounds[shard : shard + 2])
    counts, fixed = np.array([work.units[task].stop - work.units[task].start for task in tasks]), job.fixed(rows[0])

    def tensor(name: str, sizes: np.ndarray) -> _Tensor:
        return _Tensor(list(map(job.unit_path, tasks)), [units[task].places[name] for task in tasks], sizes)

    tensors = {name: tensor(name, counts * byte_count(*row)) for name, row in fixed.items()}
    offsets, ends = {}, {}  # by stream; `ends` has the bytes of the packets before each row, where a block begins
    for name in job.video.streams:
        table = np.concatenate([*tensors[OFFSETS.format(name)].pieces(0, 24 * len(rows))]).view(np.int64).reshape(-1, 3)
        ends[name] = bounds_of(table[:, 1] - table[:, 0])
        starts = ends[name][bounds_of(counts)]
        table[:, :2] += starts[:-1].repeat(counts)[:, None]
        offsets[name], tensors[name] = table, tensor(name, np.diff(starts))

    owners, steps = work.rows.samples.at(rows)
    blocks = np.append(np.flatnonzero((steps - work.rows.samples.first[owners]) % job.video.block == 0), len(rows))
    sizes = blocks * sum(byte_count(*row) for row in fixed.values()) + sum(end[blocks] for end in ends.values())
    shards = []
    for number, (first, stop) in enumerate(pairwise(blocks[_cuts(sizes, job.budget[shard])].tolist())):
        shapes = {name: (dtype, (stop - first, *shape)) for name, (dtype, shape) in fixed.items()}
        pieces: dict[str, Iterable[np.ndarray]] = {
            name: tensors[name].pieces(first * byte_count(*row), stop * byte_count(*row)) for name, row in fixed.items()
        }
        for name, end in ends.items():
            begin, last = end[[first, stop]].tolist()
            shapes[name], pieces[name] = ("uint8", (last - begin,)), tensors[name].pieces(begin, last)
            pieces[OFFSETS.format(name)] = [as_bytes(offsets[name][first:stop] - [begin, begin, 0])]
        file = planned.file.replace(".safetensors", f"-{number:05d}.safetensors") if number else planned.file
        layout = TensorFile(shapes)
        whole, header = _write(os.path.join(work.files.folder, file), layout, pieces)
        shards.append(
            replace(planned, file=file, bytes=layout.size, rows=stop - first, checksum=whole, header_checksum=header)
        )
    sync(work.files.folder)
    return shards


def _cuts(sizes: np.ndarray, budget: int) -> list[int]:
    """Positions in rising `sizes` that are as far apart as the budget allows, and at least one."""
    cuts = [0]
    while cuts[-1] < len(sizes) - 1:
        cuts.append(max(cuts[-1] + 1, int(sizes.searchsorted(sizes[cuts[-1]] + budget, "right")) - 1))
    return cuts


def _write(path: str, layout: TensorFile, pieces: dict[str, Iterable[np.ndarray]]) -> tuple[str, str]:
    """Returns the checksums of the file and of its header."""
    crc = 0
    with drafted(path) as file:
        file.seek(layout.data_start)
        for name in sorted(pieces, key=lambda name: layout.tensors[name].offset):
            for piece in pieces[name]:
                file.write(piece.data)
                crc = crc32(piece.data, crc)
        file.seek(0)
        file.write(header := layout.header(crc))
    sync(path)
    return layout.checksums(header, crc)
