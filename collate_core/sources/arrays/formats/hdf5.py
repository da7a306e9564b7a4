"""HDF5 files, and so NetCDF 4."""

import io
import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib import import_module

import h5py

from collate_core.sources.arrays import cf
from collate_core.sources.arrays.formats.hdf5_values import data_of
from collate_core.sources.arrays.stored import Archive, Chunked, Entry, LazyArchive, Raw, Stored, Unreadable
from collate_core.spec import limits
from collate_core.spec.errors import DataError
from collate_core.spec.sequences import shown

_ELSEWHERE = Unreadable("keeps its values in another file", "name that file as the input, or copy the values in")
# Slabs are cached as a whole, but HDF5 reads a chunk that does not fit here in many small pieces.
_CHUNK_CACHE = 1 << 20
_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"
_PANDAS_DATES = re.compile(r"datetime64(?:\[([num]?)s.*)?")
_PREFIXES = {None: "nano", "n": "nano", "u": "micro", "m": "milli", "": ""}


class _Absent(KeyError):
    """h5py raises a plain KeyError for a damaged object."""


class _Handle(io.FileIO):
    """Closes when the last of its file's arrays is dropped, which is no mistake to warn about."""

    def __del__(self) -> None:
        self.close()


def _stored_name(group: h5py.Group, text: str) -> bytes | None:
    """A byte of a name that is not UTF-8 is spelled as in \\xe9."""
    unescaped = re.sub(rb"\\x([89a-f][0-9a-f])", lambda match: bytes([int(match[1], 16)]), text.encode())
    return next(filter(group.id.links.exists, (text.encode(), unescaped)), None)


def _follow(group: h5py.Group, key: str, depth: int = 0) -> h5py.HLObject | Unreadable:
    """One link at a time, since h5py would open whatever file a link on the way names."""
    node = group["/"] if key.startswith("/") else group
    for text in filter(None, key.split("/")):
        name = _stored_name(node, text) if isinstance(node, h5py.Group) else None
        if name is None or depth > limits.NESTING:
            raise _Absent(key)
        if (kind := node.id.links.get_info(name).type) == h5py.h5l.TYPE_HARD:
            node = node[name]
        elif kind == h5py.h5l.TYPE_SOFT:
            node = _follow(node, node.id.links.get_val(name).decode(errors="backslashreplace"), depth + 1)
        else:
            node = _ELSEWHERE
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
        raise _Absent(key)
    return node


def _keys(file: h5py.File, path: str) -> list[str]:
    names: list[str] = []

    def note(name: bytes) -> bool | None:
        names.append(name.decode(errors="backslashreplace"))
        return name.count(b"/") > limits.NESTING or None  # anything but None ends the visit

    if file.id.links.visit(note):
        limits.enforce(
            shown(path), limits.NESTING + 1, limits.NESTING, "or more levels of nesting", "flatten it", DataError
        )
    keys = []
    for name in (name for name in names if "/_i_table/" not in name):  # PyTables' search index
        with suppress(_Absent):
            _find(file, name)
            keys.append(name)
    return keys


def _has_filter(code: int) -> bool:
    if not h5py.h5z.filter_avail(code):
        with suppress(ImportError):
            import_module("hdf5plugin")  # which registers its filters
    return h5py.h5z.filter_avail(code)


def _dimensions(dataset: h5py.Dataset, names: set[str]) -> tuple[str, ...]:
    if not names & {"DIMENSION_LIST", "DIMENSION_LABELS"}:
        return ()
    return tuple(axis.label or (axis[0].name.rpartition("/")[2] if len(axis) else "") for axis in dataset.dims)


def _in_matlab_order(dataset: h5py.Dataset, data: Raw | Chunked) -> Entry:
    """MATLAB 7.3 stores its axes in reverse."""
    if cf.text(dataset.attrs["MATLAB_class"]) == "char" or "MATLAB_empty" in dataset.attrs or "/#" in dataset.name:
        return Unreadable("is not an array of numbers", "choose another with --key")
    if isinstance(data, Raw):
        return Stored(dataset.shape[::-1], dataset.dtype, Raw(data.offset, "F"), coordinate=dataset.size == 1)
    read = data.read_into
    turned = replace(data, chunks=data.chunks[::-1], read_into=lambda box, out: read(box[::-1], out.T), order="F")
    return Stored(dataset.shape[::-1], dataset.dtype, turned)


def _as_pandas_means(dataset: h5py.Dataset, stored: Stored) -> Stored:
    """`to_hdf` puts the labels of rows and columns beside the values, each with its `kind`."""
    name = "index" if dataset.name.endswith("/values") else "axis1"
    labels = dataset if "kind" in dataset.attrs else _follow(dataset.parent, name) if name in dataset.parent else None
    dated = isinstance(labels, h5py.Dataset) and _PANDAS_DATES.fullmatch(cf.text(labels.attrs.get("kind")))
    if labels is dataset:
        units = {"units": f"{_PREFIXES[dated[1]]}seconds since 1970-01-01"} if dated else {}
        return replace(stored, attributes=units, coordinate=True)
    columns = dataset.name.rpartition("/")[2].replace("values", "items")
    return replace(stored, dimensions=(name, columns)[: dataset.ndim]) if dated and dataset.ndim < 3 else stored


def _entry(file: h5py.File, netcdf: bool, key: str) -> Entry:
    dataset = _find(file, key)
    if isinstance(dataset, Unreadable) or dataset.is_virtual or dataset.external:
        return _ELSEWHERE
    if dataset.shape is None:
        return Unreadable("is an empty dataset", "choose another with --key")
    if dataset.dtype.names and "pandas_type" in dataset.parent.attrs:
        return Unreadable("is in pandas' table format", 'convert it: pandas.read_hdf(FILE).to_parquet("table.parquet")')
    creation = dataset.id.get_create_plist()
    filters = [creation.get_filter(number) for number in range(creation.get_nfilters())]
    for code, _, _, name in filters:
        if not _has_filter(code):
            return Unreadable(
                f"is compressed with {cf.text(name) or code}, a filter that HDF5 does not have",
                "install it: pip install hdf5plugin; or set HDF5_PLUGIN_PATH to a folder that has it",
            )
    names = set(dataset.attrs)
    attributes = {name: dataset.attrs[name] for name in cf.ATTRIBUTES if name in names}
    if netcdf or any(name.startswith("_Netcdf4") for name in names):
        attributes = cf.with_default_fill(attributes, dataset.dtype)
    elif creation.fill_value_defined() == h5py.h5d.FILL_VALUE_USER_DEFINED:
        attributes = cf.with_storage_fill(attributes, dataset.dtype, dataset.fillvalue)
    data, coordinate = data_of(dataset, tuple(code for code, *_ in filters)), "CLASS" in names and dataset.is_scale
    if "MATLAB_class" in names:
        return _in_matlab_order(dataset, data)
    stored = Stored(dataset.shape, dataset.dtype, data, _dimensions(dataset, names), attributes, coordinate)
    return _as_pandas_means(dataset, stored) if "transposed" in names else stored


def open_archive(path: str) -> Archive:
    # Given a path, HDF5 would lock the file and refuse this program's other handles to it for as long as it is cached.
    file = h5py.File(_Handle(path), "r", rdcc_nbytes=_CHUNK_CACHE)
    return LazyArchive(partial(_keys, file, path), partial(_entry, file, "_NCProperties" in file.attrs))
