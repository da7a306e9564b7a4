"""Real Ray clusters on this machine. They use loopback alone, and report to no one."""

import os
import signal
import socket
import sys
import tempfile
from functools import partial

import numpy as np
import pytest

from clips import cut_short, moving_clip
from collate_core import CollateError, DataError, UsageError, normalize, pack, scan
from collate_core.jobs.running import cluster as cluster_module
from collate_core.jobs.running.ray_session import loopback_only
from command import contents
from mishaps import SHARDS, at, in_session, killed_at, living, start, wait_until, write_arrays
from tiny_models import NOISY, calls

ray = pytest.importorskip("ray")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="they look for processes in /proc")


@pytest.fixture(scope="module")
def nodes():
    """Two nodes of one core each, which this process has joined."""
    from ray.cluster_utils import Cluster

    with tempfile.TemporaryDirectory(prefix="ray") as folder, pytest.MonkeyPatch.context() as patch, loopback_only():
        patch.setenv("RAY_TMPDIR", folder)
        patch.setenv("RAY_AUTH_TOKEN", os.urandom(32).hex())
        cluster, handler = Cluster(shutdown_at_exit=False), signal.getsignal(signal.SIGTERM)
        try:
            for _ in range(2):
                cluster.add_node(num_cpus=1, resources={"TPU": 0}, include_dashboard=False)
            ray.init(cluster.address, log_to_driver=False)
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()
            signal.signal(signal.SIGTERM, handler)


def family(root):
    """The command line of each process that descends from this one."""
    processes, found = list(living()), {root: ""}
    while more := {pid: line for pid, parent, _, line in processes if parent in found and pid not in found}:
        found |= more
    return found


def kill_a_busy_worker(title="ray::_on_node"):
    def busy():
        return [pid for pid, line in family(os.getpid()).items() if line.startswith(title)]

    os.kill(wait_until(busy)[0], signal.SIGKILL)


def test_two_nodes_with_a_worker_killed_in_each_stage_give_the_bytes_of_one_core(nodes):
    for number in range(8):
        moving_clip(f"clips/{number}.mp4", 64, seed=number, size=(48, 48), gop=8, b_frames=2)
    cut_short("clips/5.mp4")
    flags = SHARDS | {"normalize": "zscore", "shuffle": True, "on_error": "skip", "shard_size": "2MB"}
    assert pack("clips", "here", **flags).shards > 4
    kills = [at(stage, 0.01, kill_a_busy_worker) for stage in ("Fitting", "Writing")]
    pack("clips", "there", ray=nodes.address, progress=lambda *state: [kill(*state) for kill in kills], **flags)
    assert contents("there") == contents("here")


def test_nodes_encode_a_video_store_to_the_bytes_of_one_core(nodes):
    for number in range(5):
        moving_clip(f"clips/{number}.mp4", 40, seed=number, size=(32, 48))
    run = partial(pack, "clips", window=4, dilation=2, store="video", shard_size="10KB")
    assert run("here", jobs=1).shards > 4
    run("there", ray=nodes.address)
    assert contents("there") == contents("here")


def test_each_node_loads_a_model_once_and_one_that_is_killed_changes_no_byte(nodes):
    run = partial(pack, write_arrays(count=6, steps=200), **NOISY)
    run("here")
    calls()
    run("there", ray=nodes.address, progress=at("Encoding", 0.1, partial(kill_a_busy_worker, "ray::_Resident")))
    assert calls()[0] <= 2 + 1 and contents("there") == contents("here")
    with pytest.raises(CollateError, match=r"raised KeyError on arrays/0\.npy") as failure:
        run("failed", ray=nodes.address, encode=lambda device: lambda batch: batch["absent"])
    assert "test_cluster.py" in failure.value.trace


def test_bad_data_on_a_node_is_named_as_it_is_here_and_can_be_skipped(nodes):
    run = partial(pack, write_arrays(count=6, spoiled=[3]), **SHARDS)
    with pytest.raises(DataError, match=r"^arrays/3\.npy"):
        run("there", ray=nodes.address)
    run("there", ray=nodes.address, on_error="skip")
    run("here", on_error="skip")
    assert contents("there") == contents("here")


