"""The order of a text table's dates."""

import random
from datetime import datetime, timedelta

import numpy as np
import pytest

from collate_core.sources.tables import rising
from collate_core.spec.errors import DataError
from table_files import TIMES, VALUES, csv, load, read, table, with_line
from table_files import small_blocks as small_blocks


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


def test_a_time_of_day_may_be_written_with_dots():
    frame = table("%d/%m/%Y").assign(time=[time.strftime("%H.%M.%S") for time in TIMES])
    frame.to_csv("a.csv", sep=";", decimal=",", index=False)
    np.testing.assert_array_equal(load("a.csv")[1], VALUES)
    frame.iloc[[0, 2, 1]].to_csv("b.csv", sep=";", decimal=",", index=False)
    with pytest.raises(DataError, match="line 4: the date column date must increase"):
        load("b.csv")


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
@pytest.mark.parametrize("spell", [str, datetime.timestamp, lambda time: time, lambda time: f"{time:%d/%m/%Y %H:%M}"])
def test_dates_may_not_repeat_whatever_the_flags(name, spell):
    frame = table().assign(date=list(map(spell, sorted(TIMES[:60] * 2))))
    frame.to_csv(name, index=False) if name == "t.csv" else frame.to_parquet(name)
    for flags in ({}, {"key": "a"}, {"axes": "TC"}):
        with pytest.raises(DataError, match="must increase"):
            load(name, **flags)
