"""Many sequences in one file, as ranges of a list or along an S axis, give their own values and decode it once."""

from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

from collate_core import DataError, open_pack, pack
from collate_core.sources.arrays import slabs
from collate_core.sources.arrays.formats import npz
from collate_core.sources.tables import blocks, parquet
from command import contents, load, manifest


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(npz, "_CHUNK_BYTES", 4000)
    monkeypatch.setattr(slabs, "_SMALL", 4000)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 4000)
    monkeypatch.setattr(parquet, "_BATCH_VALUES", 500)


def save(kind, values, chunks=None):
    path = f"data.{kind}"
    if kind == "npy":
        np.save(path, values)
    elif kind == "npz":
        np.savez_compressed(path, x=values)
    elif kind == "h5":
        with h5py.File(path, "w") as file:
            file.create_dataset("x", data=values, chunks=chunks or True, compression="gzip")
    elif kind == "zarr":
        zarr.create_array(path, data=values, chunks=chunks or "auto")
    elif kind == "csv":
        np.savetxt(path, values, "%d", ",", header="a,b,c", comments="")
    else:
        pq.write_table(pa.table(dict(zip("abc", values.T, strict=True))), path)
    return path


def numbers(*shape):
    return np.random.default_rng(0).integers(0, 999, shape).astype(np.float32)


def list_ranges(path, begins, length):
    Path("list.csv").write_text("path,begin,end\n" + "".join(f"{path},{at},{at + length}\n" for at in begins))
    return "list.csv"


def count_calls(monkeypatch, owner, name):
    original = getattr(owner, name)

    def counted(*arguments):
        with open("calls.log", "a") as log:
            log.write(".")
        return original(*arguments)

    monkeypatch.setattr(owner, name, counted)
    return lambda: len(Path("calls.log").read_text())


@pytest.mark.parametrize("flags", [{}, {"shuffle": True, "batch_size": 7, "drop_last": True}, {"store": "frames"}])
@pytest.mark.parametrize("kind", ["npy", "npz", "h5", "csv", "parquet"])
def test_overlapping_ranges_in_any_order_keep_the_lists_order(kind, flags):
    values, begins = numbers(3000, 3), np.random.default_rng(1).permutation(140) * 20
    pack(list=list_ranges(save(kind, values), begins, 50), window=25, normalize="zscore", **flags)
    seen = np.concatenate([values[at : at + 50] for at in begins]).astype(np.float64)
    batch = next(iter(open_pack("packed").loader(batch_size=280, shuffle=False)))
    starts, lines = batch["start"].numpy(), batch["sequence"].numpy()
    assert np.isin(starts - begins[lines], [0, 25]).all() and len({*zip(lines, starts, strict=True)}) == 280
    assert flags.get("shuffle") or (np.diff(lines) >= 0).all()
    expected = (values[starts[:, None] + np.arange(25)] - seen.mean(0)) / seen.std(0)
    np.testing.assert_allclose(batch["x"], expected, atol=1e-6)


def test_parts_of_ranges_in_any_order_give_the_bytes_of_one_run():
    ranges = list_ranges(save("npz", numbers(3000, 3)), np.random.default_rng(1).permutation(140) * 20, 50)
    job = {"list": ranges, "window": 25, "batch_size": 4, "shard_size": "20KB"}
    pack(out="whole", **job)
    for part in range(3):
        pack(out="parts", part=f"{part}/3", **job)
    pack(out="parts", finish=True, **job)
    assert len(manifest("whole")["shards"]) > 3 and contents("parts") == contents("whole")


def test_ranges_in_any_order_inflate_each_slab_once(monkeypatch):
    calls = count_calls(monkeypatch, slabs, "_decode")
    ranges = list_ranges(save("npz", numbers(3000, 3)), np.random.default_rng(1).permutation(148) * 20, 50)
    pack(list=ranges, window=25, jobs=1)
    assert calls() == 9  # of 334 rows


def test_a_fit_and_its_pack_inflate_a_file_once(monkeypatch):
    calls = count_calls(monkeypatch, npz._Member, "read_into")
    pack(save("npz", numbers(300, 3)), window=25, normalize="zscore")
    assert calls() == 1


