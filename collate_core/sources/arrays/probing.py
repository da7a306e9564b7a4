"""Describes the sequences in a file of arrays."""

import math
from typing import Any

import numpy as np
from msgspec.structs import replace

from collate_core.decoding.pixels import PICTURE_DEPTHS
from collate_core.sources.arrays import archives
from collate_core.sources.arrays.cf import UNWRITTEN, text
from collate_core.sources.arrays.coordinates import coordinate_along, time_axis, times_along
from collate_core.sources.arrays.formats import npy
from collate_core.sources.arrays.layout import NamedArrays, Part, lay_out
from collate_core.sources.arrays.naming import known_letters
from collate_core.sources.arrays.slabs import cheap_starts, values_of
from collate_core.sources.arrays.stored import Chunked, Raw
from collate_core.sources.ordering import SORTED_NOTE, Runs, in_order, require_one_way
from collate_core.spec import limits
from collate_core.spec.dtypes import is_float
from collate_core.spec.errors import DataError, UsageError
from collate_core.spec.ramps import Ramps
from collate_core.spec.sequences import NONE, Location, Look, Parts, Reading, Source

_REMEMBERED, _SEARCHED_BYTES = 4096, 16 << 20
# Datasets of many small .npy files repeat a few headers, and parsing one takes ten times as long as reading it.
_alike: dict[tuple[bytes, int, str | None, Reading], Source] = {}


def probe(location: Location, reading: Reading) -> Source:
    fingerprint = npy.fingerprint(location.path) if location.format == "npy" else None
    if fingerprint is None:
        return _probe(location, reading)
    likeness = (*fingerprint, location.key, reading)
    if source := _alike.get(likeness):
        return replace(source, file=location)
    source = _probe(location, reading)
    if len(_alike) < _REMEMBERED:
        _alike[likeness] = source
    return source


def _probe(location: Location, reading: Reading) -> Source:
    with archives.reading_from(location):
        keys = archives.choose_keys(location, location.key or reading.key, f"--key {reading.prefix}{{}}")
        layout = lay_out(location, keys, reading.axes, prefix=reading.prefix)
        for part in layout.parts:
            part.array.check()
        if unwritten := any(_has_unwritten(location, part) for part in layout.parts):
            layout = lay_out(location, keys, reading.axes, unwritten)
        meaning = _meaning(location, layout, reading) | _timing(location, layout, reading)
    details = _direct_details(layout) or {"keys": keys} | ({"axes": reading.axes} if reading.axes else {})
    if unwritten:
        details["unwritten"] = True
    if any(isinstance(part.array.data, Chunked) and part.array.data.deflated for part in layout.parts):
        details["deflated"] = True
    source = Source(
        location,
        layout.sizes["T"] * layout.sizes.get("S", 1),
        layout.axes,
        layout.shape,
        layout.dtype,
        cuts=cheap_starts(layout),
        channels=layout.channels,
        guessed=any(part.guessed for part in layout.parts),
        normalized=any(part.array.normalized for part in layout.parts),
        details=details,
        **meaning,
    )
    if _is_picture(source, reading.kind):
        source = _as_picture(source)
    if "S" not in layout.sizes:
        return source
    limits.enforce(str(location), layout.sizes["S"], limits.SEQUENCES, "sequences", "check --axes", UsageError)
    lengths = np.array([[layout.sizes["T"], 0], [1, layout.sizes["S"] - 1]])
    return replace(source, parts=Parts(Ramps.joined([lengths], "<i8")))


def _meaning(location: Location, layout: NamedArrays, reading: Reading) -> dict[str, Any]:
    """What a Source has so that files can be compared."""
    part, units = layout.parts[0], tuple(text(each.array.attributes.get("units", "")) for each in layout.parts)
    groups = [group.replace("T", "") for group in part.groups] if part.sizes["T"] == 1 else part.groups
    letters = [letter for letter in "S" + layout.axes if letter in groups and (letter != "C" or len(layout.parts) == 1)]
    found = {letter: coordinate_along(location, part.key, part.array, groups.index(letter)) for letter in letters}
    return {
        "variables": (part.key,) * (any(part.array.dimensions) and not (location.key or reading.key)),
        "units": units * any(units),
        "coordinates": {letter: each for letter, each in found.items() if each},
    }


