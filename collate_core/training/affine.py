"""`(tensor - shift) * scale` and its inverse, for floating tensors on any device.

The shift is never folded into one multiply-add: that is faster, but blurs the values near the mean.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from collate_core.training.memory import new_tensor

_SMALL = 1 << 15  # elements below which any planning costs more than it saves
_LARGE = 1 << 20  # elements from which a result is worth memory that is used again
_PAST_CACHE = 1 << 22  # elements from which a second pass would read main memory again
_BLOCK = 1 << 19  # elements a thread that stay in the cache from one pass to the next
_SHORT_ROW = 64  # elements below which starting torch's inner loop costs more than running it


class Terms(NamedTuple):
    """A shift and a scale of one shape, in float32 unless they are for float64 tensors."""

    near: Tensor  # the nearest number to the shift that the type holds
    rest: Tensor | None  # what that leaves of the shift, if it matters
    scale: Tensor

    @classmethod
    def of(cls, shift: np.ndarray, scale: np.ndarray, dtype: torch.dtype, device: torch.device) -> Self:
        shift, scale = np.broadcast_arrays(shift, scale)
        working = np.float64 if dtype == torch.float64 else np.float32
        # In float32, 1,000,000.03 is 1,000,000: with a std of 3, the rest is worth 0.01 in every result.
        rest = shift - shift.astype(working)
        matters = (abs(rest * scale) > 2 * np.finfo(working).eps).any()
        # Tensors made in inference mode could not serve a later call that needs gradients.
        with torch.inference_mode(False):
            near, far, factor = (torch.tensor(np.array(term, working), device=device) for term in (shift, rest, scale))
        return cls(near, far if matters else None, factor)

    def widened(self, shape: torch.Size) -> "Terms":
        """For channels last: with terms of (224, 3) in place of (3,), torch's inner loop covers a row of pixels."""
        if self.near.ndim != 1 or shape[-1] >= _SHORT_ROW or shape[-2:].numel() > _SMALL:
            return self
        near, scale = (term.expand(shape[-2:]).contiguous() for term in (self.near, self.scale))
        return Terms(near, None if self.rest is None else self.rest.expand_as(near).contiguous(), scale)


# Takes a tensor of the terms' type, and where to write: nowhere given, over the tensor itself, or to another.
Formula = Callable[[Tensor, Terms, Tensor | None], Tensor]


def affine(tensor: Tensor, terms: Terms, out: Tensor | None) -> Tensor:
    near, rest, scale = terms
    if out is None:
        result = tensor.sub(near)
    else:
        result = tensor.sub_(near) if out is tensor else torch.sub(tensor, near, out=out)
    return (result if rest is None else result.sub_(rest)).mul_(scale)


def inverse_affine(tensor: Tensor, terms: Terms, out: Tensor | None) -> Tensor:
    near, rest, scale = terms
    result = tensor.div_(scale) if out is tensor else torch.div(tensor, scale, out=out)
    return (result if rest is None else result.add_(rest)).add_(near)


def apply(formula: Formula, tensor: Tensor, terms: Terms, inplace: bool = False) -> Tensor:
    # A trace would record the plan for this one shape.
    planned = tensor.numel() >= _SMALL and tensor.is_cpu and not torch.jit.is_tracing()
    if planned:
        terms = terms.widened(tensor.shape)
    if planned and tensor.numel() >= _LARGE and tensor.is_contiguous() and not tensor.requires_grad:
        if inplace:
            for block in _blocks(tensor, terms):
                _in_working_type(formula, block, terms, block)
            return tensor
        out = new_tensor(tensor.shape, tensor.dtype)
        # vmap and forward-mode gradients refuse `out`.
        with suppress(RuntimeError):
            for block, target in zip(_blocks(tensor, terms), _blocks(out, terms), strict=True):
                _in_working_type(formula, block, terms, target)
            return out
    return _in_working_type(formula, tensor, terms, tensor if inplace else None)


def _in_working_type(formula: Formula, tensor: Tensor, terms: Terms, out: Tensor | None) -> Tensor:
    if tensor.dtype is terms.near.dtype:
        return formula(tensor, terms, out)
    wide = tensor.float()
    formula(wide, terms, wide)
    return wide.to(tensor.dtype) if out is None else out.copy_(wide)


def _blocks(tensor: Tensor, terms: Terms) -> list[Tensor]:
    """Parts that fit the cache, cut along the axes in which the terms do not vary."""
    blocks, size, most = [tensor], tensor.numel(), _BLOCK * torch.get_num_threads()
    if size < _PAST_CACHE:
        return blocks
    for axis, varying in enumerate((1,) * (tensor.ndim - terms.near.ndim) + terms.near.shape):
        if size > most and varying == 1:
            size //= tensor.shape[axis]
            blocks = [part for block in blocks for part in block.split(max(1, most // size), axis)]
    return blocks
