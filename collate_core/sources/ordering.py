"""Brings the rows of each series together, and into the order of their times."""

from typing import NamedTuple

import numpy as np

from collate_core.spec.calendars import STANDARD
from collate_core.spec.errors import UsageError
from collate_core.spec.ramps import Ramps
from collate_core.spec.runs import bounds_of
from collate_core.spec.sequences import Clock, Location

SORTED_NOTE = "rows were put in time order"


class Runs(NamedTuple):
    """Which series each row is of, a run of rows at a time. Series are numbered from 0."""

    series: np.ndarray
    lengths: np.ndarray

    @classmethod
    def single(cls, rows: int) -> "Runs":
        return cls(np.zeros(1, np.int32), np.array([rows]))


class Ordered(NamedTuple):
    runs: Runs  # one a series
    times: Ramps | None
    rows: np.ndarray | None  # where each was stored; None if none has moved
    sorted: bool = False  # some were out of time order
    wavers: bool = False  # the times of a series both rose and fell

    @property
    def bounds(self) -> np.ndarray:
        return bounds_of(self.runs.lengths)

    def clock(self, name: str, calendar: str = STANDARD, doubtful: bool = False) -> Clock:
        assert self.times is not None
        steps = self.times.differences(self.bounds[:-1])
        even = bool((steps == steps[:1]).all() and steps.all())
        return Clock(name, self.times, calendar if "M8" in self.times.dtype else None, even, self.sorted, doubtful)


def in_order(runs: Runs, times: Ramps | None) -> Ordered:
    rows = None
    if len(runs.series) > runs.series.max() + 1:
        series = runs.series.repeat(runs.lengths)
        # NumPy sorts 16 bits at a time without comparing, which is several times as fast.
        rows = np.lexsort((series.astype(np.uint16), (series >> 16).astype(np.uint16)))
        runs = Runs(np.arange(len(lengths := np.bincount(series))), lengths)
        times = times and Ramps.of(times.values()[rows])
    starts = bounds_of(runs.lengths)[:-1]
    if times is None or not (times.differences(starts) < 0).any():
        return Ordered(runs, times, rows)
    values = times.values()
    rises, falls = np.append(False, values[1:] > values[:-1]), np.append(False, values[1:] < values[:-1])
    rises[starts] = falls[starts] = False
    wavers = bool((np.logical_or.reduceat(rises, starts) & np.logical_or.reduceat(falls, starts)).any())
    by_time = np.lexsort((values, np.arange(len(starts), dtype=np.int32).repeat(runs.lengths)))
    return Ordered(runs, Ramps.of(values[by_time]), by_time if rows is None else rows[by_time], True, wavers)


def require_one_way(ordered: Ordered, clock: Clock, location: Location) -> None:
    """For a clock that was found by its name. Numbers that go up and down may be durations, or hours of the day."""
    if ordered.wavers and clock.calendar is None:
        raise UsageError(
            f"the numbers in {clock.name} of {location} both rise and fall, so they may not be one clock",
            f"name the columns that tell series apart with --series; or add --time {clock.name} to sort by it, "
            "or --time none to take the rows as they are stored",
        )
