"""What the variables beside an array say about it: its clock, and where along its other axes its values lie."""

import hashlib
import posixpath
import re
from contextlib import suppress

import numpy as np

from collate_core.sources.arrays import archives, cf
from collate_core.sources.arrays.stored import Stored
from collate_core.spec.calendars import DATES, STANDARD, from_digits, month_starts, months_of, widened
from collate_core.spec.errors import DataError, UsageError
from collate_core.spec.ramps import Ramps
from collate_core.spec.sequences import Coordinate, Location, Reading

_CALENDARS = {"": STANDARD, "gregorian": STANDARD, "proleptic_gregorian": STANDARD, "365_day": "noleap"}
_CALENDARS |= {"366_day": "all_leap", "360": "360_day", "365": "noleap"}
_SINCE = re.compile(r"\s*(\w+)\s+since\s+(.+)", re.IGNORECASE)
_ISO = re.compile(r"[0-9]{4}-[0-9]{2}(-[0-9]{2}([T _][0-9:.]+Z?)?)?")
_LONGITUDE = re.compile(r"lon|longitude|degrees?_?e(ast)?", re.IGNORECASE)
_ROUNDINGS = (1, 10, 100, 10**3, 10**4, 10**5, 10**6, 60 * 10**6, 600 * 10**6, 3600 * 10**6)  # microseconds


def _beside(location: Location, key: str, name: str, *shape: int) -> Stored | None:
    """The variable of this name and shape, in the array's own group or one above it."""
    archive, group = archives.open_archive(location), key
    while name and group.strip("/"):
        group = posixpath.dirname(group)
        if isinstance(entry := archive.get(posixpath.join(group, name)), Stored):
            # NetCDF 3 spells a text out along an axis of its own.
            return entry if entry.shape[: 1 if entry.dtype.str == "|S1" else None] == shape else None
    return None


def _attribute(variable: Stored, name: str) -> str:
    return cf.text(variable.attributes.get(name, "")).strip()


def _tells_time(variable: Stored | None) -> bool:
    return variable is not None and (
        variable.dtype.kind == "M"
        or _attribute(variable, "axis").upper() == "T"
        or _attribute(variable, "standard_name") == "time"
        or bool(_SINCE.fullmatch(_attribute(variable, "units")))
    )


def time_axis(location: Location, key: str, array: Stored) -> int | None:
    """The first whose coordinate is marked as a time, whatever its name."""
    variables = (_beside(location, key, name, size) for name, size in zip(array.dimensions, array.shape, strict=False))
    return next((axis for axis, variable in enumerate(variables) if _tells_time(variable)), None)


def single_time(location: Location, key: str, array: Stored) -> str | None:
    """The scalar that dates an array of one step. A forecast's `time` is when it was made, so `valid_time` is first."""
    names = sorted([*cf.helper_names(array.attributes), "time"], key=lambda name: name != "valid_time")
    return next((name for name in names if _tells_time(_beside(location, key, name))), None)


def times_along(
    location: Location, key: str, array: Stored, axis: int | None, reading: Reading
) -> tuple[str, np.ndarray, str] | None:
    """The name, times and calendar of the clock of this axis, or without one, of the array's only step."""
    length = 1 if axis is None else array.shape[axis]
    if axis is None:
        name = reading.time or single_time(location, key, array) or ""
        variable = _beside(location, key, name)
    elif reading.time:
        name, variable = reading.time, _beside(location, key, reading.time, length)
        if variable is None and key:
            raise UsageError(
                f"{archives.subject(location, key)} has {length:,} steps, and no array {name} beside it has as many",
                "name an array with a time for each step, or drop --time",
            )
    else:
        dimension = array.dimensions[axis] if array.dimensions else ""
        found = {name: _beside(location, key, name, length) for name in (dimension, *cf.helper_names(array.attributes))}
        own = [name for name, each in found.items() if each and each.dimensions in ((), (dimension,), ("",))]
        name = next((name for name in own if _tells_time(found[name])), dimension)
        if (variable := found[name]) is None and dimension == "Time":  # as WRF has it
            name, variable = "Times", _beside(location, key, "Times", length)
    if variable is None or variable.dtype.kind not in "iufMSUTO":
        return None
    values = np.atleast_1d(variable.rows(location.path))
    if variable.dtype.kind in "SUTO":
        return _written(name, _texts(values))
    if variable.dtype.kind == "M":
        times, calendar = values.astype("<M8[ns]" if np.datetime_data(values.dtype)[0] == "ns" else DATES), STANDARD
    else:
        encoding = cf.encoding_of(variable)
        encoding.unpack(values, unpacked := np.empty(length, encoding.dtype))
        # A declared fill makes floats of integers, which would round nanoseconds.
        exact = values.dtype.kind in "iu" and (unpacked == values).all()
        times, calendar = values.astype(np.int64) if exact else unpacked, STANDARD
        if np.isfinite(times).all():
            times, calendar = _dated(times, _attribute(variable, "units"), _attribute(variable, "calendar").lower())
    for step in np.flatnonzero(~np.isfinite(times))[:1].tolist():
        raise DataError(
            f"{archives.subject(location, name)} has no time for step {step}",
            "mend the file, or add --time none to take the steps as they are stored",
        )
    return name, times, calendar


