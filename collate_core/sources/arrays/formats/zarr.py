"""Zarr stores of versions 2 and 3."""

import base64
import struct
from functools import partial
from typing import Any

import numpy as np
import zarr
from imagecodecs.numcodecs import register_codecs
from zarr.core.buffer import default_buffer_prototype
from zarr.storage import LocalStore

from collate_core.sources.arrays import cf
from collate_core.sources.arrays.stored import LONE, Archive, Box, Chunked, Entry, LazyArchive, Stored, Unreadable

# Replay buffers of real robots keep each frame as an image.
register_codecs([f"imagecodecs_{name}" for name in ("jpeg", "jpeg2k", "jpegxl", "png", "webp")], verbose=False)


def _read_into(array: zarr.Array, box: Box, out: np.ndarray) -> None:
    array.get_basic_selection(box or ..., out=default_buffer_prototype().nd_buffer.from_numpy_array(out))


def _entry(array: zarr.Array) -> Entry:
    if any(getattr(codec, "codec_id", None) == "pickle" for codec in (*array.filters, *array.compressors)):
        return Unreadable("holds pickles, which are never unpickled", "save it as a plain array of numbers")
    given: dict[str, Any] = array.attrs.asdict()
    attributes = {name: given[name] for name in cf.ATTRIBUTES if given.get(name) is not None}
    names = getattr(array.metadata, "dimension_names", None) or given.get("_ARRAY_DIMENSIONS", ())
    # xarray keeps the fill value as version 2's own, and in version 3 writes a float's bytes in base 64.
    # But 0 is version 2's default, and marks nothing unless it is a code among packed integers.
    declared = array.fill_value is not None and (array.fill_value != 0 or attributes.get("add_offset", 0) != 0)
    if array.metadata.zarr_format == 2 and "_ARRAY_DIMENSIONS" in given and declared:
        attributes.setdefault("_FillValue", array.fill_value)
    elif isinstance(fill := attributes.get("_FillValue"), str) and fill.endswith("="):
        (attributes["_FillValue"],) = struct.unpack("<d", base64.b64decode(fill))
    attributes = cf.with_storage_fill(attributes, array.dtype, array.fill_value)
    dimensions = tuple(name or "" for name in names) if len(names) == array.ndim else ()
    data = Chunked(array.chunks, partial(_read_into, array))
    return Stored(array.shape, array.dtype, data, dimensions, attributes, dimensions == (array.basename,))


def open_archive(path: str) -> Archive:
    # A store, not a string, so that no part of the path is taken for a protocol.
    store = LocalStore(path, read_only=True)
    try:
        root = zarr.open(store, mode="r", use_consolidated=False)
    except zarr.errors.BaseZarrError as problem:
        raise ValueError("it has no Zarr metadata") from problem
    if isinstance(root, zarr.Array):
        return {LONE: _entry(root)}
    group = root

    def keys() -> list[str]:
        return sorted(key for key, node in group.members(max_depth=None) if isinstance(node, zarr.Array))

    def entry(key: str) -> Entry:
        if not key or ".." in key.split("/") or not isinstance(node := group[key], zarr.Array):
            raise KeyError(key)
        return _entry(node)

    return LazyArchive(keys, entry)
