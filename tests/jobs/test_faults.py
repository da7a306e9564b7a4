"""Signals, dying decoders, and disks and inputs that misbehave."""

import ctypes
import errno
import os
import shutil
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from clips import moving_clip
from collate_core import CollateError, DataError, normalize, pack, scan, sources, verify
from command import contents, sh
from mishaps import FLAGS, SHARDS, at, in_session, living, start, wait_until, write_arrays

linux = pytest.mark.skipif(sys.platform != "linux", reason="it looks for processes in /proc")


@pytest.fixture
def clips():
    for number in range(4):
        moving_clip(f"clips/{number}.mp4", 32, seed=number, size=(32, 32))
    return "clips"


def spoil(monkeypatch, reader, mishap):
    """Make a worker meet this mishap when it opens 2.mp4."""
    sound = getattr(sources, reader)

    def spoiled(subject, *more):
        if getattr(subject, "file", subject).path.endswith("2.mp4"):
            mishap()
        return sound(subject, *more)

    monkeypatch.setattr(sources, reader, spoiled)


def crash():
    ctypes.string_at(0)


def hang():
    ctypes.PyDLL(None).sleep(600)  # in C, and holding the interpreter's lock


@pytest.mark.parametrize("reader", ["probe", "read_pictures"])
def test_a_crashing_decoder_takes_down_one_named_input(monkeypatch, clips, reader):
    pack([f"clips/{number}.mp4" for number in (0, 1, 3)], "others", window=8)
    spoil(monkeypatch, reader, crash)
    with pytest.raises(DataError, match=r"^clips/2\.mp4 crashed the decoder \(Segmentation fault"):
        pack(clips, "out", window=8)
    assert [item.id for item in pack(clips, "out", window=8, on_error="skip").skipped] == ["clips/2.mp4"]
    assert contents("out")["all-00000.safetensors"] == contents("others")["all-00000.safetensors"]


def test_a_hanging_decoder_is_named_and_gets_another_try_under_a_longer_timeout(monkeypatch, clips):
    with monkeypatch.context() as patch, pytest.raises(CollateError, match=r"clips/2\.mp4 made the decoder hang"):
        spoil(patch, "read_pictures", hang)
        pack(clips, "out", window=8, timeout=1, max_skipped=0)
    assert not pack(clips, "out", window=8, timeout=60).skipped


def test_a_worker_that_is_killed_once_costs_nothing_and_twice_blames_no_input(monkeypatch, clips):
    def die_while_there_are_tickets():
        for ticket in Path().glob("ticket*"):
            ticket.unlink()
            os.kill(os.getpid(), signal.SIGKILL)

    pack(clips, "clean", window=8)
    spoil(monkeypatch, "read_pictures", die_while_there_are_tickets)
    sh("touch ticket")
    pack(clips, "out", window=8)
    assert contents("out") == contents("clean")
    sh("touch ticket1 ticket2")
    with pytest.raises(CollateError, match="a worker died twice"):
        pack(clips, "other", window=8, on_error="skip")


@linux
def test_no_worker_outlives_a_failed_call_while_its_error_is_held():
    before = {pid for pid, parent, _, _ in living() if parent == os.getpid()}
    with pytest.raises(CollateError, match="--max-skipped") as held:
        pack(write_arrays(spoiled=range(12)), "out", **SHARDS, on_error="skip")
    assert held.traceback
    assert {pid for pid, parent, _, _ in living() if parent == os.getpid()} <= before


