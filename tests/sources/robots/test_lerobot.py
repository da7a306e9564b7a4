"""LeRobot datasets, in layouts that the tests write themselves."""

import io
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tifffile

from clips import flat_frame, id_clip, ids, write_clip
from collate_core import CollateError, DataError, UsageError, fit_stats, open_pack, pack, scan, sources
from command import contents, load, manifest, sh
from listings import column
from robot_files import JOINTS, STATE, TASKS, TOP, WRIST, states, write_dataset

LENGTHS, FIRSTS = (7, 4, 11), (0, 7, 11)
DATA, EPISODES = "so101/data/chunk-000/file-000.parquet", "so101/meta/episodes/chunk-000/file-000.parquet"
VIDEO = f"so101/videos/{WRIST}/chunk-000/file-000.mp4"
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12345\n"


def edit_info(**changes):
    path = Path("so101/meta/info.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_table(path, name, change):
    columns = pq.read_table(path).to_pydict()
    pq.write_table(pa.table(columns | {name: change(columns.get(name))}), path)


def add_feature(name, dtype, values, **fields):
    features = json.loads(Path("so101/meta/info.json").read_text())["features"]
    edit_info(features=features | {name: {"dtype": dtype, **fields}})
    edit_table(DATA, name, lambda _: values)


@pytest.mark.parametrize(
    ("version", "cameras"),
    [("v2.0", "video"), ("v2.1", "image"), ("v3.0", "video"), ("v3.0", "image")],
)
def test_every_sample_of_a_policys_takes_stays_in_its_episode(version, cameras):
    write_dataset(version=version, cameras=cameras)
    takes = {"top": f"{TOP}@-1..0", "wrist": f"{WRIST}@0", "state": f"{STATE}@-1..0", "action": "action@0..4"}
    pack("so101", take=takes, stride=1, overhang="1:4", pad="edge", store="frames", jobs=1)
    data, samples = open_pack("packed", columns=["task"]), [(e, t) for e in range(3) for t in range(LENGTHS[e])]
    assert len(data) == len(samples)
    for number, (episode, now) in enumerate(samples):
        sample, length = data[number], LENGTHS[episode]
        past, future = np.arange(now - 1, now + 1), np.arange(now, now + 5)
        assert ids(sample["top"][:, 0, 0, 0]) == (FIRSTS[episode] + past.clip(0)).tolist()
        assert ids(sample["wrist"][:, 0, 0, 0]) == [FIRSTS[episode] + now + 1]
        assert sample["state"].tolist() == states(episode, length)[past.clip(0)].tolist()
        assert sample["action"].tolist() == (states(episode, length)[future.clip(0, length - 1)] + 0.5).tolist()
        assert (sample["action_mask"].tolist(), sample["task"]) == ((future < length).tolist(), TASKS[episode % 2])


def test_features_are_streams_and_a_listing_packs_alike(monkeypatch):
    write_dataset()
    add_feature("note", "string", ["a"] * 11)
    probed, probe = [], sources.probe
    monkeypatch.setattr(sources, "probe", lambda file, reading: probed.append(file) or probe(file, reading))
    listing = scan("so101", jobs=1)
    assert column(listing, "id", "steps", "split") == [(f"so101#{n}", LENGTHS[n], None) for n in range(3)]
    assert sum(file.format == "video" for file in probed) == 3
    done = sh("collate-tool scan so101 | collate-tool pack --window 4 -o piped")
    assert "features left out" in done.stderr
    pack("so101", window=4, jobs=2)
    streams = manifest()["streams"]
    assert list(streams) == [TOP, WRIST, STATE, "action", "next.done"]
    assert streams[STATE]["channels"] == streams["action"]["channels"] == JOINTS
    assert load()["next.done"][1].tolist() == [[False]] * 3 + [[True]]
    assert contents("piped")["all-00000.safetensors"][-500:] == contents("packed")["all-00000.safetensors"][-500:]
    assert contents("piped")["sequences.jsonl"] == contents("packed")["sequences.jsonl"]


def test_only_the_streams_that_are_asked_for_are_read():
    write_dataset()
    shutil.rmtree("so101/videos")
    assert list(pack("so101", take="a=action@0", stride=1, jobs=1).tensors) == ["a"]
    wanted = np.concatenate([states(n, length) for n, length in enumerate(LENGTHS)]).mean(0, np.float64)
    for paths, flags in [("so101", {"key": STATE}), (f"so101::{STATE}", {}), (None, {"stream": f"s=so101::{STATE}"})]:
        (found,) = fit_stats(paths, jobs=1, **flags).streams.values()
        assert found.mean == pytest.approx(wanted)
    with pytest.raises(UsageError, match=r"no feature 'timestamp'.*\n.*observation\.state, action"):
        pack("so101", take="t=timestamp@0", stride=1)


def test_splits_and_lists_go_by_episode():
    write_dataset("sets/a", "v2.1", [2] * 12, cameras=None), write_dataset("sets/b", lengths=[3] * 12, cameras=None)
    listing = scan("sets", split="train=0.5,val=0.5", jobs=1)
    assert listing.ids() == [f"sets/{name}#{n}" for name in "ab" for n in range(12)]
    assert set(column(listing, "begin", "end", "split")) == {(0, n, s) for n in (2, 3) for s in ("train", "val")}
    by_task = scan("sets", split="train=0.5,val=0.5", group_by="task", split_seed=2, jobs=1)
    assert len(set(column(by_task, "task", "split"))) == 2
    os.remove("sets/a/data/chunk-000/episode_000000.parquet")
    Path("list.txt").write_text("sets/b#10\nsets/a#3\n")
    chosen = scan(list="list.txt", jobs=1)
    assert (chosen.ids(), sum(chosen.dropped.values())) == (["sets/b#10", "sets/a#3"], 22)


def test_fps_picks_the_same_steps_of_every_stream():
    write_dataset()
    pack("so101", fps=10, window=2, jobs=1)
    assert [ids(each) for each in load()[TOP][:, :, 0, 0, 0]] == [[0, 3], [7, 10], [11, 14], [17, 20]]
    assert load()[STATE][:, :, 0].tolist() == [[0, 3], [100, 103], [200, 203], [206, 209]]


def test_features_of_several_axes_and_missing_values():
    write_dataset(lengths=(7, 4), cameras=None)
    grid = np.arange(66.0).reshape(11, 3, 2)
    add_feature("keypoints", "float64", grid.tolist()), add_feature("force", "float32", [None, *[1.0] * 10])
    pack("so101", key="keypoints,force", window=1, missing="mask", jobs=1)
    assert (load()["keypoints"][:, 0].tolist(), manifest()["streams"]["keypoints"]["axes"]) == (grid.tolist(), "NC")
    assert load()["force_observed"].ravel().tolist() == [False] + [True] * 10
    edit_table(DATA, "action", lambda rows: [*rows[:4], [1.0], [1.0, 2.0, 3.0], *rows[6:]])
    with pytest.raises(DataError, match="action has a row without the 2 values"):
        pack("so101", "again", key="action", window=1, jobs=1)


def test_rows_are_found_where_the_metadata_names_the_wrong_file():
    pack(write_dataset(), "right", window=1, jobs=1)
    edit_table(EPISODES, "data/file_index", lambda _: [0, 7, 0])
    pack("so101", window=1, jobs=1)
    assert np.array_equal(load()[STATE][:, 0], np.concatenate([states(n, size) for n, size in enumerate(LENGTHS)]))
    assert np.array_equal(load()[TOP], load("right")[TOP])


def test_a_named_feature_is_read_whatever_its_type_is_called():
    write_dataset(lengths=(2, 1), cameras=None), add_feature("joints", "object", [[1.0], [2.0], [3.0]])
    pack("so101", key="joints", window=1, jobs=1)
    assert load()["joints"].ravel().tolist() == [1, 2, 3]


def test_a_changed_task_is_another_job():
    pack(write_dataset(cameras=None), window=2, jobs=1)
    edit_table("so101/meta/tasks.parquet", "__index_level_0__", lambda _: ["a", "b"])
    with pytest.raises(CollateError, match="another job"):
        pack("so101", window=2, jobs=1)


def shifted(seconds):
    for name in ("from", "to"):
        edit_table(EPISODES, f"videos/{TOP}/{name}_timestamp", lambda times: [*times[:2], times[2] + seconds])


FAULTS = {
    r"so101#0: .*wrist/chunk-000/file-000\.mp4 does not exist": lambda: os.remove(VIDEO),
    r"file-000\.mp4 is a Git LFS pointer": lambda: Path(VIDEO).write_text(POINTER),
    r"data/chunk-000/file-000\.parquet is a Git LFS pointer": lambda: Path(DATA).write_text(POINTER),
    r"episodes/chunk-000/file-000\.parquet is a Git LFS pointer": lambda: Path(EPISODES).write_text(POINTER),
    r"so101#1: .* has 4 rows of it, but the metadata says 5": lambda: edit_table(
        EPISODES, "length", lambda _: [7, 5, 11]
    ),
    r"so101#1: .*mp4 ends at 0\.3 s": lambda: id_clip(VIDEO, 10, size=(16, 16), rate=30),
    r"so101#0: .*mp4 has no frame at": lambda: id_clip(VIDEO, 11, size=(16, 16), rate=15),
    r"so101#2: .*mp4 ends at": lambda: shifted(0.1),
    r"so101#0: its rows .* are not together": lambda: edit_table(DATA, "timestamp", lambda t: [t[1], t[0], *t[2:]]),
    r"version v3\.1, and this release reads v2\.0 to v3\.0\nhint: upgrade": lambda: edit_info(codebase_version="v3.1"),
    r"names \.\./other\.parquet, which leads out": lambda: edit_info(data_path="../other.parquet"),
    r"names /tmp/a\.mp4, which leads out": lambda: edit_info(video_path="/tmp/a.mp4"),
    r"cannot be filled in": lambda: edit_info(data_path="{file_index.real}.parquet"),
    r"3 distinct episodes in 3 rows, but its info\.json has total_episodes 4": lambda: edit_info(total_episodes=4),
    r"info\.json is not valid for a LeRobot dataset: .*fps": lambda: edit_info(fps=0),
}


@pytest.mark.parametrize("message", FAULTS)
def test_what_is_wrong_with_a_dataset_is_named(message):
    write_dataset()
    FAULTS[message]()
    with pytest.raises(CollateError, match=message):
        scan("so101", jobs=1)


def test_a_bad_episode_can_be_skipped_and_files_may_be_links():
    write_dataset(version="v2.1")
    id_clip(f"so101/videos/chunk-000/{TOP}/episode_000001.mp4", 5, size=(16, 16), rate=30)
    os.symlink(os.path.abspath(shutil.move(path := "so101/data/chunk-001/episode_000002.parquet", "blob")), path)
    listing = scan("so101", on_error="skip")
    assert listing.ids() == ["so101#0", "so101#2"]
    assert listing.skipped[0].reason.endswith("episode_000001.mp4 has 5 frames for it, but the metadata says 4")


def test_datasets_must_agree_and_their_files_can_still_be_named():
    write_dataset(), write_dataset("other", cameras=None), np.save("a.npy", np.zeros(3))
    with pytest.raises(CollateError, match=r"so101 has the streams .*, but other has"):
        scan(["so101", "other"])
    edit_info(fps=50)
    with pytest.raises(CollateError, match="so101 was recorded at 50 fps, but other at 30"):
        scan(["so101", "other"], key="action")
    with pytest.raises(UsageError, match=r"a\.npy is not"):
        scan(["so101", "a.npy"])
    assert len(scan("so101/**/*.mp4", jobs=1)) == len(scan("so101/videos", jobs=1)) == 3


def test_a_depth_map_keeps_its_units_and_a_footer_is_read_once(monkeypatch):
    write_dataset(lengths=(7, 4), cameras=None)
    depths = np.arange(500, 1600, 100, np.uint16)[:, None, None] * np.ones((4, 6), np.uint16)
    files = [io.BytesIO() for _ in depths]
    for depth, file in zip(depths, files, strict=True):
        tifffile.imwrite(file, depth)
    add_feature("depth", "image", [{"bytes": file.getvalue()} for file in files], info={"is_depth_map": True})
    pq.write_table(pq.read_table(DATA), DATA, row_group_size=1)
    listing, footers, open_file = scan("so101", key="depth,action", jobs=1), [], pq.ParquetFile
    monkeypatch.setattr(pq, "ParquetFile", lambda *a, **k: footers.append(k["metadata"]) or open_file(*a, **k))
    pack(listing, window=1, jobs=1)
    assert np.array_equal(load()["depth"][:, 0, 0], depths) and not manifest()["streams"]["depth"].get("framing")
    assert footers and not any(footer is None for footer in footers)


def test_datasets_without_video_keep_time_by_their_rate():
    write_dataset("filmed", lengths=[7])
    info = Path(write_dataset("drawn", lengths=[7], cameras="image"), "meta/info.json")
    info.write_text(json.dumps(json.loads(info.read_text()) | {"fps": 20}))
    scan(["drawn", "filmed"], fps=10, listing_out="listing.jsonl", jobs=1)
    pack("listing.jsonl", window=3, jobs=1)
    assert load()[STATE][:, :, 0].tolist() == [[0, 2, 4], [0, 3, 6]]
    assert [ids(clip) for clip in load()[TOP][:, :, 0, 0, 0]] == [[0, 2, 4], [0, 3, 6]]
    Path("list.csv").write_text("id,from,to\nfilmed#0,0.1,0.2\n")
    assert column(scan("filmed", key=STATE, list="list.csv", jobs=1), "begin", "end") == [(3, 6)]


def test_saved_figures_follow_a_renamed_feature_and_others_may_be_nan():
    figures = {STATE: {"mean": [1, 0], "std": [2, 1]}, "action": {"mean": [9, 9], "std": [np.nan, np.inf]}}
    Path("stats.json").write_text(json.dumps(figures))
    flags = {"stats": "stats.json", "window": 3, "jobs": 1}
    pack(stream={"action": f"{write_dataset(lengths=[3], cameras=None)}::{STATE}"}, **flags)
    assert load()["action"][0, :, 0].tolist() == [-0.5, 0, 0.5]
    with pytest.raises(UsageError, match="not finite"):
        pack("so101", "other", key="action", **flags)


@pytest.mark.parametrize(("unit", "use_log"), [("m", True), ("mm", True), ("m", False)])
def test_a_depth_video_gives_distances_in_the_unit_of_the_saved_figures(unit, use_log):
    codes = np.array([0, 1000, 4095])
    write_dataset(lengths=[3])
    frames = (flat_frame([code], pix_fmt="gray12le") for code in codes)
    write_clip(VIDEO, frames, codec="ffv1", pix_fmt="gray12le", rate=30, format="matroska")
    info = {"video.depth_min": 0.5, "video.depth_max": 8, "video.shift": 2, "video.use_log": use_log}
    edit_info(features={WRIST: {"dtype": "video", "info": info | {"is_depth_map": True, "depth_unit": unit}}})
    Path("stats.json").write_text(json.dumps({WRIST: {"mean": [[[1]]], "std": [[[2]]]}}))
    scan("so101", listing_out="listing.jsonl", jobs=1)
    pack("listing.jsonl", stats="stats.json", window=3, jobs=1)
    metres = 2.5 * 4 ** (codes / 4095) - 2 if use_log else 0.5 + 7.5 * codes / 4095
    expected = metres if unit == "m" else np.rint(1000 * metres)
    np.testing.assert_allclose(load()[WRIST][0, :, 0, 0, 0], (expected - 1) / 2, rtol=1e-5)
    listing = Path("listing.jsonl")
    listing.write_text(listing.read_text().replace('"probed_by":"', '"probed_by":"not '))
    pack(listing, "again", stats="stats.json", window=3, jobs=1)
    assert load("again")[WRIST].equal(load()[WRIST])
    pack("so101", kind="array", window=3, overwrite=True, jobs=1)
    assert load()[WRIST][0, :, 0, 0, 0].tolist() == codes.tolist()


def test_a_pattern_finds_several_datasets_which_are_never_joined():
    write_dataset("hub/a", lengths=[3]), write_dataset("hub/b", lengths=[2, 2])
    assert scan(stream={"x": f"hub/{{id}}::{STATE}"}, jobs=1).ids() == ["a#0", "b#0", "b#1"]
    with pytest.raises(UsageError, match="--join-time cannot join the episodes of hub/a"):
        scan("hub", join_time=True, jobs=1)
