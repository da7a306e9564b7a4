import os
import random
import re
import shlex
from pathlib import Path

import h5py
import pytest

from collate_core import sources
from collate_core.sources.discovery import check_unchanged, locate
from collate_core.spec import limits
from collate_core.spec.errors import CollateError, DataError, UsageError
from collate_core.spec.sequences import Reading
from finding import find, frames, ids, suggested, touch


def test_ids_are_normalized_paths_from_the_root():
    touch("data/clips/a.mp4", "other/b.mp4")
    assert ids("./data//clips/../clips/a.mp4") == ["data/clips/a.mp4"]
    assert ids("data", "other", root="data") == ["../other/b.mp4", "clips/a.mp4"]


def test_ids_come_in_natural_order():
    rng = random.Random(0)
    names = {"".join(rng.choices("ab0129_", k=rng.randint(1, 6))) + ".npy" for _ in range(300)}
    touch(*names)

    def key(name):
        return [int(part) if part.isdigit() else part for part in re.split(r"(\d+)", name)], name

    assert ids(".") == sorted(names, key=key)


def test_a_file_named_twice_counts_once():
    touch("clips/a.mp4")
    assert ids("clips/a.mp4", "clips", "./clips/a.mp4", "clips/*.mp4", os.path.abspath("clips/a.mp4")) == [
        "clips/a.mp4"
    ]


@pytest.mark.parametrize("name", ["a [1].mp4", "a:b.mp4", "a::b.mp4", "é ü.mp4", "A.MP4", "*.mp4", "a\nb.mp4", "~.mp4"])
def test_a_name_that_exists_is_taken_as_typed(name):
    touch(name, "a 1.mp4")
    assert ids(name) == [name]
    assert locate(name).format == "video"


def test_a_glob_may_start_in_a_folder_with_brackets():
    touch("set [1]/a/x.mp4", "set [1]/a/b/y.mp4", "set [1]/z.avi", "set 1/w.mp4")
    assert ids("set [1]/**/*.mp4") == ["set [1]/a/b/y.mp4", "set [1]/a/x.mp4"]


def test_a_name_that_is_not_utf8_is_named():
    touch(os.fsdecode(b"clips/caf\xe9.mp4"))
    with pytest.raises(CollateError, match=r"caf\\xe9.mp4 is not valid UTF-8"):
        find("clips")


@pytest.mark.parametrize("path", ["d", "d/**/*", "d/**", "d/*"])
def test_a_search_passes_over_dotfiles_packs_cycles_and_excluded_paths(path):
    touch("d/a.npy", "d/sub/b.npy", "d/._a.npy", "d/.git/c.npy", "d/out/e.npy", "d/mask.npy", "beside.npy")
    touch("d/done/manifest.json", "d/done/sequences.jsonl", "d/done/all-00000.safetensors")
    touch("d/begun/.collate/journal", "d/begun/all-00000.safetensors")
    os.symlink("..", "d/sub/up")
    os.symlink("../..", "d/sub/above")
    found = find(path, exclude=["d/out", "d/mask.npy"])
    assert [candidate.id for candidate in found.candidates] == ["d/a.npy", "d/sub/b.npy"]
    assert found.dropped == {}


def test_folders_that_link_to_each_other_end():
    touch("d/a/x.npy", "d/b/y.npy")
    os.symlink("../b", "d/a/to_b")
    os.symlink("../a", "d/b/to_a")
    assert ids("d/a") == ["d/a/to_b/y.npy", "d/a/x.npy"]


def test_a_pack_is_never_its_own_input():
    touch("a.npy", "manifest.json", "sequences.jsonl", "all-00000.safetensors", "static.safetensors")
    assert ids(".") == ["a.npy"]


def test_missing_and_irregular_files_are_errors_that_cannot_be_skipped():
    os.mkfifo("pipe.mp4")
    for name, cause in [("a.mp4", "does not exist"), ("*.avi", "matches no file"), ("pipe.mp4", "not a regular file")]:
        with pytest.raises(CollateError, match=cause) as error:
            find(name)
        assert name in error.value.message and not isinstance(error.value, DataError)


