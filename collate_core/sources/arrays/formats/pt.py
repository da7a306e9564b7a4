"""Files from `torch.save`: a tensor, or tensors in nested dicts and lists, keyed as in `episodes/0/actions`."""

import pickle
import re
from collections.abc import Iterator, Mapping

import torch

from collate_core.sources.arrays.stored import LONE, Archive, Entry, Stored, Unreadable
from collate_core.spec import limits
from collate_core.spec.dtypes import SAFETENSORS_CODES, numpy_dtype
from collate_core.spec.errors import DataError
from collate_core.spec.sequences import shown

_SAME_SIZE = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def _entry(tensor: torch.Tensor) -> Entry:
    name = str(tensor.dtype).removeprefix("torch.")
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_meta:
        return Unreadable("is not a dense tensor", "save it after .to_dense()")
    if name not in SAFETENSORS_CODES:
        return Unreadable(f"holds {name} values", "save it as a tensor of real numbers, such as float32")
    # By way of integers, since torch gives NumPy no bfloat16.
    values = tensor.detach().resolve_neg().view(_SAME_SIZE[tensor.element_size()]).numpy().view(numpy_dtype(name))
    return Stored(values.shape, values.dtype, values)


def _entries(value: object, names: tuple[str, ...], path: str, seen: set[int]) -> Iterator[tuple[str, Entry]]:
    limits.enforce(shown(path), len(names), limits.NESTING, "levels of nesting", "save a flatter dict", DataError)
    if isinstance(value, torch.Tensor):
        yield "/".join(names) or LONE, _entry(value)
    elif isinstance(value, Mapping | list | tuple) and id(value) not in seen:
        seen.add(id(value))
        for name, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _entries(item, (*names, str(name)), path, seen)


def open_archive(path: str) -> Archive:
    with open(path, "rb") as file:
        zipped = file.read(2) == b"PK"  # the format of torch before 1.6 cannot be mapped
    try:
        content = torch.load(path, map_location="cpu", weights_only=True, mmap=zipped)
    except pickle.UnpicklingError as problem:
        if not (found := re.search(r"GLOBAL (\S+)", str(problem))):
            raise ValueError("it does not load as plain tensors") from None
        raise DataError(
            f"{shown(path)} holds Python objects ({found[1]}), which are never unpickled",
            "save only tensors, alone or in dicts and lists",
        ) from None
    return dict(_entries(content, (), path, set()))
