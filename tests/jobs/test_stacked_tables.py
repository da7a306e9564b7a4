"""Tables that hold several series, or classes, through whole jobs."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from collate_core import UsageError, open_pack, pack, scan
from command import load
from dated_files import days, packed, rows, values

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
