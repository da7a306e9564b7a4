"""The range that some values are drawn over, as heights or as colours."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import matplotlib
import numpy as np

from collate_core.preview.sheet import Sheet

_COLOURS = matplotlib.colormaps["viridis"].with_extremes(bad="#d1d5db")


@dataclass(frozen=True)
class Scale:
    low: float  # both are NaN if every value is missing
    high: float

    @classmethod
    def over(cls, arrays: Iterable[np.ndarray]) -> "Scale":
        values = np.concatenate([array[np.isfinite(array)] for array in arrays])
        return cls(float(values.min()), float(values.max())) if values.size else cls(math.nan, math.nan)

    def shares(self, values: np.ndarray) -> np.ndarray:
        """From 0 to 1; a constant lies in the middle."""
        # Halved, so that the width of the widest range of floats is still a float.
        width = self.high / 2 - self.low / 2
        return (values / 2 - self.low / 2) / width if width else values * 0 + 0.5

    def colours(self, values: np.ndarray) -> np.ndarray:
        return _COLOURS(self.shares(values), bytes=True)

    def ends(self) -> tuple[str, str]:
        """With digits enough to tell them apart: 1,000,001 and 1,000,003 are not both 1e+06."""
        if math.isnan(self.low):
            return "missing", "missing"
        largest, width = max(abs(self.low), abs(self.high)), self.high - self.low
        digits = 3 + int(math.log10(largest / width)) if 0 < width < largest else 3
        digits = max(digits, len(str(int(largest)))) if largest < 1e7 else digits
        # Undoing a normalization leaves a 0 as some 1e-8.
        low, high = (0 if abs(end) < largest * 1e-6 else end for end in (self.low, self.high))
        return f"{low:,.{digits}g}", f"{high:,.{digits}g}"

    def draw_key(self, sheet: Sheet, right: float, height: float) -> None:
        """The colours and their range, beside a drawing that starts at the sheet's `top` and ends at `right`."""
        sheet.image(right + 10, sheet.top + 2, 8, height - 4, _COLOURS(np.linspace(1, 0, 256)[:, None], bytes=True))
        for y, end in zip((height - 8, 8), self.ends(), strict=True):
            sheet.text(right + 24, sheet.top + y, end, size=11)
