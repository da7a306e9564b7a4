"""`(tensor - shift) * scale` and its inverse, for floating tensors on any device.

One multiply-add is faster, but blurs the values near the mean. So it serves only for 16-bit values, which lie too far
apart to show that.
"""

import math
from collections.abc import Callable
from itertools import dropwhile
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual
from torch.compiler import is_compiling

from collate_core.training.memory import new_tensor

_SMALL = 1 << 15  # elements below which any planning costs more than it saves
_LARGE = 1 << 20  # elements from which a result is worth memory that is used again
_PAST_CACHE = 1 << 23  # elements from which a second pass would read main memory again
_SHORT_ROW = 64  # elements below which starting torch's inner loop costs more than running it
_MOST_FOLDED = 4  # of shift * scale: rounding it then costs no more than a rest that is dropped


class Terms(NamedTuple):
    """A shift and a scale of one shape, in float32 unless they are for float64 tensors."""

    near: Tensor  # the nearest number to the shift that the type holds
    rest: Tensor | None  # what that leaves of the shift, if it matters
    scale: Tensor
    folds: bool  # whether one multiply-add in float32 is as accurate, for 16-bit values

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")
    def of(cls, shift: np.ndarray, scale: np.ndarray, dtype: torch.dtype, device: torch.device) -> Self:
        shift, scale = np.broadcast_arrays(shift, scale)
        working = np.float64 if dtype == torch.float64 else np.float32
        # In float32, 1,000,000.03 is 1,000,000: with a std of 3, the rest is worth 0.01 in every result.
        rest = shift - shift.astype(working)
        matters = (abs(rest * scale) > 2 * np.finfo(working).eps).any()
        # Tensors made in inference mode could not serve a later call that needs gradients.
        with torch.inference_mode(False):
            near, far, factor = (torch.tensor(np.array(term, working), device=device) for term in (shift, rest, scale))
        return cls(near, far if matters else None, factor, _folds(shift, scale))

    def changed(self, change: Callable[[Tensor], Tensor]) -> "Terms":
        with torch.inference_mode(False):
            rest = None if self.rest is None else change(self.rest)
            return Terms(change(self.near), rest, change(self.scale), self.folds)

    def widened(self, shape: torch.Size) -> "Terms":
        """Repeated along a row, for one long inner loop: (3,) becomes (224, 3), and (3, 1, 1) becomes (3, 1, 224)."""
        row = shape[-1:] if shape[-1] >= _SHORT_ROW else shape[-2:]
        wanted = np.broadcast_shapes(self.near.shape, row)
        if row.numel() < _SHORT_ROW or math.prod(wanted) > _SMALL:
            return self
        return self.changed(lambda term: term.expand(wanted).contiguous())


def _folds(shift: np.ndarray, scale: np.ndarray) -> bool:
    """Whether `shift * scale` is small, and exact where a value can equal the shift and so must give 0."""
    product = shift * scale.astype(np.float32)
    reachable = np.frexp(shift)[0] * 2**11 % 1 == 0  # float16 has 11 bits, and bfloat16 fewer
    return bool((abs(product) <= _MOST_FOLDED).all() and (product == product.astype(np.float32))[reachable].all())


# Takes a tensor of the terms' type, and where to write: nowhere given, over the tensor itself, or to another.
Formula = Callable[[Tensor, Terms, Tensor | None], Tensor]


def affine(tensor: Tensor, terms: Terms, out: Tensor | None) -> Tensor:
    near, rest, scale, _ = terms
    if out is None:
        result = tensor.sub(near)
    else:
        result = tensor.sub_(near) if out is tensor else torch.sub(tensor, near, out=out)
    return (result if rest is None else result.sub_(rest)).mul_(scale)


def inverse_affine(tensor: Tensor, terms: Terms, out: Tensor | None) -> Tensor:
    near, rest, scale, _ = terms
    result = tensor.div_(scale) if out is tensor else torch.div(tensor, scale, out=out)
    return (result if rest is None else result.add_(rest)).add_(near)


def apply(formula: Formula, tensor: Tensor, terms: Terms, inplace: bool = False) -> Tensor:
    # A trace would record the plan for this one shape.
    if not is_compiling() and tensor.numel() >= _SMALL and tensor.is_cpu and not torch.jit.is_tracing():
        if (tensor.itemsize == 2 or tensor.numel() >= _LARGE) and _takes_out(tensor):
            if tensor.is_contiguous():
                out = tensor if inplace else new_tensor(tensor.shape, tensor.dtype)
                return _apply_large(formula, tensor, terms, out)
            order = sorted(range(tensor.ndim), key=tensor.stride, reverse=True)
            if (dense := tensor.permute(order)).is_contiguous():
                turned = terms.changed(lambda term: _turned(term, order))
                result = apply(formula, dense, turned, inplace)
                return tensor if inplace else result.permute(np.argsort(order).tolist()).detach()
        if terms.near.ndim == 1 and tensor.stride(-1) == 1:
            terms = terms.widened(tensor.shape)
    if tensor.dtype is terms.near.dtype:
        return formula(tensor, terms, tensor if inplace else None)
    result = formula(wide := tensor.float(), terms, wide)
    return tensor.copy_(result) if inplace else result.to(tensor.dtype)


def _turned(term: Tensor, order: list[int]) -> Tensor:
    """For a tensor whose axes are put in this order: (3, 1, 1) becomes (3,) as TCHW becomes THWC."""
    term = term[(None,) * (len(order) - term.ndim)].permute(order)
    return term.reshape(tuple(dropwhile(lambda size: size == 1, term.shape)))


def _apply_large(formula: Formula, tensor: Tensor, terms: Terms, out: Tensor) -> Tensor:
    if terms.near.ndim <= 1:
        terms = terms.widened(tensor.shape)
    if formula is affine and tensor.itemsize == 2 and terms.folds and terms.near.ndim:
        return _multiply_add(tensor, terms, out)
    if tensor.dtype != terms.near.dtype:
        wide = new_tensor(tensor.shape, terms.near.dtype).copy_(tensor)
        return out.copy_(formula(wide, terms, wide))
    if formula is affine and terms.rest is None and tensor.numel() >= _PAST_CACHE:
        near, _, scale, _ = terms.widened(tensor.shape)
        if near.shape[-1:] == tensor.shape[-1:]:
            # The same bits in one pass: unreduced (0) and never clipped, the Huber loss has the gradient (a - b) * c.
            return torch.ops.aten.huber_loss_backward.out(scale, tensor, near, 0, math.inf, grad_input=out)
    return formula(tensor, terms, out)


def _multiply_add(tensor: Tensor, terms: Terms, out: Tensor) -> Tensor:
    """Batch norm is torch's one pass that reads and writes 16 bits, and works in float32 between."""
    near, scale = terms.near.flatten(), terms.scale.flatten()
    shape = -1, len(near), tensor.shape[-terms.near.ndim :].numel() // len(near)
    outs = out.view(shape), near.new_empty(0), near.new_empty(0)
    torch.native_batch_norm(tensor.view(shape), scale, None, near, torch.ones_like(near), False, 0, 0, out=outs)
    return out


def _takes_out(tensor: Tensor) -> bool:
    """Torch refuses `out` for gradients of either mode, and under vmap, whose tensors have no memory of their own.

    A subclass would be lost.
    """
    try:
        tensor.data_ptr()
    except RuntimeError:
        return False
    return type(tensor) is Tensor and not tensor.requires_grad and unpack_dual(tensor).tangent is None
