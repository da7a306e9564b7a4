"""The one rule for breaks: a repeated time, or a step over 1.5 times the median positive one."""

import numpy as np

from collate_core.spec.calendars import STANDARD

_DAY = 86400.0
_MONTH, _MONTH_LEEWAY = 30.4375 * _DAY, 3.5 * _DAY
_LONGEST_CLOSURE = 7.05 * _DAY  # a week, in which summer time may end


def find_breaks(times: np.ndarray, bounds: np.ndarray, calendar: str | None) -> np.ndarray:
    """The places that follow a break. Series i is `times[bounds[i] : bounds[i + 1]]`, in order.

    >>> find_breaks(np.array([1, 2, 3, 7, 8, 8, 1, 5]), np.array([0, 6, 8]), None).tolist()
    [3, 5]
    """
    starts, lengths = bounds[:-1], np.diff(bounds)
    differences = np.diff(times, prepend=times[:1])
    steps = differences / np.timedelta64(1, "s") if calendar else differences.astype(np.float64)
    steps[starts] = np.nan
    repeated = steps == 0
    steps[repeated] = np.nan
    shortest, longest = np.fmin.reduceat(steps, starts), np.fmax.reduceat(steps, starts)
    most = np.full(len(starts), np.inf)  # the longest step that is no hole
    uneven = longest > 1.5 * shortest
    if calendar and uneven.any():
        months = np.round(steps / _MONTH)
        monthly = ~np.logical_or.reduceat((months == 0) | (abs(steps - months * _MONTH) > _MONTH_LEEWAY), starts)
        steps = np.where(monthly.repeat(lengths), months, steps)
        if calendar == STANDARD:
            trading = (abs(shortest - _DAY) <= 3600) & _lacks_weekends(times, starts)
            most[trading], uneven = _LONGEST_CLOSURE, uneven & ~trading
    for series in np.flatnonzero(uneven).tolist():
        own = np.sort(steps[bounds[series] : bounds[series + 1]])
        count = own.searchsorted(np.nan)
        # A little more than 1.5 times, since 0.3 - 0.2 is not quite 0.1.
        most[series] = (own[(count - 1) // 2] + own[count // 2]) * 0.750000001
    return np.flatnonzero(repeated | (steps > most.repeat(lengths)))


def _lacks_weekends(dates: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """For each series. East of Greenwich, Monday's midnight is on Sunday in UTC, so the next midnight counts too."""
    days = dates.astype("M8[D]")
    readings = (days, days + (dates > days).astype("m8[D]"))
    return np.logical_or(*(np.logical_and.reduceat(np.is_busday(each), starts) for each in readings))
