"""The method quantile against NumPy in float64, and LeRobot's saved figures."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from collate_core import UsageError, fit_stats, open_pack, pack
from collate_core.jobs.fitting import narrowing, quantiles
from collate_core.plan import units
from command import load, manifest, sh

RANDOM = np.random.default_rng(0)
HARD = {
    "skewed": RANDOM.lognormal(0, 12, (5003, 3)) * [1, -1, 1e-200],
    "tied": RANDOM.choice([-0.0, 0.0, 1.0, 2.5], (5000, 3), p=[0.005, 0.005, 0.98, 0.01]).astype(np.float32),
    "close": 1e9 + RANDOM.integers(0, 999, (4001, 3)) * 2.0**-23,
    "counts": RANDOM.poisson(3, (3000, 3)).astype(np.int16),
    "half": RANDOM.normal(size=(3000, 3)).astype(np.float16),
    "two": np.array([[1.0, 5, -3], [2, 5, -4]]),
    "one": np.array([[1.0, 5, -3]]),
}


def fitted(paths="a.npy", **flags):
    found = fit_stats(paths, "quantile", **{"jobs": 1, **flags}).streams["x"]
    return [found.q01, found.q99]


def expected(values, axis=0):
    return np.nanquantile(values.astype(np.float64), [0.01, 0.99], axis=axis).tolist()


@pytest.mark.parametrize("bins", [narrowing.BINS, 1])
@pytest.mark.parametrize("kind", HARD)
def test_quantiles_are_exactly_numpys(kind, bins, monkeypatch):
    monkeypatch.setattr(narrowing, "BINS", bins)
    np.save("a.npy", HARD[kind] + (kind == "skewed") * np.array([0, 0, 1e-100]))
    assert fitted(axes="TC") == expected(np.load("a.npy"))


@pytest.mark.parametrize(("per", "axis"), [("C", (0, 1)), ("N", (0, 2)), ("NC", 0)])
def test_masked_values_and_other_splits_are_left_out_for_any_jobs(per, axis, monkeypatch):
    monkeypatch.setattr(quantiles, "_COST_A_BIN", 0)
    monkeypatch.setattr(units, "_CHEAPEST", 1)
    values = RANDOM.standard_cauchy((4000, 4, 2))
    gaps = RANDOM.random(values.shape) < 0.3
    np.save("a.npy", np.where(gaps, RANDOM.choice([np.nan, np.inf, -np.inf, -99], values.shape), values))
    flags = {"axes": "TNC", "per": per, "missing": "mask", "missing_value": -99, "split_time": "train=3000,val=1000"}
    assert fitted(**flags) == fitted(**flags, jobs=3) == expected(np.where(gaps, np.nan, values)[:3000], axis)


def test_a_skipped_sequence_is_not_ranked():
    Path("runs").mkdir()
    runs = [RANDOM.normal(size=(300, 2)) * scale for scale in (1, 100, 2)]
    runs[1][250] = np.nan
    for number, run in enumerate(runs):
        np.savetxt(f"runs/{number}.csv", run, delimiter=",", header="a,b", comments="")
    found = pack("runs", normalize="quantile", window=10, on_error="skip", max_skipped=1).statistics.streams["x"]
    assert [found.q01, found.q99] == expected(np.concatenate(runs[::2]))


def test_memory_does_not_grow_with_the_values():
    np.save("a.npy", RANDOM.random((2_000_000, 2)))
    fitted(axes="TC", split_time="train=100")
    tracemalloc.start()
    fitted(axes="TC")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 24 << 20  # the values take 32 MB


@pytest.mark.parametrize("store", ["windows", "frames"])
def test_the_percentiles_become_minus_one_and_one_unclipped_in_format_2(store):
    values = np.column_stack([np.arange(201.0), np.r_[np.full(200, 7.0), 10]])
    np.save("a.npy", values)
    done = sh(
        f"collate-tool pack a.npy --axes TC --normalize quantile --window all --store {store} --stats-out s.json -o p"
    )
    assert "q01 2, 7; q99 198, 7" in done.stderr
    assert "equal percentiles, centred and scaled by 1: 1" in done.stderr
    sample = (data := open_pack("p"))[0]["x"]
    np.testing.assert_allclose(sample, (values - [100, 7]) / [98, 1], atol=1e-6)
    np.testing.assert_allclose(data.denormalize("x", sample), values, atol=1e-4)
    assert manifest("p")["format"] == json.loads(Path("s.json").read_text())["format"] == 2
    assert fit_stats("a.npy", axes="TC", stats="s.json").streams["x"].q99 == [198, 7]


def test_pictures_have_no_quantiles():
    np.save("a.npy", np.zeros((2, 4, 4, 3), np.uint8))
    with pytest.raises(UsageError, match="quantile is for arrays"):
        fitted(axes="THWC")


def test_a_method_chooses_among_lerobots_figures():
    action, top = np.array([[0.0, 3], [4, 3]], np.float32), np.full((2, 2, 2, 3), 51, np.uint8)
    np.savez("e.npz", action=action, top=top, done=np.array([False, True]))
    figures = {
        "action": {
            "min": [0, 3],
            "max": [8, 3],
            "mean": [2, 3.0000001],
            "std": [4, 1e-9],
            "q01": [1, 3],
            "q99": [2, 3],
        },
        "top": {"mean": [[[0.1]], [[0.2]], [[0.3]]], "std": [[[0.5]]] * 3, "count": [100]},
        "index": {"min": [0], "max": [1]},
    }
    Path("stats.json").write_text(json.dumps(figures))
    flags = {"stream": {name: f"{{id}}.npz::{name}" for name in ("action", "top", "done")}, "axes": {"top": "THWC"}}
    flags |= {"stats": "stats.json", "window": 2, "overwrite": True, "jobs": 1}
    for method, wanted in {"zscore": [-0.5, 0.5], "minmax": [-1, 0], "quantile": [-3, 5]}.items():
        pack(normalize={"action": method}, **flags)
        assert load()["action"][0].T.tolist() == [wanted, [0, 0]]
    np.testing.assert_allclose(load()["top"][0, 0, :, 0, 0], [0.2, 0, -0.2], atol=1e-6)
    assert load()["done"].tolist() == [[False, True]]
    pack(normalize={"top": "unit"}, **flags)
    np.testing.assert_allclose(load()["top"], 0.2)
    with pytest.raises(UsageError, match=r"stats\.json has no min and no max for top"):
        pack(normalize="minmax", **flags)


def test_the_figures_of_lerobots_episodes_are_pooled():
    np.save("a.npy", values := RANDOM.normal(5, 2, (30, 2)))
    with open("episodes_stats.jsonl", "w") as file:
        for number, part in enumerate(np.split(values, [4, 19])):
            figures = {name: getattr(part, name)(0).tolist() for name in ("min", "max", "mean", "std")}
            print(json.dumps({"episode_index": number, "stats": {"x": figures | {"count": [len(part)]}}}), file=file)
    found = fit_stats("a.npy", axes="TC", stats="episodes_stats.jsonl", jobs=1).streams["x"]
    np.testing.assert_allclose([found.mean, found.std, found.max], [values.mean(0), values.std(0), values.max(0)])
