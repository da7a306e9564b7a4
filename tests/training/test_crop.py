"""Crops are torch's antialiased resize of their box, in the frames store and the video store alike."""

import pickle

import numpy as np
import pytest
import torch
from torch.nn.functional import interpolate

from clips import moving_clip
from collate_core import CollateError, Crop, UsageError, open_pack, pack
from collate_core.training.memory import new_tensor
from packs import packed, same, save

SIZES = (41, 63), (56, 40), (41, 63)


def write(store, **flags):
    for number, size in enumerate(SIZES):
        moving_clip(f"clips/{number}.mkv", 6, size=size, seed=number, codec="ffv1", pix_fmt="yuv444p")
    pack("clips", window=3, store=store, jobs=1, **flags)
    return open_pack("packed", normalize=False)


def resized(levels, size):
    return interpolate(levels.double(), size, mode="bilinear", antialias=True)


@pytest.mark.parametrize("store", ["frames", "video"])
@pytest.mark.parametrize("size", [(12, 17), 64])
def test_a_random_crop_is_its_box_resized_and_flipped(store, size):
    whole, flips = write(store), set()
    assert [tuple(sample["x"].shape[2:]) for sample in whole] == [size for size in SIZES for _ in range(2)]
    loader = open_pack("packed", crop=Crop.random(size, flip=True)).loader(6)
    for batch in (batch for _ in range(8) for batch in loader):
        for sample, (top, left, height, width, flipped), ours in zip(whole, batch.box.tolist(), batch.x, strict=True):
            expected = resized(sample["x"][..., top : top + height, left : left + width], size)
            assert (ours - (expected.flip(-1) if flipped else expected)).abs().max() <= 2
            flips.add(flipped)
    assert flips == {0, 1}


@pytest.mark.parametrize("store", ["frames", "video"])
def test_centre_and_three_crops_follow_a_resize_of_the_short_side(store):
    whole = write(store)
    middle = open_pack("packed", crop=Crop.center(21))[0]
    same(middle["x"], whole[0]["x"][..., 10:31, 21:42])
    assert middle["box"].tolist() == [10, 21, 21, 21, 0] and "view" not in middle
    scaled = open_pack("packed", crop=Crop.center(16, resize=20))[2]["x"]
    assert (scaled - resized(whole[2]["x"], (28, 20))[..., 6:22, 2:18]).abs().max() <= 2
    three = next(open_pack("packed", windows="spread:2", crop=Crop.three(20)).batches())
    assert three.view.tolist() == [0, 1, 2, 3, 4, 5] * 3 and three.start.tolist() == [0, 0, 0, 3, 3, 3] * 3
    for view, (left, top) in enumerate(zip((0, 5, 10), (0, 4, 8), strict=True)):
        assert (three.x[view] - resized(whole[0]["x"], (20, 30))[..., left : left + 20]).abs().max() <= 2
        assert (three.x[9 + view] - resized(whole[3]["x"], (28, 20))[..., top : top + 20, :]).abs().max() <= 2


def test_boxes_are_spread_as_asked_and_fall_back_to_the_middle():
    def boxes(crop, size):
        return np.array([cut.box for cut in crop.cuts([size] * 4000, np.zeros(4000, int), np.arange(4000))]).T

    top, left, height, width, flipped = boxes(Crop.random(8, scale=(0.1, 0.5), flip=True), (400, 400))
    quarters = [0, 0.25, 0.5, 0.75, 1]
    np.testing.assert_allclose(np.quantile(height * width / 400**2, quarters), np.linspace(0.1, 0.5, 5), atol=0.015)
    np.testing.assert_allclose(np.quantile(np.log(width / height), quarters), np.linspace(-0.288, 0.288, 5), atol=0.02)
    for start, size in ((top, height), (left, width)):
        np.testing.assert_allclose(np.quantile(start / (400 - size), quarters), quarters, atol=0.03)
    assert 0.47 < flipped.mean() < 0.53 and abs(np.corrcoef([top, left, flipped]) - np.eye(3)).max() < 0.2
    assert np.unique(boxes(Crop.random(8, scale=(0.9, 1)), (30, 300)), axis=1).T.tolist() == [[0, 130, 30, 40, 0]]


