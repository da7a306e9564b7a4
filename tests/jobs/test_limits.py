"""Input past a limit is refused by name, before it has cost memory or time."""

import os
import resource
import struct
import sys
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest

from collate_core import CollateError, pack, scan
from collate_core.spec import limits
from mishaps import forked

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the memory cap")
MORE_MEMORY, CPU_SECONDS = 400 << 20, 20


def refused(pattern, *inputs, **flags):
    """Whether packing fails with this message, in a process that may grow but little."""

    def attempt():
        status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
        cap = 1024 * int(status["VmData"].split()[0]) + MORE_MEMORY
        resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
        with pytest.raises(CollateError, match=pattern):
            pack(*inputs, **{"window": 1} | flags)

    return forked(attempt) == 0 and not os.path.exists("packed")


def sparse(shape, dtype=np.uint8):
    np.lib.format.open_memmap("sparse.npy", "w+", dtype, shape)
    return "sparse.npy"


def listing_with(edit):
    np.save("series.npy", np.ones((20, 2)))
    scan("series.npy", listing_out="listing.jsonl")
    header, line, end = Path("listing.jsonl").read_text().splitlines()
    Path("listing.jsonl").write_text(f"{header}\n{edit(line)}\n{end}\n")
    return "listing.jsonl"


def test_ten_million_sequences():
    assert refused("10,000,001 sequences; the limit is 10,000,000", sparse((10_000_001, 2)), axes="ST")


def test_ten_million_sequences_over_several_files():
    for name in ("a.h5", "b.h5"):
        with h5py.File(name, "w") as file:
            file.create_dataset("v", (6_000_000, 2), "f4", chunks=(1000, 2))
    assert refused("12,000,000 sequences; the limit is 10,000,000", ["a.h5", "b.h5"], axes="ST")


def test_the_lines_of_a_listing_are_counted_as_they_come(monkeypatch):
    monkeypatch.setattr(limits, "SEQUENCES", 5)
    assert refused("6 sequences; the limit is 5", listing_with(lambda line: "\n".join([line] * 9 + ["not read"])))


@pytest.mark.parametrize("flags", [{}, {"shuffle": True}, {"store": "frames"}], ids=["plain", "shuffled", "frames"])
def test_a_million_shards(flags):
    assert refused("shards; the limit is 1,000,000", sparse((10**9,)), batch_size=1, shard_size=1, **flags)


def test_sixteen_axes():
    assert refused("17 axes; the limit is 16", sparse((1,) * 17))
    assert refused("17 axes; the limit is 16", sparse((2, 1)), axes=f"T({':1,'.join('ABCDEFGHIJKLMNOP')})")


@pytest.mark.parametrize("name", ["list.jsonl", "list.csv"])
def test_sixteen_mebibytes_a_line(name):
    starts = {"list.jsonl": '{"path": "', "list.csv": "path,label\n"}
    Path(name).write_text(starts[name] + "a" * 100_000)
    os.truncate(name, 8 << 30)
    assert refused("16 MiB", list=name)


@pytest.mark.parametrize("depth", [65, 1_000_000])
def test_sixty_four_levels_of_nesting(depth):
    nested = "[" * depth + "]" * depth
    assert refused("limit is 64", listing_with(lambda line: f'{line[:-1]},"columns":{{"a":{nested}}}}}'))
    Path("list.jsonl").write_text(f'{{"path": "series.npy", "a": {nested}}}\n')
    assert refused("limit .. 64", list="list.jsonl")
    Path("stats.json").write_text(f'{{"format": 1, "streams": {nested}}}')
    assert refused("limit is 64", "series.npy", stats="stats.json")


def test_sixty_four_levels_of_groups():
    with h5py.File("deep.h5", "w") as file:
        file["g/" * 600 + "v"] = np.ones(4)
    assert refused("levels of nesting; the limit is 64", "deep.h5")


def test_the_pixels_of_a_frame():
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    limit, size = "268,435,456", struct.pack(">IIBBBBB", 20_000, 20_000, 8, 2, 0, 0, 0)
    chunks = chunk(b"IHDR", size) + chunk(b"IDAT", zlib.compress(bytes(100))) + chunk(b"IEND", b"")
    Path("huge.png").write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)
    assert refused(limit, "huge.png")
    assert refused(limit, sparse((1, 20_000, 20_000, 3)), axes="THWC")
    assert refused(limit, sparse((1, 8, 8, 3)), axes="THWC", resize="20000x20000")
    assert refused(limit, sparse((1, 2, 2000, 3)), axes="THWC", resize=2000)


def test_sixteen_gibibytes_a_sample():
    assert refused("16 GiB", sparse((8, 1024)), axes="TC", window=2**24 + 1, short="pad")
    assert refused("16 GiB", "sparse.npy", axes="TC", window=None, take="x=x@-99999999999..0", stride=1, short="pad")


def test_ten_thousand_frames_a_second():
    assert refused("limit of 10,000 fps", sparse((8,)), fps=10_001)
