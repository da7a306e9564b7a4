"""Text tables as people save them."""

import random
import subprocess
import sys
import tracemalloc
from csv import field_size_limit
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from collate_core import pack, sources
from collate_core.sources.discovery import locate
from collate_core.sources.tables import blocks
from collate_core.spec.errors import CollateError, DataError, UsageError
from collate_core.spec.sequences import Reading
from table_files import TIMES, VALUES, csv, load, read, table, with_line
from table_files import small_blocks as small_blocks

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
    "semicolons end the rows": csv().replace("\n", ";\n"),
    "a long title with commas": "".join(f"# v{n}: a, b, c, d, e, f\n" for n in range(200)) + "# " + csv(None),
    "a bare comment below the header": "# " + csv(None).replace("\n", "\n# \n", 1),
    "names and values above the header": "Source,Id,Lat,Lon,Zone\nNSRDB,1,39.7,-105.1,-7\n"
    + csv().replace("\n", ",\n"),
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
    "text, values",
    [
        ("0,1,2\n3,4,5\n6,7,8\n", [[0, 1, 2], [3, 4, 5], [6, 7, 8]]),
        ("7\n", [[7]]),
        ("# sensor\n# in volts\n1\n2\n", [[1], [2]]),
        ("x\n\n1\n2\n", [[1], [2]]),
        ('x\n1\n""\n3\n', [[1], [np.nan], [3]]),
        ("a,b\n,\n1,NA\n,\n,4\n,\n", [[np.nan] * 2, [1, np.nan], [np.nan] * 2, [np.nan, 4]]),
        ("a\tb\n1\t2\n\t\n3\t4\n", [[1, 2], [np.nan] * 2, [3, 4]]),
        ("a,b\n" + "1,\n" * 99 + "1,2\n", [[1, np.nan]] * 99 + [[1, 2]]),
        ("a;b\n" + "1;2\n" * 199 + "1;2,5\n", [[1, 2]] * 199 + [[1, 2.5]]),
        ("date,a\n2024-10-27T02:30+02:00,1\n2024-10-27T02:10+01:00,2\n", [[1], [2]]),
        ("Month,a\n1949-12,1\n1950-01,2\n", [[1], [2]]),
        ("2024-01-01,7,8,9\n2024-01-02,.5,.5,.5\n", [[7, 8, 9], [0.5] * 3]),
    ],
    ids=[
        "counting",
        "one value",
        "comments",
        "a line below the header",
        "one column",
        "empty cells",
        "bare tabs",
        "late values",
        "late comma",
        "summer time",
        "months",
        "dated first row",
    ],
)
def test_small_tables_give_the_values_written(text, values):
    np.testing.assert_array_equal(read(text)[1], values)