def test_a_crop_depends_on_the_seed_epoch_and_sample_alone_and_resumes():
    write("video", normalize="imagenet", layout="CTHW")
    data = pickle.loads(pickle.dumps(open_pack("packed", crop=Crop.random(16, flip=True))))
    loader = data.loader(2, shuffle=True, seed=3)
    first, second = list(loader), [next(iter(loader))]
    resumed = data.loader(1, shuffle=True, seed=3, threads=0)
    resumed.load_state_dict(loader.state_dict())
    second += list(resumed)
    again = data.loader(6, shuffle=True, seed=3)
    for epoch in (first, second):
        (expected,) = again
        same({name: torch.cat([batch[name] for batch in epoch]) for name in expected}, dict(expected))
    assert not {tuple(box) for b in first for box in b.box.tolist()} & {tuple(box) for box in expected.box.tolist()}


def test_what_would_cross_to_a_gpu_is_bytes_that_finish_as_the_same_batch():
    write("video", normalize="imagenet")
    reader, samples = open_pack("packed", crop=Crop.random(16))._reader, np.arange(6)
    raw = reader.batch(samples, samples, raw_into=new_tensor)
    assert raw.x.dtype == torch.uint8
    same(reader.finish(raw), reader.batch(samples, samples))


def test_forked_workers_decode_after_their_parent_has():
    data = write("video")
    expected = list(data)
    same(list(torch.utils.data.DataLoader(data, None, num_workers=2, multiprocessing_context="fork")), expected)


def test_one_draw_serves_every_picture_stream_and_comes_before_the_transform_and_normalizing():
    ramp = np.broadcast_to(np.add.outer(np.arange(64), 3 * np.arange(64))[None, ..., None], (3, 64, 64, 1))
    save(
        "a",
        {"big": ramp.astype(np.uint8), "small": (ramp[:, ::2, ::2] * 257).astype(np.uint16), "state": np.ones((3, 2))},
    )
    streams = {name: f"{{id}}/{name}.npy" for name in ("big", "small", "state")}
    flags = {
        "kind": "small=picture",
        "axes": ["big=THWC", "small=THWC", "state=TC"],
        "normalize": ["big=unit", "small=unit"],
    }
    packed(None, stream=streams, window=4, short="pad", pad=-1, store="frames", **flags)
    seen = []
    data = open_pack("packed", crop=Crop.random(8, (0.3, 1), flip=True), transform=lambda s: seen.append(s["big"]) or s)
    for sample in data.__getitems__([0] * 20):
        assert (sample["big"] - sample["small"]).abs().max() < 0.06 and (sample["big"][3] == -1).all()
        assert sample["state"].shape == (4, 2)
    assert (seen[0].dtype, seen[0].shape) == (torch.uint8, (4, 1, 8, 8))


@pytest.mark.parametrize("size", [(32, 32), (24, 60), (1, 1)], ids=str)
def test_a_random_box_covers_the_same_shares_of_a_stream_of_any_size(size):
    def places(height, width):
        down, across = np.meshgrid((np.arange(height) + 0.5) / height, (np.arange(width) + 0.5) / width, indexing="ij")
        return np.rint(255 * np.stack([down, across, across], -1))[None].astype(np.uint8)

    save("a", {"big": places(128, 128), "small": places(*size)})
    packed(
        None, stream={name: f"{{id}}/{name}.npy" for name in ("big", "small")}, axes="THWC", window=1, store="frames"
    )
    for sample in open_pack("packed", crop=Crop.random(8, (0.5, 1), flip=True)).__getitems__([0] * 300):
        assert (sample["big"].int() - sample["small"]).abs().max() <= 128 / min(size) + 2


def test_batches_of_differing_sizes_need_a_crop_or_a_transform():
    with pytest.raises(UsageError, match="need a crop"):
        write("frames").loader()
    (batch,) = open_pack("packed", transform=lambda sample: sample | {"x": sample["x"][..., :9, :9]}).loader()
    assert batch.x.shape == (6, 3, 3, 9, 9)
    with pytest.raises(UsageError, match=r"clips/0.mkv in packed is 41x63, smaller than the crop of 48x48"):
        open_pack("packed", crop=Crop.center(48))
    with pytest.raises(CollateError, match="one size"):
        pack("clips", "windows", window=3)
    pack("clips/0.mkv", "windows", window=3, jobs=1)
    with pytest.raises(UsageError, match="crop= needs every step"):
        open_pack("windows", crop=Crop.center(8))
    for wrong in ({"size": 0}, {"size": 8, "scale": (1, 0.5)}, {"size": 8, "ratio": 1}, {"size": 8, "scale": (8, 9)}):
        with pytest.raises(UsageError, match="is not valid"):
            Crop.random(**wrong)