@linux
@pytest.mark.parametrize(
    ("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM), (os.kill, signal.SIGKILL)]
)
def test_a_signal_ends_a_job_whose_workers_are_stuck_and_leaves_none_behind(send, number):
    # A sparse file: 4 GB to fit, and none to store.
    np.lib.format.open_memmap("zeros.npy", "w+", np.float32, (1 << 22, 256))
    job = start("pack", "zeros.npy", "--normalize", "zscore", "--window", "8", "--stride", "100000", "--jobs", "2")
    workers = wait_until(lambda: found if len(found := set(in_session(job.pid)) - {job.pid}) == 2 else None)
    for worker in workers:
        os.kill(worker, signal.SIGSTOP)
    send(job.pid, number)
    errors = job.communicate(timeout=30)[1]
    assert job.returncode == (-number if number == signal.SIGKILL else 130)
    assert "Traceback" not in errors
    wait_until(lambda: not in_session(job.pid), 10)
    assert not Path("packed/manifest.json").exists()


def test_a_closed_pipe_ends_a_command_quietly():
    job = start("scan", write_arrays(), "--quiet")
    job.stdout.close()
    assert job.stderr.read() == ""
    assert job.wait() >= 0


@pytest.mark.parametrize("share", [0, 1], ids=["before-it-is-read", "after-it-was-read"])
@pytest.mark.parametrize(
    "change",
    [os.unlink, partial(os.truncate, length=500), lambda path: np.save(path, np.load(path) + 1)],
    ids=["vanishes", "shrinks", "changes"],
)
def test_an_input_that_changes_mid_run_fails_the_job_and_spares_the_old_pack(change, share):
    pack(arrays := write_arrays(), "out", window=4)
    old, meddle = contents("out"), at("Writing", share, partial(change, "arrays/5.npy"))
    with pytest.raises(CollateError, match=r"^arrays/5\.npy changed since it was listed"):
        pack(arrays, "out", **SHARDS, overwrite=True, on_error="skip", progress=meddle)
    assert old.items() <= contents("out").items()


def test_a_fit_fails_if_an_input_changes_after_it_was_read():
    with pytest.raises(CollateError, match="changed since it was listed"):
        normalize(write_arrays(), progress=at("Fitting", 1, partial(os.utime, "arrays/0.npy", (1, 1))))


def test_a_second_run_into_a_folder_is_refused_and_harms_nothing():
    pack(arrays := write_arrays(), "clean", **SHARDS)
    refusals = []
    second = at("Writing", 0.5, lambda: refusals.append(sh(f"collate-tool pack arrays {FLAGS} -o out", 1).stderr))
    pack(arrays, "out", **SHARDS, progress=second)
    assert "another run is writing into out" in refusals[0]
    assert contents("out") == contents("clean")


def test_files_that_the_tool_did_not_write_are_never_touched():
    foreign = {"notes.txt": b"a", "all-00099.safetensors": b"b", "sub/manifest.json": b"c", ".collate/mine/x": b"d"}
    for name, data in foreign.items():
        Path("out", name).parent.mkdir(parents=True, exist_ok=True)
        Path("out", name).write_bytes(data)
    pack(arrays := write_arrays(), "out", **SHARDS)
    pack(arrays, "out", window=4, overwrite=True)
    assert foreign.items() <= contents("out").items()
    assert verify("out")


@pytest.mark.parametrize("name", ["all-00000.safetensors", "sequences.jsonl", "manifest.json"])
@pytest.mark.parametrize("late", [False, True], ids=["from-the-start", "mid-run"])
def test_a_foreign_file_with_a_name_of_the_pack_is_refused_even_with_overwrite(name, late):
    Path("out").mkdir()
    put = partial(Path("out", name).write_text, '{"mine": 1}')
    progress = at("Writing", 1, put if late else pytest.fail)
    if not late:
        put()
    with pytest.raises(CollateError, match=f"out/{name}"):
        pack(write_arrays(), "out", window=8, overwrite=True, progress=progress)
    assert Path("out", name).read_text() == '{"mine": 1}'


def test_no_id_leads_outside_the_output_folder():
    write_arrays("data", count=2)
    Path("root/deep").mkdir(parents=True)
    assert scan("data", root="root/deep").sequences[0].id.startswith("..")
    before = contents(".")
    normalize("data", "root/deep/out", root="root/deep")
    assert all(name.startswith("root/deep/out/") for name in contents(".").keys() - before.keys())


def test_rows_that_the_disk_reported_lost_are_written_again(monkeypatch):
    """A disk reports a lost write to one sync only."""
    run, sync, lost = partial(pack, write_arrays(), **SHARDS), os.fsync, []

    def failing_once(descriptor):
        shards = [path for path in Path("out").glob(".collate/*/shards/*0.safetensors") if not lost]
        if shards and os.path.samestat(os.fstat(descriptor), shards[0].stat()):
            with shards[0].open("r+b") as file:
                lost.append(file.write(bytes(shards[0].stat().st_size)))
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        sync(descriptor)

    run("clean")
    monkeypatch.setattr(os, "fsync", failing_once)
    with pytest.raises(OSError, match=r"all-00000\.safetensors"):
        run("out")
    run("out")
    assert contents("out") == contents("clean")


@pytest.fixture
def disk():
    """A real file system of 2 MB. The value remounts it with other options."""
    Path("disk").mkdir()
    path, mount = os.path.abspath("disk"), shutil.which("mount")
    if (
        not mount
        or subprocess.run([mount, "-t", "tmpfs", "-o", "size=2m", "tmpfs", path], capture_output=True).returncode
    ):
        pytest.skip("this user may not mount a file system")
    yield lambda options: subprocess.run([mount, "-o", f"remount,{options}", path], check=True)
    subprocess.run(["umount", "--lazy", path], check=True)


def fill_disk():
    with pytest.raises(OSError, match="No space"), open("disk/ballast", "ab", buffering=0) as file:
        while True:
            file.write(bytes(4096))


def test_a_job_too_large_for_the_disk_is_refused_before_it_writes(disk):
    with pytest.raises(CollateError, match="not enough space in disk/out"):
        pack(write_arrays(), "disk/out", **SHARDS, stride=1, progress=at("Writing", 0, pytest.fail))
    assert not contents("disk")


@pytest.mark.parametrize(("stage", "share"), [("Probing", 0), ("Writing", 0), ("Writing", 1), ("Closing gaps", 0)])
def test_a_disk_that_fills_mid_run_spares_the_old_pack_and_the_job_resumes(disk, stage, share):
    run = partial(pack, write_arrays(spoiled=[2]), **SHARDS, on_error="skip", overwrite=True)
    run("clean")
    pack("arrays/0.npy", "disk/out", window=4)
    old = contents("disk/out")

    def keep_full(title, done, total, unit):
        if title == stage and done >= share * total:
            fill_disk()

    with pytest.raises((OSError, CollateError), match=r"(?i)space.*disk/out"):
        run("disk/out", progress=keep_full)
    assert old.items() <= contents("disk/out").items()
    Path("disk/ballast").unlink()
    run("disk/out")
    assert contents("disk/out") == contents("clean")


def test_a_read_only_folder_gives_a_clear_error_and_keeps_its_pack(disk):
    pack(write_arrays(), "disk/out", window=4)
    disk("ro")
    errors = sh("collate-tool pack arrays --window 8 -o disk/out --overwrite", 1).stderr
    assert errors.startswith("error: disk/out: Read-only file system\nhint: ")
    assert verify("disk/out")
