"""The steps of a sample, from its start. The writer and the reader both ask here."""

import numpy as np

from collate_core.spec.conversion import PADDING
from collate_core.spec.windows import Take, Windows


def sample_steps(
    windows: Windows, take: Take, starts: np.ndarray, low: np.ndarray, begin: np.ndarray, end: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    """The (samples, T) steps of one take, with PADDING where a value fills in, and which are real (None: all are).

    The arrays have an entry a sample. Real steps lie in low..end; `low` is `begin` unless the past may be reached.
    """
    positions = np.arange(take.length)
    starts, low, begin, end = (values[:, None] for values in (starts, low, begin, end))
    if windows.segments:
        # A sequence with fewer steps than segments is taken whole, and padded.
        steps = begin + (2 * positions + 1) * np.maximum(end - begin, take.length) // (2 * take.length)
    else:
        steps = starts + (take.offset + positions) * windows.dilation
    if (steps[:, :1] >= low).all() and (steps[:, -1:] < end).all():
        return steps, None
    real = (steps >= low) & (steps < end)
    if take.pad == "edge":
        return steps.clip(low, end - 1), real
    return np.where(real, steps, begin + (steps - begin) % (end - begin) if take.pad == "loop" else PADDING), real
