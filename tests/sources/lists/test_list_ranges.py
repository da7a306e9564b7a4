"""Lists whose columns have names of their own, and ranges in seconds."""

import json
import os
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr

from clips import id_clip, ids
from collate_core import CollateError, DataError, UsageError, pack, scan
from command import load, sh
from finding import frames
from listings import annotated, column, listing_of


def write(text, name="list.csv"):
    Path(name).write_text(text)
    return name


def ranges(text, **flags):
    return column(scan(list=write(text), jobs=1, **flags), "begin", "end")


def test_an_unmapped_range_is_an_error_whose_hint_cuts_the_clips():
    id_clip("a.mp4", 30)
    write("path,start_time,end_time,label\na.mp4,0.5,1.2,walk\na.mp4,00:00:02.00,00:00:03.10,stand\n")
    command = "collate-tool pack --list list.csv --window all -o packed"
    hint = sh(command, 1).stderr
    assert "--columns from=start_time,to=end_time if" in hint and "--columns from=none" in hint
    sh(f"{command} --columns from=start_time,to=end_time")
    clips, masks = load()["x"][:, :, 0, 0, 0], load()["x_mask"]
    assert [ids(clip[mask]) for clip, mask in zip(clips, masks, strict=True)] == [[*range(5, 12)], [*range(20, 30)]]
    assert ranges(Path("list.csv").read_text(), columns="from=none") == [(0, 30)] * 2


@pytest.mark.parametrize(
    "names",
    ["start_frame,stop_frame", "startTime,endTime", "Start Time,End Time", "onset,offset", "start,end", "begin,stop",
     "clip_start_sec,clip_end_sec", "starttime,endtime", "time_start,time_end", "first_frame,last_frame",
     "start,end_time", "t0,t1", "tstart,tend", "inpoint,outpoint"],
)  # fmt: skip
def test_pairs_that_look_like_a_range(names):
    id_clip("a.mp4", 30)
    with pytest.raises(CollateError, match="look like a range"):
        ranges(f"path,{names}\na.mp4,1,2\n")
    first, last = names.split(",")
    assert ranges(f"path,{names}\na.mp4,1,2\n", columns={"from": first, "to": last}) == [(10, 20)]
    assert ranges(f"path,{names}\na.mp4,1,2\n", columns=f"begin={first},end={last}") == [(1, 2)]
    assert ranges(f"path,{names}\na.mp4,1,2\n", columns={"from": None}) == [(0, 30)]


@pytest.mark.parametrize(
    "names", ["start_time,duration", "start_frame,num_frames", "offset,clipLength", "begin,dur_sec", "from,length"]
)
def test_a_start_and_a_length_are_a_range_too(names):
    id_clip("a.mp4", 30)
    rows, (start, length) = f"path,{names}\na.mp4,1,1\n", names.split(",")
    with pytest.raises(CollateError, match=f"--columns from={start},length={length} if"):
        ranges(rows)
    assert ranges(rows, columns=f"from={start},length={length}") == [(10, 20)]
    assert ranges(rows, columns=f"begin={start},length={length}") == [(1, 2)]


@pytest.mark.parametrize("rows", ['{"path": "a.mp4", "segment": [1, 2.5]}', 'path,segment\na.mp4,"(1, 2.5)"'])
def test_one_column_may_hold_both_ends(rows):
    id_clip("a.mp4", 30)
    with pytest.raises(CollateError, match="--columns from=segment,to=segment if"):
        ranges(rows)
    assert ranges(rows, columns="from=segment,to=segment") == [(10, 25)]


@pytest.mark.parametrize(
    ("name", "mapped", "cut"),
    [("start_frame", "begin", (2, 30)), ("startTime", "from", (20, 30)), ("end_sec", "to", (0, 20))],
)
def test_one_end_alone_is_a_range(name, mapped, cut):
    id_clip("a.mp4", 30)
    with pytest.raises(CollateError, match=f"add --columns {mapped}={name} if"):
        ranges(f"path,{name}\na.mp4,2\n")
    assert ranges(f"path,{name}\na.mp4,2\n", columns={mapped: name}) == [cut]


