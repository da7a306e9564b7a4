"""Drives the kernels that render stored pictures for the reader."""

import ctypes
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from collate_core.engines.cpu.loader import kernel
from collate_core.engines.cpu.renderer import Renderer
from collate_core.engines.kernels import tables as t
from collate_core.spec.pictures import Form
from collate_core.spec.transform import TAPS_KEPT, Side, Transform, side_taps
from collate_core.spec.video import even
from collate_core.system.memory import aligned

Cuts = Sequence[tuple[Side, Side]]  # of the rows and of the columns, for each sample
Shapes = Sequence[tuple[int, ...]]  # of each sample's stored pictures: channels, height and width


@cache
def _address_of(*name_and_dtypes: str) -> int:
    return ctypes.cast(kernel(*name_and_dtypes), ctypes.c_void_p).value or 0  # type: ignore[arg-type]


def _play(entries: np.ndarray, views: list[list[int]], render: int) -> int:
    """Each entry's VIEW is a position in `views`."""
    records, places = np.array(views), np.empty(2 * views[0][t.PLANE_COUNT], np.int64)
    table = np.array([render, places.ctypes.data])
    entries[:, t.VIEW] = records.ctypes.data + records[0].nbytes * entries[:, t.VIEW]
    return kernel("play")(table.ctypes.data, len(entries), entries.ctypes.data)


def play_raw(entries: np.ndarray, shapes: Shapes, cuts: Cuts, dtype: str) -> None:
    """Crop planes of levels, as `pack` does."""
    size, renderers, views = np.dtype(dtype).itemsize, {}, []
    for (channels, height, width), (rows, columns) in zip(shapes, cuts, strict=True):
        if (sides := (side_taps(rows), side_taps(columns))) not in renderers:
            same = np.eye(channels, channels + 1, dtype=np.float32)
            transform = Transform((sides,) * channels, same, (1 << 8 * size) - 1, None, False)
            renderers[sides] = Renderer(transform, Form(height, width, "bands", (1,) * channels, 8 * size), 8 * size)
        corner = (rows.shown.start * width + columns.shown.start) * size
        views.append([renderers[sides].table, channels, height, width * size, corner, 0])
    _play(entries, views, _address_of("render", dtype, dtype))


class _Weights(NamedTuple):
    """Taps as the `scale` kernel takes them: for each output its first place, how many it has, and their weights."""

    table: np.ndarray
    address: int
    span: tuple[int, int]
    reach: int  # the most places that a strip of outputs reads


@lru_cache(maxsize=TAPS_KEPT)
def _weights(length: int, resized: int, kept: range) -> _Weights:
    taps = side_taps(Side(range(length), resized, kept))
    whole = np.diff(np.rint(np.cumsum(taps.weights, 1, np.float64) * 65535).clip(0, 65535), prepend=0).astype(np.uint32)
    counts = whole.shape[1] - (whole[:, ::-1] > 0).argmax(1)
    table = np.column_stack([taps.first, counts, whole * 0x10001]).astype(np.uint32)
    reach = max(int(np.ptp(taps.first[at : at + t.STRIP])) for at in range(0, len(kept), t.STRIP)) + whole.shape[1]
    return _Weights(table, table.ctypes.data, taps.span, reach)


def play_packets(entries: np.ndarray, shapes: Shapes, cuts: Cuts, decoders: Sequence[int]) -> int:
    """Decode and crop, and return how many of the entries came before any damage."""
    held, plans, views, size = [], [], [], 0
    for (channels, height, width), cut, decoder in zip(shapes, cuts, decoders, strict=True):
        down, across = (_weights(len(shown), resized, kept) for shown, resized, kept in cut)
        start, stop = (cut[1].shown.start + edge for edge in across.span)
        # From a whole macroblock, so that no more is read past a plane than the 16 bytes that FFmpeg allows for.
        left = start // 16 * 16
        columns, height, width = -(-(stop - left) // 32) * 32, even(height), even(width)
        plan = [channels, len(down.table), len(across.table), height, width, cut[0].shown.start, left, columns]
        plan += [cut[1].shown.start - left, down.address, down.table.shape[1], across.address, across.table.shape[1]]
        size = max(size, 3 * (columns * (down.reach + 2 * t.STRIP) + 2 * t.STRIP * (len(across.table) + 16)))
        held.append((down, across))
        plans.append(plan)
        views.append([channels, height, width, 0, decoder])
    scratch = aligned(size)
    tables = np.column_stack([plans, np.full(len(plans), scratch.ctypes.data)]).copy()
    first, pitch = tables.ctypes.data, tables[0].nbytes
    return _play(entries, [[first + n * pitch, *view] for n, view in enumerate(views)], _address_of("scale"))
