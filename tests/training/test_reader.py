import json
import os
import pickle
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch.utils.data import DataLoader

from collate_core import CollateError, DataError, UsageError, open_pack, stack
from command import load
from packs import counting, packed, pictures, same, save

STORES = {"raw": {"dtype": "source"}, "frames": {"store": "frames"}}
CLIPS = {"axes": "THWC", "normalize": "imagenet", "label_from": "parent"}
MEAN, STD = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])


def gappy():
    random = np.random.default_rng(0)
    arrays = {f"s{steps}": random.normal(1e6, 3, (steps, 3, 2)).astype(np.float32) for steps in (3, 17, 30)}
    for array in arrays.values():
        array[random.random(array.shape) < 0.2] = np.nan
    return save("series", arrays)


def episodes():
    random = np.random.default_rng(0)
    for stream, shape, dtype in (("image", (4, 5, 3), np.uint8), ("action", (2,), float), ("mode", (1,), np.uint16)):
        save(stream, {f"e{steps}": random.integers(0, 200, (steps, *shape)).astype(dtype) for steps in (9, 20)})


EPISODES = {
    "stream": {name: name + "/{id}.npy" for name in ("image", "action", "mode")},
    "axes": {"image": "THWC", "action": "TC", "mode": "TC"},
    "normalize": {"image": "signed", "action": "minmax"},
    "take": {"seen": "image@-1..0", "action": "action@-1..6", "mode": "mode@0..3"},
    "pad": {"seen": "edge", "action": -100, "mode": 999},
}
MISSING = {"axes": "TNC", "missing": "mask", "window": 5, "short": "pad", "tail": "pad"}
JOBS = {
    "clips": (lambda: pictures([20, 9, 33]), CLIPS | {"window": 4, "dilation": 2, "stride": 3, "shuffle": True}),
    "looped": (lambda: pictures([3, 30]), CLIPS | {"window": 8, "short": "pad", "pad": "loop", "layout": "CTHW"}),
    "spread": (lambda: pictures([9, 30]), CLIPS | {"window": 3, "sample": "spread:3", "layout": "HWCT"}),
    "segments": (lambda: pictures([3, 30]), CLIPS | {"window": 4, "sample": "segments", "short": "pad"}),
    "large": (lambda: pictures([9, 14], size=(64, 48)), CLIPS | {"window": 8, "stride": 2, "shard_size": "100KB"}),
    "episodes": (episodes, EPISODES | {"stride": 1, "overhang": "1:3"}),
    "forecast": (
        lambda: counting([60, 50]),
        {"window": 6, "horizon": 3, "stride": 1, "split_time": "train=0.6,val=0.4", "context": "past"},
    ),
    "whole": (lambda: counting([5, 12, 7]), {"window": "all", "pad": -100, "layout": "CT"}),
    "missing": (gappy, MISSING | {"pad": 7, "per": "NC", "layout": "CTN"}),
    "missing_edge": (gappy, MISSING | {"pad": "edge"}),
}


def everything(data):
    return stack(data.__getitems__(range(len(data))))


@pytest.mark.parametrize("job", JOBS)
def test_every_store_returns_the_samples_that_plain_safetensors_finds_in_a_windows_store(job):
    paths, flags = JOBS[job][0](), {"normalize": "zscore", "batch_size": 2, "shard_size": "3KB"} | JOBS[job][1]
    for store, extra in {"windows": {}, **STORES}.items():
        packed(paths, store, **flags | extra)
        for split in json.loads(Path("windows/manifest.json").read_text())["splits"]:
            expected, data = load("windows", split), open_pack(store, split)
            count = len(expected["start"])
            backwards = {name: torch.stack(list(values)[::-1]) for name, values in expected.items()}
            same(stack(list(data)), expected)
            same(stack(data.__getitems__(range(count)[::-1])), backwards)
            same(everything(open_pack(store, split, transform=dict)), expected)
            same(next(iter(open_pack(store, split, transform=dict).loader(count))), expected)
            assert list(data[0]) == list(open_pack("windows", split)[0])


@pytest.mark.parametrize("flags", [{"dtype": "float16", "normalize": "zscore"}, {"dtype": "bfloat16"}, {}])
def test_a_frames_store_casts_and_pads_as_a_windows_store_does(flags):
    flags = flags | MISSING | {"pad": -1}
    expected = load(packed(gappy(), "windows", **flags))
    same(everything(open_pack("windows")), expected)
    same(everything(open_pack(packed("series", "frames", store="frames", **flags))), expected)


@pytest.mark.parametrize("store", STORES)
def test_padding_is_written_after_normalizing(store):
    paths = save("series", {"a": np.array([[0], [5], [0]], np.float32)})
    sample = open_pack(packed(paths, window=4, short="pad", mean=1, std=2, **STORES[store]))[0]
    assert sample["x"].ravel().tolist() == [-0.5, 2, -0.5, 0] and sample["x_mask"].tolist() == [1, 1, 1, 0]


