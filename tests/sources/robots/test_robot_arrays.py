"""Replay buffers, rows that are image files, and pictures kept as floats."""

import io
import json
from pathlib import Path

import h5py
import imagecodecs
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from PIL import Image

from collate_core import DataError, pack, scan
from command import load, sh
from robot_files import encoded

LEVELS = range(10, 210, 5)


def replay_buffer(ends=(3, 6), version=3):
    store = zarr.open_group("buffer.zarr", mode="w", zarr_format=version)
    store["data/action"] = action = np.array([[0.0], [1], [2], [100], [101], [102]], np.float32)
    store.create_array("data/img", data=np.tile(action[:, :, None, None], (1, 4, 4, 3)), chunks=(4, 4, 4, 3))
    store["meta/episode_ends"] = np.array(ends)
    return store


@pytest.mark.parametrize("version", [2, 3])
def test_no_window_of_a_replay_buffer_spans_two_episodes(version):
    replay_buffer(version=version)
    wanted = [[0, 1, 2], [100, 101, 102]]
    sh("collate-tool pack buffer.zarr --key data/action --window 3 --stride 1 -o packed")
    assert load()["x"][..., 0].tolist() == wanted
    streams = {"image": "buffer.zarr::data/img", "action": "buffer.zarr/data/action"}
    flags = {"axes": {"image": "THWC"}, "kind": {"image": "picture"}, "resize": 2, "jobs": 1}
    pack(out="both", stream=streams, window=3, stride=1, **flags)
    assert load("both")["image"][:, :, 0, 0, 0].tolist() == load("both")["action"][..., 0].tolist() == wanted
    assert scan("buffer.zarr", key="data/action", jobs=1).ids() == ["buffer.zarr#0", "buffer.zarr#1"]
    assert len(scan("buffer.zarr::meta/episode_ends", jobs=1)) == 1


@pytest.mark.parametrize(("ends", "message"), [((3, 5), "ends at step 5, but"), ((4, 3, 6), "is not a rising row")])
def test_ends_that_do_not_fit_are_bad_data(ends, message):
    replay_buffer(ends)
    with pytest.raises(DataError, match=f"buffer.zarr::meta/episode_ends {message}"):
        scan("buffer.zarr", key="data/action", jobs=1)


@pytest.mark.parametrize("value", [0.5, 256, -1, np.nan])
def test_floats_are_pictures_only_if_they_are_whole_levels(value):
    replay_buffer()["data/img"][4, 1, 1, 1] = value
    with pytest.raises(DataError, match=f"step 4 of .* holds {value:g}, which is no whole level"):
        pack("buffer.zarr::data/img", axes="THWC", kind="picture", window=3, jobs=1)


def write_rows(how, rows):
    if how in ("binary", "struct"):
        cells = rows if how == "binary" else [{"bytes": row, "path": "a.png"} for row in rows]
        pq.write_table(pa.table({"cam": cells, "reward": np.zeros(len(rows))}), "e.parquet", row_group_size=19)
        return "e.parquet"
    with h5py.File("e.hdf5", "w") as file:
        if how == "varying":
            dataset = file.create_dataset("cam", len(rows), h5py.vlen_dtype(np.uint8))
            for number, row in enumerate(rows):
                dataset[number] = np.frombuffer(row, np.uint8)
        elif how == "strings":
            file["cam"] = np.array(rows)
        else:
            padded = np.array(rows, "S2000").view(np.uint8).reshape(len(rows), -1)
            file.create_dataset("cam", data=padded, chunks=(3, 500) if how == "chunked" else None)
    return "e.hdf5"


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
@pytest.mark.parametrize("how", ["padded", "chunked", "varying", "strings", "binary", "struct"])
def test_rows_that_are_image_files_are_pictures(how, format):
    rows = [encoded([level, 255 - level, 90], format) for level in LEVELS]
    wanted = np.array([np.asarray(Image.open(io.BytesIO(row))) for row in rows]).transpose(0, 3, 1, 2)
    pack(write_rows(how, rows), key="cam", window=2, stride=19, jobs=1)
    np.testing.assert_allclose(load()["x"], wanted[[[0, 1], [19, 20], [38, 39]]], atol=2 * (format == "JPEG"))
    pack(write_rows(how, rows), "codes", key="cam", kind="array", window="all", jobs=1)
    assert np.array_equal(load("codes")["x"][0], wanted)


@pytest.mark.parametrize("how", ["padded", "struct"])
@pytest.mark.parametrize("at", [0, 4])
def test_a_row_without_a_picture_is_named(how, at):
    rows = [b"" if number == at else encoded(7, "JPEG") for number in range(6)]
    with pytest.raises(DataError, match=f"::cam row {at} is damaged"):
        scan(write_rows(how, rows), key="cam", jobs=1)


def test_pictures_in_a_table_follow_its_series():
    columns = {
        "cam": [encoded(level) for level in range(5)],
        "action": np.arange(5.0),
        "episode_index": [7, 7, 2, 2, 2],
    }
    pq.write_table(pa.table(columns | {"timestamp": [0, 0.1, 0, 0.1, 0.2]}), "e.parquet")
    pack(stream={name: f"e.parquet::{name}" for name in ("cam", "action")}, window=2, stride=1, jobs=1)
    assert load()["cam"][:, :, 0, 0, 0].tolist() == load()["action"][..., 0].tolist() == [[2, 3], [3, 4], [0, 1]]
    pq.write_table(pa.table(columns | {"episode_index": [0, 1, 0, 1, 0]}), "e.parquet")
    with pytest.raises(DataError, match="not in the order of their series"):
        scan("e.parquet::cam", jobs=1)


@pytest.mark.parametrize(("times", "rows"), [([0, 1, 2, 0, 1], [0, 1, 2, 3, 4]), ([5, 7, 6, 1, 0], [0, 2, 1, 4, 3])])
def test_each_episode_of_a_replay_buffer_is_put_in_order_alone(times, rows):
    store = zarr.open_group("a.zarr", mode="w")
    store["data/x"], store["data/t"], store["meta/episode_ends"] = np.arange(5.0), np.array(times), np.array([3, 5])
    pack("a.zarr", key="data/x", time="t", window=1, jobs=1)
    assert load()["x"].ravel().tolist() == rows


@pytest.mark.parametrize("codec", ["jpeg2k", "jpegxl"])
def test_a_zarr_array_may_keep_each_frame_as_an_image(codec):
    frames = np.random.default_rng(0).integers(0, 256, (3, 8, 10, 3), np.uint8)
    fields = {"zarr_format": 2, "shape": frames.shape, "chunks": [1, 8, 10, 3], "dtype": "|u1", "order": "C"}
    fields |= {"compressor": {"id": f"imagecodecs_{codec}"}, "filters": None, "fill_value": 0}
    Path("camera.zarr").mkdir(), Path("camera.zarr/.zarray").write_text(json.dumps(fields))
    for step, frame in enumerate(frames):
        Path(f"camera.zarr/{step}.0.0.0").write_bytes(getattr(imagecodecs, f"{codec}_encode")(frame))
    pack("camera.zarr", axes="THWC", layout="THWC", window=3, jobs=1)
    assert np.array_equal(load()["x"][0], frames)