def test_scan_and_normalize_run_on_the_cluster_too(nodes):
    arrays = write_arrays(count=3)
    assert scan(arrays, ray=nodes.address).sequences == scan(arrays).sequences
    assert normalize(arrays, "there", ray=nodes.address).statistics == normalize(arrays, "here").statistics
    assert contents("there") == contents("here")


def test_quantiles_on_the_cluster_are_numpys(nodes):
    np.save("a.npy", values := np.random.default_rng(0).lognormal(0, 3, (3_000_000, 2)).astype(np.float32))
    found = normalize("a.npy", axes="TC", method="quantile", ray=nodes.address).statistics.streams["x"]
    assert [found.q01, found.q99] == np.quantile(values.astype(np.float64), [0.01, 0.99], axis=0).tolist()


def test_a_job_that_was_killed_here_and_interrupted_there_resumes_there(nodes):
    def interrupt():
        raise KeyboardInterrupt

    run = partial(pack, scan(write_arrays()), **SHARDS)
    run("here")
    killed_at("Writing", 0.5, lambda progress: run("there", progress=progress))
    with pytest.raises(KeyboardInterrupt):
        run("there", ray=nodes.address, progress=at("Writing", 0.5, interrupt))
    assert run("there", ray=nodes.address).resumed
    assert contents("there") == contents("here")


def test_a_path_that_only_this_process_can_see_is_named(nodes):
    np.save("series.npy", np.ones((20, 2)))
    with open("series.npy", "rb") as file:
        os.dup2(file.fileno(), 900)
    try:
        os.symlink("/proc/self/fd/900", "private.npy")
        with pytest.raises(CollateError, match=r"the Ray node .* cannot see .*private\.npy"):
            scan("private.npy", ray=nodes.address, on_error="skip")
    finally:
        os.close(900)


def test_a_node_with_other_libraries_is_refused(nodes, monkeypatch):
    monkeypatch.setattr(cluster_module, "library_versions", lambda: {"numpy": "0.1"})
    with pytest.raises(CollateError, match=r"has numpy .*, but this machine has 0\.1"):
        scan(write_arrays(count=1), ray=nodes.address)


def test_cuda_on_a_cluster_without_a_gpu_is_refused(nodes):
    with pytest.raises(CollateError, match="the Ray cluster has no GPU"):
        pack(write_arrays(count=1), window=8, ray=nodes.address, device="cuda")
    with pytest.raises(UsageError, match="--device cuda"):
        pack("arrays", window=8, ray=nodes.address, device="cuda:1")


def test_an_address_where_nothing_answers_is_refused(monkeypatch):
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(CollateError, match=r"no Ray cluster answers at 127\.0\.0\.1"):
            scan(write_arrays(count=1), ray=f"127.0.0.1:{silent.getsockname()[1]}")
    with pytest.raises(UsageError, match="is not an address"):
        scan("arrays", ray="127.0.0.1")


def test_an_absent_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(CollateError, match="pip install"):
        scan(write_arrays(count=1), ray="local")


def test_a_local_cluster_keeps_to_loopback_says_nothing_and_is_gone_after_ctrl_c():
    import psutil  # Ray brings it

    np.lib.format.open_memmap("zeros.npy", "w+", np.float32, (1 << 24, 256))  # sparse
    job = start("normalize", "zeros.npy", "--ray", "local", "--jobs", "1", "--quiet")
    try:
        wait_until(lambda: any(line.startswith("ray::_on_node") for line in family(job.pid).values()))
        processes, hosts = family(job.pid), set()
        for link in psutil.net_connections():
            if link.pid in processes:
                hosts |= {end.ip.removeprefix("::ffff:") for end in (link.laddr, link.raddr) if end}
    finally:
        os.killpg(job.pid, signal.SIGINT)
    errors = job.communicate(timeout=60)[1]
    assert hosts and hosts <= {"127.0.0.1", "::1"}
    assert not [line for line in processes.values() if "dashboard/dashboard.py" in line]
    assert (job.returncode, errors) == (130, "Interrupted. Run the same command again to resume.\n")
    wait_until(lambda: not in_session(job.pid) and not processes.keys() & {pid for pid, *_ in living()}, 10)
