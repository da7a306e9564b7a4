"""`(tensor - shift) * scale` and its inverse, for floating tensors on any device."""

import numpy as np
import torch
from torch import Tensor


def terms_of(shift: np.ndarray, scale: np.ndarray, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Three along a new first axis: the number nearest the shift, what that leaves of it, and the scale.

    They are in float32 unless they are for float64 tensors. In float32, 1,000,000.03 is 1,000,000: with a std of 3,
    the rest is worth 0.01 in every result.
    """
    exact, factor = torch.from_numpy(np.stack(np.broadcast_arrays(shift, scale)))
    working = torch.promote_types(dtype, torch.float32)
    near = exact.to(working).double()
    return torch.stack([near, exact - near, factor]).to(working).to(device)


def affine(tensor: Tensor, terms: Tensor, inplace: bool = False) -> Tensor:
    near, rest, scale = terms.unbind()
    result = tensor.to(terms.dtype, copy=not inplace).sub_(near).sub_(rest).mul_(scale)
    return tensor.copy_(result) if inplace else result.to(tensor.dtype)


def inverse_affine(tensor: Tensor, terms: Tensor, inplace: bool = False) -> Tensor:
    near, rest, scale = terms.unbind()
    result = tensor.to(terms.dtype, copy=not inplace).div_(scale).add_(rest).add_(near)
    return tensor.copy_(result) if inplace else result.to(tensor.dtype)


def rounded_as_packed(tensor: Tensor, terms: Tensor, dtype: torch.dtype) -> Tensor:
    """With the bits that the engines give: worked in float64, rounded by way of float32, and 0 for NaN or infinity."""
    shift, _, scale = terms  # in float64 there is no rest
    result = tensor.to(torch.float64, copy=True).sub_(shift).mul_(scale)
    if tensor.is_floating_point():
        result.masked_fill_(~tensor.isfinite(), 0)
    return result.to(torch.promote_types(dtype, torch.float32)).to(dtype).contiguous()
