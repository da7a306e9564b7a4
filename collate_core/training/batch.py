"""A dict of stacked fields that can move between devices and be taken apart again."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from collate_core.spec.errors import UsageError


class Origin(NamedTuple):
    """What `unstack` cannot tell from a field's value."""

    static: bool = False
    added: bool = False  # a mask that no sample had
    numbers: bool = False
    shapes: tuple[torch.Size, ...] = ()  # of the samples, if they were to be padded
    parts: tuple["Origin", ...] = ()  # of a tuple


PLAIN = Origin()


def padded_shape(shapes: Sequence[torch.Size]) -> tuple[int, ...]:
    return len(shapes), *map(max, zip(*shapes, strict=True))


def tuple_like(model: tuple, parts: Any) -> tuple:
    return type(model)(*parts) if hasattr(model, "_fields") else tuple(parts)


def map_tensors(change: Callable[[torch.Tensor], torch.Tensor], value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return change(value)
    if isinstance(value, dict):
        changed = {key: map_tensors(change, field) for key, field in value.items()}
        return Batch.of(changed, value._origins) if isinstance(value, Batch) else changed
    if isinstance(value, tuple):
        return tuple_like(value, (map_tensors(change, part) for part in value))
    return [map_tensors(change, item) for item in value] if type(value) is list else value


class Batch(dict[Any, Any]):
    """Stacked fields by name: `batch.x` is `batch["x"]`. Names of dict methods, such as `values`, need brackets."""

    _origins: dict[Any, Origin] = {}  # noqa: RUF012 (replaced, never changed in place)

    @classmethod
    def of(cls, fields: dict[Any, Any], origins: dict[Any, Origin]) -> "Batch":
        batch = cls(fields)
        vars(batch)["_origins"] = origins
        return batch

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"this batch has no field {name!r}; it has {', '.join(map(str, self))}")
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *(key for key in self if isinstance(key, str))]

    def copy(self) -> "Batch":
        return Batch.of(self, self._origins)

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> "Batch":
        """A new batch with every tensor, however nested, on this device."""
        return map_tensors(lambda tensor: tensor.to(device=device, non_blocking=non_blocking), self)

    def unstack(self) -> list[dict[Any, Any]]:
        """The samples, without the padding and masks that `stack` added. Their tensors are views of the batch's."""
        return _split(self, PLAIN, next(_lengths(self, PLAIN), 1), "the batch")


def _lengths(value: Any, origin: Origin) -> Iterator[int]:
    if origin.static:
        return
    if isinstance(value, dict | tuple):
        for _, field, inner in _fields(value, origin):
            yield from _lengths(field, inner)
    elif isinstance(value, list) or getattr(value, "ndim", 0) > 0:
        yield len(value)


def _fields(value: dict | tuple, origin: Origin) -> list[tuple[Any, Any, Origin]]:
    if isinstance(value, tuple):
        items, origins = dict(enumerate(value)), dict(enumerate(origin.parts))
    else:
        items, origins = value, getattr(value, "_origins", {})
    return [(key, field, origins.get(key, PLAIN)) for key, field in items.items() if not origins.get(key, PLAIN).added]


def _split(value: Any, origin: Origin, count: int, name: str) -> list[Any]:
    if origin.static:
        return [value] * count
    if isinstance(value, dict | tuple):
        columns = {key: _split(field, inner, count, f"field {key!r}") for key, field, inner in _fields(value, origin)}
        rows = [{key: column[row] for key, column in columns.items()} for row in range(count)]
        return rows if isinstance(value, dict) else [tuple_like(value, row.values()) for row in rows]
    if next(_lengths(value, origin), None) != count:
        raise UsageError(f"{name} does not have a row for each of the {count} samples", "remove it before unstack()")
    if origin.numbers and hasattr(value, "tolist"):
        return value.tolist()
    # A field that was replaced by one of another shape no longer has the padding that was recorded.
    if origin.shapes and getattr(value, "shape", None) == padded_shape(origin.shapes):
        return [row[tuple(map(slice, shape))] for row, shape in zip(value, origin.shapes, strict=True)]
    return list(value)
