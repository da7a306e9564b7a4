"""safetensors files. The library does not tell where a tensor is, so the header is read here."""

import os

import msgspec

from collate_core.sources.arrays.stored import Archive, Entry, Raw, Stored, Unreadable
from collate_core.sources.damage import cut_short
from collate_core.spec.dtypes import SAFETENSORS_CODES, numpy_dtype
from collate_core.spec.sequences import Count

_DTYPES = {code: name for name, code in SAFETENSORS_CODES.items()}
_HEADER_LIMIT = 100_000_000  # the format's own


class _Tensor(msgspec.Struct):
    dtype: str
    shape: tuple[Count, ...]
    data_offsets: tuple[Count, Count]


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
    entries: dict[str, Entry] = {}
    for key, tensor in msgspec.convert(header, dict[str, _Tensor]).items():
        begin, end = (8 + length + offset for offset in tensor.data_offsets)
        if size < end:
            raise cut_short(path, size, end)
        if tensor.dtype not in _DTYPES:
            entries[key] = Unreadable(f"holds {tensor.dtype} values", "save it as float16, bfloat16 or float32")
            continue
        dtype = numpy_dtype(_DTYPES[tensor.dtype])
        entries[key] = array = Stored(tensor.shape, dtype, Raw(begin), axes=axes, normalized=normalized)
        if array.nbytes != end - begin:
            raise ValueError(f"{key} has {end - begin:,} bytes for a shape of {tensor.shape}")
    return entries
