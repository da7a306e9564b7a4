"""Stage two on tensors: normalize, cast and lay out, on whichever device holds the values."""

from functools import lru_cache

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from collate_core.spec.conversion import Conversion


def convert(values: Tensor, conversion: Conversion) -> Tensor:
    """Turn (samples, T, *shape) into contiguous samples. Missing values become 0; padding is the caller's to fill."""
    absent = missing(values, conversion.missing_value)
    return laid_out(cast(normalized(values, conversion, absent), conversion), conversion)


def missing(values: Tensor, missing_value: float | None) -> Tensor | None:
    """Where values are NaN, infinite or `missing_value`, or None if none can be."""
    if values.is_floating_point():
        absent = ~values.isfinite()
        return absent if missing_value is None else absent | (values == missing_value)
    return None if missing_value is None else values.double() == missing_value


def normalized(values: Tensor, conversion: Conversion, absent: Tensor | None) -> Tensor:
    """The values before their cast: in float64 if they are shifted and scaled, and 0 where they are absent."""
    if conversion.shift is not None:
        shift, scale = _shift_and_scale(conversion, values.device)
        values = values.to(torch.float64, copy=True).sub_(shift).mul_(scale)
    if absent is None:
        return values
    return signed(values).masked_fill(absent, 0).view(values.dtype)


def cast(values: Tensor, conversion: Conversion) -> Tensor:
    target = getattr(torch, conversion.target)
    if target != values.dtype and target.itemsize < 4:
        values = values.float()
    return values.to(target)


def laid_out(values: Tensor, conversion: Conversion) -> Tensor:
    return values.permute(0, *(axis + 1 for axis in conversion.order)).contiguous()


def signed(values: Tensor) -> Tensor:
    """The same bits, in a type that torch can index and fill: few of its kernels take wide unsigned integers."""
    twins = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}
    return values.view(twins[values.dtype]) if values.dtype in twins else values


@lru_cache(maxsize=64)
def _shift_and_scale(conversion: Conversion, device: torch.device) -> tuple[Tensor, Tensor]:
    return torch.tensor(conversion.shift, device=device), torch.tensor(conversion.scale, device=device)


def affine(
    tensor: Tensor, shift: ArrayLike, scale: ArrayLike, inplace: bool = False, out: Tensor | None = None
) -> Tensor:
    """`(tensor - shift) * scale` for a floating tensor, where `shift` and `scale` are float64 and broadcast to it.

    As in torch, `out` cannot be used where gradients are needed.
    """
    near, rest, factor = _terms(tensor, shift, scale)
    if tensor.dtype != near.dtype:
        return _narrowed(affine(tensor.float(), shift, scale, True), tensor.dtype, tensor if inplace else out)
    result = tensor.sub_(near) if inplace else torch.sub(tensor, near, out=out)
    return (result if rest is None else result.sub_(rest)).mul_(factor)


def inverse_affine(
    tensor: Tensor, shift: ArrayLike, scale: ArrayLike, inplace: bool = False, out: Tensor | None = None
) -> Tensor:
    """`tensor / scale + shift`, which undoes `affine`."""
    near, rest, factor = _terms(tensor, shift, scale)
    if tensor.dtype != near.dtype:
        return _narrowed(inverse_affine(tensor.float(), shift, scale, True), tensor.dtype, tensor if inplace else out)
    result = tensor.div_(factor) if inplace else torch.div(tensor, factor, out=out)
    return (result if rest is None else result.add_(rest)).add_(near)


def _narrowed(result: Tensor, dtype: torch.dtype, out: Tensor | None) -> Tensor:
    return result.to(dtype) if out is None else out.copy_(result)


def _terms(tensor: Tensor, shift: ArrayLike, scale: ArrayLike) -> tuple[Tensor, Tensor | None, Tensor]:
    shift, scale = np.asarray(shift, np.float64), np.asarray(scale, np.float64)
    wide = tensor.dtype == torch.float64
    return _cached_terms(shift.tobytes(), shift.shape, scale.tobytes(), scale.shape, wide, tensor.device)


@lru_cache(maxsize=64)
def _cached_terms(
    shifts: bytes,
    shift_shape: tuple[int, ...],
    scales: bytes,
    scale_shape: tuple[int, ...],
    wide: bool,
    device: torch.device,
) -> tuple[Tensor, Tensor | None, Tensor]:
    """The shift as the nearest number that the working type holds, the rest of it if that matters, and the scale."""
    shift, scale = np.frombuffer(shifts).reshape(shift_shape), np.frombuffer(scales).reshape(scale_shape)
    working = np.float64 if wide else np.float32
    # In float32, 1,000,000.03 is 1,000,000: with a std of 3, the rest is worth 0.01 in every result.
    rest = shift - shift.astype(working)
    matters = (abs(rest * scale) > 2 * np.finfo(working).eps).any()
    # Tensors made in inference mode could not serve a later call that needs gradients.
    with torch.inference_mode(False):
        near, far, factor = (torch.tensor(np.asarray(term, working), device=device) for term in (shift, rest, scale))
    return near, far if matters else None, factor