def test_empty_files_and_dead_links_are_bad_data():
    touch("d/a.mp4")
    Path("d/b.mp4").touch()
    os.symlink("gone", "d/c.mp4")
    assert [(each.id, each.reason) for each in find("d").skipped] == [
        ("d/b.mp4", "d/b.mp4 is empty (0 bytes)"),
        ("d/c.mp4", "d/c.mp4 is a link to a file that does not exist"),
    ]


def test_an_unknown_suffix_is_video_only_when_asked_for():
    touch("d/a.dav")
    assert ids("d/a.dav") == ids("d/*.dav") == ["d/a.dav"]
    with pytest.raises(CollateError, match=r"no inputs in d \(files of other kinds: 1\)"):
        find("d")


@pytest.mark.parametrize(
    "path, advice",
    [
        *[(f"a.npy.{suffix}", "decompress") for suffix in ("gz", "bz2", "xz", "ZST")],
        *[(f"a.{suffix}", "unpack") for suffix in ("zip", "tar", "tar.gz", "zarr.zip::v")],
    ],
)
def test_a_compressed_file_or_an_archive_must_be_opened_first(path, advice):
    touch(path.partition("::")[0])
    assert find(path).hints[path].startswith(f"{advice} it first")


def test_a_zarr_folder_is_one_input():
    touch("d/a.zarr/zarr.json", "d/a.zarr/c/0", "d/b/.zarray", "d/b/0.0")
    found = find("d").candidates
    assert [(each.id, each.files["x"].format) for each in found] == [("d/a.zarr", "zarr"), ("d/b", "zarr")]


@pytest.mark.parametrize(
    "data, beside",
    [
        (
            ["c1.mp4", "c2.mp4"],
            ["c1.jpg", "c2.jpg", "labels.csv", "README", "thumbs/c1_thumb.png", "thumbs/c2_thumb.png"],
        ),
        (["a.npy", "b.npy"], ["train.csv", "val.csv", "test.csv", "plot.png"]),
        (["a.csv", "b.parquet"], ["plot.png", "notes.txt"]),
    ],
)
def test_what_lies_beside_the_data_is_counted(data, beside):
    touch(*data, *beside)
    found = find(".")
    assert [candidate.id for candidate in found.candidates] == data
    assert found.dropped == {"files of other kinds": len(beside)}


def test_a_cover_picture_is_no_frame():
    touch("clip/1.png", "clip/2.png", "clip/cover.png")
    assert (ids("clip"), find("clip").dropped) == (["clip"], {"files of other kinds": 1})


@pytest.mark.parametrize("suffix", ["npy", "csv"])
def test_two_kinds_of_data_suggest_a_glob_that_works(suffix):
    names = [f"d/s{n}.{suffix}" for n in range(10)]
    touch(*names, "d/demo.gif")
    with pytest.raises(CollateError, match="several kinds") as error:
        find("d")
    assert ids(suggested(error)) == names


def test_streams_join_on_an_id_that_may_span_folders():
    for stream in ("X4", "sharp"):
        frames(f"{stream}/a/000", range(3))
        frames(f"{stream}/001", range(3))
    frames("X4/002", range(3))
    found = find(stream=["lq=X4/{id}", "gt=sharp/{id}"])
    assert [(each.id, str(each.files["gt"])) for each in found.candidates] == [
        ("001", "sharp/001"),
        ("a/000", "sharp/a/000"),
    ]
    assert [each.reason for each in found.skipped] == ["X4/002 has no partner in stream gt: sharp/002 was not found"]


def test_a_stream_pattern_is_text_except_for_its_id_and_stars():
    touch("set (1)+/a/a.npy", "set (1)+/a/b.npy")
    frames("raw/a", range(2), "img_{}.jpg")
    frames("raw/a", range(2), "x_{}.jpg")
    [found] = find(stream=["v=set (1)+/{id}/{id}.npy", "rgb=raw/{id}/img_*.jpg"]).candidates
    assert (str(found.files["v"]), found.files["rgb"].names) == ("set (1)+/a/a.npy", ("img_0.jpg", "img_1.jpg"))


