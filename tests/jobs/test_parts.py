"""However a job is divided, its bytes are the same."""

import os
import shutil
from functools import partial
from itertools import count
from pathlib import Path

import pytest

from clips import moving_clip
from collate_core import CollateError, UsageError, normalize, pack, verify
from command import contents, sh
from mishaps import FLAGS, SHARDS, at, killed_at, killed_at_step, note_reads, write_arrays


def run_parts(inputs, out, parts, **flags):
    for part in reversed(range(parts)):
        assert pack(inputs, out, part=(part, parts), **flags).status == "part"


@pytest.mark.parametrize(
    "flags",
    [
        {},
        {"shuffle": True, "stride": 3, "split": "train=0.6,val=0.4", "normalize": "imagenet", "dtype": "float16"},
        {"store": "frames", "stride": 1, "shuffle": True},
    ],
    ids=["plain", "shuffled", "frames"],
)
def test_one_job_four_jobs_and_three_parts_give_the_same_bytes(flags):
    for number in range(6):
        moving_clip(f"clips/{number}.mp4", 48, seed=number, size=(32, 32), gop=8, b_frames=2)
    flags = SHARDS | flags
    pack("clips", "one", **flags | {"jobs": 1})
    pack("clips", "four", **flags | {"jobs": 4})
    run_parts("clips", "parts", 3, **flags)
    assert not Path("parts/manifest.json").exists()
    assert pack("clips", "parts", finish=True, **flags).shards >= 3
    assert contents("one") == contents("four") == contents("parts")


@pytest.mark.parametrize(("parts", "flags"), [(1, {}), (3, {"shuffle": True}), (5, {"store": "frames"})])
def test_a_bare_finish_closes_the_gaps_that_parts_left_even_with_more_parts_than_shards(parts, flags):
    arrays, flags = write_arrays(spoiled=[3]), SHARDS | {"on_error": "skip", "mean": 1, "std": 2} | flags
    assert pack(arrays, "whole", **flags).shards < 5
    run_parts(arrays, "parts", parts, **flags)
    pack(out="parts", finish=True)
    assert contents("parts") == contents("whole")
    assert pack(out="parts", finish=True).status == pack(arrays, "parts", part="0/2", **flags).status == "unchanged"
    assert sorted(os.listdir("parts")) == sorted(os.listdir("whole"))


def test_a_bare_finish_of_a_finished_pack_still_saves_the_statistics():
    pack(write_arrays(), "out", window=4, mean=1, std=2, stats_out="first.json")
    pack(out="out", finish=True, stats_out="again.json")
    assert Path("again.json").read_bytes() == Path("first.json").read_bytes()
    with pytest.raises(CollateError, match="does not keep its listing"):
        pack(out="out", finish=True, listing_out="listing.jsonl")


def test_finish_names_the_missing_parts():
    with pytest.raises(CollateError, match="every part is missing"):
        pack(out="out", finish=True)
    for part in (0, 2):
        pack(write_arrays() if not part else "arrays", "out", part=(part, 4), **SHARDS)
    with pytest.raises(CollateError, match="2 of 4 parts are missing in out: 1/4, 3/4"):
        pack(out="out", finish=True)
    with pytest.raises(CollateError, match=r"none has finished in out for these inputs and flags"):
        pack("arrays", "out", finish=True, window=4)
    for part in (1, 3):
        pack("arrays", "out", part=(part, 4), **SHARDS)
    assert pack(out="out", finish=True).status == "written"


def test_parts_take_fitted_statistics_from_a_listing_and_never_fit():
    with pytest.raises(UsageError, match="cannot fit"):
        pack(arrays := write_arrays(), "out", part="0/2", normalize="zscore", **SHARDS)
    normalize(arrays, listing_out="listing.jsonl")
    pack("listing.jsonl", "whole", **SHARDS)
    run_parts("listing.jsonl", "out", 2, **SHARDS)
    pack(out="out", finish=True)
    assert contents("out") == contents("whole")


def test_a_killed_part_resumes_and_a_finished_one_reads_nothing(monkeypatch):
    run = partial(pack, write_arrays(), **SHARDS)
    run("whole")
    killed_at("Writing", 0.5, lambda progress: run("out", part="0/2", progress=progress))
    assert run("out", part="0/2").resumed
    run("out", part="1/2")
    reads = note_reads(monkeypatch)
    run("out", part="1/2")
    run("out", finish=True)
    assert not reads()
    assert contents("out") == contents("whole")


def test_parts_replace_a_pack_only_at_the_finish_which_survives_a_kill_midway():
    arrays, flags = write_arrays(count=4, spoiled=[1]), SHARDS | {"on_error": "skip"}
    pack(arrays, "whole", **flags)
    pack("arrays/0.npy", "staged", window=4)
    old = contents("staged")
    run_parts(arrays, "staged", 2, overwrite=True, **flags)
    assert old.items() <= contents("staged").items()
    for step in count(0, 2):
        shutil.copytree("staged", "out")
        if not killed_at_step(step, partial(pack, out="out", finish=True)):
            break
        assert not Path("out/manifest.json").exists() or verify("out")
        pack(out="out", finish=True)
        assert contents("out") == contents("whole")
        shutil.rmtree("out")


def test_a_part_that_lost_a_shard_is_named_and_can_be_run_again():
    run_parts(arrays := write_arrays(), "out", 2, **SHARDS)
    next(Path("out").glob(".collate/*/*/all-00000.safetensors")).unlink()
    with pytest.raises(CollateError, match="part 0/2 lost a shard"):
        pack(out="out", finish=True)
    pack(arrays, "out", part="0/2", **SHARDS)
    pack(out="out", finish=True)
    assert verify("out")


def test_finish_refuses_an_input_that_changed_after_its_part_ran():
    run_parts(write_arrays(), "out", 2, **SHARDS)
    os.utime("arrays/0.npy", (1, 1))
    with pytest.raises(CollateError, match=r"arrays/0\.npy changed"):
        pack(out="out", finish=True)


def test_a_running_part_keeps_out_its_twin_and_the_finish_but_not_another_part():
    said = []

    def meanwhile():
        runs = (
            f"collate-tool pack arrays {FLAGS} -o out {flag} &" for flag in ("--part 0/2", "--finish", "--part 1/2")
        )
        said.append(sh(" ".join(runs) + " wait").stderr)

    pack(write_arrays(), "out", part="0/2", progress=at("Writing", 0, meanwhile), **SHARDS)
    assert "another run is writing part 0/2 into out" in said[0]
    assert "another run is writing into out" in said[0]
    pack(out="out", finish=True)
    assert verify("out")