@pytest.mark.parametrize("store", STORES)
def test_a_transform_sees_raw_values_and_may_change_their_size(store):
    clip = torch.from_numpy(np.load(Path(pictures([4]), "c0/v0.npy"))).permute(0, 3, 1, 2)
    packed("clips", window=4, **CLIPS, **STORES[store])
    same(open_pack("packed", normalize=False)[0]["x"], clip)

    def crop(sample):
        return {"x": sample["x"].flip(-1)[1:, :, :3], "note": str(sample["x"].dtype)}

    sample = open_pack("packed", transform=crop)[0]
    assert sample["note"] == "torch.uint8"
    assert_close(sample["x"], (clip.flip(-1)[1:, :, :3] / 255 - MEAN[:, None, None]) / STD[:, None, None])


def test_a_pack_stored_normalized_has_no_raw_values():
    packed(counting([4]), window=4, normalize="zscore")
    same(open_pack("packed", transform=lambda sample: {"seen": sample["x"]})[0]["seen"], load()["x"][0])
    with pytest.raises(UsageError, match="already normalized"):
        open_pack("packed", normalize=False)


@pytest.mark.parametrize(
    ("transform", "words"),
    [
        (lambda sample: None, "returned NoneType"),
        (lambda sample: {"x": sample["x"] / 255}, "whether white is 1 or 255"),
        (lambda sample: {"x": sample["x"][:, :1]}, "other channels"),
        (lambda sample: {"x": sample["x"][0]}, "axes TCHW"),
        (lambda sample: {"x": sample["x"][:2]}, "x_mask does not fit"),
    ],
)
def test_a_transform_whose_result_cannot_be_normalized_is_an_error(transform, words):
    packed(pictures([3]), window=4, short="pad", store="frames", **CLIPS)
    with pytest.raises(UsageError, match=words):
        open_pack("packed", transform=transform)[0]


@pytest.mark.parametrize(("factor", "words"), [(float("nan"), "NaN"), (1e9, "too large for float16")])
def test_values_that_a_transform_spoils_do_not_pass_unseen(factor, words):
    packed(counting([4]), window=4, store="frames", normalize="zscore", dtype="float16")
    with pytest.raises(DataError, match=words):
        open_pack("packed", transform=lambda sample: {"x": sample["x"] * factor})[0]


@pytest.mark.parametrize("layout", ["TCHW", "CTHW", "THWC"])
def test_denormalize_gives_pictures_in_0_to_1_with_or_without_batch_axes(layout):
    clip = torch.from_numpy(np.load(Path(pictures([3]), "c0/v0.npy"))) / 255
    data = open_pack(packed("clips", window=3, layout=layout, **CLIPS))
    values, expected = data[0]["x"], clip.permute(*map("THWC".index, layout))
    assert_close(data.denormalize("x", values), expected)
    assert_close(data.denormalize("x", values.expand(2, 3, *values.shape)), expected.expand(2, 3, *values.shape))
    frame = values.permute(*map(layout.index, "THWC"))[0]
    assert_close(data.denormalize("x", frame, axes="HWC"), clip[0])


def test_denormalize_gives_a_series_its_units_and_refuses_other_channels():
    data = open_pack(packed(counting([9]), window=4, horizon=2, normalize="minmax"))
    assert_close(data.denormalize("y", data[0]["y"].half()), torch.tensor([[4.0, -4], [5, -5]]))
    with pytest.raises(UsageError, match="does not end in the axes TC"):
        data.denormalize("y", torch.zeros(2, 1))
    with pytest.raises(UsageError, match="its tensors are x, y"):
        data.denormalize("z", torch.zeros(2, 2))


@pytest.mark.parametrize(
    ("flags", "starts"),
    [
        ({"window": 4}, range(7)),
        ({"window": 3, "dilation": 2, "sample": "spread:1"}, range(6)),
        ({"window": 4, "overhang": "2:1"}, range(-2, 8)),
        ({"window": 2, "sample": "segments"}, range(5)),
    ],
)
def test_random_windows_reach_every_start_and_no_other(flags, starts):
    data = open_pack(packed(counting([10, 10]), store="frames", **flags), windows="random")
    torch.manual_seed(0)
    batch = stack(data.__getitems__([1] * 200))
    assert len(data) == 2 and set(batch.start.tolist()) == set(starts)
    spacing = 5 if flags.get("sample") == "segments" else flags.get("dilation", 1)
    steps = batch.start[:, None] + spacing * torch.arange(flags["window"])
    same(batch.x[..., 0], torch.where((steps >= 0) & (steps < 10), 100.0 + steps, 0))


