"""Parquet tables."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import command
from collate_core import CollateError, UsageError, pack, scan
from collate_core.spec.errors import DataError
from table_files import TIMES, VALUES, load, table
from table_files import small_blocks as small_blocks


def test_parquet_keeps_its_types_and_leaves_out_dates_and_the_index():
    frame = table(None).astype("float32").assign(when=pd.DatetimeIndex(TIMES, tz="Europe/Oslo"), site="x")
    frame.set_axis(np.arange(120) ** 2).to_parquet("a:b.parquet")
    source, values = load("a:b.parquet")
    assert (source.channels, source.dtype) == (("a", "b", "c"), "float32")
    np.testing.assert_array_equal(values, VALUES.astype("float32"))


@pytest.mark.parametrize(
    "cells, type, dtype, values",
    [
        ([1, 2**60 + 1], pa.int64(), "int64", [[1], [2**60 + 1]]),
        ([1, None], pa.int8(), "float64", [[1], [np.nan]]),
        ([True, False], pa.bool_(), "bool", [[True], [False]]),
        ([np.float16(1.5), None], pa.float16(), "float16", [[1.5], [np.nan]]),
        ([[1, 2], [3, None]], pa.list_(pa.int32()), "float64", [[1, 2], [3, np.nan]]),
        ([[1, 2], [3, 4]], pa.list_(pa.float32(), 2), "float32", [[1, 2], [3, 4]]),
    ],
)
def test_a_key_reads_any_parquet_column_of_numbers(cells, type, dtype, values):
    pq.write_table(pa.table({"obs.state": pa.array(cells, type)}), "t.parquet")
    source, out = load("t.parquet", key="obs.state")
    assert source.dtype == dtype
    np.testing.assert_array_equal(out, values)


def test_cut_or_ragged_parquet_is_bad_data():
    pq.write_table(pa.table({"v": [[1.0, 2.0], [3.0], [4.0, 5.0, 6.0]]}), "t.parquet")
    with pytest.raises(DataError, match="row 1 has 1 values in the column v"):
        load("t.parquet", key="v")
    Path("t.parquet").write_bytes(Path("t.parquet").read_bytes()[:-20])
    with pytest.raises(DataError, match=r"t\.parquet is damaged"):
        load("t.parquet")


@pytest.mark.parametrize("statistics", [True, False])
def test_columns_of_mixed_types_keep_the_order_of_the_key(statistics):
    columns = {"a": [1, 2, 3], "b": [4, 5, None], "v": [[6, 7]] * 3, "c": pa.array([8, 9, 10], pa.int8())}
    pq.write_table(pa.table(columns), "t.parquet", row_group_size=2, write_statistics=statistics)
    expected = [[4, 1, 8, 6, 7, 1], [5, 2, 9, 6, 7, 2], [np.nan, 3, 10, 6, 7, 3]]
    np.testing.assert_array_equal(load("t.parquet", key="b,a,c,v,a")[1], expected)
    assert load("t.parquet", key="a,c,v")[0].dtype == "int64"


@pytest.mark.parametrize("axes", ["SCT", "STC"])
def test_lists_of_lists_are_series_with_channels(axes):
    series = [np.arange(2.0 * length).reshape(length, 2) + 100 * length for length in (3, 5)]
    target = [(each.T if axes == "SCT" else each).tolist() for each in series]
    pq.write_table(pa.table({"item_id": ["a", "b"], "target": target}), "a.parquet")
    pack("a.parquet", axes=axes, window=1, jobs=1)
    assert np.array_equal(command.load()["x"][:, 0], np.concatenate(series))
    for wrong in {"ST", "SCT", "STC"} - {axes}:
        with pytest.raises(UsageError, match=f"do not fit --axes {wrong}"):
            scan("a.parquet", axes=wrong, jobs=1)


def test_lists_of_lists_in_a_step_are_flattened():
    poses = np.arange(24).reshape(4, 2, 3)
    pq.write_table(pa.table({"pose": poses.tolist()}), "a.parquet", row_group_size=3)
    pack("a.parquet", key="pose", axes="T(N,C:3)", window=4, jobs=1)
    assert np.array_equal(command.load()["x"][0], poses)


def test_what_parquet_cannot_be_is_said():
    pq.write_table(pa.table({"start": ["2024-01-01"], "target": [[1.0, 2.0]]}), "a.parquet")
    with pytest.raises(UsageError, match="need a date for each step"):
        scan("a.parquet", axes="ST", time="start", jobs=1)
    with pytest.raises(CollateError, match="but a list is text"):
        scan(list="a.parquet", jobs=1)


def test_numbers_saved_as_text_are_numbers_when_named():
    cells = ["1.5", None, "", "-1e3"] * 20 + ["?"]
    pd.DataFrame({"a": cells, "b": 2, "code": "007", "kind": pd.Categorical(["1"] * 81)}).to_parquet("t.parquet")
    values = load("t.parquet", key="a,b", missing_text="?")[1]
    np.testing.assert_array_equal(values.T, [pd.to_numeric(cells, errors="coerce"), [2] * 81])
    with pytest.raises(DataError, match=r"row 80 has '\?' in the column a"):
        load("t.parquet", key="a")
    assert load("t.parquet")[0].channels == ("b",)
    assert [load("t.parquet", key=key)[0].classes for key in ("code", "kind")] == [("007",), ("1",)]
