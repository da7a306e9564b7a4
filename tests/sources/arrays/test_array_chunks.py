"""Chunked and large arrays: how they are divided, and what is held at once."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import h5py
import numpy as np
import pytest

from array_files import WRITERS, counting, probe, read, steps_of, write_hdf5
from array_files import small_slabs as small_slabs
from collate_core import sources
from collate_core.sources.arrays import slabs
from collate_core.sources.arrays.formats import hdf5_values, npz
from collate_core.spec.errors import DataError


@pytest.mark.parametrize("axes", ["TNC", "STC", "NCT", "CTS"])
def test_each_chunk_is_inflated_once(axes, monkeypatch):
    write_hdf5("a.h5", {"v": counting(12, 30, 8)}, chunks=(4, 7, 3), compression="gzip")
    reads, read_by_library = np.zeros((12, 30, 8), int), hdf5_values._read_by_library

    def counted(dataset, box, out):
        reads[box] += 1
        assert all(side.start % chunk == 0 for side, chunk in zip(box, dataset.chunks, strict=True))
        read_by_library(dataset, box, out)

    monkeypatch.setattr(hdf5_values, "_read_by_library", counted)
    for source in probe("a.h5", axes=axes):
        steps_of(source, 5)
    assert (reads == 1).all()


@pytest.mark.parametrize("chunks", [(4, 9, 5), (7, 4, 3)])
@pytest.mark.parametrize(
    "options",
    [{}, {"compression": "gzip"}, {"compression": "gzip", "shuffle": True}, {"compression": "lzf", "fletcher32": True}],
)
def test_large_hdf5_chunks_hold_what_h5py_reads(options, chunks, monkeypatch):
    monkeypatch.setattr(hdf5_values, "_SMALL_CHUNK", 0)
    with h5py.File("a.h5", "w") as file:
        dataset = file.create_dataset("v", (30, 9, 5), ">f8", chunks=chunks, fillvalue=7, **options)
        dataset[:20] = np.random.default_rng(0).normal(size=(20, 9, 5))
        expected, second = dataset[:], dataset.id.get_chunk_info(1)
    assert np.array_equal(read("a.h5", axes="TNC"), expected)
    if options:
        data = bytearray(Path("a.h5").read_bytes())
        data[second.byte_offset + second.size // 2] ^= 1
        Path("b.h5").write_bytes(data)
        with pytest.raises(DataError, match=r"b\.h5 is damaged"):
            read("b.h5", axes="TNC")


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("chunks", [(4, 6, 5), (4, 8, 5), (3, 4, 2)])
@pytest.mark.parametrize(("axes", "shape"), [("TNC", (1, 24, 6, 5)), ("STC", (24, 6, 5)), ("(S:2,T)NC", (2, 12, 6, 5))])
def test_a_read_may_start_and_stop_on_or_between_chunks(axes, shape, chunks, compression):
    values = counting(24, 6, 5)
    write_hdf5("a.h5", {"v": values}, chunks=chunks, maxshape=(None, None, 5), compression=compression)
    for source, expected in zip(probe("a.h5", axes=axes), values.reshape(shape), strict=True):
        for count in (1, 3, 4, 5, 12):
            np.testing.assert_array_equal(steps_of(source, count), expected)


def test_only_cheap_places_to_start_are_offered(monkeypatch):
    monkeypatch.setattr(slabs, "_LARGE", 100)
    write_hdf5("a.h5", {"v": counting(25, 8)}, chunks=(10, 4), compression="gzip")
    np.savez_compressed("a.npz", counting(25, 8))
    np.save("a.npy", counting(25, 8))
    assert [probe(name)[0].cuts for name in ("a.h5", "a.npz", "a.npy")] == [(10, 20), (), None]


@pytest.mark.parametrize(("name", "order"), [("a.npy", "F"), ("compressed.npz", "C"), ("compressed.npz", "F")])
def test_a_large_array_is_never_held_whole(name, order, monkeypatch):
    monkeypatch.setattr(npz, "_CHUNK_BYTES", 1 << 19)
    monkeypatch.setattr(slabs, "IN_MEMORY", 1 << 20)
    WRITERS[name](name, {"v": np.ones((8192, 1024), np.float32, order)})
    (source,), out, total = probe(name), np.empty((64, 1024), np.float32), 0
    tracemalloc.start()
    with closing(sources.open_array(source)) as reader:
        for start in range(0, source.steps, len(out)):
            reader.read(start, out)
            total += int(out.sum())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == 8192 * 1024 and peak < 8 << 20


@pytest.mark.parametrize("name", ["compressed.npz", "chunked.nc"])
def test_threads_read_one_file_at_once(name):
    values = counting(16, 20, 3)
    WRITERS[name](name, {"v": values})
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(steps_of, probe(name, axes="STC")[::-1])), values[::-1])