def test_ranges_in_any_order_begin_a_row_group_once(monkeypatch):
    calls = count_calls(monkeypatch, parquet, "_batch_rows")  # once for each pass over rows
    ranges = list_ranges(save("parquet", numbers(3000, 3)), np.random.default_rng(1).permutation(148) * 20, 50)
    pack(list=ranges, window=25, jobs=1)
    assert calls() == 1


@pytest.mark.parametrize("flags", [{}, {"split": "train=0.7,val=0.3", "dilation": 2}])
@pytest.mark.parametrize("axes", ["STC", "SCT", "TSC", "(S:300,T)C"])
@pytest.mark.parametrize("kind", ["npy", "npz", "h5", "zarr"])
def test_short_sequences_along_an_axis_match_numpy(kind, axes, flags):
    values = numbers(300, 9, 3)
    stored = values.reshape(-1, 3) if "(" in axes else values.transpose(["STC".index(axis) for axis in axes]).copy()
    path = save(kind, stored, tuple(size // 3 + 1 for size in stored.shape))
    pack(path, axes=axes, window=4, normalize="zscore", **flags)
    data, tensors = open_pack("packed", split="train" if flags else None), load()
    train = sorted({int(data.sequence(data[i]["sequence"])["id"].split("#")[1]) for i in range(len(data))})
    seen = values[train].reshape(-1, 3).astype(np.float64)
    steps = tensors["start"].numpy()[:, None] + np.arange(4) * flags.get("dilation", 1)
    expected = (values[tensors["sequence"].numpy()[:, None], steps] - seen.mean(0)) / seen.std(0)
    assert len(expected) >= 300
    np.testing.assert_allclose(tensors["x"], expected, atol=1e-6)


@pytest.mark.parametrize("kind", ["npy", "zarr"])
def test_a_list_picks_sequences_along_an_axis_in_its_own_order(kind):
    values, picks = numbers(30, 8, 3), [7, 2, 3, 29, 0]
    path = save(kind, values)
    Path("list.csv").write_text("path\n" + "".join(f"{path}#{index}\n" for index in picks))
    pack(list="list.csv", axes="STC", window=8)
    np.testing.assert_array_equal(load()["x"], values[picks])


@pytest.mark.parametrize("normalize", ["zscore", None])
def test_a_missing_value_is_blamed_on_its_own_sequence(normalize):
    values = numbers(300, 8, 3)
    values[123, 5, 1] = np.nan
    job = {"paths": save("npy", values), "axes": "STC", "window": 8, "normalize": normalize}
    with pytest.raises(DataError, match="step 5"):
        pack(**job)
    assert [item.id for item in pack(**job, on_error="skip").skipped] == ["data.npy#123"]
    rest = np.delete(values, 123, 0).astype(np.float64)
    np.testing.assert_allclose(
        load()["x"], (rest - rest.mean((0, 1))) / rest.std((0, 1)) if normalize else rest, atol=1e-6
    )


@pytest.mark.parametrize("normalize", ["zscore", None])
def test_a_damaged_chunk_costs_only_its_own_sequences(normalize):
    values = numbers(300, 8, 3)
    path = save("zarr", values, (10, 8, 3))
    Path(path, "c/4/0/0").write_bytes(b"damaged")
    report = pack(path, axes="STC", window=8, normalize=normalize, on_error="skip")
    assert {item.id for item in report.skipped} == {f"{path}#{index}" for index in range(40, 50)}
    rest = np.delete(values, range(40, 50), 0).astype(np.float64)
    np.testing.assert_allclose(
        load()["x"], (rest - rest.mean((0, 1))) / rest.std((0, 1)) if normalize else rest, atol=1e-6
    )


def test_allowing_skips_changes_no_byte_of_a_sound_job():
    job = {"paths": save("npy", numbers(3000, 8, 3) / 7), "axes": "STC", "window": 8, "normalize": "zscore"}
    pack(out="strict", **job)
    pack(out="lenient", on_error="skip", **job)
    assert contents("strict") == contents("lenient")
