"""HDF5 files, and so NetCDF 4."""

import io
from functools import partial

import h5py

from collate_core.sources.arrays import cf
from collate_core.sources.arrays.formats.hdf5_values import data_of
from collate_core.sources.arrays.stored import Archive, Entry, LazyArchive, Stored, Unreadable
from collate_core.spec import limits

_ELSEWHERE = Unreadable("keeps its values in another file", "name that file as the input, or copy the values in")
# Slabs are cached as a whole, but HDF5 reads a chunk that does not fit here in many small pieces.
_CHUNK_CACHE = 1 << 20
_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"


class _Handle(io.FileIO):
    """Closes when the last of its file's arrays is dropped, which is no mistake to warn about."""

    def __del__(self) -> None:
        self.close()


def _follow(group: h5py.Group, key: str, depth: int = 0) -> h5py.HLObject | Unreadable:
    """One link at a time, since h5py would open whatever file a link on the way names."""
    node = group["/"] if key.startswith("/") else group
    for name in filter(None, key.split("/")):
        link = node.get(name, getlink=True) if isinstance(node, h5py.Group) else None
        if link is None or depth > limits.NESTING:
            raise KeyError(key)
        if isinstance(link, h5py.HardLink):
            node = node[name]
        else:
            node = _follow(node, link.path, depth + 1) if isinstance(link, h5py.SoftLink) else _ELSEWHERE
        if node is _ELSEWHERE:
            break
    return node


def _is_bare_dimension(dataset: h5py.Dataset) -> bool:
    return h5py.h5a.exists(dataset.id, b"NAME") and cf.text(dataset.attrs["NAME"]).startswith(_BARE_DIMENSION)


def _find(file: h5py.File, key: str) -> h5py.Dataset | Unreadable:
    node = _follow(file, key)
    if isinstance(node, Unreadable):
        return node
    if not isinstance(node, h5py.Dataset) or _is_bare_dimension(node):
        raise KeyError(key)
    return node


def _keys(file: h5py.File) -> list[str]:
    names: list[str] = []
    file.visit_links(names.append)
    keys = []
    for name in names:
        try:
            _find(file, name)
        except KeyError as absent:
            # h5py raises KeyError for a damaged object too, with a message of its own.
            if str(absent.args[0]).startswith("Unable to"):
                raise
        else:
            keys.append(name)
    return keys


def _dimensions(dataset: h5py.Dataset, names: set[str]) -> tuple[str, ...]:
    if not names & {"DIMENSION_LIST", "DIMENSION_LABELS"}:
        return ()
    return tuple(axis.label or (axis[0].name.rpartition("/")[2] if len(axis) else "") for axis in dataset.dims)


def _entry(file: h5py.File, netcdf: bool, key: str) -> Entry:
    dataset = _find(file, key)
    if isinstance(dataset, Unreadable) or dataset.is_virtual or dataset.external:
        return _ELSEWHERE
    if dataset.shape is None:
        return Unreadable("is an empty dataset", "choose another with --key")
    creation = dataset.id.get_create_plist()
    filters = [creation.get_filter(number) for number in range(creation.get_nfilters())]
    for code, _, _, name in filters:
        if not h5py.h5z.filter_avail(code):
            return Unreadable(
                f"is compressed with {cf.text(name) or code}, a filter that HDF5 does not have",
                "set HDF5_PLUGIN_PATH to a folder that has it, such as that of the hdf5plugin package",
            )
    names = set(dataset.attrs)
    attributes = {name: dataset.attrs[name] for name in cf.ATTRIBUTES if name in names}
    if netcdf or any(name.startswith("_Netcdf4") for name in names):
        attributes = cf.with_default_fill(attributes, dataset.dtype)
    elif creation.fill_value_defined() == h5py.h5d.FILL_VALUE_USER_DEFINED:
        attributes = cf.with_storage_fill(attributes, dataset.dtype, dataset.fillvalue)
    data, coordinate = data_of(dataset, tuple(code for code, *_ in filters)), "CLASS" in names and dataset.is_scale
    return Stored(dataset.shape, dataset.dtype, data, _dimensions(dataset, names), attributes, coordinate)


def open_archive(path: str) -> Archive:
    # Given a path, HDF5 would lock the file and refuse this program's other handles to it for as long as it is cached.
    file = h5py.File(_Handle(path), "r", rdcc_nbytes=_CHUNK_CACHE)
    return LazyArchive(partial(_keys, file), partial(_entry, file, "_NCProperties" in file.attrs))
