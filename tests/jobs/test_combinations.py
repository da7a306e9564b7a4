"""Flags that meet: along a pipe, between a listing and saved statistics, and across the two stores."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch

from collate_core import CollateError, UsageError, fit_stats, normalize, open_pack, pack, scan
from command import load
from packs import counting, pictures


@pytest.mark.parametrize("added", [{"group_by": "s[0-3]?"}, {"split_seed": 1}])
def test_a_flag_that_would_change_the_splits_of_a_listing_is_not_ignored(added):
    listing = scan(counting([4] * 12), split="train=0.5,val=0.5")
    with pytest.raises(UsageError, match="contradicts the incoming listing"):
        pack(listing, window=2, split="train=0.5,val=0.5", **added)


def test_a_later_command_may_repeat_flags_and_add_a_text():
    counting([4])
    Path("series/s0.txt").write_text("hello")
    listing = normalize("series", per="none", text="a={id}.txt")
    pack(listing, window=2, per="none", text=["a={id}.txt", "b={id}.txt"])
    assert open_pack("packed").sequence(0).items() >= {"a": "hello", "b": "hello"}.items()
    with pytest.raises(UsageError, match="--per contradicts the incoming listing"):
        pack(listing, "other", window=2, per="C")


def test_a_missing_value_is_not_looked_for_among_normalized_values():
    listing = normalize(pictures([4]), "out", axes="THWC", method="unit")
    with pytest.raises(UsageError, match="already normalized"):
        pack(listing, window=2, missing="mask", missing_value=0)


@pytest.mark.parametrize(("shape", "axes"), [((2, 3), "TCN"), ((2, 3), "TNC")])
def test_statistics_in_another_arrangement_are_refused(shape, axes):
    np.save("a.npy", np.arange(60.0).reshape(10, 3, 2))
    np.save("b.npy", np.arange(60.0).reshape(10, *shape))
    normalize("a.npy", axes="TNC", per="NC", stats_out="stats.json")
    pack("a.npy", "same", axes="TNC", stats="stats.json", per="CN", window=2)
    with pytest.raises(UsageError, match=r"axes NC of shape \(3, 2\)"):
        pack("b.npy", axes=axes, stats="stats.json", window=2)


def test_the_past_stays_inside_its_own_range_of_a_file():
    np.save("a.npy", np.arange(16.0))
    Path("list.csv").write_text("path,begin,end\na.npy,0,8\na.npy,8,16\n")
    pack(list="list.csv", split_time="train=4,test=4", context="past", window=2, horizon=2, stride=2)
    assert load(split="train")["x"].tolist() == [[0, 1], [8, 9]]
    assert load(split="test")["x"].tolist() == [[2, 3], [4, 5], [10, 11], [12, 13]]


@pytest.mark.parametrize("store", ["windows", "frames"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_either_store_reports_what_a_narrower_dtype_loses(store, dtype):
    np.save("small.npy", np.array([1, 1e-300]))
    np.save("large.npy", np.array([1, 1e300]))
    assert pack("small.npy", window=2, dtype=dtype, store=store).dropped == {"values that underflowed to 0": 1}
    with pytest.raises(CollateError, match=f"overflow {dtype}"):
        pack("large.npy", "other", window=2, dtype=dtype, store=store)


@pytest.mark.parametrize(
    ("last", "flags", "hint"),
    [
        ([0.0], {"short": "skip", "batch_size": 1}, "shorten the window"),
        ([0.0, 1], {"batch_size": 2}, "lower --batch-size"),
        ([0.0, np.nan], {"on_error": "skip", "batch_size": 1}, "bad data"),
    ],
)
def test_an_empty_split_is_blamed_on_what_emptied_it(last, flags, hint):
    np.save("a.npy", np.arange(8.0))
    np.save("b.npy", np.array(last))
    Path("list.csv").write_text("path,split\na.npy,train\nb.npy,val\n")
    with pytest.raises(CollateError, match="split val would have no sample") as caught:
        pack(list="list.csv", window=2, drop_last=True, **flags)
    assert hint in caught.value.hint


def test_a_bare_finish_finds_static_arrays_from_any_folder(monkeypatch):
    np.save("mask.npy", np.arange(3))
    pack(counting([4]), window=2, static="mask=mask.npy", part="0/1")
    monkeypatch.chdir("series")
    pack(out="../packed", finish=True)
    assert open_pack("../packed").static.mask.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"window": 2, "static": "__metadata__=series/s0.npy"}, "safetensors reserves"),
        ({"window": 2**30, "dilation": 2**40}, "span"),
        ({"window": 2, "normalize": "y=zscore"}, "--normalize names a stream 'y'"),
    ],
)
def test_flags_that_cannot_work_are_named(flags, message):
    with pytest.raises(UsageError, match=message):
        pack(counting([4]), **flags)


def test_a_dry_finish_leaves_the_manifests_time_alone():
    pack(counting([4]), window=2)
    os.utime("packed/manifest.json", (1, 1))
    assert pack(finish=True, dry_run=True).status == "unchanged"
    assert os.path.getmtime("packed/manifest.json") == 1


def test_python_passes_statistics_as_it_has_them():
    values = np.random.default_rng(0).normal(size=(4, 3, 2))
    np.save("a.npy", values)
    fitted = fit_stats("a.npy", axes="TNC", per="NC")
    numbers = {"mean": values.mean(0), "std": torch.tensor(values.std(0)), "per": "NC"}
    for out, flags in (("fitted", {"stats": fitted}), ("numbers", numbers)):
        pack("a.npy", out, axes="TNC", window=4, dtype=np.float32, **flags)
        np.testing.assert_allclose(load(out)["x"][0], (values - values.mean(0)) / values.std(0), rtol=1e-6)
    with pytest.raises(CollateError, match="another job"):
        pack("a.npy", "fitted", axes="TNC", window=4, dtype=np.float32, stats=fit_stats("a.npy", axes="TNC"))
