"""Whenever a job is stopped, its folder is sound, and running it again gives the bytes of a clean run."""

import itertools
import os
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from clips import moving_clip
from collate_core import CollateError, DataError, normalize, pack, scan, verify
from collate_core.disk.journal import Journal
from command import contents
from mishaps import SHARDS, forked, killed_at, killed_at_step, note_reads, write_arrays


def write_clips(count=8):
    for number in range(count):
        moving_clip(f"clips/{number}.mp4", 64, seed=number, size=(48, 48), gop=16)
    return "clips"


@pytest.mark.parametrize(
    "flags",
    [
        {"shuffle": True, "normalize": "zscore", "on_error": "skip", "overwrite": True},
        {"store": "frames", "on_error": "skip"},
    ],
    ids=["fitted-overwriting", "closing-gaps"],
)
def test_a_kill_before_any_step_on_the_disk_leaves_a_sound_folder_that_resumes(flags):
    arrays = write_arrays(count=4, spoiled=[2])
    pack(f"{arrays}/0.npy", "old", window=4, batch_size=4, shard_size="20KB")
    run = partial(pack, scan(arrays), **SHARDS | flags)
    run("clean")
    clean, states = contents("clean"), set()
    for step in itertools.count():
        if flags.get("overwrite"):
            shutil.copytree("old", "out")
        if not killed_at_step(step, partial(run, "out")):
            break
        if Path("out/manifest.json").exists():
            assert verify("out")
            states.add("new" if contents("out")["manifest.json"] == clean["manifest.json"] else "old")
        else:
            states.add("none")
        run("out")
        assert contents("out") == clean
        assert sorted(os.listdir("out")) == sorted(clean)
        shutil.rmtree("out")
    assert states == {"none", "new", *["old"] * flags.get("overwrite", 0)}


def test_normalized_files_resume_after_a_kill_before_any_step(monkeypatch):
    run = partial(normalize, scan(write_arrays(count=2)), mean=1, std=2, jobs=1)
    run("clean")
    reads, spared = note_reads(monkeypatch), 0
    for step in itertools.count():
        if not killed_at_step(step, partial(run, "out")):
            break
        half_moved = len(list(Path("out").glob("arrays/*"))) == 1
        reads()
        run("out")
        assert contents("out") == contents("clean")
        assert not (half_moved and reads())
        spared += half_moved
        shutil.rmtree("out")
    assert spared


@pytest.mark.parametrize("flags", [{}, {"shuffle": True}], ids=["ordered", "shuffled"])
def test_a_rerun_reads_only_what_was_not_finished(monkeypatch, flags):
    run = partial(pack, write_clips(), window=8, jobs=1, **flags)
    run("clean")
    killed_at("Writing", 0.75, lambda progress: run("out", progress=progress))
    reads = note_reads(monkeypatch)
    assert run("out", jobs=3).resumed
    assert 0 < len(reads()) <= 2
    assert contents("out") == contents("clean")


def test_a_fit_without_a_folder_resumes_from_the_cache(monkeypatch):
    clips = write_clips()
    clean = normalize(clips).statistics
    monkeypatch.setenv("COLLATE_CACHE", os.path.abspath("cache"))
    killed_at("Fitting", 0.75, lambda progress: normalize(clips, jobs=1, progress=progress))
    reads = note_reads(monkeypatch)
    assert normalize(clips).statistics == clean
    assert 0 < len(reads()) <= 2
    assert not os.listdir("cache/fits")


def test_a_finished_job_only_refreshes_its_manifest(monkeypatch):
    pack(arrays := write_arrays(), "out", **SHARDS, normalize="zscore")
    for path in Path("out").iterdir():
        os.utime(path, (1, 1))
    reads = note_reads(monkeypatch)
    assert pack(arrays, "out", **SHARDS, normalize="zscore").status == "unchanged"
    assert not reads()
    assert [path.name for path in Path("out").iterdir() if path.stat().st_mtime > 1] == ["manifest.json"]


