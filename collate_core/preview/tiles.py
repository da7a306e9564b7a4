"""Pictures and grids: a row of tiles, one a step."""

import numpy as np

from collate_core.preview.scales import Scale
from collate_core.preview.sheet import BLANK, INK, INPUT, LEFT, MARGIN, MUTED, PADDING, RIGHT, TARGET, Sheet
from collate_core.preview.tracks import TILES, Track
from collate_core.spec.sequences import Stream

GAP = 4
_SIDE = (RIGHT - LEFT - GAP * (TILES - 1)) // TILES
_TOO_DARK = 1 / 8
_KEY = 72  # the width of a colour scale with its numbers


def draw_tiles(sheet: Sheet, streams: list[tuple[Stream, list[Track]]]) -> None:
    """Streams of a few tiles each, such as a robot's cameras, stand side by side."""
    top = bottom = sheet.top
    for stream, tracks in streams:
        right = LEFT + max(len(track.steps) * (tile_size(*track.values.shape[2:])[0] + GAP) for track in tracks)
        if sheet.shift + right > RIGHT + GAP:
            top, sheet.shift = bottom, 0
        sheet.top = top
        _draw_stream(sheet, stream, tracks)
        colours = tracks[0].kind == "picture" and len(tracks[0].channels) == 3
        bottom, sheet.shift = max(bottom, sheet.top), sheet.shift + right + (0 if colours else _KEY)
    sheet.top, sheet.shift = bottom, 0


def _draw_stream(sheet: Sheet, stream: Stream, tracks: list[Track]) -> None:
    """The tensors of one stream, with one colour scale for each channel of a grid."""
    scales = [Scale.over(track.values[:, row] for track in tracks) for row in range(len(tracks[0].channels))]
    # The class numbers of a mask, or depths in a 16-bit picture, would all be black.
    dark = len(scales) == 1 and 0 < scales[0].high < _TOO_DARK
    for track in tracks:
        width, height = tile_size(*track.values.shape[2:])
        right = LEFT + len(track.steps) * (width + GAP) - GAP
        sheet.text(MARGIN, sheet.top + 8, track.name, TARGET if track.target else INPUT, 11, weight="bold")
        if track.kind == "picture" and not dark:
            levels = np.rint(np.nan_to_num(track.values).clip(0, 1) * 255).astype(np.uint8)
            _draw_row(sheet, track, levels.repeat(3 // len(scales), 1).transpose(0, 2, 3, 1))
        else:
            for row, scale in enumerate(scales):
                sheet.text(LEFT - 10, sheet.top + max(height / 2, 24), track.channels[row], INK, 13, ha="right")
                Scale(scale.low * stream.peak, scale.high * stream.peak).draw_key(sheet, right, height)
                _draw_row(sheet, track, scale.colours(track.values[:, row]))
        _draw_steps(sheet, track)


def tile_size(height: int, width: int) -> tuple[int, int]:
    """Width and height. A very thin picture is stretched until it shows."""
    longer = max(height, width)
    return max(round(_SIDE * width / longer), _SIDE // 2), max(round(_SIDE * height / longer), _SIDE // 4)


def _draw_row(sheet: Sheet, track: Track, tiles: np.ndarray) -> None:
    width, height = tile_size(*track.values.shape[2:])
    for column, (tile, real) in enumerate(zip(tiles, track.real, strict=True)):
        place = (LEFT + column * (width + GAP), sheet.top, width, height)
        if real or isinstance(track.take.pad, str):
            sheet.image(*place, tile)
        else:
            sheet.box(*place, facecolor=BLANK)
        if not real:
            sheet.box(*place, **PADDING)
    sheet.advance(height + GAP)


def _draw_steps(sheet: Sheet, track: Track) -> None:
    width, pad = tile_size(*track.values.shape[2:])[0], track.take.pad
    sheet.text(LEFT - 10, sheet.top + 7, "step", size=11, ha="right")
    for column, (step, real) in enumerate(zip(track.steps, track.real, strict=True)):
        words = str(step) if real else f"pad {pad}" if isinstance(pad, str) else "padding"
        colour = TARGET if track.target and real else MUTED
        sheet.text(LEFT + column * (width + GAP) + width / 2, sheet.top + 7, words, colour, size=11, ha="center")
    sheet.advance(22)
