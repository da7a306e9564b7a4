"""Packs with several shapes of sample, as the safetensors library reads them."""

import json
from pathlib import Path

import pytest
from safetensors.torch import load_file

from collate_core import CollateError, normalize, pack
from command import contents, load, manifest, sh
from mixed_clips import CLIPS, FLAGS, mixed_clips
from packs import counting, same


def samples(folder):
    """By the clip's name and the window's start."""
    ids = [Path(json.loads(line)["id"]).stem for line in Path(folder, "sequences.jsonl").read_text().splitlines()]
    shards = [load_file(Path(folder, shard["file"])) for shard in manifest(folder)["shards"]]
    return {
        (ids[line], int(start)): x
        for shard in shards
        for line, start, x in zip(shard["sequence"], shard["start"], shard["x"], strict=True)
    }


def test_each_clip_is_packed_as_it_would_be_alone_at_its_nearest_size_and_longest_window():
    pack(mixed_clips(), "mixed", **FLAGS, shuffle=True, split="train=0.5,val=0.5", jobs=1)
    found = samples("mixed")
    for name, (_, frames, (window, height, width)) in CLIPS.items():
        pack(f"clips/{name}.mp4", name, resize=f"cover:{height}x{width}", window=window, jobs=1)
        assert manifest(name)["format"] == 1 and "buckets" not in manifest(name)
        for number in range(frames // window):
            same(found.pop((name, number * window)), load(name)["x"][number])
    assert not found
    stated = manifest("mixed")
    assert stated["format"] == 2 and len(stated["buckets"]) == 4
    for shard in stated["shards"]:
        shape = stated["buckets"][shard.get("bucket", 0)]["tensors"]["x"]["shape"]
        assert list(load_file(f"mixed/{shard['file']}")["x"].shape[1:]) == shape


def test_a_dry_run_and_inspect_count_each_bucket():
    command = f"collate-tool pack {mixed_clips()} --resize {FLAGS['resize']} --window 5,3 --sample first --jobs 1"
    planned = sh(f"{command} --dry-run").stderr
    assert "2 samples of x 5 x 3 x 16 x 32" in planned and "1 sample of x 3 x 3 x 32 x 16" in planned
    assert "x 5 x 3 x 24 x 24 2" in " ".join(sh(f"{command} && collate-tool inspect packed").stdout.split())
    assert sorted(samples("packed")) == [(name, 0) for name in CLIPS]


@pytest.mark.parametrize(("short", "lengths"), [("skip", {2: [1], 4: [2, 3]}), ("pad", {2: [0, 1], 4: [2, 3]})])
def test_the_longest_window_that_fits_leaves_room_for_the_horizon(short, lengths):
    pack(counting([2, 4, 5, 9]), axes="TC", window=[2, 4, 9], horizon=1, sample="first", short=short, jobs=1)
    shards = [load_file(f"packed/{shard['file']}") for shard in manifest()["shards"]]
    assert {shard["x"].shape[1]: (shard["x"][:, 0, 0] // 100).tolist() for shard in shards} == lengths


def test_parts_a_fit_and_normalized_files_keep_the_buckets():
    pack(mixed_clips(), "whole", **FLAGS, normalize="zscore", stats_out="stats.json", jobs=1)
    pack("clips", "adopted", **FLAGS, stats="stats.json", jobs=1)
    for part in range(3):
        pack("clips", "parts", **FLAGS, stats="stats.json", part=(part, 3), jobs=1)
    pack(out="parts", finish=True)
    assert contents("parts") == contents("adopted")
    pack(normalize("clips", "files", resize=FLAGS["resize"], jobs=1), "again", window=FLAGS["window"], jobs=1)
    same(samples("again"), samples("whole"))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"normalize": "zscore", "per": "CHW"}, "need one size"),
        ({"resize": "cover:16x32,8x16"}, "differ in aspect"),
        ({"window": "4,5"}, "e.mp4 has 3 steps, but a window spans 4"),
    ],
)
def test_refusals(flags, words):
    with pytest.raises(CollateError) as refusal:
        pack(mixed_clips(), **FLAGS | flags, jobs=1)
    assert words in refusal.value.message + refusal.value.hint
