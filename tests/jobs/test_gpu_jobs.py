"""Whole `--device cuda` jobs, on stand-ins for the driver and NVDEC. `--gpu` repeats them on a GPU."""

import os
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import host_driver
from clips import moving_clip
from collate_core import CollateError, normalize, pack, scan
from collate_core.jobs.running import devices
from collate_core.jobs.running.pool import Crew, run_tasks
from collate_core.spec.options import RunOptions
from command import contents
from packs import counting, save

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("decoder")]


def assert_packed_as_on_the_cpu(paths, trust=None, **flags):
    """With one job the GPU does everything; with more, the CPU takes a share."""
    expected = pack(paths, "cpu", **flags)
    reports = [pack(paths, f"jobs{jobs}", device="cuda", decoder=trust, jobs=jobs, **flags) for jobs in (1, 3)]
    for report, folder in zip(reports, ("jobs1", "jobs3"), strict=True):
        assert report.statistics == expected.statistics
        assert contents(folder) | {"manifest.json": None} == contents("cpu") | {"manifest.json": None}
    assert contents("jobs1") == contents("jobs3")
    return reports[0]


@pytest.mark.parametrize("method", ["imagenet", "zscore"])
def test_a_video_job_has_the_cpus_bytes_whoever_does_the_work(method):
    for seed in range(3):
        moving_clip(f"clips/{seed}.mp4", 20, size=(360, 640), seed=seed, gop=8, b_frames=2, options={"qp": "30"})
    flags = {"resize": 32, "crop": 32, "window": 4, "stride": 3, "tail": "pad", "layout": "CTHW", "shuffle": True}
    report = assert_packed_as_on_the_cpu("clips", "nvdec", normalize=method, dtype="float16", **flags)
    assert method == "zscore" or list(report.decoded) == ["nvdec"]


def test_an_array_job_fits_masks_and_pads_as_on_the_cpu():
    random = np.random.default_rng(0)
    arrays = {f"s{steps}": random.normal(1e6, 3, (steps, 5, 2)).astype(np.float32) for steps in (3, 40, 700)}
    arrays["s40"][7, 1, 0] = np.nan
    flags = {"axes": "TNC", "normalize": "zscore", "missing": "mask", "window": 8, "short": "pad", "pad": -100}
    assert_packed_as_on_the_cpu(save("series", arrays), **flags)


@pytest.mark.parametrize("gaps", [{"cut_gaps": True}, {"every": 2, "missing": "mask"}])
def test_shuffled_series_with_holes_are_scaled_each_by_itself_as_on_the_cpu(gaps):
    random = np.random.default_rng(0)
    lines = [f"{id},{step},{random.normal(100 * id)}" for id in range(4) for step in range(40) if step // 3 != 5 + id]
    Path("t.csv").write_text("\n".join(["unique_id,ds,y", *random.permutation(lines), ""]))
    flags = {"time": "ds", "split_time": "train=rest,val=6", "normalize": "zscore", "per": "SC", "context": "past"}
    assert_packed_as_on_the_cpu("t.csv", window=3, horizon=1, stride=1, **flags, **gaps)


def test_short_sequences_of_one_file_are_read_and_skipped_as_on_the_cpu():
    values = np.random.default_rng(0).normal(size=(200, 8, 3)).astype(np.float32)
    values[7, 1, 0] = np.nan
    np.savez_compressed("all.npz", x=values)
    report = assert_packed_as_on_the_cpu("all.npz", axes="STC", normalize="zscore", window=4, on_error="skip")
    assert report.sequences == 199


def test_a_missing_value_is_named_as_on_the_cpu():
    with pytest.raises(CollateError, match=r"a\.npy has a missing value \(NaN\) at step 1"):
        pack(save("series", {"a": np.float32([2, np.nan, 4])}), window=3, device="cuda", jobs=1)


def test_a_gpu_that_is_not_there_is_an_error_even_if_the_cpu_could_do_the_job():
    with pytest.raises(CollateError, match="cuda:99 was asked for, but there is only"):
        pack(counting([9]), axes="TC", window=4, device="cuda:99", jobs=2)
    assert not os.path.exists("packed/manifest.json")
    with pytest.raises(CollateError, match="cuda:99 was asked for, but there is only"):
        scan("series", axes="TC", device="cuda:99")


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


def test_no_task_waits_for_a_crew_that_is_still_starting():
    def slow():
        while not Path("2").exists():
            time.sleep(0.01)
        return lambda task, broken: "slow"

    crews = [Crew(slow, 1, 2, on_gpu=True), Crew(lambda: lambda task, broken: Path(str(task)).touch(), 1)]
    assert dict(run_tasks(crews, range(3), RunOptions(timeout=60))) == dict.fromkeys(
        range(3), b"\xc0"
    )  # MessagePack's None


@pytest.mark.parametrize("start", [partial(os._exit, 3), partial(time.sleep, 60)], ids=["dies", "hangs"])
def test_a_gpu_worker_that_does_not_start_fails_the_job(start):
    with pytest.raises(CollateError, match="the GPU's worker did not start"):
        list(run_tasks([Crew(start, 1, on_gpu=True)], [], RunOptions(timeout=0.5)))


@pytest.mark.parametrize("jobs", [1, 2, 5, 7, 16, 200])
def test_a_gpu_job_has_a_process_for_each_core_and_threads_only_for_nvdec(jobs):
    run = RunOptions(device="cuda", jobs=jobs)
    for decodes in (False, True):
        on_gpu, on_cpu = devices.crews_for(devices.DeviceWork(print, decodes.__bool__), run)
        assert on_gpu.processes > 0 and on_gpu.processes + on_cpu.processes == jobs
        assert (on_gpu.threads > 1) == decodes


def test_nvdec_gets_only_what_a_cpu_has_decoded_unless_it_is_trusted():
    for seed in range(2):
        moving_clip(f"clips/{seed}.mp4", 8, size=(360, 640), seed=seed, options={"qp": "30"})
    Path("splits.csv").write_text("path,split\nclips/0.mp4,train\nclips/1.mp4,val\n")
    job = {"window": 4, "device": "cuda", "jobs": 1, "overwrite": True}
    report = pack("clips", resize=32, **job)
    assert report.decoded == {"cpu": 16} and "--decoder nvdec" in report.notes[-1]
    assert pack("clips", resize=32, decoder="nvdec", **job).decoded == {"nvdec": 16}
    assert pack(normalize(list="splits.csv", resize=32, device="cuda", jobs=1), **job).decoded == {"cpu": 8, "nvdec": 8}
    assert pack(normalize("clips", resize=32, device="cuda", decoder="nvdec", jobs=1), **job).decoded == {"cpu": 16}


def test_a_gpu_in_exclusive_mode_has_one_feeder(monkeypatch):
    host_driver.install(monkeypatch)
    work, run = devices.DeviceWork(print, lambda: True), RunOptions(device="cuda", jobs=16)
    assert devices.crews_for(work, run)[0].processes == 6
    monkeypatch.setattr(host_driver.HostDriver, "compute_mode", 3)
    assert devices.crews_for(work, run)[0].processes == 1