def _timing(location: Location, layout: NamedArrays, reading: Reading) -> dict[str, Any]:
    first = layout.parts[0]
    if first.array.clock and first.groups[0] == "T" and not reading.time:
        return {"clock": first.array.clock}
    found = (_times_of(location, part, reading) for part in layout.parts if reading.time != NONE)
    if not (clocks := [each for each in found if each]):
        return {}
    (name, times, calendar), *others = clocks
    for other, own, _ in others:
        if not np.array_equal(own, times):
            raise DataError(
                f"the arrays of {location} have different clocks, {name} and {other}",
                "read each with a --stream of its own, and add --every to align them",
            )
    ordered = in_order(Runs.single(len(times)), Ramps.of(times))
    clock = ordered.clock(name, calendar)
    if not reading.time:
        require_one_way(ordered, clock, location)
    clock = replace(clock, times=clock.times.tiled(layout.sizes["S"])) if "S" in layout.sizes else clock
    if ordered.rows is None:
        return {"clock": clock}
    return {"clock": clock, "turned": {"T": Ramps.of(ordered.rows)}, "notes": (SORTED_NOTE,)}


def _times_of(location: Location, part: Part, reading: Reading) -> tuple[str, np.ndarray, str] | None:
    if "T" not in part.groups:
        return times_along(location, part.key, part.array, None, reading) if part.sizes["T"] == 1 else None
    # --axes may have made time of another axis, such as depth, whose coordinate is then no clock.
    other = known_letters(part.array.dimensions).get(axis := part.groups.index("T"), "T") != "T"
    if other and not reading.time and time_axis(location, part.key, part.array) != axis:
        return None
    return times_along(location, part.key, part.array, axis, reading)


def _has_unwritten(location: Location, part: Part) -> bool:
    """Whether NetCDF's default fill is among integers that declare none. Only reading them all can tell."""
    array = part.array
    if UNWRITTEN not in array.attributes:
        return False
    values = values_of(part, location.path)
    axis, box = part.axis_of("T") or 0, [slice(0, size) for size in array.shape]
    length = max(1, _SEARCHED_BYTES * array.shape[axis] // array.nbytes)
    for start in range(0, array.shape[axis], length):
        box[axis] = slice(start, min(start + length, array.shape[axis]))
        if array.attributes[UNWRITTEN] in values[tuple(box)]:
            return True
    return False


def _direct_details(layout: NamedArrays) -> dict[str, Any] | None:
    """Where the steps are, if they lie in the file just as they are wanted. Reading those needs no library."""
    part = layout.parts[0]
    data, stored = part.array.data, part.encoding.stored
    if not (layout.as_stored and isinstance(data, Raw) and data.order == "C"):
        return None
    return {"offset": data.offset} | ({} if stored.isnative else {"swapped": True})


def _is_picture(source: Source, kind: str | None) -> bool:
    axes = set(source.axes)
    if kind != "picture":
        return kind is None and source.dtype == "uint8" and axes == set("HWC")
    if not (source.dtype in PICTURE_DEPTHS or is_float(source.dtype)) or axes - {"C"} != set("HW"):
        raise UsageError(
            f"{source.file} holds {source.dtype} with axes T{source.axes}, which --kind picture cannot show",
            "a picture is uint8, uint16 or floats, with axes H, W and maybe C: set --axes, or drop --kind picture",
        )
    return True


def _as_picture(source: Source) -> Source:
    sizes = dict(zip(source.axes, source.shape, strict=True))
    shape = (sizes.get("C", 1), sizes["H"], sizes["W"])
    hint = "read it with --kind array"
    limits.enforce(str(source.file), math.prod(shape[1:]), limits.FRAME_PIXELS, "pixels a frame", hint, DataError)
    look, details = Look(PICTURE_DEPTHS.get(source.dtype, 8)), source.details | {"order": source.axes}
    return replace(source, axes="CHW", shape=shape, look=look, guessed=False, details=details)
