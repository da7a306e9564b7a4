"""Other windows than the pack's, several packs as one, and columns."""

import pickle
from pathlib import Path

import pytest

from clips import id_clip, ids
from collate_core import Crop, UsageError, open_pack, pack
from packs import counting, packed, same


@pytest.mark.parametrize(
    "edges", [{"short": "skip"}, {"short": "pad", "pad": "loop"}, {"short": "pad", "tail": "pad", "pad": -7}]
)
@pytest.mark.parametrize(
    ("asked", "flags"),
    [
        ({"window": 6}, {"window": 6, "dilation": 2}),
        ({"dilation": 3}, {"window": 3, "dilation": 3}),
        ({"stride": 2}, {"window": 3, "dilation": 2, "stride": 2}),
        ({"window": 9, "dilation": 1, "stride": 4}, {"window": 9, "stride": 4}),
        ({"windows": "spread:3"}, {"window": 3, "dilation": 2, "sample": "spread:3", "tail": "drop"}),
    ],
)
def test_other_windows_are_those_that_a_new_pack_would_hold(edges, asked, flags):
    series = counting([30, 8, 17])
    packed(series, "frames", window=3, dilation=2, stride=1, store="frames", **edges)
    ours, theirs = list(open_pack("frames", **asked)), open_pack(packed(series, **edges | flags))
    assert len(ours) == len(theirs)
    for own, other in zip(ours, theirs, strict=True):
        same(*({name: sample[name] for name in other if name != "sequence"} for sample in (own, other)))


def test_windows_that_cannot_be_cut_are_refused():
    series = counting([30, 8])
    packed(series, "frames", window=3, store="frames")
    packed(series, "horizon", window=3, horizon=1, store="frames")
    for path, asked, words in (
        ("frames", {"window": 9}, "s1.npy in frames has 8 steps, but a window spans 9"),
        ("frames", {"window": 0}, "window=0"),
        ("frames", {"windows": "spread:0"}, "not valid"),
        ("frames", {"windows": "random", "stride": 2}, "does nothing"),
        ("frames", {"crop": Crop.center(2)}, "has none"),
        ("horizon", {"window": 4}, "a horizon"),
        (packed(series, window=3), {"dilation": 2}, "finished windows"),
    ):
        with pytest.raises(UsageError, match=words):
            open_pack(path, **asked)


def write_packs(store, **later):
    for pack_name, clips in (("a", {"cats/0": 0, "dogs/1": 10}), ("b", {"ants/2": 20, "dogs/3": 30})):
        for name, first in clips.items():
            id_clip(f"{pack_name}-clips/{name}.mp4", 8, size=(16, 16), first=first)
            Path(f"{pack_name}-clips/{name}.txt").write_text(f"00{first}")
        flags = {"label_from": "parent", "text": "caption={id}.txt", "window": 4, "store": store, "jobs": 1}
        pack(f"{pack_name}-clips", pack_name, overwrite=True, **flags | (later if pack_name == "b" else {}))


@pytest.mark.parametrize("store", ["windows", "frames", "video"])
def test_packs_read_as_one_with_classes_by_name_and_columns(store):
    write_packs(store)
    data = pickle.loads(pickle.dumps(open_pack(["a", "b"], columns=["caption", "class"])))
    (batch,) = data.loader(8)
    assert data.classes == {"cats": 0, "dogs": 1, "ants": 2}
    assert ids(batch.x[:, 0, 0, 0, 0]) == [0, 4, 10, 14, 20, 24, 30, 34]
    assert batch.sequence.tolist() == [0, 0, 1, 1, 2, 2, 3, 3] and batch.label.tolist() == [0, 0, 1, 1, 2, 2, 1, 1]
    assert batch.caption[::2] == ["000", "0010", "0020", "0030"] and data[4]["class"] == "ants"
    assert [data.sequence(n)["label"] for n in range(4)] == [0, 1, 2, 1]
    with pytest.raises(UsageError, match=r"a has no column 'title'\nhint: .*caption"):
        open_pack(["a", "b"], columns=["title"])


def test_packs_that_differ_are_refused_unless_a_new_window_settles_it():
    for later, trait in (
        ({"normalize": "unit"}, "statistics"),
        ({"color": "gray"}, "streams' --bits or --color"),
        ({"resize": 8}, "streams' --resize"),
        ({"fps": 5}, "streams' --fps"),
        ({"window": 2}, "windows"),
    ):
        write_packs("video", **later)
        with pytest.raises(UsageError, match=f"b and a differ in their {trait}"):
            open_pack(["a", "b"])
    with pytest.raises(UsageError, match=r"a has no split 'val'\nhint: it has all: leave it out"):
        open_pack(["a", "b"], "val")
    write_packs("video", window=2, dilation=3, short="pad", pad="edge")
    (batch,) = open_pack(["a", "b"], window=3, dilation=2).batches()
    assert ids(batch.x[:, :, 0, 0, 0]) == [[n, n + 2, n + 4] for n in (0, 10, 20, 30)] and batch.x_mask.all()
