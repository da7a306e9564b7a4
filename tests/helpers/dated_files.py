"""Small series with a clock, in every format that can have one."""

from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import zarr
from scipy.io import netcdf_file

from collate_core import pack
from command import load


def days(first, count):
    return list(pd.date_range(first, periods=count))


def rows(*lines):
    return "\n".join(lines) + "\n"


def values(name="x", folder="packed"):
    tensor = load(folder)[name]
    return tensor.reshape(len(tensor), -1).tolist()


def packed(paths, **flags):
    pack(paths, jobs=1, overwrite=True, **flags)
    return values()


def write(name, times, numbers):
    """One channel, in the format of the suffix."""
    kind, frame = name.rpartition(".")[2], pd.DataFrame({"date": times, "y": numbers})
    hours, since = (frame.date - pd.Timestamp("2000-01-01")) / pd.Timedelta("1h"), "hours since 2000-01-01 00:00:00"
    Path(name).parent.mkdir(exist_ok=True)
    if kind in ("csv", "parquet"):
        getattr(frame, f"to_{kind}")(name, index=False)
    elif kind == "zarr":
        group = zarr.open_group(name)
        group.create_array("y", data=frame.y.to_numpy(), dimension_names=["time"])
        group.create_array("time", data=hours.to_numpy(), dimension_names=["time"], attributes={"units": since})
    elif kind == "nc3":
        with netcdf_file(name := name.removesuffix("3"), "w") as file:
            file.createDimension("time", len(frame))
            file.createVariable("y", "d", ["time"])[:] = frame.y
            file.createVariable("time", "d", ["time"])[:] = hours
            file.variables["time"].units = since
    else:
        with h5py.File(name, "w") as file:
            file["y"] = frame.y.to_numpy()
            _attach(file, "y", 0, "time", hours.to_numpy(), units=since)
    return name


def netcdf(path, times=range(4), name="t", units="K", levels=(1, 2, 3), since="days since 2000-01-01", **more):
    """At each time and level, the value is that time plus 1,000 times the level's distance from 1."""
    Path(path).parent.mkdir(exist_ok=True)
    first, dimension = more.pop("time_first", True), more.pop("dimension", "time")
    numbers = np.add.outer(np.array(times, float), 1000 * (np.array(levels) - 1))
    with h5py.File(path, "w") as file:
        file[name] = numbers if first else numbers.T
        file[name].attrs["units"] = units
        _attach(
            file, name, 1 - first, dimension, np.array(times), **({"units": since} if since else {"axis": "T"}), **more
        )
        _attach(file, name, int(first), "level", np.array(levels))


def _attach(file, name, axis, dimension, coordinates, /, **attributes):
    file[dimension] = coordinates
    file[dimension].make_scale(dimension)
    file[dimension].attrs.update(attributes)
    file[name].dims[axis].attach_scale(file[dimension])