@pytest.mark.parametrize("change", ["input", "option", "statistics", "static"])
def test_a_changed_job_takes_up_no_work_of_the_old_one_and_needs_overwrite(change):
    arrays, flags = write_arrays(), SHARDS | {"stats": "stats.json", "static": "mask=mask.npy"}
    normalize(arrays, stats_out="stats.json")
    np.save("mask.npy", np.ones(3))
    pack(arrays, "finished", **flags)
    killed_at("Writing", 1, lambda progress: pack(arrays, "out", progress=progress, **flags))
    if change == "input":
        np.save("arrays/0.npy", np.load("arrays/1.npy"))
    elif change == "option":
        flags["shuffle"] = True
    elif change == "statistics":
        normalize("arrays/3.npy", stats_out="stats.json")
    else:
        np.save("mask.npy", np.zeros(4))
    pack(arrays, "clean", **flags)
    assert not pack(arrays, "out", **flags).resumed
    with pytest.raises(CollateError, match="--overwrite"):
        pack(arrays, "finished", **flags)
    pack(arrays, "finished", overwrite=True, **flags)
    assert contents("out") == contents("finished") == contents("clean")


def test_what_one_run_skipped_is_an_error_for_a_rerun_that_may_not_skip():
    run = partial(pack, write_arrays(spoiled=[2]), "out", **SHARDS)
    killed_at("Writing", 1, lambda progress: run(on_error="skip", progress=progress))
    for _ in ("unfinished", "finished"):
        with pytest.raises(DataError, match=r"arrays/2\.npy"):
            run()
        assert len(run(on_error="skip").skipped) == 1


@pytest.mark.parametrize(
    ("stage", "lost"),
    [("Writing", "shards/*0.*"), *(("Closing gaps", lost) for lost in ("shards/*2.*", "closed/*", "journal"))],
)
def test_staged_files_that_were_deleted_are_made_again(stage, lost):
    run = partial(pack, write_arrays(spoiled=[2]), **SHARDS, on_error="skip")
    run("clean")
    killed_at(stage, 0.5, lambda progress: run("out", progress=progress))
    for path in Path("out").glob(f".collate/*/{lost}"):
        path.unlink()
    run("out")
    assert contents("out") == contents("clean")


def test_a_swap_that_has_lost_a_file_publishes_no_manifest():
    run = partial(pack, write_arrays(), **SHARDS)
    run("clean")
    moved = Path("out/all-00001.safetensors")

    def run_until_it_has_moved():
        sync = os.fsync
        os.fsync = lambda descriptor: os._exit(9) if moved.exists() else sync(descriptor)
        run("out")

    assert forked(run_until_it_has_moved) == 9
    moved.unlink()
    assert run("out").status == "written"
    assert contents("out") == contents("clean")


@pytest.mark.parametrize("lost", ["all-00001.safetensors", "manifest.json"])
def test_a_file_deleted_from_a_pack_is_made_again(lost):
    pack(arrays := write_arrays(), "out", **SHARDS)
    whole = contents("out")
    Path("out", lost).unlink()
    pack(arrays, "out", **SHARDS)
    assert contents("out") == whole


def test_another_pack_without_its_manifest_needs_overwrite_and_leaves_no_shard_behind():
    pack(arrays := write_arrays(), "out", **SHARDS)
    Path("out/manifest.json").unlink()
    before = contents("out")
    with pytest.raises(CollateError, match="lost its manifest"):
        pack(arrays, "out", window=8)
    assert before.items() <= contents("out").items()
    pack(arrays, "out", window=8, overwrite=True)
    assert sorted(os.listdir("out")) == ["all-00000.safetensors", "manifest.json", "sequences.jsonl"]


def test_a_journal_cut_anywhere_keeps_its_whole_records_and_can_go_on():
    journal = Journal(os.path.abspath("journal"))
    with journal:
        for key in range(3):
            journal.record("stage", key, b"value")
        journal.commit()
    data = Path("journal").read_bytes()
    for length in range(len(data)):
        Path("journal").write_bytes(data[:length] + bytes(length % 2 * 40))  # a power cut can leave zeros
        with Journal(os.path.abspath("journal")) as journal:
            journal.record("stage", 9, b"more")
            journal.commit()
        assert list(Journal("journal").earlier("stage")) == [*range(3 * length // len(data)), 9]