def _texts(values: np.ndarray) -> list[str]:
    return [cf.text(b"".join(each) if values.ndim > 1 else each).strip() for each in values.tolist()]


def _written(name: str, texts: list[str]) -> tuple[str, np.ndarray, str] | None:
    """Only ISO dates are a clock."""
    if not all(_ISO.fullmatch(text) for text in texts):
        return None
    try:
        return name, np.array([text.replace("_", "T").removesuffix("Z") for text in texts], DATES), STANDARD
    except ValueError:
        return None


def _dated(numbers: np.ndarray, units: str, calendar: str) -> tuple[np.ndarray, str]:
    """Numbers whose units name no date that can be read stay numbers."""
    if since := _SINCE.fullmatch(units):
        import cftime

        with suppress(ValueError, OverflowError):
            unit, known = since[1].lower().rstrip("s"), _CALENDARS.get(calendar, calendar)
            own = calendar if known == STANDARD and calendar else known
            counted = "days" if unit in ("month", "year", "nanosecond") else since[1]
            ends = cftime.num2date([0, 1], f"{counted} since {since[2]}", own)
            zero, one = (int(each) for each in cftime.date2num(ends, "microseconds since 1970-01-01", own))
            if unit == "nanosecond":
                return np.datetime64(zero * 1000, "ns") + numbers.astype("m8[ns]"), known
            if unit not in ("month", "year"):
                return (zero + _microseconds(numbers, one - zero)).view(DATES), known
            months = np.floor(numbers * (12 if unit == "year" else 1) + 1e-6).astype(np.int64)
            if len(np.unique(months)) == len(np.unique(numbers)):
                return month_starts(months_of(np.array([zero], DATES), known) + months, known), known
    elif _CALENDARS.get(calendar) == STANDARD and abs(numbers).max() < 2**62:
        whole = numbers.astype(np.int64)
        # CDO's `day as %Y%m%d.%f` adds the part of the day.
        if ("%Y" in units or (not units and (whole == numbers).all())) and (dates := from_digits(whole)) is not None:
            dates = dates + np.round((numbers - whole) * 86400).astype("m8[s]")
            return (numbers if np.isnat(dates).any() else dates), STANDARD
    return numbers.astype(np.int64) if numbers.dtype.kind == "i" else widened(numbers), STANDARD


def _microseconds(numbers: np.ndarray, unit: int) -> np.ndarray:
    """An hour is 0.041666668 days in float32, so times are rounded to what their type can tell apart."""
    if numbers.dtype.kind == "i" or (numbers % 0.25 == 0).all():
        return numbers.astype(np.int64) * unit + np.round(np.fmod(numbers, 1) * np.float64(unit)).astype(np.int64)
    noise = 2 * float(np.spacing(abs(numbers).max())) * unit
    rounding = next((each for each in _ROUNDINGS if each >= noise), _ROUNDINGS[-1])
    return np.round(numbers.astype(np.float64) * (unit / rounding)).astype(np.int64) * rounding


def coordinate_along(location: Location, key: str, array: Stored, axis: int) -> Coordinate | None:
    name = array.dimensions[axis] if array.dimensions else ""
    variable = _beside(location, key, name, array.shape[axis])
    if variable is None or variable.dtype.kind not in "iufSUTO":
        return None
    values = variable.rows(location.path)
    if values.dtype.kind in "iuf":
        whole = values.dtype.kind != "f" or (values % 1 == 0).all()
        values = (values if whole else values.astype(np.float32)).astype(np.float64) + 0.0  # which makes -0 into 0
    else:
        values = np.array(_texts(values))
    ends = " to ".join(f"{end:g}" if isinstance(end, float) else end for end in values[[0, -1]].tolist())
    if any(map(_LONGITUDE.fullmatch, (name, _attribute(variable, "units")))) and _goes_round(values):
        values = np.round(values % 360, 3)  # -180 to 180 is 0 to 360 in another order
    order = np.argsort(values, kind="stable")
    digest = hashlib.blake2b(values[order].tobytes(), digest_size=8).hexdigest()
    return Coordinate(name, ends, digest, Ramps.of(order))


def _goes_round(degrees: np.ndarray) -> bool:
    count = len(degrees)
    return degrees.dtype.kind == "f" and count > 1 and abs(np.ptp(degrees) * count / (count - 1) - 360) < 0.01
