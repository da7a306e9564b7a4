"""What a model returned. Its axes have no names, so the last two make a heat map, and the others choose among those."""

import numpy as np
import torch

from collate_core.preview.scales import Scale
from collate_core.preview.sheet import INPUT, LEFT, MARGIN, RIGHT, Sheet
from collate_core.preview.tiles import GAP, tile_size
from collate_core.preview.tracks import TILES, evenly_spaced

_MOST_CELLS = 512  # along a side


def draw_encoded(sheet: Sheet, name: str, tensor: torch.Tensor) -> None:
    *others, rows, columns = torch.atleast_2d(tensor).shape
    planes = tensor.reshape(-1, rows, columns)
    chosen = evenly_spaced(len(planes), TILES)
    cells = np.ix_(chosen, evenly_spaced(rows, _MOST_CELLS), evenly_spaced(columns, _MOST_CELLS))
    values = (planes.float() if planes.dtype == torch.bfloat16 else planes).numpy()[cells].astype(np.float64)
    width, height = tile_size(rows, columns) if others else (RIGHT - LEFT, min(max(4 * rows, 36), 128))
    scale = Scale.over([values])
    sheet.text(MARGIN, sheet.top + 8, name, INPUT, 11, weight="bold")
    scale.draw_key(sheet, LEFT + len(chosen) * (width + GAP) - GAP, height)
    for column, (plane, number) in enumerate(zip(values, chosen, strict=True)):
        sheet.image(left := LEFT + column * (width + GAP), sheet.top, width, height, scale.colours(plane))
        if others:
            index = ", ".join(map(str, np.unravel_index(number, others)))
            sheet.text(left + width / 2, sheet.top + height + 11, f"[{index}]", size=11, ha="center")
    sheet.advance(height + (26 if others else 10))