@pytest.mark.parametrize(
    "rows",
    [
        '{"path": "a.mp4", "annotations": [{"segment": [1, 2.5], "label": "walk"}]}',
        '{"path": "a.mp4", "duration": 3, "timestamps": [[0, 1], [1, 2.5]]}',
        '{"path": "a.mp4", "clip": {"start_time": "0:01", "end_time": "0:02"}}',
        "path,timestamp\na.mp4,\"[['0:00:01.300', '0:00:02.566']]\"",
    ],
)
def test_nested_ranges_never_give_the_whole_video_unasked(rows):
    id_clip("a.mp4", 30)
    with pytest.raises(CollateError, match=r"list\.csv has ranges inside"):
        ranges(rows)
    assert ranges(rows, columns="from=none") == [(0, 30)]


@pytest.mark.parametrize(
    ("names", "cells"),
    [
        ("start_x,end_x", "1,2"),
        ("from,to", "en,de"),
        ("duration,frames", "1,2"),
        ("from,in_frame", "1,2"),
        ("box,size", "[1],{'first': 2}"),
        ("start,stop", "2020-01-01,2020-01-02"),
    ],
)
def test_other_columns_stay_plain(names, cells):
    (line,) = annotated(listing_of("a.mp4"), list=write(f"path,{names}\na.mp4,{cells}\n")).sequences
    assert (line.end, line.columns) == (100, dict(zip(names.split(","), cells.split(","), strict=True)))


def test_times_follow_the_videos_own_timeline_and_fps():
    id_clip("v.mkv", 6, rate=30, times=[0, 1, 2, 30, 31, 60])
    rows = 'path,from,to\nv.mkv,0.03333,1\nv.mkv,"0:01,0",\nv.mkv,,0.0667\nv.mkv,1.01,1:00:00\n'
    assert ranges(rows) == [(1, 3), (3, 6), (0, 2), (4, 6)]
    assert ranges(rows, fps=10) == [(1, 10), (10, 21), (0, 1), (11, 21)]
    assert ranges("v.mkv 1 2\n", columns="path,from,to") == [(3, 5)]


@pytest.mark.parametrize("kind", ["csv", "spaces", "jsonl"])
def test_a_mapping_outranks_the_lists_own_names(kind):
    id_clip("P01/P01_1.mp4", 30)
    row = {"video_id": "other", "media": "P01_1", "label": "cut it", "verb": 4, "t0": 0.2, "t1": "00:00:01.00"}
    row |= {"start_frame": 12, "stop_frame": 60}
    cells = [row, [f'"{cell}"' for cell in row.values()]]
    text = json.dumps(row) if kind == "jsonl" else "\n".join(map(("," if kind == "csv" else " ").join, cells))
    (line,) = scan("P01", list=write(text), columns="path=media,label=verb,from=t0,to=t1").sequences
    assert (line.id, line.label, line.begin, line.end) == ("P01/P01_1.mp4", 4, 2, 10)
    assert (line.columns["list_label"], line.columns["video_id"]) == ("cut it", "other")


def test_a_range_without_frames_is_bad_data():
    id_clip("a.mp4", 30)
    write("path,from,to\na.mp4,4,5\na.mp4,0,1\n")
    with pytest.raises(DataError, match=r"line 2 runs from 4 s to 5 s, and a\.mp4, which lasts 3 s"):
        scan(list="list.csv")
    report = pack(list="list.csv", window=10, on_error="skip")
    assert (len(report.skipped), load()["start"].tolist()) == (1, [0])


@pytest.mark.parametrize(
    ("text", "flags", "kind", "message"),
    [
        ("path,a,b\na.mp4,1,2", {"columns": "begin=a,end=b", "fps": 5}, UsageError, "count the file's frames"),
        (
            "path,a,b\na.mp4,1,2",
            {"columns": "from=c"},
            UsageError,
            "from=c, but the columns of list.csv are path, a, b",
        ),
        ("path,a,b\na.mp4,1,2", {"columns": "length=a"}, UsageError, "needs a start and no end"),
        ("path,a,b\na.mp4,1,2", {"columns": "start=a"}, UsageError, "start=a is not valid"),
        ("path,a,b\na.mp4,1,2", {"columns": "from=a,end=b"}, UsageError, "both in steps and in seconds"),
        ("path,start,stop\na.mp4,1,2", {"columns": "from=start"}, CollateError, "look like a range"),
        ("path,from,to\na.mp4,1,00:00:01:05", {}, CollateError, "line 2 has to '00:00:01:05'"),
        ("path,from,to\na.mp4,1,nan", {}, CollateError, "line 2 has to 'nan'"),
        ("path,start,stop\na.mp4,0 days 00:00:01,0m2s", {}, CollateError, "look like a range"),
        ('path,cut\na.mp4,"[1, 2]"', {}, CollateError, "look like a range"),
        ("path,from,to\nb.npy,1,2", {}, CollateError, "b.npy has no video"),
        ("youtube_id,time_start,time_end\na,1,2", {"paths": "a.mp4"}, CollateError, "look like a range"),
    ],
)
def test_refusals(text, flags, kind, message):
    id_clip("a.mp4", 30)
    np.save("b.npy", np.zeros(9))
    with pytest.raises(kind, match=message):
        ranges(text, **flags)


