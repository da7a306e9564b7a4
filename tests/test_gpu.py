"""On a real GPU: the tests that three other files run on stand-ins, and those that nothing can stand in for."""

import sys

import pytest
import torch

from clips import moving_clip
from collate_core.engines.cuda import driver as cuda_driver
from command import load, sh
from test_engines_agree import *  # noqa: F403
from test_gpu_jobs import *  # noqa: F403
from test_nvdec import *  # noqa: F403
from test_nvdec import SIZE, read_both_ways

if cuda_driver.library() is None:
    pytest.skip("no NVIDIA driver", allow_module_level=True)


@pytest.fixture
def device():
    """Torch's."""
    if not torch.cuda.device_count():
        pytest.skip("torch has no CUDA GPU")
    return "cuda"


@pytest.fixture
def decoder():
    """NVDEC itself."""


@pytest.fixture
def driver():
    """The real one."""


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
    done = sh(
        f"{sys.executable} -m collate_cli pack clips --resize 32 --crop 32 --window 4 --device cuda --decoder nvdec --jobs 1"
    )
    assert "8 frames on the GPU with NVDEC" in done.stderr and "4 frames on the CPU" in done.stderr
    assert len(load()["x"]) == 3
