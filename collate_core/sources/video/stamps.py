"""The timestamps of a video's packets, which may be missing or out of order."""

import numpy as np

UNKNOWN = -(2**62)  # in place of a missing timestamp


def usual_gap(times: np.ndarray) -> int:
    """The median time from one frame to the next, or 0 if there is none."""
    gaps = np.diff(times[times != UNKNOWN])
    gaps = np.sort(gaps[gaps > 0])
    return int(gaps[(len(gaps) - 1) // 2]) if len(gaps) else 0


def faults(times: np.ndarray) -> int:
    """How many timestamps are missing, or no later than the one before."""
    return int((times == UNKNOWN).sum() + (np.diff(times[times != UNKNOWN]) <= 0).sum())


def mended(times: np.ndarray, period: int, longest: float) -> np.ndarray:
    """Times from 0 that never go back: where a stamp is missing or the clock jumps, a frame lasts one period."""
    known = np.flatnonzero(times != UNKNOWN)
    gaps = np.full(len(times), period)
    spans, counts = np.diff(times[known]), np.diff(known)
    # Of the frames between two stamps, the last takes up the slack.
    slack = spans - (counts - 1) * period
    if spans.any():
        gaps[known[1:]] = np.where((slack < 0) | (slack > longest), period, slack)
    gaps[0] = 0
    return gaps.cumsum()
