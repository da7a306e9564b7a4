"""Where the values of an HDF5 dataset are, and the quickest way to them."""

import math
from functools import partial
from itertools import product

import h5py
import numpy as np
from zlib_ng import zlib_ng

from collate_core.sources.arrays.stored import Box, Chunked, Raw
from collate_core.system import pulse

_DEFLATE, _SHUFFLE = h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE
_OWN_PIPELINES = ((), (_DEFLATE,), (_SHUFFLE, _DEFLATE))
_SMALL_CHUNK = 16 << 10  # below this, a loop in Python costs more than it saves
_CHUNKS_A_READ = 256  # HDF5 holds about 6 KB for each chunk of a read, however small the chunk


def _read_by_library(dataset: h5py.Dataset, box: Box, out: np.ndarray) -> None:
    """As `read_direct`, whose slicing in Python takes as long as reading a megabyte."""
    stored = dataset.id.get_space()
    if not box:
        dataset.id.read(stored, stored, out)
        return
    rows = max(1, len(out))
    if chunks := dataset.chunks:
        across = math.prod(-(-size // chunk) for size, chunk in zip(out.shape[1:], chunks[1:], strict=True))
        rows = chunks[0] * max(1, _CHUNKS_A_READ // max(1, across))
    for row in range(0, len(out), rows):
        part = out[row : row + rows]
        stored.select_hyperslab((box[0].start + row, *(side.start for side in box[1:])), part.shape)
        dataset.id.read(h5py.h5s.create_simple(part.shape), stored, part)


def _chunk(dataset: h5py.Dataset, filters: tuple[int, ...], corner: tuple[int, ...], out: np.ndarray) -> bool:
    """False for a chunk that is unwritten, damaged or otherwise unusual: HDF5 knows what to do with those."""
    try:
        skipped_filters, data = dataset.id.read_direct_chunk(corner)
        if _DEFLATE in filters:
            inflater = zlib_ng.decompressobj()
            data = inflater.decompress(data, out.nbytes + 1)
            if not inflater.eof:
                return False
    except (RuntimeError, OSError, zlib_ng.error):  # type: ignore[misc]  # its stub does not call it an exception
        return False
    if skipped_filters or len(data) != out.nbytes:
        return False
    # Shuffling stores the first bytes of all values, then the second bytes, and so on.
    lanes = out.itemsize if _SHUFFLE in filters else 1
    target = out.reshape(-1).view(np.uint8)
    for lane, values in enumerate(np.frombuffer(data, np.uint8).reshape(lanes, -1)):
        target[lane::lanes] = values
    return True


def _read_by_chunk(dataset: h5py.Dataset, filters: tuple[int, ...], box: Box, out: np.ndarray) -> None:
    """zlib-ng inflates faster than HDF5's zlib, and lets other threads run meanwhile."""
    chunks = dataset.chunks
    chunk = np.empty(chunks, out.dtype)
    for corner in product(*(range(side.start, side.stop, size) for side, size in zip(box, chunks, strict=True))):
        starts = [start - side.start for start, side in zip(corner, box, strict=True)]
        place = out[tuple(slice(start, start + size) for start, size in zip(starts, chunks, strict=True))]
        whole = place.shape == chunks and place.flags.c_contiguous
        if not _chunk(dataset, filters, corner, place if whole else chunk):
            place[...] = dataset[tuple(slice(at, at + size) for at, size in zip(corner, place.shape, strict=True))]
        elif not whole:
            # h5py's own choice of chunks cuts the last axis to a few values, which copy far faster as one.
            run = f"V{place.shape[-1] * out.itemsize}"
            place.view(run)[...] = chunk[tuple(map(slice, place.shape))].view(run)
        pulse.beat()


def data_of(dataset: h5py.Dataset, filters: tuple[int, ...]) -> Raw | Chunked:
    dtype, chunks = dataset.dtype, dataset.chunks
    if chunks and not filters and all(a >= b for a, b in zip(chunks[1:], dataset.shape[1:], strict=True)):
        chunks = None  # they hold plain rows, any of which HDF5 reads straight into place
    # Not, for example, 12 bits within 16.
    if dtype.kind in "iuf" and dataset.id.get_type() == h5py.h5t.py_create(dtype):
        offset = dataset.id.get_offset()
        if offset is not None and dataset.id.get_storage_size() == math.prod(dataset.shape) * dtype.itemsize:
            return Raw(offset)
        if chunks and filters in _OWN_PIPELINES and math.prod(chunks) * dtype.itemsize >= _SMALL_CHUNK:
            return Chunked(chunks, partial(_read_by_chunk, dataset, filters), deflated=_DEFLATE in filters)
    # Without chunks, whole rows: a piece of each row would be a read of its own.
    rows = (1, *dataset.shape[1:]) if dataset.shape else ()
    return Chunked(chunks or rows, partial(_read_by_library, dataset), deflated=_DEFLATE in filters)