def test_random_targets_stay_inside_their_split():
    flags = {"window": 4, "horizon": 2, "split_time": "train=20,val=6", "context": "past"}
    data = open_pack(packed(counting([30]), store="frames", **flags), "val", windows="random")
    torch.manual_seed(0)
    assert set(stack(data.__getitems__([0] * 200)).y[..., 0].ravel().tolist()) == set(range(20, 26))


def test_random_windows_are_fresh_each_epoch_in_persistent_workers():
    data = open_pack(packed(counting([90] * 6), window=2, store="frames"), windows="random")
    loader = DataLoader(data, 6, num_workers=1, persistent_workers=True, generator=torch.manual_seed(0))
    assert len({tuple(batch["start"].tolist()) for _ in range(3) for batch in loader}) == 3


def test_batches_static_and_sequences_are_the_stored_ones():
    np.save("grid.npy", np.eye(2, dtype=bool))
    packed(pictures([8, 8, 4]), window=4, batch_size=2, shard_size="6KB", static={"grid": "grid.npy"}, **CLIPS)
    data = open_pack("packed/manifest.json")
    same([batch.x for batch in data.batches()], list(load()["x"].split(2)))
    same(data.static["grid"], torch.eye(2, dtype=torch.bool))
    assert "c1/v1" in data.sequence(data[-1]["sequence"])["id"] and data.classes == {"c0": 0, "c1": 1}
    for look_up in (data.__getitem__, data.sequence):
        with pytest.raises(IndexError):
            look_up(5)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({}, "several splits"),
        ({"split": "test"}, "split='train' or split='val'"),
        ({"split": "val", "windows": "random"}, "--store frames"),
        ({"split": "val", "windows": "any"}, "'stored' or 'random'"),
    ],
)
def test_wrong_arguments_say_the_way_out(arguments, words):
    with pytest.raises(UsageError, match=words):
        open_pack(packed(counting([20]), window=2, split_time="train=0.5,val=0.5"), **arguments)


@pytest.mark.parametrize("store", ["windows", "frames"])
@pytest.mark.parametrize("name", ["all-00000.safetensors", "sequences.jsonl"])
@pytest.mark.parametrize("damage", [os.remove, lambda path: os.truncate(path, 40), "foreign"])
def test_a_missing_cut_or_foreign_file_is_named(store, name, damage):
    packed(counting([8]), window=2, store=store)
    if damage == "foreign":
        other = save("serieZ", {"s0": np.ones((8, 2), np.float32)})
        shutil.copy(Path(packed(other, "other", window=2, store=store), name), "packed")
    else:
        damage(Path("packed", name))
    with pytest.raises(CollateError, match=name):
        data = open_pack("packed")
        data.sequence(data[0]["sequence"])


def test_a_newer_format_is_refused():
    path = Path(packed(counting([8]), window=2), "manifest.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 3}))
    with pytest.raises(CollateError, match=r"manifest\.json has format 3"):
        open_pack("packed")


@pytest.mark.parametrize("store", ["windows", "frames"])
def test_samples_are_the_callers_own(store):
    data = open_pack(packed(pictures([96], size=(64, 64)), axes="THWC", window=24, store=store))
    held, copies = [data[i]["x"] for i in range(4)], [data[i]["x"].clone() for i in range(4)]
    for sample in data:
        sample["x"].zero_()
    same(held, copies)
    same([sample["x"] for sample in data], copies)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_dataset_in_use_pickles_small_and_works_in_worker_processes(method):
    data = open_pack(packed(counting([400]), window=2, stride=1, store="frames", normalize="zscore"))
    expected = everything(data)
    assert len(pickle.dumps(data)) < 500
    loader = DataLoader(data, len(data), num_workers=1, collate_fn=stack, multiprocessing_context=method)
    same(list(loader), [expected])


def test_a_pickled_dataset_refuses_a_pack_that_was_replaced():
    pickled = pickle.dumps(open_pack(packed(counting([8]), window=2)))
    packed("series", window=4, overwrite=True)
    with pytest.raises(CollateError, match="was replaced"):
        pickle.loads(pickled)


def test_open_files_stay_within_a_share_of_the_limit():
    packed(counting([100]), window=1, batch_size=1, shard_size=1)
    before, limits = len(os.listdir("/dev/fd")), resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        data = open_pack("packed")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert len(data.manifest.shards) == 100 and len(os.listdir("/dev/fd")) <= before
    assert everything(data).x[:, 0, 0].tolist() == list(range(100))
    assert len(os.listdir("/dev/fd")) <= before + 32


def test_reading_imports_no_decoder():
    packed(pictures([4]), window=4, store="frames", **CLIPS)
    unwanted = {"av", "PIL", "h5py", "pyarrow", "collate_core.sources", "collate_core.jobs"}
    code = f"import sys, collate_core as c; list(c.open_pack('packed').loader()); print({unwanted} & {{*sys.modules}})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
