"""Clocks, series and breaks, through whole jobs."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr

from clips import id_clip, ids
from collate_core import CollateError, UsageError, fit_stats, normalize, open_pack, pack, scan
from command import load, sh
from dated_files import days, netcdf, rows, values, write


def packed(paths, **flags):
    pack(paths, jobs=1, overwrite=True, **flags)
    return values()


GAP = [*days("2024-01-01", 3), *days("2024-07-01", 3)]


@pytest.mark.parametrize("kind", ["csv", "parquet", "nc", "nc3", "zarr"])
def test_a_window_across_a_hole_is_an_error_with_three_ways_out(kind):
    path = write(f"gap.{kind}", GAP, np.arange(1.0, 7))
    with pytest.raises(CollateError, match=r"cross 1 break .* jumps from 2024-01-03 to 2024-07-01 at step 3") as error:
        packed(path, window=3, stride=1)
    assert all(flag in error.value.hint for flag in ("--cut-gaps", "--allow-gaps", "--every"))
    assert packed(path, window=3, stride=1, cut_gaps=True) == packed(path, window=3) == [[1, 2, 3], [4, 5, 6]]
    assert len(packed(path, window=3, stride=1, allow_gaps=True)) == 4
    assert packed(path, window="all", every="1mo", missing="mask") == [[2, 0, 0, 0, 0, 0, 5]]


@pytest.mark.parametrize("kind", ["csv", "parquet", "nc", "zarr"])
def test_rows_are_put_in_time_order_and_the_summary_says_so(kind):
    path = write(f"back.{kind}", np.array(days("2024-01-01", 4))[[2, 3, 0, 1]], np.array([3.0, 4, 1, 2]))
    assert "rows were put in time order" in pack(path, window=4, jobs=1).notes
    assert values() == packed(scan(path, jobs=1), window=4) == [[1, 2, 3, 4]]
    assert packed(path, window=4, time="none") == [[3, 4, 1, 2]]


def test_the_gap_flags_may_come_later_in_a_pipe_and_outlast_an_export():
    write("gap.csv", GAP, np.arange(1.0, 7))
    assert "--cut-gaps" in sh("collate-tool normalize gap.csv -o scaled | collate-tool pack --window 4", 1).stderr
    done = sh("collate-tool scan gap.csv | collate-tool pack --window 2 --stride 1 --cut-gaps && collate-tool inspect")
    assert values() == [[1, 2], [2, 3], [4, 5], [5, 6]] and "from 2024-01-01 to 2024-07-03" in done.stdout
    assert json.loads(Path("packed/sequences.jsonl").read_text())["last_time"] == "2024-07-03"
    assert len(packed("scaled", window=2, stride=1, cut_gaps=True)) == 4
    for flag in ("time", "series", "every"):
        with pytest.raises(UsageError, match="contradicts the incoming listing"):
            pack(scan("gap.csv", jobs=1), window=2, **{flag: "1d" if flag == "every" else "none"})


def test_short_stretches_are_counted_and_a_sequence_of_nothing_else_is_named():
    write("in/a.csv", [*GAP, *days("2025-01-01", 5)], np.arange(11.0))
    write("in/b.csv", GAP, np.arange(6.0))
    report = pack("in", window=4, cut_gaps=True, store="frames", jobs=1)
    assert report.dropped["stretches shorter than a window"] == 4
    assert "in/b.csv has no 4 steps without a break" in report.skipped[0].reason
    assert [each["x"].ravel().tolist() for each in open_pack("packed", window=3)] == [[0, 1, 2], [3, 4, 5], [6, 7, 8]]
    with pytest.raises(CollateError, match=r"no sample\n.*between its breaks"):
        pack("in/b.csv", "b", window=4, cut_gaps=True, jobs=1)


def test_the_reader_obeys_the_packs_rule():
    packed(write("gap.csv", GAP, np.arange(6.0)), window=3, store="frames")
    with pytest.raises(CollateError, match="cross 1 break"):
        open_pack("packed", window=2)
    assert {int(open_pack("packed", windows="random")[0]["start"]) for _ in range(40)} == {0, 3}
    packed("gap.csv", window=3, store="frames", allow_gaps=True)
    assert len(open_pack("packed", window=2)) == 3


@pytest.mark.parametrize(
    ("times", "breaks"),
    [
        (pd.date_range("2020-01-01", periods=30, freq="MS").delete([7, 20]), [7, 19]),
        (pd.date_range("2020-01-01", periods=30, freq="QE"), []),
        (pd.date_range("1990-01-01", periods=30, freq="YS").delete(3), [3]),
        (pd.bdate_range("2024-01-01", periods=40).delete([4, 5, *range(20, 26)]), [18]),
        (pd.bdate_range("2024-01-01", periods=90, tz="Asia/Tokyo"), []),
        (pd.date_range("2024-01-01", periods=40).delete(9), [9]),
        (pd.date_range("2024-03-01", periods=60, tz="Europe/Oslo"), []),
        (np.round(np.delete(np.arange(50), 30) * 0.1, 1), [30]),
    ],
)
def test_what_is_a_break(times, breaks):
    pd.DataFrame({"time": times, "y": 0.5}).to_csv("t.csv", index=False)
    assert scan("t.csv", jobs=1).clocks.breaks.step.tolist() == breaks


@pytest.mark.parametrize(
    ("every", "rule"), [("7min", "7min"), ("1h", "1h"), ("2d", "48h"), ("1w", "W-MON"), ("1mo", "MS")]
)
def test_every_gives_the_means_that_pandas_gives(every, rule):
    random = np.random.default_rng(0)
    span = pd.Timedelta(rule.replace("W-MON", "7D").replace("MS", "30D")) * 40
    frame = pd.DataFrame({"unique_id": random.integers(0, 3, 200), "y": random.integers(-1, 9, 200)})
    frame["ds"] = (pd.Timestamp("2024-01-31 13:07") + span * random.random(200)).astype("M8[s]")
    frame.to_parquet("t.parquet")
    takes = {"x": "x@0", "t": "time@0"}
    pack("t.parquet", every=every, missing="mask", missing_value=-1, take=takes, stride=1, jobs=1)
    own = frame.assign(y=frame.y.where(frame.y != -1)).set_index("ds").groupby("unique_id").y
    means, found = pd.concat([each.resample(rule, closed="left", label="left").mean() for _, each in own]), load()
    np.testing.assert_allclose(np.where(found["x_observed"], found["x"], np.nan).ravel(), means)
    assert found["t"].ravel().tolist() == means.index.as_unit("s").astype("int64").tolist()


def test_a_repeated_time_is_a_break():
    path = write("t.csv", pd.to_datetime("2024-01-01") + pd.to_timedelta([0, 1, 1, 2, 3], "h"), [1, 2, 4, 5, 6])
    with pytest.raises(CollateError, match="repeats 2024-01-01T01:00:00 at step 2"):
        packed(path, window="all")
    assert packed(path, window="all", allow_gaps=True) == [[1, 2, 4, 5, 6]]
    assert packed(path, window="all", every="1h") == [[1, 3, 5, 6]]
    with pytest.raises(UsageError, match="add a unit"):
        packed(path, window="all", every=60)


STACKED = {
    "unit": rows("unit,cycle,s", *(f"{unit},{n},{unit}.{n}" for unit in (1, 2) for n in (1, 2, 3))),
    "0": rows(*(f"{unit} {n} {unit}.{n}" for unit in (1, 2) for n in (1, 2, 3, 4))),
    "plant": rows("plant,t,s", *(f"{name},{n / 2},{n}.5" for name in "ab" for n in range(4))),
    "subject": rows("subject,s", *(f"{n % 2},{n}.5" for n in range(6))),
    "firm": rows("firm,date,s", *(f"{name},Jan {n} 2000,{n}.5" for name in "ab" for n in (1, 2, 3))),
    "city": rows("date,city,s", *(f"2024-01-0{n},{name},{n}.5" for n in (1, 2, 3) for name in "ab")),
    "k": rows("date,k,s", *(f"2024-01-0{n},{k},{n}.5" for n in (1, 2, 3) for k in (5, 7))),
    "shop,sku": rows("date,shop,sku,s", *(f"2024-01-0{n},{a},{b},.5" for a in "ab" for b in "xyz" for n in (1, 2, 3))),
    "land": rows("land,Year,s", *(f"{name},{n},{n}.5" for n in (1990, 1991, 1992) for name in "ab")),
    "nation": rows("nation,year,s", *(f"{name},{n},{n}.5" for name in "ab" for n in (1992, 1991, 1990))),
    "town": rows("year,month,town,s", *(f"2024,{n},{name},.5" for n in (1, 2, 3) for name in "ab")),
    "lat,lon": rows("ds,lat,lon,s", *(f"{n},{a}.5,{b}.25,.5" for n in (1, 2) for a in (1, 2) for b in (1, 2, 3))),
    "store_id,item_id": rows(
        "store_id,item_id,wk,s", *(f"{a},{b},{n},.5" for a in "ab" for b in "xyz" for n in (1, 2, 3))
    ),
    "item_id,mall": rows("ds,item_id,mall,s", *(f"{n},{a},{b},.5" for n in (1, 2) for a in "ab" for b in "xyz")),
    "branch": rows("date,branch,s", "2024-01-01,a,.5", "2024-01-01,b,.5"),
    "area,aim": rows(
        "q,area,state,aim,s", *(f"1998 Q{n},{a},{a < 'c'},{b},{n}.5" for n in (1, 2) for a in "abc" for b in "xy")
    ),
}


@pytest.mark.parametrize("key", STACKED)
def test_stacked_series_are_an_error_whose_flag_parts_them(key):
    Path("t.csv").write_text(STACKED[key])
    with pytest.raises(UsageError, match=f"several series.*\n.*add --series {key} "):
        scan("t.csv", jobs=1)
    listing = scan("t.csv", series=key, jobs=1)
    assert len(listing) == (6 if "," in key else 2) and not {*key.split(",")} & {*listing.files["x"][0].channels}
    assert len(scan("t.csv", series="none", jobs=1)) == 1


@pytest.mark.parametrize(
    "text",
    [
        rows("day,hour,y", *(f"{day},{hour},.5" for day in (1, 2) for hour in range(24))),
        rows("date,user_id,y", *(f"2024-01-0{n},{n % 2},.5" for n in range(1, 9))),
        rows("id,activity,y", *(f"{n},{n // 4},.5" for n in range(12))),
        rows("date,sky,y", *(f"2024-01-{n * 7 % 30 + 1:02},{'ab'[n % 3 > 0]},.5" for n in range(30))),
        rows("year,month,y", *(f"{year},{month},.5" for year in (1949, 1950) for month in ("May", "June"))),
        rows("time,sky,y", *(f"{n - (n > 20)},{'ab'[n % 2]},.5" for n in range(40))),
    ],
    ids=["calendar", "rising clock", "row numbers", "shuffled", "named months", "one repeat"],
)
def test_what_only_looks_stacked_is_one_series(text):
    Path("t.csv").write_text(text)
    assert len(scan("t.csv", jobs=1)) == 1


def test_series_have_their_values_for_ids_in_natural_order_and_a_list_may_name_them():
    Path("t.csv").write_text(rows("Unique_ID,ds,y", "s10,2,4", "s2,1,1", "s10,1,3", "s2,2,2"))
    assert packed("t.csv", window=2) == [[1, 2], [3, 4]]
    assert [open_pack("packed").sequence(n)["id"] for n in (0, 1)] == ["t.csv#s2", "t.csv#s10"]
    Path("some.txt").write_text("t.csv#s10\n")
    assert packed("t.csv", window=2, list="some.txt") == [[3, 4]]


@pytest.mark.parametrize("name", ["numbered.csv", "dated.csv", "lists.parquet", "timed.parquet"])
def test_a_series_a_row_needs_its_axes(name):
    Path("numbered.csv").write_text(rows('"V1","V2","V3","V4"', '"H2","1","2","3"', '"H1","7","8",""'))
    Path("dated.csv").write_text(rows("id,lat,1/24/20,1/23/20,1/22/20", "H2,50.5,3,2,1", "H1,60.5,,8,7"))
    frame = pd.DataFrame({"item_id": ["H2", "H1"], "target": [[1.0, 2, 3], [7.0, 8]]})
    frame.to_parquet("lists.parquet")
    frame.assign(at=[days("2020-01-22", 3), days("2020-01-22", 2)]).to_parquet("timed.parquet")
    with pytest.raises(UsageError, match="--axes ST"):
        scan(name, jobs=1)
    for given in (name, scan(name, axes="ST", jobs=1)):
        assert packed(given, axes="ST", window="all", pad=-1) == [[1, 2, 3], [7, 8, -1]]
    line = open_pack("packed").sequence(1)
    assert (line["id"], line.get("last_time")) == (f"{name}#H1", "2020-01-23" if name[0] in "dt" else None)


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


def test_time_is_the_axis_whose_coordinate_says_so():
    netcdf("q.nc", dimension="time1", since=None, time_first=False)
    (source,) = scan("q.nc", jobs=1).files["x"]
    assert (source.steps, source.shape) == (4, (3,))


def test_hours_in_float32_days_are_whole_hours():
    netcdf("t.nc", np.float32(40000 + np.arange(48) / 24), since="days since 1900-01-01")
    pack("t.nc", take="t=time@0..47", stride=1, dtype="float16", jobs=1)
    assert set(np.diff(values("t")[0])) == {3600}


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_text_column_becomes_classes_that_saved_statistics_keep(suffix):
    def table(name, classes):
        frame = pd.DataFrame({"ax": np.arange(len(classes)) + 0.5, "doing": classes, "count": 3})
        getattr(frame, f"to_{suffix}")(f"{name}.{suffix}", index=False)
        return {"x": f"{name}.{suffix}::ax", "y": f"{name}.{suffix}::doing"}

    pack(stream=table("a", ["walk", "sit", "run"]), normalize="zscore", stats_out="s.json", window=3, jobs=1)
    assert values("y") == [[2, 1, 0]] and load()["y"].numpy().dtype == np.int64
    pack(out="b", stream=table("b", ["walk", "", "sit"]), stats="s.json", missing="mask", window=3, jobs=1)
    assert values("y", "b") == [[2, 0, 1]] and values("y_observed", "b") == [[True, False, True]]
    with pytest.raises(UsageError, match="has the class 'fly'"):
        pack(out="c", stream=table("c", ["fly"]), stats="s.json", window=1, jobs=1)
    with pytest.raises(UsageError, match="--normalize n=zscore for counts, or --normalize n=none"):
        pack(out="d", stream=table("d", ["a"]) | {"n": f"d.{suffix}::count"}, normalize="zscore", window=1, jobs=1)


def test_every_takes_the_last_class():
    Path("t.csv").write_text(rows("time,doing", "0,sit", "1,walk", "2,run", "3,", "6,sit"))
    assert packed("t.csv", key="doing", every=2, missing="mask", window="all") == [[2, 0, 0, 1]]
    assert values("x_observed") == [[True, True, False, True]]


def test_dates_that_could_be_swapped_serve_until_their_values_are_needed():
    Path("t.csv").write_text(rows("date,y", *(f"01/0{n}/2024,{n}" for n in range(1, 5))))
    assert packed("t.csv", window=4) == [[1, 2, 3, 4]]
    with pytest.raises(CollateError, match="day or the month first"):
        packed("t.csv", window=4, every="1d")


@pytest.mark.parametrize("store", ["windows", "frames"])
def test_fps_picks_the_same_steps_from_a_dated_partner_and_keeps_its_breaks(store):
    id_clip("v.mp4", 20)
    times = np.arange(20) / 10 + 100 * (np.arange(20) > 10)
    pd.DataFrame({"timestamp": times, "frame": np.arange(20.0)}).to_csv("s.csv", index=False)
    flags = {"stream": {"v": "v.mp4", "s": "s.csv"}, "take": ["v=v@0..1", "s=s@0..1", "t=time@0..1"], "stride": 1}
    with pytest.raises(CollateError, match="cross 1 break"):
        pack(**flags, fps=5, jobs=1)
    pack(**flags, fps=5, cut_gaps=True, store=store, jobs=1)
    data, wanted = open_pack("packed"), [[n, n + 2] for n in (0, 2, 4, 6, 8, 12, 14, 16)]
    samples = [data[n] for n in range(len(data))]
    assert [each["s"].ravel().tolist() for each in samples] == wanted
    assert [ids(each["v"].float().mean((1, 2, 3))) for each in samples] == wanted
    assert [each["t"].tolist() for each in samples] == times[wanted].tolist()


def test_an_axis_that_is_only_read_as_time_has_no_clock():
    netcdf("t.nc", levels=[1, 2, 50])
    assert len(packed("t.nc", axes="NT", window=3)) == 1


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


@pytest.mark.parametrize("time", [None, "other"])
def test_an_edit_of_a_zarr_stores_clock_is_noticed(time):
    group = zarr.open_group(write("a.zarr", days("2024-01-01", 3), [1.0, 2, 3]))
    group.create_array("other", data=np.arange(3))
    flags = {"time": time, "window": 3, "jobs": 1}
    pack("a.zarr::y", **flags)
    assert pack("a.zarr::y", **flags).status == "unchanged"
    group[time or "time"][:] = group[time or "time"][:][::-1]
    with pytest.raises(CollateError, match=r"--overwrite|another job|changed"):
        pack("a.zarr::y", **flags)


@pytest.mark.parametrize("spell", [str, lambda span: str(span.to_pytimedelta())])
@pytest.mark.parametrize("first", [-2, 0.5, 86_398])
def test_durations_in_text_are_a_clock(spell, first):
    seconds = first + np.array([0, 1, 2, 9, 10, 11])
    pd.DataFrame({"time": map(spell, pd.to_timedelta(seconds, "s")), "y": range(6)}).to_csv("a.csv", index=False)
    with pytest.raises(CollateError, match="cross 1 break"):
        packed("a.csv", window=2)
    packed("a.csv", take=["x=x@0..2", "t=time@0..2"], stride=3)
    assert values("t") == seconds.reshape(2, 3).tolist()


def test_the_summary_says_which_of_two_dates_is_the_clock():
    pd.DataFrame({"made": days("2024-01-01", 3), "due": days("2024-02-01", 3), "y": 1}).to_csv("a.csv", index=False)
    assert "the clock is made; --time names another" in pack("a.csv", window=3, jobs=1).notes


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


@pytest.mark.parametrize("kind", ["nc", "parquet"])
def test_a_float32_clock_means_its_decimals(kind):
    times = np.arange(20, dtype=np.float32) / 10
    netcdf("a.nc", times, levels=[1], since=None)
    pd.DataFrame({"time": times, "y": times}).to_parquet("a.parquet")
    np.testing.assert_allclose(packed(f"a.{kind}", every="0.2", window="all"), [np.arange(10) / 5 + 0.05], atol=1e-6)


def test_the_hint_for_per_names_only_axes_that_exist():
    netcdf("a.nc")
    for asked, left in (("HC", "none"), ("HZC", "Z")):
        with pytest.raises(UsageError, match="has the axes Z") as error:
            fit_stats("a.nc", per=asked, jobs=1)
        assert error.value.hint.endswith(f"--per x={left}") and fit_stats("a.nc", per=f"x={left}", jobs=1)


@pytest.mark.parametrize("every", ["1d", "1w", "1mo"])
def test_days_that_summer_time_moves_across_midnight_in_utc_are_not_merged(every):
    def local(zone, step):
        times = pd.date_range("2024-03-25", periods=300, freq=step, tz=zone)
        pd.DataFrame({"date": times, "y": np.arange(300.0)}).to_csv("a.csv", index=False)
        return pd.Series(np.arange(300.0), times.tz_convert("UTC"))

    local("Europe/London", "D")
    with pytest.raises(UsageError, match=r"summer time moves rows of a.csv.*\n.*without their offsets"):
        scan("a.csv", every=every, jobs=1)
    for zone, step in (("Europe/London", "h"), ("Europe/Berlin", "D")):
        means = local(zone, step).resample({"1d": "D", "1w": "W", "1mo": "MS"}[every]).mean()
        assert packed("a.csv", every=every, window="all") == [means.tolist()]


def test_an_array_named_by_its_folder_has_the_clock_of_its_store():
    write("gap.zarr", GAP, np.arange(1.0, 7))
    assert packed("gap.zarr/y", window=2, cut_gaps=True) == [[1, 2], [4, 5]]
