"""Files that must agree in meaning and in time, and files that are joined."""

import json
from pathlib import Path

import numpy as np
import pytest

from collate_core import CollateError, UsageError, fit_stats, normalize, open_pack, pack, scan
from command import load, sh
from dated_files import days, netcdf, packed, rows, values, write


def test_files_with_other_variables_or_units_are_refused():
    netcdf("vars/t.nc", name="t"), netcdf("vars/z.nc", name="z")
    netcdf("unit/a.nc", units="K"), netcdf("unit/b.nc", units="degC")
    netcdf("same/a.nc", units="m s**-1"), netcdf("same/b.nc", units="m/s")
    for folder, cause in (("vars", "the variable z, but vars/t.nc has t"), ("unit", "the units degC, but")):
        with pytest.raises(CollateError, match=cause):
            scan(folder, jobs=1)
    assert len(scan("same", jobs=1)) == 2


@pytest.mark.parametrize("order", [[2, 1, 0], [1, 2, 0]])
def test_axes_are_put_in_the_first_files_order(order):
    levels = np.array([500, 850, 1000])
    netcdf("in/a.nc", levels=levels), netcdf("in/b.nc", levels=levels[order])
    first, second = packed("in", window=4)
    assert first == second
    statistics = fit_stats("in/a.nc", per="Z", jobs=1)
    with pytest.raises(UsageError, match="another order"):
        pack("in/b.nc", "b", stats=statistics, window=4, jobs=1)


def test_other_coordinates_are_tiles_unless_each_has_its_own_statistics():
    netcdf("in/a.nc", levels=[1, 2, 3]), netcdf("in/b.nc", levels=[4, 5, 6])
    assert normalize("in", jobs=1).fitted
    with pytest.raises(CollateError, match=r"in/b.nc has other values of level \(4 to 6\)"):
        normalize("in", per="Z", jobs=1)


@pytest.mark.parametrize("kind", ["csv", "nc"])
def test_streams_must_agree_in_time_or_be_aligned(kind):
    streams = {"a": write(f"a.{kind}", days("2024-01-01", 4), [1, 2, 3, 4])}
    streams["b"] = write(f"b.{kind}", days("2024-01-03", 4), [3, 4, 5, 6])
    with pytest.raises(CollateError, match=f"step 0 is at 2024-01-01 in a.{kind}, but at 2024-01-03 in b"):
        scan(stream=streams, jobs=1)
    pack(stream=streams, every="1d", window="all", jobs=1)
    assert values("a") == values("b") == [[3, 4]]


def test_rows_that_were_sorted_are_not_paired_with_rows_that_cannot_be():
    np.save("b.npy", np.arange(3.0))
    with pytest.raises(CollateError, match="no clock to be sorted by"):
        scan(stream={"a": write("a.csv", days("2024-01-01", 3)[::-1], [1, 2, 3]), "b": "b.npy"}, jobs=1)


@pytest.mark.parametrize("calendar", ["standard", "360_day", "noleap"])
def test_files_that_follow_on_are_joined_in_the_order_of_their_clocks_and_split_by_date(calendar):
    year = {"standard": 366, "360_day": 360, "noleap": 365}[calendar]
    for name, first in (("b", 0), ("a", year)):
        netcdf(f"in/{name}.nc", np.arange(first, first + year), since="days since 2000-01-01", calendar=calendar)
    with pytest.raises(UsageError, match="--join-time"):
        scan("in", split_time="train=0.5,val=0.5", jobs=1)
    listing = scan("in", join_time=True, split_time="train=..2000,val=2001-01..2001Q1,test=2001-04-02..", jobs=1)
    assert [(each.id, each.begin, each.end) for each in listing.sequences] == [
        ("in", 0, year),
        ("in", year, year + 90),
        ("in", year + 91, 2 * year),
    ]
    pack(listing, window=1, jobs=1)
    assert load(split="val")["x"][:, 0, 0].ravel().tolist() == list(range(year, year + 90))
    assert open_pack("packed", "val").sequence(1)["last_time"] == ("2001-03-30" if year == 360 else "2001-03-31")


def test_joined_files_keep_their_series_and_take_turns_where_they_overlap():
    Path("m1.csv").write_text(rows("unique_id,ds,y", "B,1,1", "B,2,2", "B,4,4", "A,1,11"))
    Path("m2.csv").write_text(rows("unique_id,ds,y", "A,2,12", "B,3,3", "C,9,7"))
    assert packed(None, stream="x=m*.csv", join_time=True, window="all") == [[11, 12, 0, 0], [1, 2, 3, 4], [7, 0, 0, 0]]


def test_files_without_a_clock_are_joined_by_name():
    for id, part in ((id, part) for id in "ab" for part in (9, 10)):
        np.save(f"{id}_{part}.npy", np.full(1, part + 0.0))
    assert packed(None, stream="x={id}_*.npy", join_time=True, window=2) == [[9, 10], [9, 10]]


@pytest.mark.parametrize(("times", "clock"), [(range(4), None), (range(4, 8), None), (range(4, 8), "none")])
def test_tiles_are_joined_only_with_themselves(times, clock):
    netcdf("in/a_1.nc", levels=[1, 2, 3]), netcdf("in/b_1.nc", times, levels=[4, 5, 6])
    netcdf("in/a_2.nc", range(4, 8), levels=[3, 2, 1])
    with pytest.raises(CollateError, match=r"b_1.nc has other values of level \(4 to 6\) than in/a_1.nc"):
        scan("in", join_time=True, time=clock, jobs=1)
    assert len(scan(stream={"x": "in/{id}_*.nc"}, join_time=True, time=clock, jobs=1)) == 2


@pytest.mark.parametrize("per", ["C", "SC"])
def test_statistics_are_refused_for_other_units(per):
    netcdf("a.nc", units="K")
    sh(f"collate-tool normalize a.nc --per {per} --stats-out stats.json")
    assert json.loads(Path("stats.json").read_text())["format"] == len(per)
    netcdf("a.nc", units="degC")
    with pytest.raises(UsageError, match=r"a\.nc has the units degC, but --stats was fitted on K"):
        packed("a.nc", stats="stats.json", window=4)
    for units in ("kelvin", ""):
        netcdf("a.nc", units=units)
        assert np.std(packed("a.nc", stats="stats.json", window=4)) == pytest.approx(1)


@pytest.mark.parametrize("times", [[4, 5, 6, 7], [7, 6, 5, 4]])
def test_sequences_along_an_axis_are_matched_by_its_coordinate(times):
    netcdf("in/a.nc", levels=[1, 2, 3]), netcdf("in/b.nc", times, levels=[3, 1, 2])
    joined = packed("in", axes="TS", join_time=True, window=8)
    assert joined == [[1000 * station + step for step in range(8)] for station in range(3)]
    with pytest.raises(UsageError, match="another order"):
        pack("in/b.nc", "b", axes="TS", stats=fit_stats("in/a.nc", axes="TS", per="SC", jobs=1), window=4, jobs=1)
    netcdf("in/b.nc", times, levels=[1, 2, 9])
    assert normalize("in", axes="TS", per="SC", jobs=1).fitted
    with pytest.raises(CollateError, match="would mix different places"):
        scan("in", axes="TS", join_time=True, jobs=1)
