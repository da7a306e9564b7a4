import random
import subprocess
import sys
import tracemalloc
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from collate_core import sources
from collate_core.sources.discovery import locate
from collate_core.sources.tables import blocks, rising
from collate_core.spec.errors import CollateError, DataError, UsageError
from collate_core.spec.sequences import Reading

VALUES = np.random.default_rng(0).normal(size=(120, 3)).round(6)
TIMES = [datetime(2023, 12, 20) + timedelta(hours=7 * step) for step in range(len(VALUES))]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 500)


def table(dates="%Y-%m-%d %H:%M:%S"):
    frame = pd.DataFrame(VALUES, columns=list("abc"))
    if dates:
        frame.insert(0, "date", [time.strftime(dates) for time in TIMES])
    return frame


def csv(dates="%Y-%m-%d %H:%M:%S", **how):
    return table(dates).to_csv(**{"index": False} | how)


def with_line(text, number, line):
    lines = text.splitlines(keepends=True)
    return "".join([*lines[: number - 1], line, "\n", *lines[number - 1 :]])


def load(path, **reading):
    [source] = sources.probe(locate(str(path)), Reading(**reading))
    out = np.empty((source.steps, *source.shape), source.dtype)
    sources.open_array(source).read(0, out)
    return source, out


def read(text, **reading):
    Path("t.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return load("t.csv", **reading)


SPELLINGS = {
    "clean": csv(),
    "no dates": csv(None),
    "byte-order mark": "\ufeff" + csv(None),
    "CRLF": csv(lineterminator="\r\n"),
    "CR": csv(lineterminator="\r"),
    "CRCRLF": csv(lineterminator="\n").replace("\n", "\r\r\n"),
    "no last line end": csv().rstrip(),
    "tabs": csv(sep="\t"),
    "spaces": csv(None, sep=" ").replace(" ", "  "),
    "decimal commas": csv(sep=";", decimal=","),
    "quoted decimal commas": csv(decimal=","),
    "all quoted": csv(quoting=1),
    "spaces after commas": csv(quoting=1).replace(",", ", "),
    "last separator": csv().replace("\n", ",\n"),
    "index": csv(None, index=True),
    "index read back": "Unnamed: 0" + csv(index=True),
    "title": "Readings\n\nStation,7\nExported,2024-05-01\n\n" + csv(),
    "padded title": "Readings,,,\n,,,\n" + csv(),
    "comments": "# note, and more\n" * 80 + csv(None),
    "numpy header": "# " + csv(None),
    "sep line": "sep=;\n" + csv(sep=";"),
    "groups": ",in,in,out\n" + csv(),
    "units": with_line(csv(), 2, "UTC,m,kg,s"),
    "empty rows": with_line(with_line(with_line(csv(), 90, ",,,"), 40, "  "), 2, "") + ",,,\n\n" * 300,
    "text": table().assign(note=['5" disk', "two\nlines, too", ""] * 40).to_csv(index=False),
    "bare quote": csv().replace("\n", ',5" disk\n'),
    "late text": table().assign(note=[""] * 100 + ["rain"] * 20).to_csv(index=False),
    "date last": table()[["a", "b", "c", "date"]].to_csv(index=False),
    "date and time": csv("%d/%m/%Y,%H:%M").replace('"', "").replace("date", "date,time"),
    "unix time": table().assign(date=1_700_000_000 * 10**9 + np.arange(120)).to_csv(index=False),
    **{
        dates: csv(dates)
        for dates in (
            "%d/%m/%Y %H:%M",
            "%m/%d/%y %I:%M %p",
            "%d.%m.%Y %H:%M",
            "%b %d, %Y %H:%M",
            "%Y-%m-%dT%H:%M:%S+01:00",
        )
    },
}


@pytest.mark.parametrize("text", SPELLINGS.values(), ids=SPELLINGS)
def test_every_spelling_gives_the_clean_values(text):
    source, values = read(text)
    assert (source.axes, source.channels, source.dtype) == ("C", ("a", "b", "c"), "float64")
    np.testing.assert_array_equal(values, VALUES)


@pytest.mark.parametrize(
    "text",
    [
        csv(header=False),
        csv(None, header=False, sep=";", decimal=","),
        "Readings,,\n,,\n" + csv(None, header=False),
        pd.DataFrame(VALUES).to_csv(),
        pd.DataFrame(VALUES).to_csv(index=False),
        table().set_axis(["date", "0", "1", "OT"], axis=1).to_csv(index=False),
    ],
    ids=["dated", "decimal commas", "title", "index", "pandas", "numbered"],
)
def test_no_row_is_lost_or_gained_without_a_header_of_words(text):
    np.testing.assert_array_equal(read(text)[1], VALUES)


@pytest.mark.parametrize(
    "text, values",
    [
        ("0,1,2\n3,4,5\n6,7,8\n", [[0, 1, 2], [3, 4, 5], [6, 7, 8]]),
        ("7\n", [[7]]),
        ('x\n1\n""\n3\n', [[1], [np.nan], [3]]),
        ("a,b\n,\n1,NA\n,\n,4\n,\n", [[np.nan] * 2, [1, np.nan], [np.nan] * 2, [np.nan, 4]]),
        ("a\tb\n1\t2\n\t\n3\t4\n", [[1, 2], [np.nan] * 2, [3, 4]]),
        ("a,b\n" + "1,\n" * 99 + "1,2\n", [[1, np.nan]] * 99 + [[1, 2]]),
        ("a;b\n" + "1;2\n" * 199 + "1;2,5\n", [[1, 2]] * 199 + [[1, 2.5]]),
        ("date,a\n2024-10-27T02:30+02:00,1\n2024-10-27T02:10+01:00,2\n", [[1], [2]]),
        ("Month,a\n1949-12,1\n1950-01,2\n", [[1], [2]]),
    ],
    ids=[
        "counting",
        "one value",
        "one column",
        "empty cells",
        "bare tabs",
        "late values",
        "late comma",
        "summer time",
        "months",
    ],
)
def test_small_tables_give_the_values_written(text, values):
    np.testing.assert_array_equal(read(text)[1], values)


FAULTS = {
    "line 100 has 'oops' in the column b": with_line(csv(None), 100, "1,oops,3"),
    "line 2 has 'ERR' in the column a": with_line(csv(None), 2, "ERR,ERR,ERR"),
    "line 102 has '12 %' in the column c": with_line(with_line(csv(None), 101, "1,2,12 %"), 5, ""),
    r"line 2 has '\?' in the column b": "a,b\n" + "1,?\n" * 60 + "1,2\n",
    r"line 2 has '\$5' in the column b": "a,b\n1,$5\n2,$6\n3,$7\n",
    "line 1 is neither": "1.5,#DIV/0!,3\n" + csv(None, header=False),
    "line 1 is neither .* 2 columns": "x\n1,5\n2,5\n3,5\n",
    "line 1 could be a header": "773869,767541,767542\n" + csv(None, header=False),
    "line 2 has '1,234'.*thousands": 'a,b\n1,"1,234"\n2,"2,345"\n',
    "line 3 has '1.462'.*thousands": "a;b\n1;731\n2;1.462\n",
    "line 70 has 4 cells": with_line(csv(None), 70, "1,2,3,4"),
    "line 122 has 2 cells": csv() + "2030-01-01,1",
    "line 60 has a quote": with_line(csv(None), 60, '1,"2,3'),
    "line 122 starts with 'Total'": table(None).assign(name="x")[["name", "a"]].to_csv(index=False) + "Total,9\n",
    "line 122 has 'Total' in the date column": csv() + "Total,1,2,3\n",
    "line 2 has '2023-02-30' in the date column": with_line(csv(), 2, "2023-02-30,1,2,3"),
    "line 80 has nothing in the date column": with_line(csv(), 80, ",1,2,3"),
    "line 3: the date column date must increase": table("%d %b %Y %H:%M")[::-1].to_csv(index=False),
    "no rows of data": "date,a,b\n",
    "no numeric columns": "path,label\na.mp4,cat\nb.mp4,dog\n",
    "not UTF-8": csv().encode("utf-16"),
    "line 122 is longer than the limit of 16 MiB": csv() + "1" * (17 << 20),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_bad_table_names_its_fault(cause):
    with pytest.raises(DataError, match=f"t.csv.*{cause}"):
        read(FAULTS[cause])


def test_a_repeated_date_is_found_on_any_line():
    lines = csv().splitlines()
    for number in range(2, 40):
        with pytest.raises(DataError, match=f"line {number + 1}: the date column date must increase"):
            read(with_line(csv(), number, lines[number - 1]))


CLOCKS = [
    "%d.%m.%Y %H:%M:%S",
    "%-m/%-d/%Y %-H:%M",
    "%m/%d/%y %I:%M %p",
    "%-d/%-m/%Y,%H:%M:%S",
    "%Y-%m-%dT%H:%M:%S.%f+01:00",
    "%s",
    "%Y-%m-%d %H:%M:%S EST",
    "%a %b %e %H:%M:%S %Y",
    "%H:%M:%S %d/%m/%Y",
    "%d/%m/%Y,%H.%M.%S",
    "%d/%m/%Y,%H%M",
]


def close_dates(spelling):
    times = [datetime(2024, 1, 31, 20) + timedelta(minutes=13 * step) for step in range(100)]
    header = "a,date,time" if "," in spelling else "a,date"
    return [header, *(f"1.5,{time.strftime(spelling)}" for time in times)]


@pytest.mark.parametrize("spelling", CLOCKS)
def test_a_date_out_of_order_is_found_among_close_dates(spelling):
    lines = close_dates(spelling)
    assert read("\n".join(lines))[0].steps == 100
    for number in range(3, 40):
        with pytest.raises(DataError, match=f"line {number + 1}: the date column date must increase"):
            read(with_line("\n".join(lines), number + 1, lines[number - 1 - number % 2]))


@pytest.mark.parametrize("spelling", CLOCKS)
def test_passing_over_dates_that_plainly_rise_changes_no_verdict(spelling, monkeypatch):
    def verdict(text):
        try:
            return read(text)[0].steps
        except DataError as error:
            return error.message

    rng, clean = random.Random(0), "\n".join(close_dates(spelling))
    places = rng.sample(range(300, len(clean)), 60)
    texts = [clean[:at] + rng.choice("0011223456789: .-P") + clean[at + 1 :] for at in places]
    quick = list(map(verdict, texts))
    for name in ("_rising_numbers", "_rising_clocks"):
        monkeypatch.setattr(rising, name, lambda *_: None)
    assert quick == list(map(verdict, texts))


@pytest.mark.parametrize(
    "clocks",
    [
        ["01:10 AM", "11:10 AM", "12:10 AM", "12:20 AM"],
        ["10:00", "10:75", "11:00", "11:30"],
        ["09:00+01:00", "10:00+01:00", "10:00+02:00", "12:00+02:00"],
    ],
)
def test_times_are_ordered_by_their_meaning_and_not_by_their_digits(clocks):
    with pytest.raises(DataError, match="line 4: the date column date must increase"):
        read("a,date\n" + "".join(f"1.5,1/2/2024 {clock}\n" for clock in clocks))


@pytest.mark.parametrize(
    "rows",
    [
        ["date,a", "2024-11-03 01:30 EDT,1", "2024-11-03 01:00 EST,2"],
        ["date,a", "12/2020,1", "01/2021,2"],
        ["Date,Time,a", "10/03/2004,18.01.00,1", "10/03/2004,18.02.00,2"],
        ["Date,Hour,a", "2024-01-01,9,1", "2024-01-01,10,2", "2024-01-02,0,3"],
    ],
    ids=["summer time", "months", "dotted", "hours"],
)
def test_rarer_dates_are_read_in_order_and_refused_in_reverse(rows):
    assert read("\n".join(rows))[0].steps == len(rows) - 1
    with pytest.raises(DataError, match="must increase"):
        read("\n".join([rows[0], *rows[:0:-1]]))


def test_dates_of_an_unknown_form_are_said_to_be_unchecked():
    assert "its order was not checked" in read("date,a\nweek two,1.5\nweek one,2.5\n")[0].notes[-1]


def test_columns_left_out_are_named_and_a_key_chooses_others():
    text = table().assign(site="x").to_csv(index=False)
    assert read(text)[0].notes == ("columns that are not channels: date, site",)
    source, values = read(text, key="C, a")
    assert source.channels == ("c", "a")
    np.testing.assert_array_equal(values, VALUES[:, [2, 0]])
    for key, cause in [("d", "its columns are date, a, b, c, site"), ("site", "does not hold numbers")]:
        with pytest.raises(UsageError, match=cause):
            read(text, key=key)


def test_axes_rename_or_unflatten_a_row():
    assert read(csv(), axes="T(N,C:1)")[1].shape == (120, 3, 1)
    np.testing.assert_array_equal(read(csv(), axes="T", key="b")[1], VALUES[:, 1])
    with pytest.raises(UsageError, match="rows are its steps"):
        read(csv(), axes="CT")


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_any_range_reads_the_same_values(name):
    Path("t.csv").write_text(SPELLINGS["empty rows"])
    table().to_parquet("t.parquet", row_group_size=17)
    source, rng = load(name)[0], random.Random(0)
    assert len(source.cuts) > 5
    for _ in range(20):
        reader, bounds = sources.open_array(source), sorted(rng.sample(range(121), 6))
        for start, stop in zip(bounds[::2], bounds[1::2], strict=True):
            out = np.empty((stop - start, 3))
            reader.read(start, out)
            np.testing.assert_array_equal(out, VALUES[start:stop])


def test_memory_does_not_follow_the_size_of_a_file(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1 << 16)
    Path("t.csv").write_text("a,b\n" + "1.2345678,2.3456789\n" * 500_000)
    tracemalloc.start()
    [source] = sources.probe(locate("t.csv"), Reading())
    reader, out, most = sources.open_array(source), np.empty((5000, 2)), 0
    for start in range(0, source.steps, len(out)):
        reader.read(start, out)
        most = max(most, pa.total_allocated_bytes())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak + most < 2_000_000


def test_random_tables_give_values_or_an_error_of_ours():
    rng, outcomes = random.Random(3), set()
    words = [
        *',,,;\t \n\n\r"#.-:`é²\x1a',
        "1",
        "2.5",
        "0",
        "a",
        "date",
        "NA",
        "1e999",
        "2024-01-02",
        "12:30",
        "9" * 5000,
    ]
    for _ in range(1200):
        text = rng.choice(["", "a,b\n1,2\n", "date;a\n2024-01-01;1\n", csv(None)[:700], "date,a\n5,1.5\n"])
        cut = rng.choice([len(text), rng.randint(0, len(text))])
        try:
            outcomes.add(read(text[:cut] + "".join(rng.choices(words, k=rng.randint(1, 10))) + text[cut:])[1].ndim)
        except CollateError:
            outcomes.add("error")
    assert outcomes == {2, "error"}


def test_etth1_is_what_numpy_reads(corpus, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1 << 18)
    path = corpus / "arrays/ETTh1.csv"
    np.testing.assert_array_equal(load(path)[1], np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(1, 8)))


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
        ([1.5, None], pa.float16(), "float16", [[1.5], [np.nan]]),
        ([[1, 2], [3, None]], pa.list_(pa.int32()), "float64", [[1, 2], [3, np.nan]]),
        ([[1, 2], [3, 4]], pa.list_(pa.float32(), 2), "float32", [[1, 2], [3, 4]]),
    ],
)
def test_a_key_reads_any_parquet_column_of_numbers(cells, type, dtype, values):
    pq.write_table(pa.table({"obs.state": pa.array(cells, type)}), "t.parquet")
    source, out = load("t.parquet", key="obs.state")
    assert source.dtype == dtype
    np.testing.assert_array_equal(out, values)


