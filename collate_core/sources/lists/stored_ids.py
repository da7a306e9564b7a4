"""A list that is an array of names in a file of arrays, such as `demos.hdf5::mask/train`."""

import os

from collate_core.spec.errors import CollateError


def list_file(path: str) -> str:
    """The file that holds a list."""
    return path if os.path.lexists(path) else path.partition("::")[0]


def stored_ids(path: str) -> list[str]:
    from collate_core.sources.arrays import load_names
    from collate_core.sources.discovery import locate

    location = locate(path)
    if location.format not in ("hdf5", "netcdf3", "zarr", "npz"):
        raise CollateError(f"{location} is not an array of names", "FILE::KEY is for HDF5, Zarr and npz files")
    return load_names(location)
