"""Writes arrays in every format, and reads them back through the sources."""

from contextlib import closing

import h5py
import numpy as np
import pytest
import torch
import zarr
from safetensors.torch import save_file
from scipy.io import netcdf_file

from collate_core import sources
from collate_core.sources.arrays import slabs
from collate_core.sources.arrays.formats import npz
from collate_core.sources.discovery.locations import locate
from collate_core.spec.dtypes import numpy_dtype
from collate_core.spec.sequences import Reading


@pytest.fixture(autouse=True)
def small_slabs(monkeypatch):
    """So that small arrays take the paths of large ones."""
    monkeypatch.setattr(slabs, "_SMALL", 64)
    monkeypatch.setattr(slabs, "IN_MEMORY", 1000)
    monkeypatch.setattr(npz, "_CHUNK_BYTES", 200)


def write_hdf5(path, arrays, attributes=None, dimensions=(), **options):
    with h5py.File(path, "w") as file:
        for key, values in arrays.items():
            dataset = file.create_dataset(key, data=values, **options)
            dataset.attrs.update(attributes or {})
            for axis, name in zip(dataset.dims, dimensions, strict=False):
                if name not in file:
                    file.create_dataset(name, data=np.arange(3)).make_scale(name)
                axis.attach_scale(file[name])


def write_netcdf3(path, arrays, attributes=None, dimensions=(), records=False):
    with netcdf_file(path, "w") as file:
        for key, values in arrays.items():
            names = dimensions or [f"dim_{axis}" for axis in range(values.ndim)]
            for axis, name in enumerate(names):
                if name not in file.dimensions:
                    file.createDimension(name, None if records and axis == 0 else values.shape[axis])
            variable = file.createVariable(key, values.dtype.newbyteorder("=").char, names)
            variable[:] = values
            for name, value in (attributes or {}).items():
                setattr(variable, name, value)


def write_zarr(path, arrays, attributes=None, dimensions=(), version=3):
    group = zarr.open_group(path, mode="w", zarr_format=version)
    for key, values in arrays.items():
        given = {name: np.asarray(value).tolist() for name, value in (attributes or {}).items()}
        options = {"dimension_names": dimensions or None}
        if version == 2:
            options = {"fill_value": given.pop("_FillValue", None)}
            given["_ARRAY_DIMENSIONS"] = dimensions or [f"dim_{axis}" for axis in range(values.ndim)]
        group.create_array(key, data=values, chunks=halves(values), attributes=given, **options)


def halves(values):
    return tuple(size // 2 + 1 for size in values.shape)


def tensors(arrays):
    return {key: torch.from_numpy(values.astype(values.dtype.name, order="C")) for key, values in arrays.items()}


def first(arrays):
    return next(iter(arrays.values()))


WRITERS = {
    "a.npy": lambda path, arrays: np.save(path, first(arrays)),
    "stored.npz": lambda path, arrays: np.savez(path, **arrays),
    "compressed.npz": lambda path, arrays: np.savez_compressed(path, **arrays),
    "a.safetensors": lambda path, arrays: save_file(tensors(arrays), path),
    "a.pt": lambda path, arrays: torch.save(tensors(arrays), path),
    "legacy.pt": lambda path, arrays: torch.save(tensors(arrays), path, _use_new_zipfile_serialization=False),
    "contiguous.h5": write_hdf5,
    "chunked.nc": lambda path, arrays, **more: write_hdf5(
        path, arrays, chunks=halves(first(arrays)), compression="gzip", **more
    ),
    "classic.nc": write_netcdf3,
    "records.h5": lambda path, arrays, **more: write_netcdf3(path, arrays, records=True, **more),
    "v2.zarr": lambda path, arrays, **more: write_zarr(path, arrays, version=2, **more),
    "v3.zarr": write_zarr,
}


KEYED = [name for name in WRITERS if name != "a.npy"]


WITH_ATTRIBUTES = ["contiguous.h5", "chunked.nc", "classic.nc", "v2.zarr", "v3.zarr"]


def counting(*shape, dtype="float32"):
    return np.arange(np.prod(shape)).reshape(shape).astype(dtype)


class Part:
    def __init__(self, whole, first, steps):
        self.whole, self.first, self.steps = whole, first, steps

    def __getattr__(self, name):
        return getattr(self.whole, name)


def probe(path, **reading):
    """Each sequence of the file, as a source with only its own `steps`."""
    whole = sources.probe(locate(str(path)), Reading(**reading))
    lengths = whole.parts.lengths.values().tolist() if whole.parts else [whole.steps]
    return [Part(whole, sum(lengths[:at]), steps) for at, steps in enumerate(lengths)]


def steps_of(source, block=3, start=0, dtype=None):
    out = np.empty((source.steps - start, *source.shape), dtype or numpy_dtype(source.dtype))
    with closing(sources.open_array(source.whole)) as reader:
        for at in range(0, len(out), block):
            reader.read(source.first + start + at, out[at : at + block])
    return out


def read(path, **reading):
    (source,) = probe(path, **reading)
    return steps_of(source)
