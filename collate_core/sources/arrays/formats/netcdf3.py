"""Classic NetCDF files."""

from scipy.io import netcdf_file

from collate_core.sources.arrays import cf
from collate_core.sources.arrays.stored import Archive, Stored
from collate_core.spec.errors import DataError
from collate_core.spec.sequences import shown


def open_archive(path: str) -> Archive:
    arrays = {}
    with open(path, "rb") as handle:
        if handle.read(4) == b"CDF\x05":
            raise DataError(f"{shown(path)} is in NetCDF's CDF-5 format", "convert it: nccopy -k nc4 IN.nc OUT.nc")
        handle.seek(0)
        # The arrays keep the mapping alive after the file is closed.
        with netcdf_file(handle, mmap=True) as file:
            for name, variable in file.variables.items():
                values, dimensions = variable.data, variable.dimensions
                attributes = {key: getattr(variable, key) for key in cf.ATTRIBUTES if hasattr(variable, key)}
                attributes = cf.with_default_fill(attributes, values.dtype)
                arrays[name] = Stored(values.shape, values.dtype, values, dimensions, attributes, dimensions == (name,))
    return arrays