@pytest.mark.parametrize("dates", [TIMES, [str(time) for time in TIMES], [time.timestamp() for time in TIMES]])
def test_parquet_dates_must_increase(dates):
    for row in (1, 50, 119):
        pq.write_table(pa.table({"date": [*dates[:row], dates[0], *dates[row:]], "a": range(121)}), "t.parquet")
        with pytest.raises(DataError, match=f"row {row}: the date column date must increase"):
            load("t.parquet")


def test_cut_or_ragged_parquet_is_bad_data():
    pq.write_table(pa.table({"v": [[1.0, 2.0], [3.0], [4.0, 5.0, 6.0]]}), "t.parquet")
    with pytest.raises(DataError, match="row 1 has 1 values in the column v"):
        load("t.parquet", key="v")
    Path("t.parquet").write_bytes(Path("t.parquet").read_bytes()[:-20])
    with pytest.raises(DataError, match=r"t\.parquet is damaged"):
        load("t.parquet")


def test_reading_tables_does_not_import_pandas():
    Path("t.csv").write_text(SPELLINGS["date last"])
    table().assign(date=TIMES, site="x").to_parquet("t.parquet")
    script = """
import sys, numpy
from collate_core import sources
from collate_core.sources.discovery import locate
from collate_core.spec.sequences import Reading
for name in ("t.csv", "t.parquet"):
    sources.open_array(*sources.probe(locate(name), Reading())).read(0, numpy.empty((120, 3)))
print("pandas" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


@pytest.mark.parametrize("note", ['he said "a,b"\nok', "one\ntwo\n\nthree"])
def test_the_last_cell_of_a_file_may_be_quoted_and_hold_line_ends(note):
    table(dates=None).assign(note=note).to_csv("a.csv", index=False)
    np.testing.assert_array_equal(load("a.csv")[1], VALUES)


def test_a_named_txt_file_is_a_table():
    np.savetxt("a.txt", VALUES)
    np.testing.assert_array_equal(load("a.txt")[1], VALUES)


def test_a_time_of_day_may_be_written_with_dots():
    frame = table("%d/%m/%Y").assign(time=[time.strftime("%H.%M.%S") for time in TIMES])
    frame.to_csv("a.csv", sep=";", decimal=",", index=False)
    np.testing.assert_array_equal(load("a.csv")[1], VALUES)
    frame.iloc[[0, 2, 1]].to_csv("b.csv", sep=";", decimal=",", index=False)
    with pytest.raises(DataError, match="line 4: the date column date must increase"):
        load("b.csv")


def test_no_unnamed_level_of_a_pandas_index_is_a_channel():
    table(dates=None).set_index([[7] * len(VALUES), list(range(len(VALUES)))]).to_csv("a.csv")
    np.testing.assert_array_equal(load("a.csv")[1], VALUES)
