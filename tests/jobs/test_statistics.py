"""Fitting and applying statistics, against NumPy in float64."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from clips import id_clip
from collate_core import CollateError, DataError, UsageError, fit_stats, normalize, open_pack, pack
from collate_core.plan import units
from command import load, manifest

RANDOM = np.random.default_rng


def fitted(values, **flags):
    np.save("a.npy", values)
    return fit_stats("a.npy", **flags).streams["x"]


def test_integers_do_not_wrap():
    found = fitted(np.repeat(np.array([0, 200], np.uint8), 5000))
    assert (found.mean, found.std, found.count) == ([100], pytest.approx([100], rel=1e-15), [10000])


@pytest.mark.parametrize(("dtype", "base"), [("float32", 50000), ("float64", 1e9)])
def test_a_large_mean_does_not_swamp_the_std(dtype, base):
    found = fitted(np.tile(np.array([base, base + 2], dtype), 50000))
    assert (found.mean[0], found.std[0]) == (pytest.approx(base + 1, rel=1e-15), pytest.approx(1, rel=1e-12))


@pytest.mark.parametrize("value", [255, 0.1])
def test_a_constant_channel_is_exact_reported_and_zero(value):
    np.save("a.npy", np.full((32, 256, 256, 3), value, np.float32))
    found = pack("a.npy", axes="THWC", normalize="zscore", window=16).statistics.streams["x"]
    assert (found.mean, found.std, found.constant) == ([float(np.float32(value))] * 3, [1] * 3, [0, 1, 2])
    assert not load()["x"].any()


def test_every_step_weighs_the_same():
    np.save("a.npy", np.zeros(10))
    np.save("b.npy", np.full(30, 4.0))
    found = fit_stats(["a.npy", "b.npy"]).streams["x"]
    assert (found.mean, found.std) == (pytest.approx([3]), pytest.approx([3**0.5]))


@pytest.mark.parametrize("shape", [(1, 1), (5, 7), (3, 263), (2, 1500), (1100, 2)])
@pytest.mark.parametrize("per", ["C", "N", "NC", "none"])
def test_statistics_and_output_are_those_of_float64(shape, per, monkeypatch):
    monkeypatch.setattr(units, "_CHEAPEST", 10)
    values = (RANDOM(0).standard_normal((96, *shape)) * 3 + 1e6).astype(np.float32)
    np.save("a.npy", values)
    found = pack("a.npy", axes="TNC", per=per, normalize="zscore", window=8).statistics.streams["x"]
    pooled, wide = tuple(n for n, axis in enumerate("TNC") if axis not in per), values.astype(np.float64)
    mean, std = wide.mean(pooled, keepdims=True), wide.std(pooled, keepdims=True)
    np.testing.assert_allclose(np.ravel(found.mean), mean.ravel(), rtol=1e-14)
    np.testing.assert_allclose(np.ravel(found.std), std.ravel(), rtol=1e-10)
    assert np.ravel(found.min).tolist() == wide.min(pooled).ravel().tolist()
    np.testing.assert_allclose(load()["x"].reshape(values.shape), (wide - mean) / std, rtol=1.2e-7, atol=1e-9)


def test_statistics_do_not_depend_on_jobs(monkeypatch):
    monkeypatch.setattr(units, "_CHEAPEST", 10)
    values = RANDOM(1).standard_normal((20000, 3))
    assert fitted(values, jobs=1) == fitted(values, jobs=4)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("layout", ["TNC", "CTN", "NCT"])
def test_casts_and_layouts_are_those_of_torch(dtype, layout):
    values = RANDOM(2).standard_normal((40, 5, 3)).astype(np.float32)
    np.save("a.npy", values)
    pack("a.npy", axes="TNC", window=8, dtype=dtype, layout=layout)
    expected = torch.from_numpy(values).to(getattr(torch, dtype)).reshape(5, 8, 5, 3)
    assert torch.equal(load()["x"], torch.einsum(f"bTNC->b{layout}", expected))


def test_large_integers_are_kept_exactly():
    np.save("a.npy", 2**62 + np.arange(3))
    pack("a.npy", window=4, short="pad", pad=-100)
    assert load()["x"].tolist() == [[2**62, 2**62 + 1, 2**62 + 2, -100]]


def test_minmax_spans_minus_one_to_one():
    np.save("a.npy", np.array([[2, 7], [4, 7], [10, 7]], np.int16))
    pack("a.npy", normalize="minmax", window=3)
    assert load()["x"].tolist() == [[[-1, 0], [-0.5, 0], [1, 0]]]


@pytest.mark.parametrize("flags", [{"normalize": "zscore"}, {}])
def test_a_nan_is_an_error_that_points_at_it(flags):
    np.save("a.npy", np.array([[1, 2], [1, np.nan], [1, 4]]))
    with pytest.raises(DataError, match=r"a\.npy .*NaN.* step 1, channel 1"):
        pack("a.npy", window=3, **flags)
    assert not Path("packed").exists()


@pytest.mark.parametrize(("hole", "flags"), [(np.nan, {}), (np.inf, {}), (-999.9, {"missing_value": -999.9})])
def test_masked_values_are_left_out_and_marked(hole, flags):
    np.save("a.npy", np.array([2, hole, 4], np.float32))
    found = pack("a.npy", normalize="zscore", missing="mask", window=3, **flags).statistics.streams["x"]
    assert (found.count, found.mean, found.std) == ([2], [3], [1])
    assert (load()["x"].tolist(), load()["x_observed"].tolist()) == ([[-1, 0, 1]], [[True, False, True]])


@pytest.mark.parametrize("store", ["windows", "frames"])
def test_overflow_is_an_error(store):
    np.save("a.npy", np.array([1, 65519], np.float32))
    np.save("b.npy", np.array([1, 65520], np.float32))
    with pytest.raises(CollateError, match=r"b\.npy has values that overflow float16"):
        pack(["a.npy", "b.npy"], window=2, dtype="float16", store=store)


def test_underflow_is_counted():
    np.save("a.npy", np.array([0, 1e-9, 1e-7, -1e-9], np.float32))
    assert pack("a.npy", window=4, dtype="float16").dropped == {"values that underflowed to 0": 2}


def test_only_the_train_split_is_fitted():
    found = fitted(np.array([1.0, 3, 100, 200]), split_time="train=2,test=2")
    assert (found.mean, found.count) == ([2], [2])
    with pytest.raises(UsageError, match="train"):
        fit_stats("a.npy", split_time="fit=2,test=2")


@pytest.mark.parametrize("store", ["windows", "frames"])
def test_a_skipped_recording_is_in_no_statistic_even_if_only_its_test_part_is_bad(store, monkeypatch):
    monkeypatch.setattr(units, "_MOST_INDEXED_STEPS", 1)
    np.save("a.npy", np.array([1.0, 3, 5, 5]))
    np.save("b.npy", np.array([50.0, 70, 5, np.nan]))
    flags = {"split_time": "train=2,test=2", "normalize": "zscore", "window": 2, "on_error": "skip", "store": store}
    report = pack(["a.npy", "b.npy"], **flags)
    assert (report.statistics.streams["x"].mean, [item.id for item in report.skipped]) == ([2], ["b.npy"])
    assert open_pack("packed", "test").sequence(0)["id"] == "a.npy"
    assert manifest()["splits"] == {"train": 1, "test": 1}


def test_a_fit_leaves_out_the_whole_of_a_sequence_that_fails_late(monkeypatch):
    monkeypatch.setattr(units, "_MOST_INDEXED_STEPS", 2)
    np.save("a.npy", np.array([50.0, 70, 90, 5, np.nan]))
    np.save("b.npy", np.array([1.0, 3]))
    assert fit_stats(["a.npy", "b.npy"], on_error="skip").streams["x"].mean == [2]


@pytest.mark.parametrize("store", ["windows", "frames"])
def test_fitting_and_packing_video_in_one_command_gives_what_two_do(store):
    id_clip("a.mp4", 20)
    id_clip("b.mp4", 13, first=30)
    once = pack("*.mp4", "once", normalize="zscore", window=4, store=store, resize=16)
    pack(normalize("*.mp4", resize=16), "twice", window=4, store=store)
    assert manifest("once")["statistics"] == manifest("twice")["statistics"]
    assert manifest("once")["shards"] == manifest("twice")["shards"]
    levels = 20 + 4 * np.r_[0:20, 30:43]
    assert once.statistics.streams["x"].mean == pytest.approx([levels.mean() / 255] * 3, abs=1 / 255)


def test_presets_and_a_model_config_give_the_published_formula():
    levels = RANDOM(3).integers(0, 256, (4, 6, 6, 3), np.uint8)
    np.save("a.npy", levels)
    mean, std = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    Path("config.json").write_text(json.dumps({"image_mean": mean, "image_std": std, "rescale_factor": 1 / 255}))
    imagenet = (levels / 255 - mean) / std
    for flags, expected in [
        ({"normalize": "imagenet"}, imagenet),
        ({"stats": "config.json"}, imagenet),
        ({"mean": mean, "std": "0.229,0.224,0.225"}, imagenet),
        ({"normalize": "unit"}, levels / 255),
        ({"normalize": "signed"}, levels / 127.5 - 1),
    ]:
        pack("a.npy", axes="THWC", layout="THWC", window=4, overwrite=True, **flags)
        np.testing.assert_allclose(load()["x"][0], expected, atol=3e-7)


def test_saved_statistics_are_adopted_and_left_untouched_when_unchanged():
    fitted(np.array([1.0, 3]), stats_out="stats.json")
    written = Path("stats.json").stat().st_mtime_ns
    fit_stats("a.npy", stats_out="stats.json")
    assert Path("stats.json").stat().st_mtime_ns == written
    np.save("b.npy", np.array([2.0, 12]))
    pack("b.npy", stats="stats.json", window=2)
    assert load()["x"].tolist() == [[0, 10]]


def test_a_method_without_a_stream_passes_over_labels():
    for name, values in (("f", np.array([1.0, 3])), ("t", np.array([4097, 2]))):
        Path(name).mkdir()
        np.save(f"{name}/a.npy", values)
    pack(stream=["f=f/{id}.npy", "t=t/{id}.npy"], normalize="zscore", dtype="float16", window=2)
    assert (load()["f"].tolist(), load()["t"].tolist()) == ([[-1, 1]], [[4097, 2]])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"mean": 0, "std": 0}, "--std"),
        ({"mean": [0.1, 0.2], "std": 1}, "2 values, but it has 3 channels"),
        ({"mean": 127, "std": 58}, r"outside 0\.\.1"),
        ({"mean": 0.5}, "together"),
        ({"normalize": "imagenet", "kind": "array"}, "for pictures"),
        ({"normalize": "zscore", "per": "Q"}, "--per Q"),
        ({"normalize": "left=zscore"}, "left"),
        ({"normalize": "unit", "mean": 0, "std": 1}, "contradict"),
    ],
)
def test_statistics_that_cannot_be_meant_are_refused(flags, message):
    np.save("a.npy", np.zeros((2, 4, 4, 3), np.uint8))
    with pytest.raises(UsageError, match=message):
        pack("a.npy", axes="THWC", window=2, **flags)


def test_normalized_files_are_written_listed_and_not_normalized_again():
    Path("in").mkdir()
    Path("here").mkdir()
    np.save("in/a.npy", np.array([2.0, np.nan, 4, 9]))
    listing = normalize("in", "out", missing="mask", split_time="train=3,test=1", root="here")
    (path,) = Path("out").rglob("*.safetensors")
    assert load_file(path)["x"].tolist() == [-1, 0, 1, 6]
    pack(listing, window=1)
    assert load(split="train")["x_observed"].ravel().tolist() == [True, False, True]
    data = open_pack("packed", "test")
    assert (data[0]["x"].tolist(), data.denormalize("x", data[0]["x"]).tolist()) == ([6], [9])
    for again in (listing, "out"):
        with pytest.raises(UsageError, match="already normalized"):
            normalize(again)


def test_a_train_split_that_comes_second_reaches_back_to_real_steps():
    Path("a.csv").write_text("v\n" + "".join(f"{step}.5\n" for step in range(8)))
    pack("a.csv", split_time="warm=4,train=4", context="past", normalize="minmax", window=2, horizon=1, stride=9)
    assert load(split="train")["x"].ravel().tolist() == pytest.approx([(2.5 - 6) / 1.5, (3.5 - 6) / 1.5])
