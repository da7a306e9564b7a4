"""Many series in one table, against a plain pandas model."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from collate_core import UsageError, fit_stats, normalize, open_pack, pack
from collate_core.sources.tables import blocks
from command import contents, load, sh


def stacked(random, series=4):
    """`y` is 1,000 times a row's series plus its day. `stretch` is the model's, and is not written."""
    frames = []
    for number in range(series):
        steps = random.choice([1, 0, 3, 9], random.integers(30, 60), p=[0.9, 0.03, 0.04, 0.03])
        day = np.cumsum(steps) + random.integers(20)
        frame = pd.DataFrame({"unique_id": f"s{number}", "ds": pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D")})
        gaps = frame.ds.diff()
        broken = (gaps == pd.Timedelta(0)) | (gaps > 1.5 * gaps[gaps > pd.Timedelta(0)].median())
        frames.append(frame.assign(y=1000.0 * number + day, stretch=1000 * number + broken.cumsum()))
    return pd.concat(frames, ignore_index=True)


def saved(frame, name):
    getattr(frame.drop(columns="stretch"), f"to_{name.rpartition('.')[2]}")(name, index=False)
    return name


def windows_of(frame, window, stride, dilation):
    span = (window - 1) * dilation + 1
    stretches = (rows.y.tolist() for _, rows in frame.groupby("stretch"))
    return [ys[at : at + span : dilation] for ys in stretches for at in range(0, len(ys) - span + 1, stride)]


@pytest.mark.parametrize("seed", range(24))
def test_no_sample_crosses_a_series_a_break_or_a_split_and_no_statistic_sees_past_train(seed, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 700)
    random = np.random.default_rng(seed)
    frame, store, per = stacked(random), ["windows", "frames"][seed % 2], ["C", "SC"][seed // 2 % 2]
    order = [frame, frame.sort_values("ds"), frame[::-1], frame.sample(frac=1, random_state=seed)][seed // 4 % 4]
    shape = {name: int(random.integers(1, most)) for name, most in (("window", 5), ("stride", 4), ("dilation", 3))}
    padding = [{}, {}, {"overhang": (2, 3), "pad": "edge"}, {"tail": "pad", "pad": "loop"}, {"context": "past"}][
        seed % 5
    ]
    flags = {"split_time": "train=rest,val=14", "cut_gaps": True, "normalize": "zscore", "per": per, "short": "skip"}
    pack(saved(order, f"t.{['csv', 'parquet'][seed % 3 == 0]}"), store=store, jobs=1, **shape, **padding, **flags)

    held_out = frame.groupby("unique_id").cumcount(ascending=False) < 14
    train = frame[~held_out].groupby("unique_id" if per == "SC" else lambda _: 0).y
    statistics = open_pack("packed", "val").manifest.statistics.streams["x"]
    np.testing.assert_allclose(np.ravel(statistics.mean), train.mean())
    np.testing.assert_allclose(np.ravel(statistics.std), train.std(ddof=0))
    for split, rows in (("train", frame[~held_out]), ("val", frame[held_out])):
        allowed = frame if split == "val" and "context" in padding else rows
        stretches = [set(own.y) for _, own in allowed.groupby("stretch")]
        for asked in [{}] + [{"windows": "random"}, {"window": 2}] * (store == "frames"):
            data = open_pack("packed", split, **asked)
            batch = next(iter(data.loader(batch_size=10_000)))
            found = data.denormalize("x", batch["x"], sequence=batch["sequence"])[..., 0].round().tolist()
            assert all(any(set(sample) <= stretch for stretch in stretches) for sample in found)
            if not (asked or padding):
                assert found == windows_of(rows, **shape)


@pytest.mark.parametrize("method", ["zscore", "minmax", "quantile"])
@pytest.mark.parametrize("how", [{}, {"store": "frames"}, {"dtype": "source"}], ids=str)
def test_each_series_is_scaled_by_its_own_training_steps(method, how):
    values = np.random.default_rng(0).normal(size=(3, 50, 2)) * [[[1]], [[50]], [[1e-3]]] + [0, 1e6]
    values[1, 7, 0] = np.nan
    np.save("a.npy", values)
    flags = {"axes": "STC", "split_time": "train=40,val=10", "missing": "mask", "layout": "CT", "jobs": 1}
    pack("a.npy", normalize=method, per="SC", window=10, **flags, **how)
    seen = values[:, :40]
    low, high = np.nanquantile(seen, [0, 1] if method == "minmax" else [0.01, 0.99], axis=1)
    centre, spread = (
        (np.nanmean(seen, 1), np.nanstd(seen, 1)) if method == "zscore" else ((low + high) / 2, (high - low) / 2)
    )
    for data in (open_pack("packed", "val"), open_pack("packed", "val", transform=lambda sample: sample)):
        batch = next(data.batches())
        expected = (values[:, 40:] - centre[:, None]) / spread[:, None]
        np.testing.assert_allclose(batch["x"].mT, expected, atol=1e-5)
        assert torch.equal(data[2]["x"], batch["x"][2])
    undone = data.denormalize("x", batch["x"].double(), sequence=batch["sequence"])
    np.testing.assert_allclose(undone.mT, values[:, 40:], atol=1e-4, rtol=0)
    assert torch.equal(data.denormalize("x", batch["x"][1].double(), sequence=3), undone[1])
    with pytest.raises(UsageError, match="pass sequence="):
        data.denormalize("x", batch["x"])


def test_saved_statistics_find_a_series_by_its_value():
    frame = stacked(np.random.default_rng(0), 3)
    statistics = fit_stats(saved(frame[frame.unique_id < "s2"], "old.csv"), per="SC", jobs=1)
    later = normalize(saved(frame[frame.unique_id == "s1"], "new.csv"), stats=statistics, jobs=1)
    assert later.statistics.streams["x"].mean == [[frame[frame.unique_id == "s1"].y.mean()]]
    with pytest.raises(UsageError, match=r"none for all\.csv#s2"):
        normalize(saved(frame, "all.csv"), stats=statistics, jobs=1)
    with pytest.raises(UsageError, match=r"has no steps in train.*\n.*--split-time"):
        normalize("all.csv", per="SC", split="train=0.5,val=0.5", split_seed=1, jobs=1)


def test_a_pipe_a_filter_an_export_and_any_number_of_jobs_agree():
    saved(stacked(np.random.default_rng(1)).sort_values("ds"), "t.csv")
    fit, cut = "t.csv --per SC --split-time train=0.7,val=0.3", "--window 2 --cut-gaps"
    sh(
        f"set -eo pipefail; collate-tool pack {fit} {cut} --normalize zscore -o direct --jobs 2; "
        f"collate-tool normalize {fit} | tee fit.jsonl | collate-tool pack {cut} -o piped --jobs 1; "
        f"collate-tool normalize {fit} -o scaled | collate-tool pack {cut} -o exported; "
        f"grep -v s1 fit.jsonl | collate-tool pack {cut} -o filtered; collate-tool preview direct"
    )
    shards = [{name: data for name, data in contents(out).items() if name[0] in "tv"} for out in ("direct", "piped")]
    assert shards[0] == shards[1] and json.loads(Path("direct/manifest.json").read_text())["format"] == 2
    direct, exported, filtered = (next(open_pack(out, "val").batches()) for out in ("direct", "exported", "filtered"))
    assert torch.equal(direct["x"], exported["x"])
    assert torch.equal(direct["x"][direct["sequence"] != 3], filtered["x"])


@pytest.mark.parametrize("how", ["pack t.csv {}", "scan t.csv {} | collate-tool pack"])
def test_series_too_short_to_be_split_or_fitted_can_be_skipped(how):
    lengths = {"a": 2, "b": 7, "c": 3, "d": 5}
    pd.DataFrame([(id, n, n + 0.5) for id in lengths for n in range(lengths[id])]).to_csv(
        "t.csv", header=["unique_id", "ds", "y"], index=False
    )
    command = "collate-tool " + how + " --normalize zscore --per SC --window 1 -o packed"
    sh(command.format("--split-time train=rest,val=3 --max-skipped 2") + " --max-skipped 2" * ("|" in how))
    assert [each.id for each in open_pack("packed", "train").manifest.skipped] == ["t.csv#a", "t.csv#c"]
    wanted = [(np.arange(n) - (n - 1) / 2) / np.arange(n).std() for n in (4, 2)]
    assert np.allclose(load(split="train")["x"].ravel(), np.concatenate(wanted))
