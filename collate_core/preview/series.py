"""Series along a time axis: a lane for each of a few channels, or a heat map for many."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from collate_core.preview.scales import Scale
from collate_core.preview.sheet import INK, INPUT, LEFT, MARGIN, PADDING, RIGHT, RULE, TARGET, Sheet
from collate_core.preview.tracks import Track
from collate_core.spec.dtypes import is_float
from collate_core.spec.sequences import Stream

_LANE, _LEAST_HEIGHT, _HEAT_HEIGHT = 26, 64, 128
_FEW_STEPS = 40  # up to which each gets a dot


def draw_series(
    sheet: Sheet,
    stream: Stream,
    tracks: list[Track],
    sample: list[Track],
    spell: Callable[[np.ndarray], list[str]] | None,
) -> None:
    """The tensors of one stream, on the time axis of their whole sample. `spell` gives the times of steps."""
    first, last = min(_edges(track)[0] for track in sample), max(_edges(track)[-1] for track in sample)
    for track in tracks:
        start, stop = np.interp(_edges(track)[[0, -1]], (first, last), (LEFT, RIGHT))
        sheet.text(MARGIN, sheet.top + 6, track.name, _colour(track), 11, weight="bold")
        sheet.box(start, sheet.top + 5, stop - start, 3, facecolor=_colour(track))
        sheet.advance(15)
    heat = tracks[0].kind == "heat"
    height = _HEAT_HEIGHT if heat else max(_LANE * len(tracks[0].channels), _LEAST_HEIGHT)
    axes = sheet.plot(height)
    if heat:
        _draw_heat(sheet, axes, tracks, height)
    else:
        _draw_lanes(sheet, axes, tracks, height, "default" if is_float(stream.dtype) else "steps-mid")
    for track in tracks:
        padded, corners = ~track.real.repeat(2), _edges(track).repeat(2)[1:-1]
        axes.fill_between(corners, 0, height, where=padded, zorder=3, **PADDING)
    axes.set(xlim=(first, last), ylim=(height, 0), yticks=[])
    axes.xaxis.set_major_locator(MaxNLocator(6 if spell else 12, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    if spell:
        ticks = np.array([tick for tick in axes.get_xticks() if first <= tick <= last], np.int64)
        axes.set_xticks(ticks, [text.replace("T", " ") for text in spell(ticks)])
    sheet.advance(height + 28)


def _colour(track: Track) -> str:
    return TARGET if track.target else INPUT


def _edges(track: Track) -> np.ndarray:
    """Step 4 covers 3.5 to 4.5, and a thinned or dilated one reaches halfway to its neighbours."""
    steps = track.steps
    return np.concatenate([steps[:1] - 0.5, (steps[1:] + steps[:-1]) / 2, steps[-1:] + 0.5])


def _draw_lanes(sheet: Sheet, axes: Axes, tracks: list[Track], height: float, drawstyle: str) -> None:
    """Each channel fills its lane, whatever its units, and has its range beside it."""
    lane = height / len(tracks[0].channels)
    for row, name in enumerate(tracks[0].channels):
        scale, middle = Scale.over(track.values[:, row] for track in tracks), (row + 0.5) * lane
        sheet.text(LEFT - 10, sheet.top + middle, name, INK, 15, size=11, ha="right")
        sheet.text(RIGHT + 10, sheet.top + middle, " to ".join(dict.fromkeys(scale.ends())), size=10)
        axes.axhline(row * lane, color=RULE, linewidth=0.8)
        for track in tracks:
            heights = middle + (0.5 - scale.shares(track.values[:, row])) * (lane - 7)
            # A value between two gaps has no line to show it.
            known = np.pad(~np.isnan(heights), 1)
            dots = ~(known[:-2] | known[2:]) | (len(heights) <= _FEW_STEPS)
            axes.plot(track.steps, heights, color=_colour(track), linewidth=1.2, drawstyle=drawstyle)
            axes.plot(track.steps[dots], heights[dots], "o", color=_colour(track), markersize=2.5)


def _draw_heat(sheet: Sheet, axes: Axes, tracks: list[Track], height: float) -> None:
    scale, names = Scale.over(track.values for track in tracks), tracks[0].channels
    for track in tracks:
        start, stop = _edges(track)[[0, -1]]
        axes.imshow(scale.colours(track.values.T), extent=(start, stop, height, 0), aspect="auto")
        if track.target:
            axes.axvline(start, color=TARGET, linewidth=2)
    for y, name in ((6, names[0]), (height - 6, names[-1])):
        sheet.text(LEFT - 10, sheet.top + y, name, INK, size=11, ha="right")
    scale.draw_key(sheet, RIGHT, height)
