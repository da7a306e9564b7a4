"""Stage one on tensors: a batch of planes to upright integer pictures.

Every sum is an `embedding_bag`, which adds a few weighted rows in a fixed order and in full float32. A matrix product
would waste most of its work on zeros, obey the process's TF32 setting, and round differently for each batch size.
"""

import numpy as np
import torch
from torch import Tensor

from collate_core.spec.pictures import Form, Framing
from collate_core.spec.transform import Taps, transform_for


class _Sums:
    """Taps on a device. They read only the `span` of their axis, so the rest need never be moved."""

    def __init__(self, taps: Taps, device: torch.device) -> None:
        outputs, count = taps.weights.shape
        self.span = slice(int(taps.first.min()), int(taps.first.max()) + count)
        places = taps.first[:, None] - self.span.start + np.arange(count)
        self._places = torch.tensor(places.ravel(), device=device)
        self._starts = torch.tensor(np.arange(outputs) * count, device=device)
        self._weights = torch.tensor(taps.weights.ravel(), device=device)

    def __call__(self, values: Tensor) -> Tensor:
        """Apply the taps along the first axis, which has been cut to the span."""
        rows = values.to(torch.float32, memory_format=torch.contiguous_format).contiguous().view(len(values), -1)
        sums = torch.nn.functional.embedding_bag(
            self._places, rows, self._starts, mode="sum", per_sample_weights=self._weights
        )
        return sums.view(-1, *values.shape[1:])


class Renderer:
    """The transform for one form and framing, on one device."""

    def __init__(self, form: Form, framing: Framing, device: torch.device) -> None:
        transform = transform_for(form, framing)
        self._components, self._peak, self._transpose = form.components, transform.peak, transform.transpose
        self._planes = [(_Sums(down, device), _Sums(across, device)) for down, across in transform.planes]
        self._mix = _Sums(Taps(np.zeros(len(transform.matrix), np.int64), transform.matrix[:, :-1]), device)
        self._offset = torch.tensor(transform.matrix[:, -1], device=device).view(-1, 1, 1, 1)
        self._tone = None if transform.tone is None else torch.tensor(transform.tone, device=device)
        # The part of each plane that is read, as (rows, columns x components).
        self.regions = [
            (down.span, slice(across.span.start * count, across.span.stop * count))
            for (down, across), count in zip(self._planes, form.components, strict=True)
        ]
        _, _, height, width = framing.box(*form.upright, "a frame")
        stored = form.height * form.width * sum(form.components)
        made = height * width * max(sum(form.components), framing.channels)
        # Roughly what the device holds at once, from decoded frames to the last temporary.
        self.bytes_a_picture = 4 * stored + (16 if self._tone is None else 64) * made

    def __call__(self, regions: list[Tensor], out: Tensor) -> None:
        """From each plane's (pictures, rows, columns x components) to `out`, of (pictures, channels, height, width)."""
        resampled = []
        for region, (down, across), count in zip(regions, self._planes, self._components, strict=True):
            rows = down(region.unflatten(2, (-1, count)).transpose(0, 1))  # (height, pictures, columns, components)
            resampled.append(across(rows.permute(2, 3, 1, 0)).transpose(0, 1))  # (components, width, pictures, height)
        levels = self._mix(torch.cat(resampled)).add_(self._offset).clamp_(0, self._peak)
        if self._tone is not None:
            levels = _look_up(self._tone, levels.movedim(0, -1), self._peak).movedim(-1, 0)
        out.copy_(levels.round_().permute((2, 0, 1, 3) if self._transpose else (2, 0, 3, 1)))


def _look_up(table: Tensor, levels: Tensor, peak: int) -> Tensor:
    """Tetrahedral interpolation: walk from a cell's first corner to its last, along the largest fraction first."""
    size, entries = len(table), table.flatten(0, 2)
    points = levels * ((size - 1) / peak)
    cells = points.floor().clamp_(max=size - 2)
    fractions, axes = (points - cells).sort(dim=-1, descending=True, stable=True)
    place = (cells[..., 0].long() * size + cells[..., 1].long()) * size + cells[..., 2].long()
    result = corner = entries[place]
    for fraction, axis in zip(fractions.unbind(-1), axes.unbind(-1), strict=True):
        place += size ** (2 - axis)
        previous, corner = corner, entries[place]
        result = result + fraction[..., None] * (corner - previous)
    return result
