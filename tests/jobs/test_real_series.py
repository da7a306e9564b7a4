"""Real series, and files in the shapes that other programs write, against pandas and cftime."""

import json
import re
import shlex
from pathlib import Path

import cftime
import h5py
import numpy as np
import pandas as pd
import pytest
from scipy.io import netcdf_file

from collate_core import CollateError, UsageError, open_pack, pack
from command import load, sh
from dated_files import netcdf, rows, values

STEPS = {"take": ["x=x@0", "t=time@0"], "stride": 1, "jobs": 1, "overwrite": True}


def seconds(dates):
    return ((pd.DatetimeIndex(dates) - pd.Timestamp(0)) / pd.Timedelta("1s")).tolist()


def steps(path, **flags):
    """The time of each step, and its values."""
    pack(str(path), **STEPS, **flags)
    return load()["t"].ravel().tolist(), np.array(values())


def hint(path, **flags):
    with pytest.raises(CollateError) as error:
        pack(str(path), "refused", window=12, stride=1, jobs=1, **flags)
    return error.value.hint


@pytest.mark.parametrize(("name", "clock", "count"), [("stocks", "date", 5), ("tourism", "Quarter", 304)])
def test_real_stacked_tables_are_parted_by_the_flag_that_their_error_shows(corpus, name, clock, count):
    path = corpus / f"series/{name}.csv"
    key = shlex.split(hint(path))[2]
    table = pd.read_csv(path)
    table[clock] = pd.PeriodIndex(table[clock].str.replace(" Q", "Q"), freq="M").start_time
    groups = {",".join(id): own for id, own in table.groupby(key.split(","))}
    times, found = steps(path, series=key)
    lines = Path("packed/sequences.jsonl").read_text().splitlines()
    wanted = pd.concat(groups[json.loads(line)["id"].partition("#")[2]] for line in lines)
    assert len(lines) == len(groups) == count
    assert times == seconds(wanted[clock]) and np.array_equal(found, wanted.select_dtypes("number"))


@pytest.mark.parametrize(
    ("name", "every", "rule", "count"), [("milk_incomplete", "1mo", "MS", 168), ("nab_speed", "1h", "1h", 390)]
)
def test_real_series_with_holes_are_resampled_as_pandas_does(corpus, name, every, rule, count):
    path = corpus / f"series/{name}.csv"
    assert "--every" in hint(path)
    wanted = pd.read_csv(path, index_col=0, parse_dates=True).resample(rule).mean()
    times, found = steps(path, every=every, missing="mask")
    assert len(times) == count and times == seconds(wanted.index)
    assert np.array_equal(values("x_observed"), wanted.notna()) and np.allclose(found, wanted.fillna(0), rtol=1e-12)


def test_real_months_are_cut_at_their_holes(corpus):
    path = corpus / "series/milk_incomplete.csv"
    table = pd.read_csv(path, index_col=0, parse_dates=True).asfreq("MS").iloc[:, 0]
    wanted = [own.tolist() for own in table.rolling(12) if own.count() == 12]
    pack(str(path), window=12, stride=1, cut_gaps=True, jobs=1)
    assert len(wanted) == 82 and values() == wanted


def test_real_trading_days_need_no_flag(corpus):
    table = pd.read_csv(path := corpus / "series/sp500.csv", index_col=0, parse_dates=True)
    times, found = steps(path)
    assert times == seconds(table.index) and np.array_equal(found, table)
    pack(str(path), "long", window=len(table), jobs=1)


def test_real_files_of_a_climate_model_are_joined(corpus):
    folder, wanted, dates = corpus / "series/hadgem2", [], []
    assert "--join-time" in hint(folder, key="tas", split_time="train=0.5,val=0.5")
    for path in sorted(folder.iterdir()):
        with netcdf_file(path, mmap=False) as file:
            time = file.variables["time"]
            wanted += list(file.variables["tas"][:])
            dates += list(cftime.num2date(time[:], time.units.decode(), "360_day"))
    times, found = steps(folder, key="tas", join_time=True)
    assert times == cftime.date2num(dates, "seconds since 1970-01-01").tolist()
    assert np.array_equal(found, np.reshape(wanted, (900, -1)))