@pytest.mark.parametrize("text", ["S", h5py.string_dtype()])
def test_ids_come_from_an_array_of_names(text):
    with h5py.File("demos.hdf5", "w") as file:
        for number in range(12):
            file[f"data/demo_{number}/actions"] = np.full((4, 2), number, np.float32)
        for split, numbers in {"train": range(1, 11), "valid": (11, 0)}.items():
            file[f"mask/{split}"] = np.array([f"demo_{number}" for number in numbers], text)
    lists = "--list train=demos.hdf5::mask/train --list val=demos.hdf5::mask/valid"
    sh(f"collate-tool pack --stream 'x=demos.hdf5::data/{{id}}/actions' {lists} --window 4 -o packed")
    assert [load(split=split)["x"][:, 0, 0].tolist() for split in ("train", "val")] == [[*range(1, 11)], [11, 0]]
    with pytest.raises(UsageError, match="actions is not an array of names"):
        scan(stream="x=demos.hdf5::data/{id}/actions", list="demos.hdf5::data/demo_0/actions")


def test_a_listing_grows_with_the_frames_and_the_lines_but_not_with_their_product():
    from PIL import Image

    frames("walk", range(2000))
    Image.new("L", (2, 2)).save("one.png")
    for path in Path("walk").iterdir():
        path.write_bytes(Path("one.png").read_bytes())
    write("path,begin,end\n" + "".join(f"walk,{n},{n + 20}\n" for n in range(0, 2000, 20)))
    scan(list="list.csv", listing_out="listing.jsonl", jobs=1)
    assert os.path.getsize("listing.jsonl") < 100 * 2000 + 500 * 100
    assert pack("listing.jsonl", window=20, jobs=1).splits == {"all": 100}


def test_each_array_of_a_zarr_store_is_measured_alone(monkeypatch):
    store, looks, stat = zarr.open_group("a.zarr", mode="w"), [], os.stat
    for number in range(30):
        store[f"run{number}"] = np.full(4, number + 1.0)
    monkeypatch.setattr(os, "stat", lambda path, **flags: looks.append(str(path)) or stat(path, **flags))
    listing = scan(stream="x=a.zarr::{id}", jobs=1)
    pack(listing, window=4, jobs=1)
    assert load()["x"][:, 0].tolist() == [*range(1, 31)]
    assert sum(path.endswith("run0/c/0") for path in looks) < 10
    store["run7"][:] = 0.5
    with pytest.raises(CollateError, match="run7 changed since it was listed"):
        pack(listing, "again", window=4, jobs=1)


def test_a_list_that_comes_later_in_a_pipe_knows_of_fps():
    listing, rows = scan(id_clip("a.mp4", 30), fps=5, jobs=1), write("path,a,b\na.mp4,1,2\n")
    assert column(scan(listing, list=rows, columns="from=a,to=b"), "begin", "end") == [(5, 10)]
    with pytest.raises(UsageError, match="count the file's frames"):
        scan(listing, list=rows, columns="begin=a,end=b")


def test_a_clip_without_its_caption_is_bad_data():
    for name in "abc":
        np.save(f"{name}.npy", np.zeros(2))
    write("first", "a.txt"), write("last", "c.txt")
    with pytest.raises(DataError, match=r"b\.npy has no caption"):
        scan("*.npy", text="caption={id}.txt", jobs=1)
    listing = scan("*.npy", text="caption={id}.txt", on_error="skip", jobs=1)
    assert [line.columns["caption"] for line in listing.sequences] == ["first", "last"]
    assert [each.id for each in listing.skipped] == ["b.npy"]
