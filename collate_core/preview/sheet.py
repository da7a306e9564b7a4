"""A page that grows downwards, measured in pixels from its top left corner."""

import contextlib
import io
import warnings
from collections.abc import Iterator
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.patches import Rectangle
from matplotlib.text import Text

from collate_core.spec.errors import UsageError

WIDTH, MARGIN = 1280, 28
LEFT, RIGHT = 124, 1156  # of the drawings: names go to their left, scales to their right
INK, MUTED, RULE, BLANK = "#1f2430", "#6b7280", "#e2e5ea", "#f3f4f6"
INPUT, TARGET = "#2563eb", "#ea580c"
PADDING: dict[str, Any] = {"facecolor": "#ffffff80", "edgecolor": "#8b93a1", "hatch": "///", "linewidth": 0}

_TALLEST = 32_000
_DPI = 72  # so that a point is a pixel
# Matplotlib brings the first. The others serve, where installed, for scripts that it lacks.
_FONTS = ("DejaVu Sans", "Noto Sans CJK SC", "Noto Sans CJK JP", "WenQuanYi Zen Hei", "Arial Unicode MS")
_STYLE: dict[Any, Any] = {
    "font.size": 12,
    "hatch.linewidth": 0.6,
    "text.parse_math": False,
    "axes.edgecolor": RULE,
    "axes.formatter.limits": (-12, 12),
    "axes.formatter.useoffset": False,
    "xtick.color": MUTED,
    "xtick.labelsize": 11,
}


class Sheet:
    def __init__(self) -> None:
        self.top = float(MARGIN)  # where the next thing goes
        self.shift = 0.0  # to the right, of texts, boxes and images
        self._figure = Figure(dpi=_DPI)
        self._page = self._figure.add_axes((0, 0, 1, 1))
        self._page.set_axis_off()

    def advance(self, height: float) -> None:
        self.top += height
        if self.top > _TALLEST:
            raise UsageError(f"the preview would be over {_TALLEST:,} pixels tall", "draw fewer, as with --samples 2")

    def text(self, x: float, y: float, words: str, color: str = MUTED, most: int = 160, **style: Any) -> Text:
        """One line, with its middle at `y`."""
        return self._page.text(x + self.shift, y, _one_line(words, most), color=color, va="center_baseline", **style)

    def text_after(self, before: Text, words: str, color: str = MUTED, most: int = 160, **style: Any) -> Text:
        place: dict[str, Any] = {"xycoords": before, "xytext": (12, 0), "textcoords": "offset points"}
        return self._page.annotate(_one_line(words, most), (1, 0.5), color=color, va="center", **place, **style)

    def box(self, x: float, y: float, width: float, height: float, **style: Any) -> None:
        self._page.add_artist(Rectangle((x + self.shift, y), width, height, **{"linewidth": 0, "zorder": 2, **style}))

    def image(self, x: float, y: float, width: float, height: float, pixels: np.ndarray) -> None:
        x += self.shift
        self._page.imshow(pixels, extent=(x, x + width, y + height, y), aspect="auto")

    def plot(self, height: float) -> Axes:
        """Axes as wide as the drawings, from `top` down."""
        return self._page.inset_axes((LEFT, self.top, RIGHT - LEFT, height), transform=self._page.transData)

    def png(self) -> bytes:
        height = round(self.top)
        self._figure.set_size_inches(WIDTH / _DPI, height / _DPI)
        self._page.set(xlim=(0, WIDTH), ylim=(height, 0))
        file = io.BytesIO()
        self._figure.savefig(file, format="png", metadata={"Software": None})
        return file.getvalue()


@contextlib.contextmanager
def new_sheet() -> Iterator[Sheet]:
    """A sheet that looks the same whatever the user's Matplotlib settings, and leaves them as they were."""
    installed = fontManager.get_font_names()
    fonts = {"font.family": [font for font in _FONTS if font in installed]}
    with matplotlib.style.context(_STYLE | fonts, after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Glyph \d+ .*missing from|Matplotlib currently does not support")
        yield Sheet()


def _one_line(words: str, most: int) -> str:
    """Control codes are spelled out, and a long text loses its middle: both ends of a path say more."""
    if len(words) > most:
        words = words[: most // 3] + "…" + words[most // 3 + 1 - most :]
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in words)
