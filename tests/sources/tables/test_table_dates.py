"""The clocks of tables, however they are written."""

import random
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from collate_core import scan
from collate_core.spec.errors import DataError, UsageError
from table_files import TIMES, VALUES, csv, load, read, table, with_line
from table_files import small_blocks as small_blocks

CLOSE = [datetime(2024, 1, 31, 20) + timedelta(minutes=13 * step) for step in range(100)]
HOURS_AHEAD = {
    "%Y-%m-%d %H:%M:%S": 0,
    "%Y-%m-%dT%H:%M:%SZ": 0,
    "%Y-%m-%dT%H:%M:%S.%f+01:00": 1,
    "%Y-%m-%d %H:%M:%S.%f000": 0,
    "%Y/%m/%d %H:%M": 0,
    "%d.%m.%Y %H:%M:%S": 0,
    "%-m/%-d/%Y %-H:%M": 0,
    "%m/%d/%y %I:%M %p": 0,
    "%-d/%-m/%Y,%H:%M:%S": 0,
    "%d %b %Y %H:%M": 0,
    "%d-%b-%y %H:%M": 0,
    "%Y-%m-%d %H:%M:%S EST": -5,
    "%a %b %e %H:%M:%S %Y": 0,
    "%H:%M:%S %d/%m/%Y": 0,
    "%d/%m/%Y,%H.%M.%S": 0,
    "%Y-%m-%d,%H:%M": 0,
    "%d/%m/%Y,%H%M": 0,
    "%Y%m%d,%H%M": 0,
    "%Y%m%d%H%M": 0,
    "%Y%m%d:%H%M": 0,
    "%Y%m%dT%H%M%SZ": 0,
    "%Y%m%d %H%M%S": 0,
    "%d %m %Y %H:%M": 0,
    "%Y-%m-%d %H:%M:%S +0000 UTC": 0,
    "%d.%m.%Y %H:%M - %d.%m.%Y 23:59": 0,
}


def times_of(source):
    return source.clock.times.values().astype("M8[us]").tolist()


def lines_of(spelling):
    rows = [f"{step}.5,{time.strftime(spelling)}" for step, time in enumerate(CLOSE)]
    return ["a,date,time" if "," in spelling else "a,date", *rows]


@pytest.mark.parametrize("spelling", HOURS_AHEAD)
def test_every_spelling_gives_the_same_times_in_utc_and_rows_follow_them(spelling):
    header, *rows = lines_of(spelling)
    later = rows[4:]
    random.Random(0).shuffle(later)
    for lines in (rows, rows[::-1], rows[:4] + later):
        source, values = read("\n".join([header, *lines]))
        assert times_of(source) == [time - timedelta(hours=HOURS_AHEAD[spelling]) for time in CLOSE]
        assert values.tolist() == [[step + 0.5] for step in range(100)]
        assert ("rows were put in time order" in source.notes) == (lines is not rows)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["2024-11-03 01:30 EDT", "2024-11-03 01:00 EST"], ["2024-11-03T05:30", "2024-11-03T06:00"]),
        (["2020-01-01T23", "2020-01-02T00"], ["2020-01-01T23", "2020-01-02T00"]),
        (["1981m9", "1981m10"], ["1981-09", "1981-10"]),
        (["12/2020", "01/2021"], ["2020-12", "2021-01"]),
        (["1998 Q4", "1999Q1"], ["1998-10", "1999-01"]),
        (["Oct 1 2000", "OCT 2 2000"], ["2000-10-01", "2000-10-02"]),
        (["2020-W53", "2021-W01"], ["2020-12-28", "2021-01-04"]),
        (["20240131", "20240201"], ["2024-01-31", "2024-02-01"]),
        (["01.02.2024", "01.03.2024"], ["2024-02-01", "2024-03-01"]),
        (["1/2/2024 12:10 AM", "1/13/2024 12:10 PM"], ["2024-01-02T00:10", "2024-01-13T12:10"]),
        ([f"1/{m % 12 + 1}/{2020 + m // 12}" for m in range(14)], np.datetime64("2020-01") + np.arange(14)),
    ],
)
def test_rarer_dates(cells, expected):
    source, _ = read("date,a\n" + "".join(f"{cell},1.5\n" for cell in cells))
    assert times_of(source) == np.array(expected, "M8[us]").tolist()
    assert not source.clock.doubtful


def test_dates_that_fit_both_readings_alike_are_doubtful_or_else_an_error():
    assert read("date,a\n" + "".join(f"01/{n:02}/2024,1.5\n" for n in range(1, 9)))[0].clock.doubtful
    with pytest.raises(DataError, match="day or the month first"):
        read("date,a\n01/02/2024,1.5\n02/01/2024,2.5\n")
    with pytest.raises(DataError, match="written in several ways"):
        read("date,a\n" + "13/01/2024,1.5\n" + "01/01/2024,1.5\n" * 200 + "01/13/2024,2.5\n")


