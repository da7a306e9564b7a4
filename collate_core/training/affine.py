"""`(tensor - shift) * scale` and its inverse, for floating tensors on any device."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor


class Terms(NamedTuple):
    """A shift and a scale of one shape, in float32 unless they are for float64 tensors."""

    near: Tensor  # the nearest number to the shift that the type holds
    rest: Tensor | None  # what that leaves of the shift, if it matters
    scale: Tensor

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
        return cls(near, far if matters else None, factor)

    def changed(self, change: Callable[[Tensor], Tensor]) -> "Terms":
        return Terms(change(self.near), None if self.rest is None else change(self.rest), change(self.scale))


def affine(tensor: Tensor, terms: Terms, inplace: bool = False) -> Tensor:
    result = _working_copy(tensor, terms, inplace).sub_(terms.near)
    return _as_given((result if terms.rest is None else result.sub_(terms.rest)).mul_(terms.scale), tensor, inplace)


def inverse_affine(tensor: Tensor, terms: Terms, inplace: bool = False) -> Tensor:
    result = _working_copy(tensor, terms, inplace).div_(terms.scale)
    return _as_given((result if terms.rest is None else result.add_(terms.rest)).add_(terms.near), tensor, inplace)


def _working_copy(tensor: Tensor, terms: Terms, inplace: bool) -> Tensor:
    return tensor.to(terms.near.dtype, copy=not inplace)


def _as_given(result: Tensor, tensor: Tensor, inplace: bool) -> Tensor:
    return tensor.copy_(result) if inplace and result is not tensor else result.to(tensor.dtype)


def rounded_as_packed(tensor: Tensor, terms: Terms, dtype: torch.dtype) -> Tensor:
    """With the bits that the engines give: worked in float64, rounded by way of float32, and 0 for NaN or infinity."""
    result = affine(tensor.to(torch.float64, copy=True), terms, inplace=True)
    if tensor.is_floating_point():
        result.masked_fill_(~tensor.isfinite(), 0)
    return result.to(torch.promote_types(dtype, torch.float32)).to(dtype).contiguous()
