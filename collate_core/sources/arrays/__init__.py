"""Arrays in NumPy, safetensors, PyTorch, HDF5, NetCDF and Zarr files.

A module in `formats` says what a file holds and where (`stored`); the rest is the same for all of them: `archives`
chooses arrays by key, `layout` names their axes, and `readers` turns them into steps.
"""

from collate_core.sources.arrays import archives
from collate_core.sources.arrays.archives import preload
from collate_core.sources.arrays.as_pictures import read_pictures
from collate_core.sources.arrays.probing import probe
from collate_core.sources.arrays.readers import load_names, load_whole, open_array
from collate_core.spec.sequences import Location

__all__ = ["array_keys", "load_names", "load_whole", "open_array", "preload", "probe", "read_pictures"]


def array_keys(location: Location) -> list[str]:
    """The names of all the arrays in a file; none if it holds one array without a name."""
    with archives.reading_from(location):
        return [key for key in archives.open_archive(location) if key]
