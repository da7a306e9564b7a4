"""Per-channel normalization as a torch module."""

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from collate_core.spec.errors import UsageError
from collate_core.training.affine import Terms, affine, inverse_affine
from collate_core.training.memory import CPU


class Normalize(torch.nn.Module):
    """`(clip - mean) / std` along `channel_dim`, for floating tensors on any device. Gradients pass through.

    `mean` and `std` are each one number, or one a channel. `channel_dim=-3` serves TCHW clips and their batches alike.

    >>> Normalize(mean=[1, 10], std=[2, 5])(torch.tensor([[1.0, 5.0], [0.0, 20.0]])).tolist()
    [[0.0, 2.0], [-2.0, 2.0]]
    """

    mean: np.ndarray
    std: np.ndarray
    _flat: dict[torch.dtype, Terms]  # made ahead, since torch.compile cannot follow how they are chosen
    _prepared: dict[tuple[int, torch.dtype, torch.device], tuple[int, Terms]]  # by a clip's rank, dtype and device

    def __init__(self, mean: ArrayLike, std: ArrayLike, channel_dim: int = 0, inplace: bool = False) -> None:
        super().__init__()
        # Not buffers: `model.half()` would round them.
        self.mean, self.std = mean, std  # type: ignore[assignment]  # they become arrays as they are set
        self.channel_dim, self.inplace = channel_dim, inplace
        self._require_equal_sizes()

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("mean", "std"):
            value = _numbers(name, value)
        super().__setattr__(name, value)
        vars(self)["_prepared"] = {}
        if name in ("mean", "std") and "std" in vars(self):
            # Between setting one and the other, their sizes may differ.
            agree = len({self.mean.size, self.std.size} - {1}) <= 1
            dtypes = (torch.float32, torch.float64) if agree else ()
            self._flat = {dtype: Terms.of(self.mean, 1 / self.std, dtype, CPU) for dtype in dtypes}

    def __getstate__(self) -> dict[str, Any]:
        """Without the terms, which may be on a device that the loading process lacks."""
        return super().__getstate__() | {"_flat": {}, "_prepared": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.mean, self.std = self.mean, self.std  # a copy of an array is writable again

    def forward(self, clip: torch.Tensor) -> torch.Tensor:
        return affine(clip, self._terms(clip), self.inplace)

    def inverse(self, clip: torch.Tensor | None = None) -> "torch.Tensor | Normalize":
        """Undo the normalization of `clip`. Without one, return the module that does so."""
        if clip is None:
            return Normalize(-self.mean / self.std, 1 / self.std, self.channel_dim, self.inplace)
        return inverse_affine(clip, self._terms(clip), self.inplace)

    def extra_repr(self) -> str:
        return (
            f"mean={self.mean.tolist()}, std={self.std.tolist()}, channel_dim={self.channel_dim}, "
            f"inplace={self.inplace}"
        )

    def _terms(self, clip: torch.Tensor) -> Terms:
        if isinstance(clip, torch.Tensor):
            shape = clip.shape
            channels, terms = self._prepared.get((len(shape), clip.dtype, clip.device), (0, None))
            if terms and (channels == 1 or shape[self.channel_dim] == channels):
                return terms
        _require_floating(clip)
        self._require_equal_sizes()
        flat = self._flat[torch.float64 if clip.dtype == torch.float64 else torch.float32]
        along = self._statistic_shape(clip, flat.near.numel())
        if torch.compiler.is_dynamo_compiling():
            return flat.changed(lambda term: term.view(along).to(clip.device))
        # Made anew, so that they are of the clip's kind: fake tensors do not mix with real ones.
        terms = Terms.of(self.mean.reshape(along), 1 / self.std.reshape(along), clip.dtype, clip.device)
        # While a model is exported, new tensors hold no values; and a trace must come out the same each time.
        if not (torch.compiler.is_compiling() or torch.jit.is_tracing()):
            self._prepared[clip.ndim, clip.dtype, clip.device] = terms.near.numel(), terms
        return terms

    def _require_equal_sizes(self) -> None:
        if not self._flat:
            raise UsageError(
                f"mean has {self.mean.size} values, but std has {self.std.size}", "give one number, or one a channel"
            )

    def _statistic_shape(self, clip: torch.Tensor, channels: int) -> tuple[int, ...]:
        if channels == 1:
            return ()
        if not -clip.ndim <= self.channel_dim < clip.ndim or clip.shape[self.channel_dim] != channels:
            fitting = [f"channel_dim={axis}" for axis, size in enumerate(clip.shape) if size == channels]
            raise UsageError(
                f"Normalize has {channels} channels, but axis {self.channel_dim} of shape {tuple(clip.shape)} does not",
                "pass " + " or ".join(fitting) if fitting else "give one mean and std for each channel",
            )
        return (-1,) + (1,) * (clip.ndim - 1 - self.channel_dim % clip.ndim)


def _numbers(name: str, given: ArrayLike) -> np.ndarray:
    try:
        values = np.array(given.tolist() if isinstance(given, torch.Tensor) else given, np.float64)
    except (TypeError, ValueError):
        values = np.array(np.nan)
    # (3, 1, 1) is three numbers, and (3, 2) is not.
    if not values.size or values.size != max(values.shape, default=1) or not np.isfinite(values).all():
        raise UsageError(f"{name} {given!r} is not valid", "give one finite number, or one a channel")
    values = values.flatten()
    if name == "std" and (values <= 0).any():
        raise UsageError(f"std {values.tolist()} holds 0 or less", "give 1 to leave a channel unscaled")
    values.flags.writeable = False  # a change in place would not reach the prepared terms
    return values


def _require_floating(clip: object) -> None:
    if not isinstance(clip, torch.Tensor):
        raise UsageError(f"Normalize takes a tensor, not {type(clip).__name__}", "convert it with torch.as_tensor")
    if not clip.is_floating_point():
        raise UsageError(
            f"Normalize takes a floating tensor, not {clip.dtype}",
            "convert it with clip.float(), or clip.float() / 255 for 8-bit pictures with statistics in 0..1",
        )
