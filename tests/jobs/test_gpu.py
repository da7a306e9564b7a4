"""The tests that nothing can stand in for a GPU in."""

import sys

import pytest

from clips import moving_clip
from command import load, sh
from gpu_video import SIZE, read_both_ways

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("real_gpu")]


@pytest.mark.parametrize(
    "settings",
    [
        {"pix_fmt": "yuv420p10le"},
        {"pix_fmt": "yuv444p"},
        {"params": ":interlaced=1"},
        {"params": ":crop-rect=4,4,0,0"},
        {"codec": "libx265", "pix_fmt": "yuv444p"},
        {"codec": "libx265", "pix_fmt": "yuv420p12le"},
        {"pix_fmt": "yuvj420p"},
        {"codec": "libsvtav1", "gop": 8},
    ],
    ids=str,
)
def test_rarer_streams_give_the_cpus_pictures_wherever_they_are_decoded(made, settings):
    assert len(read_both_ways(moving_clip("a.mp4", 10, size=SIZE, **settings))) == 10


def test_the_summary_says_where_frames_were_decoded():
    moving_clip("clips/large.mp4", 8, size=(360, 640))
    moving_clip("clips/small.mp4", 4)
    flags = "--resize 32 --crop 32 --window 4 --device cuda --decoder nvdec --jobs 1"
    done = sh(f"{sys.executable} -m collate_cli pack clips {flags}")
    assert "8 frames on the GPU with NVDEC" in done.stderr and "4 frames on the CPU" in done.stderr
    assert len(load()["x"]) == 3
