"""Drives the kernel that renders stored pictures for the reader."""

import ctypes
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from collate_core.engines.cpu.loader import kernel
from collate_core.engines.cpu.renderer import Renderer
from collate_core.engines.kernels import tables as t
from collate_core.spec.pictures import Form
from collate_core.spec.transform import Side, Transform, levels_matrix, taps_for


class View:
    """How to render a part of the planar pictures of one form. It holds scratch, so it serves one thread."""

    def __init__(self, form: Form, rows: Side, columns: Side) -> None:
        # The part is taken as a picture of its own, so that parts of one size share their weights wherever they lie.
        (top, height, rows), (left, width, columns) = _cut_out(rows, form.height), _cut_out(columns, form.width)
        planes = taps_for(replace(form, height=height, width=width), rows, columns)
        matrix = levels_matrix(form.model, form.components, form.depth)
        self.renderer = Renderer(Transform(planes, matrix, (1 << form.depth) - 1, None, False), form, form.depth)
        size, (down, across) = form.depth // 8, form.subsampling
        corners = [top, left * size, *(top // down, left // across * size) * (len(planes) - 1)]
        self._table = np.array([self.renderer.table, form.height, form.width * size, *corners])
        self.address = self._table.ctypes.data


def _cut_out(side: Side, size: int) -> tuple[int, int, Side]:
    """The start and the size of a stretch that holds what is shown, and the chroma around that; and the side in it."""
    shown = side.shown
    start, stop = max(0, shown.start - 2) // 2 * 2, min(size, (shown.stop + 3) // 2 * 2)
    return start, stop - start, Side(range(shown.start - start, shown.stop - start), side.resized, side.kept)


def play(entries: np.ndarray, like: View, decoder: Sequence[int] = ()) -> int:
    """Render C-contiguous entries, whose views are all of one kind, and return how many came before any damage."""
    places, table = np.empty(2 * like.renderer.shape[0], np.int64), np.zeros(t.CRC_TABLE + 1, np.int64)
    render = ctypes.cast(like.renderer.kernel, ctypes.c_void_p).value or 0  # type: ignore[arg-type]
    table[: t.CONTEXT + len(decoder)] = render, places.ctypes.data, *decoder
    return kernel("play")(table.ctypes.data, len(entries), entries.ctypes.data)
