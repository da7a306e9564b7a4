"""Whatever a job writes, it can read; and its memory does not grow with the length of a sequence."""

import os
import resource
import tracemalloc
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

from clips import write_clip
from collate_core import normalize, open_pack, pack, scan, sources
from collate_core.disk.journal import Journal
from collate_core.spec import limits
from collate_core.training import shards
from command import load, manifest
from dated_files import netcdf, rows
from mishaps import forked


@pytest.fixture
def listing(monkeypatch):
    """Its longest line is over the limit on a line that someone else wrote."""
    monkeypatch.setattr(limits, "LINE_BYTES", 10_000)
    yield Path("listing.jsonl")
    assert max(map(len, Path("listing.jsonl").read_bytes().splitlines())) > limits.LINE_BYTES


def test_a_listing_with_statistics_for_each_cell_of_a_grid_is_read(listing):
    grid = np.random.default_rng(0).normal(size=(8, 32, 32))
    np.save("grid.npy", grid)
    normalize("grid.npy", axes="THW", per="HW", listing_out=listing, jobs=1)
    pack(listing, window=8, jobs=1)
    assert_allclose(load()["x"][0], (grid - grid.mean(0)) / grid.std(0), atol=1e-5)


def test_a_listing_with_many_skipped_files_is_read(listing):
    os.mkdir("arrays")
    np.save("arrays/sound.npy", np.ones(4))
    for number in range(100):
        Path(f"arrays/{number:0100}.npy").touch()
    scan("arrays", max_skipped=100, listing_out=listing, jobs=1)
    pack(listing, window=4, jobs=1)
    assert len(manifest()["skipped"]) == 100


def test_a_listing_with_a_folder_of_many_frames_is_read(listing):
    os.mkdir("frames")
    for number in range(100):
        Image.new("L", (2, 2), number).save(f"frames/{'a' * 200}{number:03}.png")
    scan("frames", listing_out=listing, jobs=1)
    pack(listing, window=100, jobs=1)
    assert load()["x"][0, :, 0, 0, 0].tolist() == list(range(100))


def compressed(steps):
    np.savez_compressed(f"{steps}.npz", np.zeros((steps, 64, 64, 4), np.float32))
    return f"{steps}.npz"


def one_keyframe(steps):
    return write_clip(f"{steps}.mp4", [np.zeros((128, 128, 3), np.uint8)] * steps, gop=steps)


def grids(steps):
    np.lib.format.open_memmap(f"{steps}.npy", "w+", np.float32, (steps, 128, 128))[::2] = 1
    return f"{steps}.npy"


class Prompt(ThreadPoolExecutor):
    """Writes each block before the next is made. Otherwise the disk's speed decides how many buffers there are."""

    def submit(self, *call):
        wait([future := super().submit(*call)])
        return future


LOOP = {"window": 16, "overhang": "8:8", "pad": "loop", "dtype": "source"}


@pytest.mark.parametrize(
    ("make", "steps", "flags"),
    [
        (compressed, 800, LOOP | {"axes": "THWC"}),
        (one_keyframe, 300, LOOP),
        (grids, 800, {"axes": "THW", "per": "HW", "normalize": "zscore", "window": 16, "sample": "spread:1"}),
    ],
    ids=["a looped npz", "a looped video", "a fit for each cell"],
)
def test_a_sequence_twice_as_long_takes_no_more_memory(make, steps, flags, monkeypatch):
    monkeypatch.setattr("collate_core.disk.writer.ThreadPoolExecutor", Prompt)
    record = Journal.record  # results wait in memory for the disk too
    monkeypatch.setattr(Journal, "record", lambda journal, *result: (record(journal, *result), journal.commit()))
    peaks = []
    for path in map(make, (32, steps, 2 * steps)):  # the first loads the libraries
        tracemalloc.start()
        pack(path, jobs=1, overwrite=True, **flags)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < steps * 128 * 128 / 2  # a step has at least 3 bytes for each of these


def test_the_times_of_joined_files_take_no_memory_for_each_pair_of_step_and_file():
    files, steps = 50, 1000
    for number in range(files):
        netcdf(f"in/{number}.nc", range(number * steps, (number + 1) * steps), since="hours since 2000-01-01")
    flags = {"join_time": True, "take": ["x=x@0", "t=time@0"], "stride": 1, "jobs": 1}
    pack("in", "first", **flags)  # which loads the libraries
    tracemalloc.start()
    pack("in", **flags)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * files * files * steps
    assert (load()["t"].flatten().diff() == 3600).all()


@pytest.mark.parametrize("flags", [{}, {"every": "1d"}, {"normalize": "zscore", "per": "SC", "store": "frames"}])
@pytest.mark.parametrize("listed", [False, True])
def test_a_file_a_day_is_not_opened_again_for_each_series(flags, listed, monkeypatch):
    random = np.random.default_rng(0)
    sold = random.normal(size=(60, 8))
    sold[7, 3] = np.nan
    os.mkdir("in")
    for day in range(8):
        lines = (f"{shop},2024-01-0{day + 1},{sold[shop, day]}" for shop in random.permutation(60))
        Path(f"in/{day}.csv").write_text(rows("unique_id,ds,y", *lines))
    opened, open_array = [], sources.open_array
    monkeypatch.setattr(sources, "open_array", lambda source: opened.append(source) or open_array(source))
    inputs = {"join_time": True, "every": flags.get("every"), "on_error": "skip", "jobs": 1}
    pack(scan("in", **inputs) if listed else "in", window=8, **inputs | flags)
    expected = np.delete(sold, 7, 0)
    if "per" in flags:
        expected = (expected - expected.mean(1, keepdims=True)) / expected.std(1, keepdims=True)
    assert_allclose([sample["x"].flatten() for sample in open_pack("packed")], expected, atol=1e-6)
    assert len(opened) < 60


def test_a_shuffled_loader_opens_each_shard_once_however_few_descriptors_it_has(monkeypatch):
    np.save("series.npy", np.arange(600, dtype=np.float32))
    pack("series.npy", window=1, batch_size=4, shard_size=1, jobs=1)
    assert len(manifest()["shards"]) == 150
    opened, open_shard = [], shards.open_shard
    monkeypatch.setattr(shards, "open_shard", lambda *given: opened.append(given) or open_shard(*given))

    def two_epochs():
        most = len(os.listdir("/dev/fd")) + 32
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        loader = open_pack("packed").loader(8, shuffle=True)
        for _ in range(2):
            assert sorted(value for batch in loader for value in batch.x.flatten().tolist()) == list(range(600))
        assert len(opened) == 150

    assert forked(two_epochs) == 0