@pytest.mark.parametrize("store", ["frames", "video"])
@pytest.mark.parametrize("crop", [Crop.random(12, flip=True), Crop.center((10, 14)), Crop.three(9)], ids=str)
def test_a_mask_stays_on_its_picture_and_keeps_its_classes(store, crop):
    mask = np.broadcast_to(1000 * np.arange(40)[:, None] + np.arange(60), (3, 40, 60))
    save("a", {"x": np.zeros((3, 40, 60, 3), np.uint8), "mask": mask})
    flags = {"stream": {name: f"{{id}}/{name}.npy" for name in ("mask", "x")}, "axes": ["x=THWC", "mask=THW"]}
    flags |= {"window": 4, "short": "pad", "pad": "mask=-1", "resize": 20, "store": store}
    packed(None, **flags)
    for sample in open_pack("packed", crop=crop).__getitems__([0, -1] * 5):
        top, left, height, width, flipped = (2 * sample["box"]).tolist()
        box = torch.tensor(mask[None, :, top : top + height, left : left + width]).double()
        expected, ours = interpolate(box, crop.size, mode="nearest-exact")[0].long(), sample["mask"][:3]
        off = (ours.flip(-1) if flipped else ours) - expected
        assert ((off + 1001) % 1000).max() <= 2 and off.abs().max() <= 1001 and (sample["mask"][3] == -1).all()
    with pytest.raises(UsageError, match="x would be cropped but not mask"):
        packed(None, crop=16, overwrite=True, **flags)
    packed(None, crop="x=16", overwrite=True, **flags)
    with pytest.raises(UsageError, match="cannot line mask up"):
        open_pack("packed", crop=crop)


@pytest.mark.parametrize("store", ["frames", "video"])
def test_masks_and_depths_keep_their_own_sizes_beside_their_pictures(store):
    depths = [np.random.default_rng(0).random((2, *size), np.float32) for size in ((20, 30), (31, 17), (16, 16))]
    for name, depth in zip("abc", depths, strict=True):
        save(name, {"x": np.zeros((*depth.shape, 3), np.uint8), "depth": depth})
    flags = {"stream": {name: f"{{id}}/{name}.npy" for name in ("depth", "x")}, "axes": ["x=THWC", "depth=THW"]}
    flags |= {"window": 2, "jobs": 1}
    pack(None, "fitted", store=store, normalize="depth=quantile", resize="8x8", **flags)
    low, high = np.quantile(np.concatenate([depth.ravel() for depth in depths]).astype(np.float64), [0.01, 0.99])
    for sample, depth in zip(fitted := open_pack("fitted"), depths, strict=True):
        assert np.allclose(sample["depth"], 2 * (depth - low) / (high - low) - 1, atol=1e-5)
    with pytest.raises(UsageError, match="sizes of depth differ"):
        fitted.loader()
    pack(None, "first", store=store, **flags)
    pack(None, "last", store=store, **flags | {"stream": {name: f"c/{name}.npy" for name in ("depth", "x")}})
    (batch,) = open_pack(iter(["first", "last"]), crop=Crop.random(12)).loader()
    for depth, (top, left, height, width, _), ours in zip([*depths, depths[2]], batch.box, batch.depth, strict=True):
        rows, columns = (
            at + (2 * np.arange(12) + 1) * int(n) // 24 for at, n in ((int(top), height), (int(left), width))
        )
        assert np.array_equal(ours, depth[:, rows][:, :, columns])
    for other in ({"resize": "8x8"}, {"store": store, "crop": "x=16"}):
        with pytest.raises(CollateError, match=r"b/depth.npy is 31 .*\nhint: arrays are not resized"):
            pack(None, "refused", **flags, **other)