@pytest.mark.parametrize("parts", ["year,month,day,hour", "hour,day,month,year", "year,doy,hour"])
def test_a_clock_may_come_in_parts(parts):
    frame, index = table(None), pd.DatetimeIndex(TIMES)
    frame = frame.assign(**{name: getattr(index, name.replace("doy", "day_of_year")) for name in parts.split(",")})
    source, values = read(frame.to_csv(index=False), time=parts)
    assert times_of(source) == TIMES
    np.testing.assert_array_equal(values, VALUES)


@pytest.mark.parametrize("name", ["time", "ds", "Timestamp"])
def test_a_numeric_clock_keeps_every_digit_and_is_a_channel_only_by_key(name):
    ticks = 1_700_000_000 * 10**9 + np.arange(120)
    text = table(None).assign(**{name: ticks}).to_csv(index=False)
    source, _ = read(text)
    assert source.channels == ("a", "b", "c") and source.clock.times.values().tolist() == ticks.tolist()
    assert read(text, key=f"a,{name}")[0].channels == ("a", name)


def test_numbers_that_rise_and_fall_are_a_clock_only_when_named():
    text = "time,a\n1,.1\n3,.3\n2,.2\n"
    with pytest.raises(UsageError, match=r"rise and fall.*\n.*--series.*--time time"):
        read(text)
    assert read(text, time="time")[1].tolist() == [[0.1], [0.2], [0.3]]
    assert read(text, time="none")[1].tolist() == [[1, 0.1], [3, 0.3], [2, 0.2]]


def test_dates_of_an_unknown_form_are_refused_with_a_way_out():
    text = "date,a\nweek two,1.5\nweek one,2.5\n"
    with pytest.raises(UsageError, match=r"no known form of date\n.*--time none"):
        read(text)
    assert read(text, time="none")[1].tolist() == [[1.5], [2.5]]
    with pytest.raises(DataError, match="line 9 has '2024-01-01 10:75' in the date column"):
        read(with_line(csv(), 9, "2024-01-01 10:75,1,2,3"))


@pytest.mark.parametrize(
    "clock",
    [
        {"when": pd.DatetimeIndex(TIMES, tz="UTC").tz_convert("Asia/Tokyo")},
        {"when": pd.DatetimeIndex(TIMES).as_unit("ns")},
        {"when": [f"{time:%d/%m/%Y %H:%M}" for time in TIMES]},
        {"when": pd.Categorical(map(str, TIMES))},
        {"day": [time.date() for time in TIMES], "time": [time.time() for time in TIMES]},
        {"day": pd.DatetimeIndex(TIMES).normalize(), "hour": [time.hour for time in TIMES]},
    ],
)
def test_parquet_has_the_same_clocks(clock):
    table(None).assign(**clock)[::-1].to_parquet("t.parquet", row_group_size=50)
    source, values = load(Path("t.parquet"))
    assert times_of(source) == TIMES
    np.testing.assert_array_equal(values, VALUES)


@pytest.mark.parametrize("frequency", ["W", "W-MON", "W-SAT", "Q-NOV", "Y-JUN", "s"])
def test_a_period_stands_for_its_first_moment(frequency):
    periods = pd.period_range("2020-01-01", periods=9, freq=frequency, name="period")
    frame = pd.DataFrame({"y": np.arange(9.0)}, periods)
    frame.to_parquet("a.parquet"), frame.to_csv("a.csv")
    for path in ["a.parquet", "a.csv"][: 1 + frequency.startswith("W")]:
        assert times_of(scan(path, jobs=1).files["x"][0]) == periods.start_time.tolist()


@pytest.mark.parametrize("spelling", ["%y/%m/%d", "%y.%m.%d %H:%M", "%d/%m/%y"])
def test_a_year_of_two_digits_may_come_first_and_rows_that_were_sorted_as_text_do_not_say_so(spelling):
    days = pd.date_range("2015-01-01", periods=400)
    source, values = read("date,a\n" + "".join(sorted(f"{day:{spelling}},{n}\n" for n, day in enumerate(days))))
    assert times_of(source) == list(days) and values.ravel().tolist() == list(range(400))


@pytest.mark.parametrize(
    "spelling", ["%d/%m/%Y %H:%M:%S.%f", '"%d.%m.%Y %H:%M:%S,%f123+01:00"', "%d/%m/%Y,%H:%M:%S.%f"]
)
def test_fractions_of_a_second_are_exact_at_any_length(spelling):
    times = [CLOSE[0] + timedelta(microseconds=130_250 * step) for step in range(1, 100)]
    cells = [time.strftime(spelling) for time in times]
    header = "date,time,a\n" if "Y," in spelling else "date,a\n"
    source, _ = read(header + "".join(f"{cell.rstrip('0')},1.5\n" for cell in cells))
    assert times_of(source) == [time - timedelta(hours="+" in spelling) for time in times]


@pytest.mark.parametrize("header", ["Time", "ds", "timestamp"])
def test_any_name_of_a_clock_above_an_unknown_date_is_refused(header):
    for cell in ("2024-01-10 10h30", "2024:01:10:10"):
        with pytest.raises(UsageError, match="no known form of date"):
            read(f"{header},a\n{cell},1.5\n{cell},2.5\n")
    assert read("time,a\nLunch,1.5\nDinner,2.5\n")[0].clock is None
