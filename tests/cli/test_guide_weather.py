"""Runs docs/guides/weather.md as it is printed, and holds what it says to NumPy."""

from pathlib import Path

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from scipy.io import netcdf_file
from test_docs import ROOT, examples

from collate_core import open_pack
from command import sh

PACKING, TRAINING, DAILY = (code for _, code in examples(ROOT / "docs/guides/weather.md"))
TIMES = pd.date_range("2014-01-01", "2017-12-31 18:00", freq="6h")
AXES = {"level": np.array([500.0, 850]), "lat": np.linspace(60, -60, 8), "lon": np.linspace(0, 330, 12)}


def write(path, variables, axes):
    Path(path).parent.mkdir(exist_ok=True)
    with netcdf_file(path, "w") as file:
        for name, values in axes.items():
            file.createDimension(name, len(values))
            file.createVariable(name, "d", [name])[:] = values
        for name, values in variables.items():
            file.createVariable(name, "f", list(axes))[:] = values
        if "time" in axes:
            file.variables["time"].units = "hours since 2014-01-01"


def write_years():
    hours, level, lat, lon = np.meshgrid(6.0 * np.arange(len(TIMES)), *AXES.values(), indexing="ij", sparse=True)
    waves = np.sin(np.radians(2 * lon) + hours / 10) * np.cos(np.radians(2 * lat)) + 2 * np.cos(np.radians(lat))
    t, z = np.float32(200 + level / 12 + 8 * waves), np.float32(1e5 - 100 * level - 500 * waves)
    for year in range(2014, 2018):
        own, lats = TIMES.year == year, slice(None, None, -1 if year == 2016 else 1)
        time = {"time": hours.ravel()[own]}
        write(f"era5/{year}.nc", {"t": t[own, :, lats], "z": z[own, :, lats]}, time | AXES | {"lat": AXES["lat"][lats]})
        if year > 2015:
            write(f"rain/{year}.nc", {"tp": waves[own, 0]}, time | {name: AXES[name] for name in ("lat", "lon")})
    write("constants.nc", {"lsm": waves[0, 0] > 2}, {name: AXES[name] for name in ("lat", "lon")})
    return np.stack([t, z], 1).astype(np.float64)


def test_yearly_files_are_joined_split_by_date_and_scaled_by_level():
    fields = write_years()
    sh(f"set -e\n{PACKING}\n{DAILY}")
    exec(TRAINING, names := {})
    seen, val = fields[TIMES.year <= 2015], open_pack("weather", "val")
    scaled = (fields - seen.mean((0, 3, 4), keepdims=True)) / seen.std((0, 3, 4), keepdims=True)
    assert (len(names["train"]), len(val)) == (730 * 4 - 2, 366 * 4 - 2)
    assert_allclose(np.concatenate([val[0]["x"], val[0]["y"]]), scaled[len(seen) :][:3], atol=1e-5)

    daily = open_pack("daily")
    assert len(daily) == 731 - 7 and daily[0]["when"].item() == pd.Timestamp("2016-01-07").timestamp()
    means = fields[len(seen) :][:28, 0].reshape(7, 4, *fields.shape[2:]).mean(1)
    assert_allclose(daily.denormalize("x", daily[0]["x"]), means, rtol=1e-6)
