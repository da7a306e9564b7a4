"""Per-channel normalization as a torch module."""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from collate_core.spec.errors import UsageError
from collate_core.training.affine import affine, inverse_affine, terms_of


class Normalize(torch.nn.Module):
    """`(clip - mean) / std` along `channel_dim`, for floating tensors on any device. Gradients pass through.

    `mean` and `std` are each one number, or one a channel. `channel_dim=-3` serves TCHW clips and their batches alike.

    >>> Normalize(mean=[1, 10], std=[2, 5])(torch.tensor([[1.0, 5.0], [0.0, 20.0]])).tolist()
    [[0.0, 2.0], [-2.0, 2.0]]
    """

    mean: np.ndarray
    std: np.ndarray

    def __init__(self, mean: ArrayLike, std: ArrayLike, channel_dim: int = 0, inplace: bool = False) -> None:
        super().__init__()
        # Not buffers: `model.half()` would round them.
        self.mean, self.std = mean, std  # type: ignore[assignment]  # they become arrays as they are set
        self.channel_dim, self.inplace = channel_dim, inplace
        self._channels()

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("mean", "std"):
            value = _numbers(name, value)
        super().__setattr__(name, value)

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

    def _terms(self, clip: torch.Tensor) -> torch.Tensor:
        _require_floating(clip)
        channels = self._channels()
        # While a model is exported, new tensors hold no values; and a trace must come out the same each time.
        if torch.compiler.is_compiling() or torch.jit.is_tracing():
            terms = terms_of(self.mean, 1 / self.std, clip.dtype, clip.device)
        else:
            terms = _kept_terms(self.mean.tobytes(), self.std.tobytes(), clip.dtype, clip.device)
        if channels == 1:
            return terms.view(3)
        if not -clip.ndim <= self.channel_dim < clip.ndim or clip.shape[self.channel_dim] != channels:
            fitting = [f"channel_dim={axis}" for axis, size in enumerate(clip.shape) if size == channels]
            raise UsageError(
                f"Normalize has {channels} channels, but axis {self.channel_dim} of shape {tuple(clip.shape)} does not",
                "pass " + " or ".join(fitting) if fitting else "give one mean and std for each channel",
            )
        return terms.view(3, -1, *[1] * (clip.ndim - 1 - self.channel_dim % clip.ndim))

    def _channels(self) -> int:
        means, stds = len(self.mean), len(self.std)
        if means != stds and min(means, stds) > 1:
            raise UsageError(f"mean has {means} values, but std has {stds}", "give one number, or one a channel")
        return max(means, stds)


@lru_cache(maxsize=256)
@torch.inference_mode(False)  # or they could not serve a later call that needs gradients
def _kept_terms(mean: bytes, std: bytes, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """A copy to a GPU at each call would wait for it, and could not be part of a CUDA graph."""
    return terms_of(np.frombuffer(mean), 1 / np.frombuffer(std), dtype, device)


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
    return values


def _require_floating(clip: object) -> None:
    if not isinstance(clip, torch.Tensor):
        raise UsageError(f"Normalize takes a tensor, not {type(clip).__name__}", "convert it with torch.as_tensor")
    if not clip.is_floating_point():
        raise UsageError(
            f"Normalize takes a floating tensor, not {clip.dtype}",
            "convert it with clip.float(), or clip.float() / 255 for 8-bit pictures with statistics in 0..1",
        )