@pytest.mark.parametrize("header", [["v"], [], ["", ""]], ids=["header", "none", "empty lines"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_an_empty_line_in_a_lone_column_is_a_missing_value(header, end, monkeypatch):
    values = VALUES[:, :1].copy()
    values[[1, 3, 4, 100]] = np.nan
    lines = ["" if np.isnan(value) else str(value) for value in values[:, 0]]
    for size in range(100, 112):  # some block ends between a CR and its LF
        monkeypatch.setattr(blocks, "BLOCK_BYTES", size)
        np.testing.assert_array_equal(read(end.join([*header, *lines, "", "", ""]))[1], values)


@pytest.mark.parametrize("header", [["v"], []])
@pytest.mark.parametrize("end", ["\n\n", "\r\r\n"])
def test_a_lone_column_may_be_double_spaced_if_it_is_so_throughout(header, end):
    lines = [*header, *map(str, VALUES[:, 0])]
    np.testing.assert_array_equal(read(end.join(lines) + end)[1], VALUES[:, :1])
    with pytest.raises(DataError, match="line 203 breaks the double spacing"):
        read(end.join([*lines[:100], "", *lines[100:]]))
    with pytest.raises(DataError, match="line 200 breaks the double spacing"):
        read(end.join(lines[:100]) + "\n" + end.join(lines[100:]))


def test_text_in_another_encoding_keeps_its_odd_bytes_apart():
    source, values = read("place,T (°C),T (ºC)\nKöln,1.5,2\nKöln,2.5,3\n".encode("cp1252"))
    assert source.channels == (r"T (\xb0C)", r"T (\xbaC)") and values.tolist() == [[1.5, 2], [2.5, 3]]


@pytest.mark.parametrize("name", ["t.csv.gz", "t.TSV.bz2", "t.txt.xz"])
def test_a_compressed_table_is_read_and_a_cut_one_is_named(name):
    table().to_csv(name, index=False)
    np.testing.assert_array_equal(load(name)[1], VALUES)
    Path(name).write_bytes(Path(name).read_bytes()[:-20])
    with pytest.raises(DataError, match="is damaged"):
        load(name)


@pytest.mark.parametrize("word", ["?", "no data"])
def test_a_word_may_stand_for_missing_values(word):
    values = read("a,b\n" + f"1,{word}\n" * 99 + "2,3\n", missing_text=word)[1]
    np.testing.assert_array_equal(values, [[1, np.nan]] * 99 + [[2, 3]])


def test_the_limit_of_the_csv_module_is_left_as_it_was():
    read(csv())
    assert field_size_limit() == 131072


FAULTS = {
    "line 100 has 'oops' in the column b": with_line(csv(None), 100, "1,oops,3"),
    "line 2 has 'ERR' in the column a": with_line(csv(None), 2, "ERR,ERR,ERR"),
    "line 102 has '12 %' in the column c": with_line(with_line(csv(None), 101, "1,2,12 %"), 5, ""),
    r"line 2 has '\?' in the column b": "a,b\n" + "1,?\n" * 60 + "1,2\n",
    r"line 2 has '\$5' in the column b": "a,b\n1,$5\n2,$6\n3,$7\n",
    "line 1 has '1.5-' in the column 0": "1.5-,2.5-,3.5-\n" + csv(None, header=False),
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
    "no rows of data": "date,a,b\n",
    "no numeric columns": "path,label\na.mp4,cat\nb.mp4,dog\n",
    "not UTF-8": csv().encode("utf-16"),
    "line 122 is longer than the limit of 16 MiB": csv() + "1" * (17 << 20),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_bad_table_names_its_fault(cause):
    with pytest.raises(DataError, match=f"t.csv.*{cause}"):
        read(FAULTS[cause])


@pytest.mark.parametrize("spelling", ["{}.25-", "1.{:03},25-", "$-{}", "({}.5)"])
def test_numbers_in_a_spelling_that_is_not_read_are_an_error_and_no_text(spelling):
    text = table().assign(d=[spelling.format(row) for row in range(120)]).to_csv(index=False)
    with pytest.raises(DataError, match=r"line 2 has .* in the column d, which is not a plain number"):
        read(text)
    np.testing.assert_array_equal(read(text, key="a,b,c")[1], VALUES)


@pytest.mark.parametrize(
    "spelling", ["v1.{}", "{}.5.png", "{}a", "10.100.100.{}", "1.5T", "run {}.5", "{}-7", "1.{}-beta", "{}-"]
)
def test_names_with_digits_are_text(spelling):
    text = table().assign(d=[spelling.format(row) for row in range(120)]).to_csv(index=False)
    np.testing.assert_array_equal(read(text)[1], VALUES)


def test_columns_left_out_are_named_and_a_key_chooses_others():
    text = table().assign(site="x").to_csv(index=False)
    assert read(text)[0].notes == ("columns that are not channels: date, site",)
    source, values = read(text, key="C, a")
    assert source.channels == ("c", "a")
    np.testing.assert_array_equal(values, VALUES[:, [2, 0]])
    for key, cause in [("d", "its columns are date, a, b, c, site"), ("a,site", "does not hold numbers")]:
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
    source = sources.probe(locate("t.csv"), Reading())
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


def test_reading_tables_does_not_import_pandas():
    Path("t.csv").write_text(SPELLINGS["date last"])
    table().assign(date=TIMES, site="x").to_parquet("t.parquet")
    script = """
import sys, numpy
from collate_core import sources
from collate_core.sources.discovery import locate
from collate_core.spec.sequences import Reading
for name in ("t.csv", "t.parquet"):
    sources.open_array(sources.probe(locate(name), Reading())).read(0, numpy.empty((120, 3)))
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


def test_no_unnamed_level_of_a_pandas_index_is_a_channel():
    table(dates=None).set_index([[7] * len(VALUES), list(range(len(VALUES)))]).to_csv("a.csv")
    np.testing.assert_array_equal(load("a.csv")[1], VALUES)


@pytest.mark.parametrize("header", ["", "a b\tc\n"])
@pytest.mark.parametrize(("row", "decimal"), [("{} {} {}", ","), ("{}\t {}  {}", "."), ("{} {}\t{}", ",")])
def test_spaces_separate_numbers_beside_decimal_commas_and_tabs(header, row, decimal):
    text = "".join(row.format(*values).replace(".", decimal) + "\n" for values in VALUES)
    np.testing.assert_array_equal(read(header + text)[1], VALUES)


@pytest.mark.parametrize("row", ["2024-01-{:02} {}", "202401{:02} 1200,{}", "{1} day{0}x 2024-01-{0:02}"])
def test_a_date_and_one_number_make_a_row(row):
    source, values = read("\n".join(row.format(day, day + 40) for day in range(1, 30)))
    assert source.clock and values.ravel().tolist() == list(range(41, 70))


@pytest.mark.parametrize("flags", [{"missing_value": "-999,-99"}, {"mean": "Mean.npy", "std": 1}])
def test_a_list_is_no_missing_value_and_a_file_is_no_mean(flags):
    Path("t.csv").write_text(csv())
    with pytest.raises(UsageError, match=r"one finite number|not a file"):
        pack("t.csv", window=2, **flags)


@pytest.mark.parametrize(
    "text, values",
    [
        ("1,5\n2\n3,05\n", [[1.5], [2], [3.05]]),
        ("x\n1,5\n-0,5\n", [[1.5], [-0.5]]),
        ("1,5\n2,25\n", [[1, 5], [2, 25]]),
        ("2020,09\n2020,10\n", [[2020, 9], [2020, 10]]),
        ("a,b\n1,5\n-0,5\n", [[1, 5], [0, 5]]),
        (",77,31\n77,1,0.5\n31,0.5,1\n", [[1, 0.5], [0.5, 1]]),
    ],
)
def test_decimal_commas_and_numeric_ids_are_taken_only_where_the_rows_tell(text, values):
    assert read(text)[1].tolist() == values
