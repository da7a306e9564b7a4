"""Commands that would destroy a file, or do something other than what was typed."""

import json
import os
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr
from PIL import Image

from clips import moving_clip
from collate_core import CollateError, DataError, UsageError, normalize, open_pack, pack, scan
from collate_core.jobs.inputs import difference
from command import contents, manifest, sh
from packs import counting, packed, pictures


@pytest.fixture
def table():
    Path("s.csv").write_text("a,b\n1.5,2\n2.5,4\n3.5,1\n")


@pytest.mark.parametrize(
    "command",
    [
        "normalize s.csv --stats-out s.csv",
        "scan --list list.txt --listing-out list.txt",
        "scan s.csv --listing-out packed/sequences.jsonl",
        "normalize s.csv --stats-out packed/manifest.json",
        "normalize s.csv --stats-out s.jsonl",
        "pack s.csv --window 1 -o new --listing-out new/manifest.json",
        "preview packed -o photo.png",
    ],
)
def test_a_side_file_replaces_only_its_own_kind(table, command):
    Path("list.txt").write_text("s.csv\n")
    Image.new("RGBA", (8, 8)).save("photo.png")
    pack("s.csv", window=1, normalize="zscore", listing_out="s.jsonl")
    before = contents(".")
    assert "choose another name" in sh(f"collate-tool {command}", 2).stderr
    assert contents(".") == before


def test_a_side_file_replaces_an_earlier_or_an_empty_one(table):
    Path("s.jsonl").touch()
    for method in ("zscore", "minmax"):
        normalize("s.csv", method=method, listing_out="s.jsonl", stats_out="s.json")
        assert method in Path("s.json").read_text() and method in Path("s.jsonl").read_text()


def test_a_bare_finish_takes_the_job_whose_parts_ran_last():
    series = counting([32])
    for window in (8, 16, 8):
        for part in ("0/2", "1/2"):
            pack(series, window=window, part=part)
    pack(finish=True)
    assert manifest()["options"]["window"] == 8


@pytest.mark.parametrize(
    "call",
    [
        lambda: pack("s.csv", "s3://bucket/pack", window=1),
        lambda: pack("s.csv", Path("gs://bucket/pack"), window=1),
        lambda: scan("https://example.org/a.mp4"),
        lambda: scan(stream="x=s3://bucket/{id}.npy"),
        lambda: scan(list="urls.txt"),
        lambda: normalize("s.csv", stats_out="s3://bucket/stats.json"),
        lambda: open_pack("s3://bucket/pack"),
    ],
)
def test_a_url_is_named_as_one(table, call):
    Path("urls.txt").write_text("https://example.org/a.mp4\n")
    with pytest.raises(UsageError, match="URLs are not supported"):
        call()
    assert sorted(os.listdir()) == ["s.csv", "urls.txt"]


@pytest.mark.parametrize(
    ("path", "flags"),
    [
        ("a.png", {"key": "x"}),
        ("a.png", {"fps": 10}),
        ("a.mp4", {"axes": "THWC"}),
        ("a.mp4", {"allow_gaps": True}),
        ("series", {"header": "yes"}),
        ("series", {"hdr": "keep"}),
        ("series", {"missing_value": "?"}),
    ],
)
def test_a_flag_that_applies_to_no_stream_is_an_error(path, flags):
    Image.new("RGB", (8, 8)).save("a.png")
    moving_clip("a.mp4", 2)
    counting([4])
    with pytest.raises(UsageError, match=f"--{next(iter(flags)).replace('_', '-')} .*is for"):
        scan(path, **flags)


@pytest.mark.parametrize(
    ("name", "start", "kind"),
    [
        ("a.bin", b"GRIB", "GRIB"),
        ("a.hdf", b"\x0e\x03\x13\x01", "HDF4"),
        ("a.xlsx", b"PK", "Excel"),
        ("a.nd2", b"", "ND2"),
    ],
)
def test_a_kind_that_is_not_read_is_named_and_not_called_damaged(name, start, kind):
    Path(name).write_bytes(start + bytes(200))
    with pytest.raises(DataError, match=f"{kind}.* does not read"):
        scan(name)


def test_bytes_that_are_not_utf8_are_named(table):
    assert "--key" in sh(r"collate-tool scan s.csv --key $'\xe9'", 1).stderr
    assert "current folder" in sh(r"mkdir $'\xe9' && cd $'\xe9' && collate-tool scan ../s.csv", 1).stderr
    assert json.loads(sh(r"collate-tool pack s.csv --window 1 -o $'\xe8' --json").stdout)["out"].endswith(r"\xe8")


def test_absurd_shapes_and_depths_are_refused():
    zarr.create_array("a.zarr", shape=(4,), dtype="f4", zarr_format=2)
    Path("a.zarr/.zarray").write_text(json.dumps(json.loads(Path("a.zarr/.zarray").read_text()) | {"shape": [10**30]}))
    with h5py.File("deep.h5", "w") as file:
        file["g/" * 600 + "v"] = [1.0]
    for path in ("a.zarr", "deep.h5"):
        with pytest.raises(DataError, match="the limit is"):
            scan(path)


def test_another_job_is_told_apart_by_file_flag_or_library(monkeypatch):
    packed(counting([8, 8]), window=4)

    def cause(**flags):
        with pytest.raises(CollateError, match="another job") as error:
            packed("series", **{"window": 4} | flags)
        return error.value.message.rpartition(": ")[2]

    assert cause(window=2) == "--window differs"
    assert cause(normalize="zscore") == "--normalize differs"
    os.utime("series/s1.npy")
    assert cause() == "series/s1.npy has changed since"
    os.remove("series/s0.npy")
    assert cause() == "series/s0.npy is no longer an input"
    counting([8, 8, 8])
    assert cause() == "series/s2.npy is new"
    versions = difference.library_versions() | {"numpy": "9.0"}
    monkeypatch.setattr(difference, "library_versions", lambda: versions)
    assert cause() == f"it was made with numpy {np.__version__}, and this is 9.0"


def test_a_processors_config_may_be_nested_or_null_but_not_flipped():
    def adopted(config):
        Path("config.json").write_text(json.dumps(config))
        return normalize(pictures([2]), axes="THWC", stats="config.json").statistics.streams["x"].mean

    plain = {"image_mean": [0.1, 0.2, 0.3], "image_std": [0.5] * 3}
    assert adopted({"image_processor": plain}) == adopted(plain | {"do_normalize": None}) == [0.1, 0.2, 0.3]
    with pytest.raises(CollateError, match="BGR"):
        adopted(plain | {"do_flip_channel_order": True})
