"""From a stream's own values to a finished tensor. The engines do the arithmetic; this says which."""

import threading
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from collate_core.engines.cpu.values import Converter
from collate_core.spec.conversion import Conversion
from collate_core.spec.dtypes import SAFETENSORS_CODES
from collate_core.spec.errors import DataError, UsageError
from collate_core.spec.manifest import MASK, OBSERVED, Manifest
from collate_core.training.affine import inverse_affine, rounded_as_packed, terms_of
from collate_core.training.memory import as_array, new_tensor
from collate_core.training.packs import Packs

_BY_YOURSELF = "open the pack with normalize=False, and normalize in the transform"


class _Converters(threading.local):
    def __init__(self) -> None:
        self.of = lru_cache(maxsize=64)(Converter)


_converters = _Converters()


class Finisher:
    """What one of a sample's tensors is, and how it is normalized."""

    def __init__(self, manifest: Manifest, name: str, packs: Packs) -> None:
        self.name, self.tensor, self.take = name, manifest.tensors[name], manifest.windows.takes[name]
        self.stream = manifest.streams[self.take.stream]
        self.mask, self.observed = MASK.format(name), OBSERVED.format(name)
        self.time_axis = self.tensor.axes.index("T")
        self.pad = None if isinstance(self.take.pad, str) else self.take.pad
        statistics = manifest.statistics.of(self.take.stream) if manifest.statistics else None
        self.terms = statistics.shift_and_scale(self.stream) if statistics else None
        self.by_sequence, self._packs = bool(statistics and statistics.sequences), packs
        if self.terms and self.by_sequence:
            self.terms = self.terms[0][0], self.terms[1][0]  # which serve for their shape alone
        self.normalizes = self.terms is not None and self.tensor.raw and not manifest.prenormalized
        # Normalizing needs these fields too, to tell padded and missing values from data, and whose they are.
        self.companions = [self.mask, self.observed, *["sequence"] * self.by_sequence]
        self._overflowed = False
        self._conversion = lru_cache(64)(self._whole_sample_conversion)
        self._on_device = lru_cache(64)(self._terms_on_device)

    def emit(self, conversion: Conversion, addresses: np.ndarray, out: np.ndarray) -> None:
        faults = _converters.of(conversion).gather(addresses, out)
        if faults.missing:
            raise DataError(f"{self.name} holds NaN or infinity", "check the transform, or verify the pack")
        if faults.overflowed:
            self._overflowed = True

    def emit_samples(self, addresses: np.ndarray, out: np.ndarray) -> None:
        """For stored rows that are whole samples, in their layout."""
        self.emit(self._conversion(self.stream.dtype, out.shape[1:]), addresses, out)

    def finish(self, fields: dict[str, Any]) -> None:
        """Normalize this tensor in a batch that holds it raw, on its device."""
        values, dtype = fields[self.name], getattr(torch, self.tensor.dtype)
        if self.by_sequence:
            shift, _, scale = self._terms_for(values, self.tensor.axes, fields["sequence"], 1, torch.float64)
            fields[self.name] = (values.double() - shift).mul_(scale).to(dtype)
            self._overflowed = True
        elif values.is_cpu:
            fields[self.name] = new_tensor(values.shape, dtype)
            rows = as_array(values.contiguous())
            addresses = rows.ctypes.data + np.arange(len(rows))[:, None] * rows[0].nbytes
            self.emit(self._conversion(_dtype_name(values), values.shape[1:]), addresses, as_array(fields[self.name]))
        else:
            terms = self._terms_for(values, self.tensor.axes, None, 1, torch.float64)
            fields[self.name] = rounded_as_packed(values, terms, dtype)
        self.fill(fields)

    def fill(self, fields: Mapping[str, Any]) -> None:
        """Missing values and padding are written after normalizing."""
        values = fields[self.name]
        if self.tensor.observed:
            values.masked_fill_(~fields[self.observed], 0)
        mask = fields.get(self.mask)
        # Asking a GPU whether there is any padding would take longer than writing it.
        if self.pad is not None and mask is not None and not (mask.is_cpu and mask.all()):
            values.movedim(self.time_axis + 1, 1).masked_fill_(~mask[(..., *[None] * (values.ndim - 2))], self.pad)
        # Looked for only now: the 0 that stood in for a missing value may have overflowed, harmlessly.
        if self._overflowed and values.is_cpu and values.isinf().any():
            raise DataError(f"{self.name} has values too large for {self.tensor.dtype}", "pack with --dtype float32")

    def check_transformed(self, sample: Mapping[str, Any]) -> None:
        values, subject = sample[self.name], f"the transform returned {self.name}"
        on_cpu = isinstance(values, torch.Tensor) and values.is_cpu and _dtype_name(values) in SAFETENSORS_CODES
        if not on_cpu or values.ndim != len(self.tensor.axes):
            raise UsageError(f"{subject} as something other than a CPU tensor of axes {self.tensor.axes}", _BY_YOURSELF)
        if self.stream.framing and _dtype_name(values) != self.stream.dtype:
            raise UsageError(
                f"{subject} as {values.dtype}, so it is unclear whether white is 1 or {self.stream.peak}",
                f"return levels, as with .round().clamp(0, {self.stream.peak}).to(torch.{self.stream.dtype}); or "
                + _BY_YOURSELF,
            )
        if not _fits(self._laid_out(self.tensor.axes)[0], values.shape):
            raise UsageError(f"{subject} with shape {tuple(values.shape)}, which has other channels", _BY_YOURSELF)
        for flag, shape in ((self.mask, (values.shape[self.time_axis],)), (self.observed, values.shape)):
            if flag in sample and sample[flag].shape != shape:
                raise UsageError(f"{subject} with a shape that {flag} does not fit", f"change {flag} in the same way")

    def denormalize(self, values: torch.Tensor, axes: str | None, sequence: Any) -> torch.Tensor:
        if self.terms is None:
            return values
        axes = axes or self.tensor.axes
        if not _fits(self._laid_out(axes)[0], values.shape):
            raise UsageError(
                f"a tensor of shape {tuple(values.shape)} does not end in the axes {axes} with the channels of "
                f"{self.name}, which is {self.tensor.axes} of shape {self.tensor.shape}",
                "name its axes, as in axes='NC'",
            )
        # Values in their own units may be too large, or too close together, for a 16-bit type.
        wide = values.to(torch.promote_types(values.dtype, torch.float32))
        return inverse_affine(wide, self._terms_for(wide, axes, sequence, self.stream.peak, wide.dtype))

    def _terms_for(self, values: torch.Tensor, axes: str, sequence: Any, peak: int, dtype: torch.dtype) -> torch.Tensor:
        """To broadcast over `values`. `sequence` has their first axes, or none."""
        terms, batch = self._on_device(axes, peak, dtype, values.device), values.ndim - len(axes)
        shape = self._laid_out(axes)[0].shape[max(0, -batch) :]
        if not self.by_sequence:
            return terms.reshape(3, *shape)
        rows = torch.as_tensor(-1 if sequence is None else sequence, device=values.device)
        if sequence is None or (rows.ndim and rows.shape != values.shape[: min(rows.ndim, max(batch, 0))]):
            raise UsageError(
                f"each sequence has its own statistics for {self.name}, so each sample here needs its number",
                'pass sequence=batch["sequence"]',
            )
        return terms[:, rows].reshape(3, *rows.shape, *[1] * (batch - rows.ndim), *shape)

    @torch.inference_mode(False)  # tensors made in that mode could not serve a later call that needs gradients
    def _terms_on_device(self, axes: str, peak: int, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
        if self.by_sequence:
            order = sorted(range(len(self.stream.axes)), key=lambda axis: axes.find(self.stream.axes[axis]))
            own = self._packs.terms_by_sequence(self.take.stream)
            shift, scale = (term.transpose(0, *(axis + 1 for axis in order)) for term in own)
        else:
            shift, scale = self._laid_out(axes)
        return terms_of(shift / peak, scale * peak, dtype, device)

    def _laid_out(self, axes: str) -> list[np.ndarray]:
        """Shift and scale for values with these axes: (3, 1, 1) for CHW becomes (1, 1, 1, 3) for THWC."""
        assert self.terms is not None
        sizes = {axis: size for axis, size in zip(self.stream.axes, self.terms[0].shape, strict=True) if size > 1}
        if not sizes.keys() <= set(axes) or len(set(axes)) != len(axes):
            raise UsageError(f"the axes {axes} must have {''.join(sizes)}, and each letter once", "correct axes=")
        order = [list(sizes).index(axis) for axis in axes if axis in sizes]
        return [term.squeeze().transpose(order).reshape([sizes.get(axis, 1) for axis in axes]) for term in self.terms]

    def _whole_sample_conversion(self, source: str, shape: tuple[int, ...]) -> Conversion:
        """To an engine, a whole sample is one step."""
        shift, scale = self._laid_out(self.tensor.axes)
        return Conversion(source, self.tensor.dtype, tuple(shape), tuple(range(len(shape) + 1)), shift, scale)


def _dtype_name(values: torch.Tensor) -> str:
    return str(values.dtype).removeprefix("torch.")


def _fits(term: np.ndarray, shape: tuple[int, ...]) -> bool:
    """Whether the last axes of `shape` have exactly the channels of a shift or scale."""
    return all(size == 1 or shape[::-1][axis : axis + 1] == (size,) for axis, size in enumerate(term.shape[::-1]))
