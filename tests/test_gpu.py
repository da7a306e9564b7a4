"""On a real GPU: the tests that three other files run on stand-ins, and those that nothing can stand in for."""

from functools import partial

import numpy as np
import pytest
import torch

from clips import moving_clip
from collate_core import CollateError, pack
from collate_core.spec.sequences import Stream
from command import load
from test_engines_agree import *  # noqa: F403
from test_engines_agree import NV12, SMALLER, assert_engines_agree, loaded, moments
from test_gpu_jobs import (  # noqa: F401
    test_a_missing_value_is_named_as_on_the_cpu,
    test_a_video_job_is_within_one_level_and_does_not_depend_on_the_workers,
    test_an_array_job_fits_masks_and_pads_as_on_the_cpu,
)
from test_nvdec import *  # noqa: F403
from test_nvdec import SIZE, read_both_ways

if not torch.cuda.device_count():
    pytest.skip("no CUDA GPU", allow_module_level=True)


@pytest.fixture
def device():
    return "cuda"


@pytest.fixture
def decoder():
    """NVDEC itself."""


@pytest.fixture
def pack_with_torch():
    return partial(pack, device="cuda")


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


def test_the_report_says_where_frames_were_decoded():
    moving_clip("clips/large.mp4", 8, size=(360, 640))
    moving_clip("clips/small.mp4", 4)
    report = pack("clips", resize=32, crop=32, window=4, device="cuda")
    assert (report.decoded, len(load()["x"])) == ({"nvdec": 8, "cpu": 4}, 3)


def test_tf32_changes_nothing(engine):
    torch.set_float32_matmul_precision("medium")
    try:
        assert_engines_agree(engine, NV12, SMALLER)
    finally:
        torch.set_float32_matmul_precision("highest")


def test_device_memory_does_not_grow_with_a_block(engine):
    steps = loaded(engine, np.ones((2048, 512, 512), np.uint8))
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    engine.accumulator(Stream("AB", (512, 512), "uint8"), (1, 1), None).add(steps)
    assert torch.cuda.max_memory_allocated() - before < 512 << 20


def test_too_much_for_the_gpu_is_a_clear_error_and_the_engine_goes_on(engine):
    with pytest.raises(CollateError, match="cuda:0 ran out of memory"):
        engine.steps(1 << 20, Stream("C", (1 << 20,), "float32"))
    assert moments(engine, np.ones((3, 1, 1)), (1, 1))[0].total == 3


def test_a_gpu_that_is_not_there_is_a_clear_error():
    with pytest.raises(CollateError, match="there is only"):
        pack(moving_clip("a.mp4", 4), window=4, device="cuda:99")
