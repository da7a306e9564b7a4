"""Collates samples into a batch, and says which sample and field is at fault when they do not fit together."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate, get_worker_info

from collate_core.spec import limits
from collate_core.spec.errors import DataError, UsageError
from collate_core.training.batch import PLAIN, Batch, Origin, map_tensors, padded_shape, tuple_like

_TENSOR, _ARRAY, _DICT, _TUPLE, _NONE, _OTHER = "a tensor", "an array", "a dict", "a tuple", "None", "another object"
_KINDS = {torch.Tensor: _TENSOR, np.ndarray: _ARRAY, Mapping: _DICT, tuple: _TUPLE, type(None): _NONE}
_NUMBERS = {bool: "bool", int: "int64", float: "float64", complex: "complex128"}
_EVERY_SAMPLE = "give every sample the same fields; a target that some lack needs a stand-in, such as -100"


def stack(
    samples: Iterable[Any],
    pad: float | Mapping[Any, Any] | Sequence[Any] | None = None,
    device: torch.device | str | int | None = None,
    static: Iterable[Any] = (),
) -> Any:
    """Stack samples along a new first axis. It serves as a DataLoader's `collate_fn`.

    Tensors, arrays and numbers become tensors, tuples stay tuples, dicts become a `Batch`, and all else a list.
    `pad` is one value, or one a field, that pads every axis to the largest shape; a padded field of a dict gains
    `NAME_mask`, of its own shape. Keys in `static` must be equal in all samples and are kept once.

    >>> batch = stack([{"x": torch.ones(2), "label": 4}, {"x": torch.ones(1), "label": 7}], pad=0)
    >>> batch.x.tolist(), batch.x_mask.tolist(), batch.label.tolist()
    ([[1.0, 1.0], [1.0, 0.0]], [[True, True], [True, False]], [4, 7])
    """
    if isinstance(samples, Mapping):
        raise UsageError("stack was given one dict, not a list of samples", "write stack([sample])")
    samples = list(samples)
    if not samples:
        raise DataError("stack was given an empty list", "pass at least one sample")
    keys = dict.fromkeys([static] if isinstance(static, str) else static, False)
    batch, _ = _stack(samples, _Field((), pad, keys))
    if unseen := [key for key, seen in keys.items() if not seen]:
        raise UsageError(f"static names {unseen[0]!r}, which is not a key of sample 0", "check its spelling")
    return batch if device is None else map_tensors(lambda tensor: tensor.to(device=device), batch)


@dataclass(slots=True)
class _Field:
    """A place in the samples, with the options that apply there."""

    path: tuple[Any, ...]
    pad: Any
    static: dict[Any, bool]  # whether each key has been met

    def of(self, sample: int) -> str:
        return f"field {'.'.join(map(str, self.path))!r} of sample {sample}" if self.path else f"sample {sample}"

    def children(self, keys: Iterable[Any]) -> dict[Any, "_Field"]:
        limits.enforce("sample 0", len(self.path) + 1, limits.NESTING, "levels of nesting", "flatten it", DataError)
        if not isinstance(self.pad, Mapping | list | tuple):
            return {key: _Field((*self.path, key), self.pad, self.static) for key in keys}
        pads = self.pad if isinstance(self.pad, Mapping) else dict(enumerate(self.pad))
        children = {key: _Field((*self.path, key), pads.get(key), self.static) for key in keys}
        if unknown := [key for key in pads if key not in children]:
            raise UsageError(f"pad names {unknown[0]!r}, which {self.of(0)} lacks", f"choose from {list(children)}")
        return children

    def require_same(self, values: Sequence[Any], trait: Callable[[Any], Any], wording: str, hint: str) -> None:
        first = trait(values[0])
        for sample, found in enumerate(map(trait, values)):
            if found != first:
                message = f"{self.of(sample)} {wording.format(found)}, but that of sample 0 {wording.format(first)}"
                raise DataError(message if self.path else message.replace("that of ", ""), hint)


def _kind(value: Any) -> str:
    """One of the kinds above, or a number's dtype."""
    if isinstance(value, np.number | np.bool_) and not isinstance(value, np.timedelta64):
        return value.dtype.name
    return next((kind for base, kind in (_KINDS | _NUMBERS).items() if isinstance(value, base)), _OTHER)


def _stack(values: list[Any], field: _Field) -> tuple[Any, Origin]:
    kind = _kind(values[0])
    if len(set(map(type, values))) > 1 and len(kinds := set(map(_kind, values))) > 1:
        hint = _EVERY_SAMPLE if kinds & {_NONE, _TUPLE} else "convert them to one type"
        names = {_kind(value): type(value).__name__ for value in values}
        field.require_same(values, lambda value: names[_kind(value)], "is of type {}", hint)
    if kind == _DICT:
        return _stack_dicts(values, field), PLAIN
    if kind == _TUPLE:
        return _stack_tuples(values, field)
    if kind == _TENSOR or _is_numeric(values[0]):
        return _stack_blocks(values, field)
    if kind in (_ARRAY, _NONE, _OTHER):
        return list(values), PLAIN
    try:
        return torch.from_numpy(np.fromiter(values, kind, len(values))), Origin(numbers=True)
    except OverflowError:
        sample = next(sample for sample, value in enumerate(values) if not _holds(torch.int64, value))
        raise DataError(f"{field.of(sample)} does not fit in int64", "keep it as text") from None


def _is_numeric(array: object) -> bool:
    return isinstance(array, np.ndarray) and (array.dtype.kind in "biufc" or array.dtype.name == "bfloat16")


