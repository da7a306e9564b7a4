"""Which row of a text table is its header, if any."""

import numpy as np
import pandas as pd
import pytest

from collate_core.spec.errors import DataError
from table_files import TIMES, VALUES, csv, load, read, table, with_line
from table_files import small_blocks as small_blocks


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


def under(names, values=VALUES, **how):
    return pd.DataFrame(values, columns=names).to_csv(**{"index": False} | how)


WAVES = [400.5, 401.0, 401.5]
WIDE = np.random.default_rng(1).normal(size=(60, 300)).round(6)
NUMBERED = {
    "index": under([0.5, -0.25, 0.75], index=True),
    "named index": under(WAVES, index=True, index_label="Unnamed: 0"),
    "row names": pd.DataFrame(VALUES, [f"s{row}" for row in range(120)], [0.5, -0.25, 0.75]).to_csv(),
    "dates": pd.DataFrame(VALUES, TIMES, [773869, 767541, 767542]).to_csv(),
}


@pytest.mark.parametrize("text", NUMBERED.values(), ids=NUMBERED)
def test_numbers_that_plainly_name_the_columns_are_a_header(text):
    source, values = read(text)
    np.testing.assert_array_equal(values, VALUES)
    assert len(source.channels) == 3


@pytest.mark.parametrize("order", [1, -1])
def test_a_doubtful_first_row_is_an_error_that_the_flag_settles(order):
    scale = (400 + np.arange(300) / 2)[::order]
    with pytest.raises(DataError, match="--header yes or --header no"):
        read(under(scale, WIDE))
    np.testing.assert_array_equal(read(under(scale, WIDE), header=True)[1], WIDE)
    np.testing.assert_array_equal(read(under(scale, WIDE), header=False)[1], np.vstack([scale, WIDE]))


def test_the_flag_overrules_a_guess_and_loses_no_row():
    assert read("7,3\n1,2\n", header=True)[0].channels == ("7", "3")
    assert read("Readings\n\nid,1.5\n1,2\n3,4\n", header=True)[1].tolist() == [[1, 2], [3, 4]]
    assert read("0,1,2\n.5,.5,.5\n.5,.5,.5\n", header=False)[1].shape == (3, 3)
    with pytest.raises(DataError, match="line 1 has 'a'"):
        read(csv(None), header=False)


@pytest.mark.parametrize("separator", [" ", ",", "\t"])
def test_rs_header_is_one_name_short(separator):
    source, values = read('"a" "b"\n"1" 0.5 NA\n"2" 1.5 7\n"3" 2.5 8\n'.replace(" ", separator))
    assert source.channels == ("a", "b")
    np.testing.assert_array_equal(values, [[0.5, np.nan], [1.5, 7], [2.5, 8]])


def test_a_first_value_that_is_missing_above_rising_fractions_makes_no_header():
    assert read(",1.5,2.5\n0.3,1.1,2.2\n0.7,1.9,2.0\n0.9,1.2,2.1\n")[1].shape == (4, 3)


@pytest.mark.parametrize("first", [[0, 0, 0], [1e6] * 3, [100, 200, 300], [0.1, 0.2, 0.3], [np.nan, 1, 2]])
@pytest.mark.parametrize("format", ["%.18e", "%.6f"])
def test_an_unusual_first_step_is_still_a_step(first, format):
    np.savetxt("t.csv", np.vstack([first, VALUES]), format, ",")
    np.testing.assert_array_equal(load("t.csv")[1], np.vstack([first, VALUES]))


@pytest.mark.parametrize("rows", [2, 3, 5, 60])
def test_columns_at_rising_levels_are_not_taken_for_a_header(rows):
    for start in range(0, 300, 10):
        values = (WIDE[:rows, start : start + 10] + 20 * np.arange(10)).round(6)
        np.testing.assert_array_equal(read(under(None, values, header=False))[1], values)


def test_the_summary_says_what_became_of_a_first_row_of_numbers():
    assert read(under(None, header=False))[0].notes == ("no header was found, so the first row of numbers is step 0",)
    assert read(under(WAVES, index=True))[0].notes[-1] == "the first row of numbers was read as the header"


@pytest.mark.parametrize(
    "text",
    [
        under(WAVES),
        under([400.5, 401.0, 950.5]),
        under([9.5, 10.0, 10.5]),
        under(np.arange(300) / 100, WIDE),
        under([f"{400 + column:.6f}" for column in range(300)], WIDE, float_format="%.6f"),
    ],
    ids=["short", "uneven", "near", "among the values", "one format"],
)
def test_a_scale_that_might_be_a_step_is_refused(text):
    with pytest.raises(DataError, match="line 1 could be a header or the first step"):
        read(text)


def test_failed_first_steps_are_no_second_header():
    with pytest.raises(DataError, match="line 2 has 'ERR'"):
        read(with_line(with_line(csv(None), 2, "1,ERR,3"), 3, "ERR,ERR,ERR"))
