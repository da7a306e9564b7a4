"""Machines that are unlike a developer's: containers, old processors, odd disks and shared caches."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from collate_core import pack, verify
from collate_core.disk import writer
from collate_core.system import quotas
from command import contents, load, sh
from packs import counting


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"cpu.max": "150000 100000", "memory.max": "4096"}),
        ("0::/a/b", {"a/cpu.max": "200000 100000", "a/b/cpu.max": "max 100000", "a/memory.max": "4096"}),
        (
            "3:cpu,cpuacct:/docker/1\n4:memory:/docker/1",
            {
                "cpu/cpu.cfs_quota_us": "200000",
                "cpu/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "4096",
            },
        ),
    ],
    ids=["version 2", "nested", "version 1"],
)
def test_a_containers_quotas_are_kept_to(monkeypatch, membership, files):
    for name, text in (files | {"membership": membership}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text + "\n")
    monkeypatch.setattr(quotas, "_MOUNT", Path.cwd())
    monkeypatch.setattr(quotas, "_MEMBERSHIP", Path("membership"))
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64))
    assert (quotas.cores(), quotas.memory.__wrapped__()) == (2, 4096)


def test_float16_has_the_same_bits_without_the_instructions_for_it(monkeypatch):
    halves = np.arange(1 << 16).astype(np.uint16).view(np.float16)
    halves = np.sort(halves[np.isfinite(halves)])
    between = (halves[1:].astype(np.float32) + halves[:-1]) / 2
    floats = np.concatenate([between, np.nextafter(between, 0), np.nextafter(between, 1e9)])
    np.savez("a.npz", halves=halves, floats=floats)
    monkeypatch.setenv("COLLATE_CACHE", "cache")
    code = """
import llvmlite.binding as llvm
features = llvm.get_host_cpu_features()
features.update({name: False for name in features if name.startswith(("f16c", "avx", "fma", "vaes", "vpclmul"))})
llvm.get_host_cpu_features, llvm.get_host_cpu_name = lambda: features, lambda: "generic"
from collate_core import pack
pack("a.npz::halves", "wide", window="all", dtype="float32")
pack("a.npz::floats", "narrow", window="all", dtype="float16")
"""
    subprocess.run([sys.executable, "-c", code], check=True)
    assert load("wide")["x"].numpy().tobytes() == halves.astype(np.float32).tobytes()
    assert load("narrow")["x"].numpy().tobytes() == floats.astype(np.float16).tobytes()


def test_a_kernel_that_another_user_could_have_written_is_not_loaded(monkeypatch):
    monkeypatch.setenv("COLLATE_CACHE", "cache")
    command = f"collate-tool pack {counting([8])} --window 4 --overwrite --seed $RANDOM --shuffle"
    assert "Compiling" in sh(f"umask 0; {command}").stderr and "Compiling" not in sh(command).stderr
    (kernel,) = Path("cache/kernels").glob("*/*")
    os.chown(kernel, 1, 1) if os.geteuid() == 0 else kernel.chmod(0o666)
    assert "Compiling" in sh(command).stderr


def test_a_disk_that_reports_no_size_is_not_full(monkeypatch):
    monkeypatch.setattr(os, "statvfs", lambda where: os.statvfs_result((4096, 4096) + (0,) * 8))
    assert pack(counting([8]), window=4).samples == 2


@pytest.mark.parametrize("closed", [">&-", "2>&-", "<&- >&- 2>&-", "2>/dev/full"])
def test_a_job_runs_without_its_standard_streams(closed):
    sh(f"collate-tool pack {counting([8])} --window 4 --json {closed}")
    assert verify("packed").ok


def test_a_shuffle_over_many_shards_runs_with_few_descriptors():
    sh(f"ulimit -n 64; collate-tool pack {counting([4000])} --window 8 --batch-size 5 --shard-size 1KB --shuffle")
    assert len(list(Path("packed").glob("all-*"))) >= 50 and verify("packed").ok


def test_the_page_size_changes_no_byte(monkeypatch):
    np.save("a.npy", np.random.default_rng(0).random((64, 9000), np.float32))
    pack("a.npy", "usual", axes="TC", window=8)
    monkeypatch.setattr(writer, "PAGE", 1 << 16)
    pack("a.npy", "large", axes="TC", window=8)
    assert contents("large") == contents("usual")
