"""Video through a whole job."""

import subprocess
import sys
from pathlib import Path

import av
import pytest

from clips import cut_short, id_clip, ids, moving_clip
from collate_core import DataError, pack
from command import load, manifest


def packed_ids():
    return ids(load()["x"].double().mean((2, 3, 4)))


@pytest.mark.parametrize(("codec", "jobs"), [("libx264", 1), ("libx265", 2)])
def test_overlapping_windows_hold_their_frames_however_the_work_is_divided(codec, jobs):
    pack(id_clip("a.mp4", 40, codec=codec, gop=8, b_frames=2), window=4, stride=1, jobs=jobs)
    assert packed_ids() == [list(range(start, start + 4)) for start in range(37)]


def test_fps_repeats_a_frame_that_stays_on_show():
    pack(id_clip("a.mp4", 6, times=[0, 1, 2, 3, 10, 11]), fps=10, window="all", jobs=1)
    assert packed_ids() == [[0, 1, 2, *[3] * 7, 4, 5]]


@pytest.mark.parametrize("name", ["clips/cut.mp4", "clips/cut.mkv"])
def test_a_cut_file_fails_the_job_unless_it_is_skipped(name):
    id_clip("clips/whole.mp4", 4, size=(64, 64))
    cut_short(moving_clip(name, 30))
    with pytest.raises(DataError, match=name):
        pack("clips", window=4, jobs=1)
    pack("clips", window=4, on_error="skip", jobs=1)
    assert packed_ids() == [[0, 1, 2, 3]]
    assert [skipped["id"] for skipped in manifest()["skipped"]] == [name]


def test_a_change_of_size_needs_a_resize_and_a_crop():
    parts = [id_clip(f"{first}.ts", 8, size=size, first=first) for size, first in (((48, 64), 0), ((64, 96), 8))]
    Path("a.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    with pytest.raises(DataError, match=r"a\.ts.* 8\b|\b8\b.*a\.ts"):
        pack("a.ts", "failed", window=16, jobs=1)
    pack("a.ts", window=16, resize=32, crop=32, jobs=1)
    assert packed_ids() == [list(range(16))]


def test_a_program_that_has_converted_frames_on_threads_can_still_pack():
    id_clip("a.mp4", 4)
    av.VideoFrame(640, 480, "yuv420p").reformat(format="rgb24", threads=2)
    assert pack("a.mp4", window=4, timeout=5).samples == 1


def test_a_worker_never_collects_the_garbage_of_its_host():
    id_clip("a.mp4", 4)
    program = """
import gc, os
from collate_core import pack

class Garbage:
    def __init__(self):
        self.cycle, self.host = self, os.getpid()
    def __del__(self):
        if os.getpid() != self.host:
            open("collected", "w").close()

os.register_at_fork(before=Garbage, after_in_child=lambda: [[] for _ in range(100_000)])
pack("a.mp4", window=4)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    assert not Path("collected").exists()
