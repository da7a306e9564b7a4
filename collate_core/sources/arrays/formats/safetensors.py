"""safetensors files. The library does not tell where a tensor is, so the header is read here."""

import os
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np

from collate_core.sources.arrays.stored import Archive, Box, Chunked, Entry, Raw, Stored, Unreadable
from collate_core.sources.damage import cut_short
from collate_core.spec.dtypes import SAFETENSORS_DTYPES, numpy_dtype
from collate_core.spec.manifest import OBSERVED
from collate_core.spec.sequences import TIME, Clock, Count

_HEADER_LIMIT = 100_000_000  # the format's own


class _Tensor(msgspec.Struct):
    dtype: str
    shape: tuple[Count, ...]
    data_offsets: tuple[Count, Count]


def _read_with_gaps(path: str, values: Stored, observed: Stored, box: Box, out: np.ndarray) -> None:
    out[...] = values.mapped(path)[box]
    out[~observed.mapped(path)[box]] = np.nan


def _with_gaps(path: str, entries: dict[str, Entry]) -> Archive:
    """`normalize -o --missing mask` wrote 0 for what was missing, and a mask beside it. It is missing again."""
    for key, values in list(entries.items()):
        observed = entries.get(OBSERVED.format(key))
        if isinstance(values, Stored) and isinstance(observed, Stored):
            data = Chunked((1, *values.shape[1:]), partial(_read_with_gaps, path, values, observed))
            entries[key] = replace(values, data=data)
            entries[OBSERVED.format(key)] = replace(observed, coordinate=True)
    return entries


def open_archive(path: str) -> Archive:
    with open(path, "rb") as file:
        size, length = os.fstat(file.fileno()).st_size, int.from_bytes(file.read(8), "little")
        if length > _HEADER_LIMIT:
            raise ValueError(f"its header would take {length:,} bytes")
        if size < 8 + length:
            raise cut_short(path, size, 8 + length)
        header = msgspec.json.decode(file.read(length), type=dict)
    metadata = msgspec.convert(header.pop("__metadata__", None) or {}, dict[str, str])
    normalized = metadata.get("collate_tool") == "normalized"
    axes = metadata.get("axes") if normalized else None
    clock = msgspec.json.decode(metadata[TIME], type=Clock) if normalized and TIME in metadata else None
    entries: dict[str, Entry] = {}
    for key, tensor in msgspec.convert(header, dict[str, _Tensor]).items():
        begin, end = (8 + length + offset for offset in tensor.data_offsets)
        if size < end:
            raise cut_short(path, size, end)
        if tensor.dtype not in SAFETENSORS_DTYPES:
            entries[key] = Unreadable(f"holds {tensor.dtype} values", "save it as float16, bfloat16 or float32")
            continue
        dtype = numpy_dtype(SAFETENSORS_DTYPES[tensor.dtype])
        entries[key] = array = Stored(tensor.shape, dtype, Raw(begin), axes=axes, clock=clock, normalized=normalized)
        if array.nbytes != end - begin:
            raise ValueError(f"{key} has {end - begin:,} bytes for a shape of {tensor.shape}")
    return _with_gaps(path, entries) if normalized else entries
