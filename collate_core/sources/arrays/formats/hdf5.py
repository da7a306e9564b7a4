"""HDF5 files, and so NetCDF 4."""

from functools import partial

import h5py
import numpy as np

from collate_core.sources.arrays import cf
from collate_core.sources.arrays.stored import Archive, Box, Chunked, Entry, LazyArchive, Raw, Stored, Unreadable
from collate_core.spec import limits

_ELSEWHERE = Unreadable("keeps its values in another file", "name that file as the input, or copy the values in")
_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"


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


def _find(file: h5py.File, key: str) -> h5py.Dataset | Unreadable:
    node = _follow(file, key)
    if isinstance(node, Unreadable):
        return node
    if not isinstance(node, h5py.Dataset) or cf.text(node.attrs.get("NAME", "")).startswith(_BARE_DIMENSION):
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


def _read_into(dataset: h5py.Dataset, box: Box, out: np.ndarray) -> None:
    dataset.read_direct(out, box or None)


def _data(dataset: h5py.Dataset) -> Raw | Chunked:
    offset = dataset.id.get_offset()
    if (
        offset is not None
        and dataset.dtype.kind in "iuf"
        and dataset.id.get_storage_size() == dataset.nbytes
        and dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype)  # not, say, 12 bits in 16
    ):
        return Raw(offset)
    return Chunked(dataset.chunks or (1,) * dataset.ndim, partial(_read_into, dataset))


def _entry(file: h5py.File, key: str) -> Entry:
    dataset = _find(file, key)
    if isinstance(dataset, Unreadable) or dataset.is_virtual or dataset.external:
        return _ELSEWHERE
    if dataset.shape is None:
        return Unreadable("is an empty dataset", "choose another with --key")
    creation = dataset.id.get_create_plist()
    for code, _, _, name in map(creation.get_filter, range(creation.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            return Unreadable(
                f"is compressed with {cf.text(name) or code}, a filter that HDF5 does not have",
                "set HDF5_PLUGIN_PATH to a folder that has it, such as that of the hdf5plugin package",
            )
    names = set(dataset.attrs)
    attributes = {name: dataset.attrs[name] for name in cf.ATTRIBUTES if name in names}
    if "_NCProperties" in file.attrs or any(name.startswith("_Netcdf4") for name in names):
        attributes = cf.with_default_fill(attributes, dataset.dtype)
    dimensions = _dimensions(dataset, names)
    return Stored(dataset.shape, dataset.dtype, _data(dataset), dimensions, attributes, dataset.is_scale)


def open_archive(path: str) -> Archive:
    # Given a path, HDF5 would lock the file and refuse this program's other handles to it for as long as it is cached.
    handle = open(path, "rb", buffering=0)  # noqa: SIM115
    try:
        file = h5py.File(handle, "r", rdcc_nbytes=0)  # slabs are whole chunks, and are cached as such
    except BaseException:
        handle.close()
        raise
    return LazyArchive(partial(_keys, file), partial(_entry, file))
