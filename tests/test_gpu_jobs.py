"""Whole jobs on the torch engine, on torch's CPU device, against `--device cpu`. test_gpu.py repeats them on CUDA."""

import numpy as np
import pytest
import torch

from clips import moving_clip
from collate_core import CollateError, pack
from collate_core.engines.torch.engine import TorchEngine
from collate_core.jobs.reading import feed
from collate_core.jobs.running import devices
from collate_core.spec.options import RunOptions
from command import contents, load
from packs import save


@pytest.fixture
def pack_with_torch(monkeypatch):
    def open_engine(device):
        torch.set_num_threads(1)
        return TorchEngine("cpu")

    def run(*given, **flags):
        with monkeypatch.context() as patch:
            patch.setattr(feed, "open_engine", open_engine)
            return pack(*given, **flags)

    return run


def test_a_video_job_is_within_one_level_and_does_not_depend_on_the_workers(pack_with_torch):
    for seed in range(3):
        moving_clip(f"clips/{seed}.mp4", 20, size=(360, 640), seed=seed, gop=8, b_frames=2, options={"qp": "30"})
    flags = {"resize": 32, "crop": 32, "window": 4, "stride": 3, "tail": "pad", "layout": "CTHW", "shuffle": True}
    pack("clips", "numba", **flags)
    pack_with_torch("clips", "one", jobs=1, **flags)
    pack_with_torch("clips", "many", jobs=6, **flags)
    assert (load("one")["x"].int() - load("numba")["x"].int()).abs().max() <= 1
    assert contents("one") == contents("many")


def test_an_array_job_fits_masks_and_pads_as_on_the_cpu(pack_with_torch):
    random = np.random.default_rng(0)
    arrays = {f"s{steps}": random.normal(1e6, 3, (steps, 5, 2)).astype(np.float32) for steps in (3, 40, 700)}
    arrays["s40"][7, 1, 0] = np.nan
    flags = {"axes": "TNC", "normalize": "zscore", "missing": "mask", "window": 8, "short": "pad", "pad": -100}
    expected = pack(save("series", arrays), "numba", **flags).statistics.streams["x"]
    found = pack_with_torch("series", "torch", **flags).statistics.streams["x"]
    np.testing.assert_allclose([found.mean, found.std], [expected.mean, expected.std], rtol=1e-10)
    torch.testing.assert_close(load("torch"), load("numba"), rtol=0, atol=1e-6)


def test_a_missing_value_is_named_as_on_the_cpu(pack_with_torch):
    with pytest.raises(CollateError, match=r"a\.npy has a missing value \(NaN\) at step 1"):
        pack_with_torch(save("series", {"a": np.float32([2, np.nan, 4])}), window=3)


def test_a_program_that_has_started_cuda_gets_the_same_pack_from_a_new_interpreter(monkeypatch):
    flags = {"normalize": "zscore", "window": 4, "jobs": 2}
    moving_clip("clips/a.mp4", 12)
    pack("clips", "forked", **flags)
    stages = []
    monkeypatch.setattr(devices, "_forks_are_spoiled", lambda device: stages.append(device) or True)
    monkeypatch.setattr(devices, "run_tasks", None)
    pack("clips", "relayed", **flags)
    assert len(stages) == 2
    assert contents("relayed") == contents("forked")


@pytest.mark.parametrize("jobs", [1, 2, 5, 7, 16, 200])
def test_a_gpu_job_keeps_within_its_cores(jobs):
    processes, threads = devices.worker_shape(RunOptions(device="cuda", jobs=jobs))
    assert min(jobs, 32) * 0.75 <= processes * threads <= jobs
