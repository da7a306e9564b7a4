"""Splits one named axis into several."""

from collections.abc import Mapping
from typing import TypeVar

import numpy as np
import torch

from collate_core.spec.axes import parse_axes
from collate_core.spec.errors import DataError, UsageError

Values = TypeVar("Values", torch.Tensor, np.ndarray)


def unflatten(tensor: Values, axes: str, axis: str, sizes: Mapping[str, int]) -> tuple[Values, str]:
    """A view in which `axis` has become the axes of `sizes`, and the view's axes. One size may be -1.

    >>> view, axes = unflatten(torch.zeros(5, 3 * 64 * 128), "NF", "F", {"C": 3, "H": -1, "W": 128})
    >>> tuple(view.shape), axes
    ((5, 3, 64, 128), 'NCHW')
    """
    if len(axes) != tensor.ndim:
        raise UsageError(
            f"the tensor has shape {tuple(tensor.shape)}, but {axes!r} names {len(axes)} axes",
            "give one letter an axis",
        )
    if axis not in list(axes):
        raise UsageError(f"{axis!r} is not one of the axes {axes!r}", "name the axis to split by its letter")
    group = ",".join(name if size == -1 else f"{name}:{size}" for name, size in sizes.items())
    try:
        parsed = parse_axes(axes.replace(axis, f"({group})"))
        shape = parsed.unflattened(tuple(tensor.shape), "the tensor")
    except UsageError:
        raise UsageError(
            f"cannot split {axis} of {axes!r} into {dict(sizes)}",
            "give each axis a capital letter of its own and a whole size above 0; one size may be -1",
        ) from None
    except DataError as error:
        size = tensor.shape[axes.index(axis)]
        raise DataError(
            f"axis {axis} has size {size}, which does not split into {dict(sizes)}",
            error.hint.replace(" in the brackets", ""),
        ) from None
    return tensor.reshape(shape), parsed.letters