def _copied(array: np.ndarray) -> torch.Tensor:
    """Torch takes no array that is read-only, reversed or of the other byte order."""
    if array.dtype.name == "bfloat16":  # torch does not know NumPy's
        return _copied(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(np.array(array, array.dtype.newbyteorder("=")))


def _stack_tuples(values: list[tuple], field: _Field) -> tuple[tuple, Origin]:
    field.require_same(values, len, "is a tuple of {}", _EVERY_SAMPLE)
    children = field.children(range(len(values[0]))).values()
    parts = [_stack(list(column), child) for column, child in zip(zip(*values, strict=True), children, strict=True)]
    return tuple_like(values[0], (part for part, _ in parts)), Origin(parts=tuple(origin for _, origin in parts))


def _columns(values: list[Mapping], field: _Field) -> dict[Any, list[Any]]:
    first = values[0]
    for sample, value in enumerate(values):
        if value.keys() != first.keys():
            key = next(key for key in (*first, *value) if key not in first or key not in value)
            wording = "lacks the key {!r}, which sample 0 has" if key in first else "has the key {!r}, unlike sample 0"
            raise DataError(f"{field.of(sample)} {wording.format(key)}", _EVERY_SAMPLE)
    return {key: [value[key] for value in values] for key in first}


def _stack_dicts(values: list[Mapping], field: _Field) -> Batch:
    columns, fields, origins = _columns(values, field), {}, {}
    children = field.children(columns)
    own_masks = _own_masks(values[0], children)
    for key, child in children.items():
        if key in field.static:
            fields[key], origins[key] = _keep_once(columns[key], child), Origin(static=True)
            continue
        fields[key], origins[key] = _stack(columns[key], replace(child, pad=False) if key in own_masks else child)
        if origins[key].shapes and not own_masks & {key, f"{key}_mask"}:
            real = [fields[key].new_ones(shape, dtype=torch.bool) for shape in origins[key].shapes]
            fields[f"{key}_mask"], origins[f"{key}_mask"] = _padded(real, False), Origin(added=True)
    return Batch.of(fields, origins)


def _own_masks(sample: Mapping, children: dict[Any, _Field]) -> set[str]:
    """The masks that padded fields bring along, as a pack's samples do. They are padded with False, not replaced."""
    names = {f"{key}_mask" for key, child in children.items() if child.pad is not None} & sample.keys()
    for name in names:
        if not str(getattr(sample[name], "dtype", "")).endswith("bool"):
            raise DataError(f"{children[name].of(0)} has the name of a padding mask, but is not boolean", "rename it")
    return names


def _stack_blocks(values: list[Any], field: _Field) -> tuple[torch.Tensor, Origin]:
    """Tensors or arrays."""
    arrays = isinstance(values[0], np.ndarray)
    # Byte order is no difference, and it is not part of a name.
    field.require_same(values, attrgetter("dtype.name" if arrays else "dtype"), "is {}", "cast them alike")
    tensors = list(map(_copied, values)) if arrays else values
    field.require_same(tensors, attrgetter("device"), "is on {}", "move them to one device")
    first, shapes = tensors[0], tuple(tensor.shape for tensor in tensors)
    origin = Origin(shapes=shapes) if field.pad is not None and first.ndim else PLAIN
    if len(set(shapes)) == 1:
        # In a DataLoader's worker, that writes straight to the shared memory that a batch travels in.
        shared = get_worker_info() is not None and first.is_cpu and first.layout == torch.strided
        return default_collate(tensors) if shared else torch.stack(tensors), origin
    field.require_same(shapes, len, "has {} axes", "give them one rank: padding adds no axes")
    if field.pad is None:
        field.require_same(shapes, tuple, "has shape {}", "crop them to one shape, or pass pad=0")
    if not isinstance(field.pad, int | float | np.number) or not _holds(first.dtype, field.pad):
        raise UsageError(
            f"{field.of(0)} is {first.dtype}, which cannot hold the pad value {field.pad!r}",
            "give each field its own number, as in pad={'x': 0, 'y': -100}",
        )
    return _padded(tensors, np.asarray(field.pad).item()), origin


def _padded(tensors: list[torch.Tensor], pad: float) -> torch.Tensor:
    out = tensors[0].new_full(padded_shape([tensor.shape for tensor in tensors]), pad)
    for row, tensor in enumerate(tensors):
        out[row][tuple(map(slice, tensor.shape))] = tensor
    return out


def _holds(dtype: torch.dtype, value: Any) -> bool:
    """Whether a pad value survives in this dtype: -100 would wrap around in uint8, and 0.5 be cut in int64."""
    if dtype.is_floating_point or dtype.is_complex:
        return not math.isfinite(value) or abs(value) <= torch.finfo(dtype).max
    low, high = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return low <= value <= high and value == int(value)


def _keep_once(values: list[Any], field: _Field) -> Any:
    field.static[field.path[-1]] = True
    for sample, value in enumerate(values):
        if not _equal(value, values[0]):
            raise DataError(f"{field.of(sample)} differs from that of sample 0", "take it out of static")
    return _copied(values[0]) if _is_numeric(values[0]) else values[0]


def _equal(one: Any, other: Any) -> bool:
    if one is other:
        return True
    if _kind(one) != _kind(other):
        return False
    if isinstance(one, Mapping):
        return one.keys() == other.keys() and all(_equal(one[key], other[key]) for key in one)
    if isinstance(one, tuple | list) and isinstance(other, tuple | list):
        return len(one) == len(other) and all(map(_equal, one, other))
    if isinstance(one, torch.Tensor | np.ndarray) and (one.shape, one.device) != (other.shape, other.device):
        return False
    # NaN in the same places is agreement.
    same = (one == other) | ((one != one) & (other != other))
    return bool(same.all() if hasattr(same, "all") else same)
