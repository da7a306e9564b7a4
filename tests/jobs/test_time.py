"""Clocks and breaks, through whole jobs."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr

from clips import id_clip, ids
from collate_core import CollateError, UsageError, fit_stats, open_pack, pack, scan
from command import load, sh
from dated_files import days, netcdf, packed, rows, values, write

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


def test_time_is_the_axis_whose_coordinate_says_so():
    netcdf("q.nc", dimension="time1", since=None, time_first=False)
    (source,) = scan("q.nc", jobs=1).files["x"]
    assert (source.steps, source.shape) == (4, (3,))


def test_hours_in_float32_days_are_whole_hours():
    netcdf("t.nc", np.float32(40000 + np.arange(48) / 24), since="days since 1900-01-01")
    pack("t.nc", take="t=time@0..47", stride=1, dtype="float16", jobs=1)
    assert set(np.diff(values("t")[0])) == {3600}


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