@pytest.mark.parametrize("form", ["%b-%y", "%m/%d/%y"])
def test_years_of_two_digits_run_on_through_1969(form):
    dates = pd.date_range("1966-01-15", periods=60, freq="MS" if "b" in form else "W")
    dates = dates if "b" in form else dates + pd.Timedelta(weeks=130)
    pd.DataFrame({"when": dates.strftime(form), "y": range(60)}).to_csv("t.csv", index=False)
    times, found = steps("t.csv")
    assert times == seconds(dates) and found.ravel().tolist() == list(range(60))


@pytest.mark.parametrize("freq", ["Y", "Q", "M", "W", "D", "h", "15min"])
def test_an_index_of_periods_is_a_clock(freq):
    periods = pd.period_range("2020-03-04", periods=5, freq=freq)
    pd.DataFrame({"y": range(5)}, periods).to_parquet("t.parquet")
    assert steps("t.parquet")[0] == seconds(periods.start_time)
    if freq == "M":  # where pandas is not imported
        sh("collate-tool pack t.parquet --take t=time@0 --take x=x@0 --stride 1 -o plain")
        assert load("plain")["t"].ravel().tolist() == seconds(periods.start_time)


@pytest.mark.parametrize(("header", "form"), [("DATE,TIME", "%Y%m%d,%H%M%S"), ("date", "%Y年%m月%d日 %H:%M:%S")])
def test_other_spellings_of_a_time(header, form):
    dates = pd.date_range("2024-01-31 22:00", periods=9, freq="1801s")
    Path("t.csv").write_text(rows(f"{header},y", *dates.strftime(f"{form},.5")), encoding="utf-8")
    assert steps("t.csv")[0] == seconds(dates)


def test_durations_named_time_are_a_clock_in_seconds():
    pd.DataFrame({"time": pd.to_timedelta([0, 500, 1500], "ms"), "y": range(3)}).to_parquet("t.parquet")
    assert steps("t.parquet")[0] == [0, 0.5, 1.5]


def classic(path, dimensions, **variables):
    """Each variable is its dimensions, its values and maybe its attributes."""
    Path(path).parent.mkdir(exist_ok=True)
    with netcdf_file(path, "w") as file:
        for name, size in dimensions.items():
            file.createDimension(name, size)
        for name, (own, numbers, *attributes) in variables.items():
            variable = file.createVariable(name, np.asarray(numbers).dtype, own.split())
            variable.data[...] = numbers
            for key, value in dict(*attributes).items():
                setattr(variable, key, value)


DAYS = pd.date_range("2020-01-30 12:00", periods=4)
WRF = np.array(DAYS.strftime("%Y-%m-%d_%H:%M:%S"), "S19").view("S1").reshape(4, 19)


@pytest.mark.parametrize(
    ("name", "clock", "wanted"),
    [
        ("date", ("date", np.array(DAYS.strftime("%Y%m%d"), "i4")), DAYS.normalize()),
        ("time", ("time", np.array(DAYS.strftime("%Y%m%d.5"), "f8"), {"units": "day as %Y%m%d.%f"}), DAYS),
        ("Times", ("Time letters", WRF), DAYS),
    ],
    ids=["digits", "CDO", "WRF"],
)
def test_a_time_coordinate_may_spell_its_dates(name, clock, wanted):
    dimension = clock[0].split()[0]
    classic("a.nc", {dimension: 4, "letters": 19}, y=(dimension, np.arange(4.0)), **{name: clock})
    assert steps("a.nc", key="y")[0] == seconds(wanted)


def test_files_of_one_step_are_dated_by_their_scalar_time():
    for name, day, order in (("a", 1.0, 1), ("b", 0.0, -1), ("c", 2.0, 1)):
        lat = np.array([10.0, 20.0])[::order]
        field = ("lat lon", lat[:, None] + [day, day], {"coordinates": "time"})
        when = ("", day, {"units": "days since 1970-01-01"})
        classic(f"in/{name}.nc", {"lat": 2, "lon": 2}, y=field, lat=("lat", lat), time=when)
    assert "--join-time" in hint("in")
    times, found = steps("in", join_time=True)
    assert times == [0, 86400, 172800] and found.tolist() == [[10 + n, 10 + n, 20 + n, 20 + n] for n in range(3)]


