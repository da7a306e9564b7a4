"""The cells and numbers of delimited text, against Python's own `csv` and `float`."""

import csv
import io
import random
from decimal import Decimal, localcontext
from pathlib import Path

import numpy as np
import pytest

from collate_core.sources.tables import blocks
from collate_core.sources.tables.blocks import Dialect
from collate_core.sources.tables.inflating import TextFile
from collate_core.sources.tables.parsing import parse
from collate_core.spec.errors import DataError
from collate_core.spec.sequences import Location


def blocks_of(text, separator=",", blank=None, width=3):
    Path("a.csv").write_bytes(data := text.encode())
    file = TextFile(Location("table", "a.csv", len(data), "0"))
    try:
        return list(blocks.read_blocks(file, 0, len(data), Dialect(separator, ".", width, blank=blank)))
    finally:
        file.close()


def numbers(cells, decimal=".", columns=(0,)):
    dialect = Dialect(";", decimal, 1)
    found = blocks_of("\n".join(cells), ";")
    return np.concatenate([parse(block, dialect, columns, (), ["v"] * len(columns))[0] for block in found])


def near_halfway(value, digits):
    with localcontext(prec=digits):
        return str((Decimal(value) + Decimal(np.nextafter(value, np.inf))) / 2)


@pytest.mark.parametrize("decimal", ".,")
def test_every_number_becomes_the_nearest_float(decimal):
    draw = np.random.default_rng(0)
    values = (draw.normal(size=8000) * 10.0 ** draw.integers(-26, 26, 8000)).tolist()
    cells = [format(value, form) for value in values for form in ("", ".18e", "+.3f", ".17g", ".6E", ".0f", ".20f")]
    cells += [near_halfway(value, digits) for value in values for digits in (17, 18, 19, 40)]
    cells += [f"{2**53 + n}{tail}" for n in range(-3, 9) for tail in ("", ".0", "0e-1", ".5")]
    cells += ["-0", "-0.0", "5.", ".5", "007", "1e0", "1e22", "1e23", "4.9e-324", "1e400", "-inf", "0e99", "1e-000003"]
    found = numbers([cell.replace(".", decimal) for cell in cells], decimal)[:, 0]
    np.testing.assert_array_equal(found.view(np.int64), np.array([float(cell) for cell in cells]).view(np.int64))


@pytest.mark.parametrize(
    "cell", ["-", ".", "1e", "1e+", "e5", "1.2.3", "1 2", "--1", "0x10", "1_000", '1"', "1,5", "1f"]
)
def test_what_is_nearly_a_number_is_refused(cell):
    with pytest.raises(DataError, match=r"a\.csv line 2 has"):
        numbers(["1", cell, "3"])


def test_a_column_of_long_cells_may_be_asked_for_many_times():
    np.testing.assert_array_equal(numbers(["1e300", "NA"] * 500, columns=(0,) * 9), [[1e300] * 9, [np.nan] * 9] * 500)


@pytest.mark.parametrize("seed", range(30))
def test_cells_are_those_that_the_csv_module_wrote(seed, monkeypatch):
    draw = random.Random(seed)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", draw.choice([7, 64, 65, 1000]))
    separator, end = draw.choice(",;\t|"), draw.choice(["\n", "\r\n", "\r"])

    def cell():
        inside = draw.choices(["a", "é", " ", '"', separator, end, "1" * 40], k=draw.randrange(6))
        return draw.choice(["", "".join(inside).strip()])

    rows = [[cell() for _ in range(draw.randint(2, 5))] for _ in range(200)]
    quoting, text = draw.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]), io.StringIO(newline="")
    csv.writer(text, delimiter=separator, lineterminator=end, quoting=quoting).writerows(rows)
    found = [
        block.texts(np.array([row]), np.arange(block.widths[row])).to_pylist()
        for block in blocks_of(text.getvalue().removesuffix(draw.choice([end, ""])), separator)
        for row in range(block.rows)
    ]
    assert found == rows


def test_aligned_columns_are_cut_at_runs_of_spaces():
    (block,) = blocks_of('  1   "a b"  2.5  \r\n\r\n10 c 3\n   \n 7  d  8 ', " ", "")
    assert [block.cells(row) for row in range(block.rows)] == [["1", "a b", "2.5"], ["10", "c", "3"], ["7", "d", "8"]]


def test_two_spaces_hold_an_empty_cell_where_no_row_is_aligned():
    (block,) = blocks_of("1 2 3\n4  6\n 8 9\n1 2 ", " ", "")
    assert [",".join(block.cells(row)) for row in range(block.rows)] == ["1,2,3", "4,,6", ",8,9", "1,2,"]


@pytest.mark.parametrize("space", ["", " "])
def test_a_quote_that_was_left_open_swallows_no_rows(space):
    with pytest.raises(DataError, match="line 2 has a quote that does not end"):
        blocks_of(f'1,a\n2,{space}"b\n3,c\n4,5" disk\n5,e\n')
