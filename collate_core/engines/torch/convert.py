"""Stage two on tensors: normalize, cast and lay out, on whichever device holds the values."""

from functools import lru_cache

import torch
from torch import Tensor

from collate_core.spec.conversion import Conversion


def convert(values: Tensor, conversion: Conversion) -> Tensor:
    """Turn (samples, T, *shape) into contiguous samples. Missing values become 0; padding is the caller's to fill."""
    absent = _missing(values, conversion.missing_value)
    if conversion.shift is not None:
        shift, scale = _shift_and_scale(conversion, values.device)
        values = values.to(torch.float64, copy=True).sub_(shift).mul_(scale)
    if absent is not None:
        values = signed(values).masked_fill(absent, 0).view(values.dtype)
    target = getattr(torch, conversion.target)
    if target != values.dtype and target.itemsize < 4:
        values = values.float()
    return values.to(target).permute(0, *(axis + 1 for axis in conversion.order)).contiguous()


def _missing(values: Tensor, missing_value: float | None) -> Tensor | None:
    """Where values are NaN, infinite or `missing_value`, or None if none can be."""
    if values.is_floating_point():
        absent = ~values.isfinite()
        return absent if missing_value is None else absent | (values == missing_value)
    return None if missing_value is None else values.double() == missing_value


def signed(values: Tensor) -> Tensor:
    """The same bits, in a type that torch can index and fill: few of its kernels take wide unsigned integers."""
    twins = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}
    return values.view(twins[values.dtype]) if values.dtype in twins else values


@lru_cache(maxsize=64)
def _shift_and_scale(conversion: Conversion, device: torch.device) -> tuple[Tensor, Tensor]:
    return torch.tensor(conversion.shift, device=device), torch.tensor(conversion.scale, device=device)
