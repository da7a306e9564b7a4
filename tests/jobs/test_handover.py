"""`normalize | pack` decodes once, and writes the bytes that it would write after decoding again."""

import json
import os
import resource
import shutil
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from clips import moving_clip
from collate_core import normalize, pack
from collate_core.disk.listing_file import listing_lines
from collate_core.jobs.reading import handover
from collate_core.system import quotas
from command import contents, sh
from mishaps import killed_at, start, wait_until


@pytest.fixture(autouse=True)
def clips():
    for number in range(4):
        moving_clip(f"clips/{number}.mp4", 32, seed=number, size=(48, 48), gop=16)


def waiting_pack(*flags):
    """A `pack` that waits for its listing, and the pipe to it."""
    process = start("pack", "--json", "-o", "out", *flags, stdin=subprocess.PIPE)
    name = handover._address(process.stdin.fileno())[1:]
    wait_until(lambda: any(line.split()[3] == "00010000" and line.endswith(name) for line in sockets()))
    return process, process.stdin.fileno()


def sockets():
    """The flag 00010000 marks one that listens."""
    return Path("/proc/net/unix").read_text().splitlines()


def frames_decoded(process, listing, **flags):
    report, errors = process.communicate(b"".join(listing_lines(listing)).decode())
    assert process.returncode == 0, errors
    pack(listing, "clean", **flags)
    assert contents("out") == contents("clean")
    return sum(json.loads(report).get("decoded", {}).values())


@pytest.mark.parametrize("flags", [{}, {"store": "frames"}, {"dilation": 3, "dtype": "float16"}])
def test_the_command_hands_its_frames_to_pack(flags):
    process, pipe = waiting_pack("--window=4", *(f"--{name}={value}" for name, value in flags.items()))
    assert start("normalize", "clips", "--resize=32", "-q", stdout=pipe).wait() == 0
    report, errors = process.communicate()
    assert not json.loads(report).get("decoded"), errors
    pack(normalize("clips", resize=32), "clean", window=4, **flags)
    assert contents("out") == contents("clean")
    assert sorted(os.listdir()) == ["clean", "clips", "out"]


def test_what_the_fit_did_not_see_is_decoded():
    process, pipe = waiting_pack("--window=4")
    listing = normalize("clips", split="train=0.5,val=0.5", pipe=pipe)
    unseen = sum(sequence.steps for sequence in listing.sequences if sequence.split == "val")
    assert 0 < frames_decoded(process, listing, window=4) == unseen


def test_a_table_is_handed_over_too():
    np.savetxt("series.csv", np.arange(200.0) % 7, "%.1f")
    process, pipe = waiting_pack("--window=8")
    listing = normalize("series.csv", pipe=pipe)
    pack(listing, "clean", window=8)
    # The same size and time, so only a pack that parses the file again would see other values.
    before = os.stat("series.csv")
    np.savetxt("series.csv", np.zeros(200), "%.1f")
    os.utime("series.csv", ns=(before.st_atime_ns, before.st_mtime_ns))
    process.communicate(b"".join(listing_lines(listing)).decode())
    assert contents("out") == contents("clean")


@pytest.mark.parametrize("change", [{"crop": "16x32"}, {"paths": ["clips/2.mp4", "clips/3.mp4"]}])
def test_frames_of_as_many_bytes_are_not_taken_for_those_of_another_listing(change):
    process, pipe = waiting_pack("--window=4")
    job = {"paths": ["clips/0.mp4", "clips/1.mp4"], "crop": "32x16"}
    normalize(**job, pipe=pipe)
    assert frames_decoded(process, normalize(**job | change), window=4) == 64


def test_a_fit_that_skipped_a_sequence_hands_nothing_over():
    for number in range(3):
        Path(f"{number}.csv").write_text("".join(f"{step},{'' if number == 1 == step else 2}\n" for step in range(9)))
    process, pipe = waiting_pack("--window=4")
    listing = normalize("*.csv", on_error="skip", pipe=pipe)
    assert len(listing.skipped) == 1
    frames_decoded(process, listing, window=4)


def test_a_resumed_fit_hands_nothing_over(monkeypatch):
    monkeypatch.setenv("COLLATE_CACHE", os.path.abspath("cache"))
    for number in range(4, 16):
        shutil.copy("clips/0.mp4", f"clips/{number}.mp4")
    killed_at("Fitting", 0.5, lambda progress: normalize("clips", jobs=1, progress=progress))
    process, pipe = waiting_pack("--window=4")
    assert frames_decoded(process, normalize("clips", pipe=pipe), window=4) == 512


def test_frames_that_do_not_fit_in_memory_are_decoded_again(monkeypatch):
    monkeypatch.setattr(quotas, "memory", lambda: 1000)
    process, pipe = waiting_pack("--window=4")
    assert frames_decoded(process, normalize("clips", pipe=pipe), window=4) == 128


def test_a_scratch_file_that_cannot_grow_fails_nothing():
    process, pipe = waiting_pack("--window=4")
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (200_000, 200_000))
    assert start("normalize", "clips", "-q", stdout=pipe, preexec_fn=limit).wait() == 0
    assert json.loads(process.communicate()[0])["decoded"] == {"cpu": 128}


def test_a_process_of_another_user_gets_no_frames(monkeypatch):
    process, pipe = waiting_pack("--window=4")
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    with handover.borrow_scratch(pipe, 1) as scratch:
        assert scratch is None
    process.kill()
    process.communicate()


def test_another_reader_of_the_pipe_gets_the_same_listing():
    sh("collate-tool normalize clips > saved.jsonl; collate-tool normalize clips | cat > piped.jsonl")
    assert Path("saved.jsonl").read_bytes() == Path("piped.jsonl").read_bytes()
