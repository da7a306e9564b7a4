"""The example Makefile."""

import os
import shutil
from pathlib import Path

import pytest

from clips import moving_clip
from collate_core import pack, verify
from command import contents, manifest, sh

MAKEFILE = Path(__file__).parents[2] / "examples" / "Makefile"
pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="make is not installed")


@pytest.fixture(autouse=True)
def project(in_temporary_folder, monkeypatch):
    monkeypatch.delenv("MAKEFLAGS", raising=False)  # of the make that may be running the tests
    shutil.copy(MAKEFILE, "Makefile")
    for number, label in enumerate(("cats", "cats", "dogs")):
        moving_clip(f"clips/{label}/{number}.mp4", 32, seed=number)


def stamps():
    return {path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in Path("packed").iterdir()}


def samples_after_make():
    sh("make")
    assert verify("packed")
    return manifest()["splits"]["all"]


def test_make_rebuilds_when_an_input_is_added_changed_or_removed_and_only_then():
    assert samples_after_make() == 6
    before = stamps()
    assert sh("make").stdout == ""
    assert stamps() == before
    moving_clip("clips/dogs/3.mp4", 32)
    assert samples_after_make() == 8
    os.utime(moving_clip("clips/dogs/3.mp4", 64), (1, 1))  # older than the pack, as after `cp -p`
    assert samples_after_make() == 10
    os.unlink("clips/cats/0.mp4")
    assert samples_after_make() == 8


def test_parts_under_make_j_give_the_bytes_of_one_run():
    sh("make -j3 PARTS=3 PACK='--window 8 --shuffle --batch-size 2 --shard-size 1'")
    assert pack("packed.fitted.jsonl", "whole", window=8, shuffle=True, batch_size=2, shard_size=1).shards == 6
    assert contents("packed") == contents("whole")