def test_streams_join_on_keys():
    with h5py.File("lift.hdf5", "w") as file:
        for number in (10, 2):
            file[f"data/demo_{number}/actions"] = file[f"data/demo_{number}/obs/state"] = [1.0]
    found = find(stream=["a=lift.hdf5::data/{id}/actions", "s=lift.hdf5::/data/{id}/obs/state"]).candidates
    assert [(each.id, each.files["s"].key) for each in found] == [
        (id, f"data/{id}/obs/state") for id in ("demo_2", "demo_10")
    ]
    with pytest.raises(CollateError, match="its arrays are data/demo_"):
        find(stream="a=lift.hdf5::{id}/action")


def test_keys_with_an_id_join_as_channels_and_the_hint_for_a_file_of_episodes_works():
    with h5py.File("my lift.hdf5", "w") as file:
        for number in (0, 1):
            file[f"data/demo_{number}/a"], file[f"data/demo_{number}/b"] = [1.0], [2.0]
    with pytest.raises(UsageError) as error:
        sources.probe(locate("my lift.hdf5"), Reading())
    stream = shlex.split(error.value.hint)[-1]
    assert ids(stream=stream) == ["demo_0", "demo_1"]
    joined = find(stream=stream + ",data/{id}/b").candidates[1].files["x"]
    assert sources.probe(joined, Reading()).channels == ("a", "b")


def test_streams_without_an_id_are_one_sequence_or_an_error():
    touch("a.npy", "b.npy")
    assert ids(stream=["a=a.npy", "b=b.npy"]) == ["a.npy"]
    with pytest.raises(UsageError, match=r"has no \{id\}"):
        find(stream=["a={id}.npy", "b=b.npy"])


def test_a_list_gives_the_inputs_from_the_root_or_from_its_own_folder():
    touch("data/b.mp4", "data/a.mp4", "data/c.mp4")
    for name in ("list.txt", "data/list.txt"):
        Path(name).write_text("b.mp4 0\na.mp4 1\n")
    assert ids(list="list.txt", root="data") == ["a.mp4", "b.mp4"]
    assert ids(list="data/list.txt") == ["data/a.mp4", "data/b.mp4"]


def test_unlisted_sequences_are_counted_and_never_examined():
    touch("d/a.mp4", "d/features.npy")
    Path("d/empty.mp4").touch()
    Path("list.txt").write_text("a.mp4\n")
    assert ids("d", list="list.txt") == ["d/a.mp4"]
    assert find("d", list="list.txt").dropped == {"sequences that no list names": 1, "files of other kinds": 1}


def test_a_missing_listed_file_is_not_taken_for_its_namesake():
    touch("a.mp4", "old/b.mp4")
    Path("list.txt").write_text("a.mp4\nb.mp4\n")
    found = find(".", list="list.txt")
    assert [each.id for each in found.candidates] == ["a.mp4"]
    assert [each.reason for each in found.skipped] == ["list.txt line 2 names b.mp4, which was not found"]


def test_too_many_sequences_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "SEQUENCES", 2)
    touch("a.npy", "b.npy", "c.npy")
    with pytest.raises(CollateError, match="3 sequences; the limit is 2"):
        find(".")


@pytest.mark.parametrize("path, file", [("a.h5::x", "a.h5"), ("clip", "clip/2.png"), ("a.zarr", "a.zarr/c/0")])
@pytest.mark.parametrize(
    "change", [os.remove, lambda file: os.utime(file, ns=(1, 1)), lambda file: os.truncate(file, 0)]
)
def test_a_changed_input_is_an_error_that_cannot_be_skipped(path, file, change):
    touch("a.h5", "clip/1.png", "clip/2.png", "a.zarr/zarr.json", "a.zarr/c/0")
    location = find(path).candidates[0].files["x"]
    check_unchanged(location)
    change(file)
    with pytest.raises(CollateError, match=f"{path} changed since it was listed") as error:
        check_unchanged(location)
    assert not isinstance(error.value, DataError)