def test_longitudes_from_the_date_line_are_turned_to_match_those_from_greenwich():
    for name, first in (("a", 0), ("b", -180)):
        lon = first + 90.0 * np.arange(4)
        classic(f"in/{name}.nc", {"time": 1, "lon": 4}, y=("time lon", [lon % 360]), lon=("lon", lon))
    pack("in", window=1, jobs=1)
    assert values() == [[0, 90, 180, 270]] * 2


def test_other_streams_and_static_arrays_are_put_in_the_first_files_order():
    netcdf("u.nc", name="u"), netcdf("v.nc", name="v", levels=(3, 2, 1)), netcdf("w.nc", [0], levels=(2, 3, 1))
    sh("collate-tool scan --stream u=u.nc --stream v=v.nc | collate-tool pack --window 4 --static w=w.nc -o packed")
    assert values("u") == values("v") and open_pack("packed").static.w.tolist() == [[0, 1000, 2000]]


def test_dates_in_the_header_mark_a_series_a_row_whatever_names_the_rows():
    Path("t.csv").write_text(rows("region,2024-01-01,2024-01-02", "7,1,2", "8,,", "9,3,"))
    assert "--axes ST" in hint("t.csv")
    said = sh("collate-tool pack t.csv --axes ST --series region --window 1 -o packed").stderr
    assert values() == [[1], [2], [3]] and "rows without any value, which are no series: 1" in said
    assert re.findall(r"#(\d)", Path("packed/sequences.jsonl").read_text()) == ["7", "9"]


def test_a_start_beside_a_target_marks_a_series_a_row():
    pd.DataFrame({"start": DAYS[:2], "target": [[1.0, 2], [3.0, 4]]}).to_parquet("t.parquet")
    with pytest.raises(UsageError, match="a series in each row"):
        pack("t.parquet", key="target", window=2, jobs=1)


@pytest.mark.parametrize(("kind", "unit"), [("datetime64", "ns"), ("datetime64[us]", "us"), ("datetime64[s]", "s")])
def test_a_frame_that_pandas_saved_as_hdf5_has_its_index_as_the_clock(kind, unit):
    dates, speeds = pd.date_range("2012-03-01", periods=4, freq="5min", unit=unit), np.arange(20.0).reshape(4, 5)
    with h5py.File("metr.h5", "w") as file:
        for name, array in {"axis0": range(5), "axis1": dates.asi8, "block0_items": range(5)}.items():
            dataset = file.create_dataset(f"df/{name}", data=array)
            dataset.attrs.update(transposed=1, kind=np.bytes_(kind if name == "axis1" else "integer"))
        file.create_dataset("df/block0_values", data=speeds).attrs["transposed"] = 1
    times, found = steps("metr.h5")
    assert times == seconds(dates) and found.ravel().tolist() == speeds.ravel().tolist()


def test_named_files_are_read_under_the_names_that_models_and_loggers_give_them():
    with netcdf_file("wrfout_d01_2020-01-01_00:00:00", "w") as file:
        file.createDimension("Time", 3)
        file.createVariable("T2", "f", ("Time",))[:] = [1, 2, 3]
    Path("buoy.dat").write_text("#WDIR WSPD\n#degT m/s\n1 2\n3 4\n")
    for name, expected in (("wrfout_d01_2020-01-01_00:00:00", [1, 2, 3]), ("buoy.dat", [1, 2, 3, 4])):
        pack(name, window=1, jobs=1, overwrite=True)
        assert load()["x"].ravel().tolist() == expected


def test_statistics_of_columns_in_another_order_show_key_and_a_file_counts_once_in_a_note():
    Path("a.csv").write_text("date,a,b\n2020-01-01,1,2\n2020-01-02,3,5\n")
    assert "columns that are not channels: date" in pack("a.csv", **STEPS, normalize="zscore", stats_out="s.json").notes
    assert "--key" in sh("collate-tool normalize a.csv --key b,a --stats s.json", 2).stderr


def test_files_that_are_joined_in_the_current_folder_have_a_name_in_errors():
    for name in "ab":
        Path(f"{name}.csv").write_text("v\n1.5\n2.5\n")
    with pytest.raises(CollateError, match="joined has 4 steps"):
        pack("*.csv", join_time=True, window=9, jobs=1)
