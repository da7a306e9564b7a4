"""Damaged documents and expressions give a result or a message: never another exception, a hang or a stray path."""

import contextlib
import json
import os
import random
from pathlib import Path

import numpy as np
import pytest

from clips import moving_clip
from collate_core import CollateError, normalize, open_pack, pack, scan, verify
from collate_core.disk.manifest import read_manifest
from command import contents

ROUNDS = int(os.environ.get("COLLATE_FUZZ_ROUNDS", "150"))
ODD_VALUES = (
    *(None, True, 0, 1, -1, 2, 17, 0.5, -0.0, 1e308, 2**31, 2**62, 2**64),
    *("", "x", "T", "CC", "../outside", "a\0b", "\u00e9" * 300, "video", "float16", "minmax"),
    *([], [0], [1, 1], [[1], [2, 3]], ["x"], [None], {}, {"x": 1}, {"x": {}}),
)


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def mutated(chance, documents):
    """JSON documents, as lines, with one value replaced, dropped or renamed, or with a few bytes changed."""
    documents, how = json.loads(json.dumps(documents)), chance.random()
    holder, key = chance.choice([place for document in documents for place in places(document)])
    if how < 0.7:
        holder[key] = chance.choice(ODD_VALUES)
    elif how < 0.8:
        del holder[key]
    elif how < 0.9 and isinstance(holder, dict):
        holder[chance.choice([odd for odd in ODD_VALUES if isinstance(odd, str)])] = holder.pop(key)
    data = bytearray("".join(json.dumps(document) + "\n" for document in documents).encode())
    if how >= 0.9:
        first = chance.randrange(len(data))
        data[first : first + chance.randrange(9)] = chance.randbytes(chance.randrange(3))
    return bytes(data)


def rounds(count=ROUNDS):
    return map(random.Random, range(count))


@contextlib.contextmanager
def survived(case, *more):
    try:
        yield
    except (CollateError, *more):
        pass
    except Exception as error:
        pytest.fail(f"{error!r} from {case!r}")


@pytest.fixture
def series():
    np.save("series.npy", np.random.default_rng(0).normal(size=(40, 6)))
    return "series.npy"


@pytest.mark.parametrize("kind", ["series", "video"])
def test_a_damaged_listing(series, kind):
    flags = {"split_time": "train=0.5,val=0.5"} if kind == "series" else {"resize": 16, "label_from": "parent"}
    source = series if kind == "series" else moving_clip("clips/a/0.mp4", 12, size=(32, 32), gop=4)
    normalize(source, listing_out="sound.jsonl", **flags)
    lines, written = list(map(json.loads, Path("sound.jsonl").read_text().splitlines())), 0
    before = {*os.listdir(), "listing.jsonl", "work"}
    for chance in rounds():
        Path("listing.jsonl").write_bytes(data := mutated(chance, lines))
        with survived(data, OSError):
            pack("listing.jsonl", "work/out", window=4, jobs=1, overwrite=True)
            assert verify("work/out")
            written += 1
    assert 0 < written < ROUNDS
    assert set(os.listdir()) == before
    assert os.listdir("work") == ["out"]


@pytest.mark.parametrize("store", ["windows", "frames"])
def test_a_damaged_manifest(series, store):
    pack(series, "out", window=4, horizon=2, normalize="zscore", store=store, static=f"all={series}")
    sound, read = json.loads(Path("out/manifest.json").read_text()), 0
    for chance in rounds(2 * ROUNDS):
        Path("out/manifest.json").write_bytes(data := mutated(chance, [sound]))
        with survived(data):
            manifest = read_manifest("out")
            assert not [file for file in (*manifest.shards, *manifest.files) if "/" in file.file]
            assert not verify("out")
            dataset = open_pack("out")
            read += len((dataset[0], dataset[len(dataset) - 1], dataset.sequence(0), dataset.static))
    assert read


def test_a_manifest_cannot_make_overwrite_remove_a_file_outside_the_pack(series):
    pack(series, "out", window=4)
    text = Path("out/manifest.json").read_text()
    for name in ("../series.npy", os.path.abspath(series), ".."):
        Path("out/manifest.json").write_text(text.replace("all-00000.safetensors", name))
        with pytest.raises(CollateError, match="not valid"):
            pack(series, "out", window=8, overwrite=True)
    assert series in contents(".")


def test_damaged_statistics(series):
    bare = scan(series)
    normalize(bare, stats_out="sound.json")
    config = {"image_mean": [0.5] * 6, "image_std": [0.2] * 6, "rescale_factor": 0.5, "do_rescale": True}
    adopted = 0
    for chance in rounds(2 * ROUNDS):
        sound = json.loads(Path("sound.json").read_text()) if chance.random() < 0.8 else config
        Path("stats.json").write_bytes(data := mutated(chance, [sound]))
        with survived(data):
            adopted += bool(pack(bare, window=4, stats="stats.json", dry_run=True).statistics)
    assert adopted


def expression(chance, sound, pieces):
    text = list(chance.choice(sound))
    for _ in range(chance.randrange(1, 4)):
        first = chance.randrange(len(text) + 1)
        text[first : first + chance.randrange(2)] = [chance.choice(pieces)]
    return "".join(text)


NUMBERS = ("0", "1", "2", "6", "9" * 11, "9" * 30, "\u0663", "", "", " ", "\n", "\0")


def test_damaged_axes(series):
    accepted = 0
    for chance in rounds(2 * ROUNDS):
        axes = expression(chance, ("TC", "T(C:2,W)", "(S:2,T)C", "(T,C:4)(H:1,W:6)"), (*"TCSHWt():,=-", *NUMBERS))
        with survived(axes):
            accepted += bool(pack(series, window=2, axes=axes, dry_run=True, jobs=1))
    assert accepted


def test_damaged_takes(series):
    listing, accepted = scan(series), 0
    for chance in rounds(6 * ROUNDS):
        take = expression(chance, ("y=x@1..4", "a=x@-3..0", "y=x@2"), (*"xy=@.-+_/", "..", "start", *NUMBERS))
        with survived(take):
            report = pack(listing, take=take, stride=1, short=chance.choice(["error", "pad"]), dry_run=True)
            assert all(name.replace(".", "").replace("-", "").isidentifier() for name in report.tensors)
            accepted += 1
    assert accepted
