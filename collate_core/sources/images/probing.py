"""Describes a sequence of images from their headers."""

import os
import shlex
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from collate_core.decoding.pixels import PICTURE_DEPTHS
from collate_core.sources.damage import blaming
from collate_core.sources.image_rows import ImageRows
from collate_core.sources.images.files import KIND, checked, open_image
from collate_core.sources.images.frames import Header
from collate_core.sources.images.reading import Rows
from collate_core.spec.dtypes import common_dtype
from collate_core.spec.errors import SKIP_HINT, DataError, UsageError
from collate_core.spec.sequences import Location, Look, Reading, Source, shown
from collate_core.system import pulse


def _headers(location: Location) -> tuple[int, dict[Header, str], dict[str, Any]]:
    """The number of frames, each distinct header with the first file that has it, and a stack's details."""
    steps, found = 0, dict[Header, str]()
    for name in location.names:
        path, before = os.path.join(location.path, name), steps
        with open(path, "rb") as file, blaming(path, KIND):
            image = open_image(file)
            for header in image.headers():
                found.setdefault(checked(header, path), path)
                steps += 1
                pulse.beat()
        if steps - before > 1 and len(location.names) > 1:
            pattern = os.path.join(shown(location.path), "{id}" + os.path.splitext(name)[1])
            raise DataError(
                f"{shown(path)} is numbered as one frame of its folder, but holds {steps - before} frames",
                f"to make each file a sequence, use --stream {shlex.quote('x=' + pattern)}",
            )
    return steps, found, getattr(image, "details", {}) if steps > len(location.names) else {}


def _require_transparency(path: str) -> None:
    """Most of what a true alpha shows is opaque, whereas a band such as near infrared is hardly ever at its peak."""
    with open(path, "rb") as file, blaming(path, KIND):
        alpha = open_image(file).pixels(0, stored=True)[..., -1]
    if 2 * np.count_nonzero(alpha == np.iinfo(alpha.dtype).max) <= np.count_nonzero(alpha):
        raise UsageError(
            f"the last band of {shown(path)} is tagged as alpha, but looks like data: little of it is opaque",
            "use --kind array to keep every band, or --kind picture to lay the others over black",
        )


def _size(header: Header) -> tuple[int, int]:
    return (header.width, header.height) if header.turn[2] else (header.height, header.width)


def _require_equal(found: dict[Header, str], shapes: Sequence[tuple[int, ...]], what: str, hint: str) -> None:
    paths = list(found.values())
    for path, shape in zip(paths, shapes, strict=True):
        if shape != shapes[0]:
            one, other = ("x".join(map(str, sizes)) for sizes in (shape, shapes[0]))
            raise DataError(f"{shown(path)} has {what} of {one}, but {shown(paths[0])} has {other}", hint)


def probe(location: Location, reading: Reading) -> Source:
    steps, found, details = _headers(location)
    # Each frame of an animation is drawn over the one before it.
    cuts = () if steps > len(location.names) and not details else None
    return replace(_described(location, reading, steps, found), cuts=cuts, details=details)


def probe_rows(location: Location, reading: Reading, rows: ImageRows) -> Source:
    found: dict[Header, str] = {}
    with closing(Rows(location, rows)) as frames:
        for step in range(rows.steps):
            with frames.at(step) as (_, _, header):
                found.setdefault(header._replace(doubtful=False), frames.name(step))
    return replace(_described(location, reading, rows.steps, found), cuts=rows.cuts, details={"images": rows.key})


def _described(location: Location, reading: Reading, steps: int, found: dict[Header, str]) -> Source:
    """From each distinct header, with the first frame that has it."""
    # A picture has no way to mark a pixel as missing.
    marked = reading.kind != "picture" and any(header.nodata is not None for header in found)
    dtype = common_dtype([*(header.dtype for header in found), *["float32"] * marked])
    source = partial(Source, location, steps, "CHW", dtype=dtype)
    notes: tuple[str, ...] = ()
    if reading.kind != "array" and not marked and all(header.dtype in PICTURE_DEPTHS for header in found):
        counts = [header.channels for header in found]
        if not set(counts) <= {1, 3}:  # grey frames may stand among coloured ones
            _require_equal(found, [(count,) for count in counts], "a channel count", SKIP_HINT)
        if reading.kind is None and (doubtful := [path for header, path in found.items() if header.doubtful]):
            _require_transparency(doubtful[0])
        if any(header.alpha for header in found):
            notes += ("transparent pixels are laid over black; --kind array keeps every band as stored",)
        return source((max(counts), *_size(next(iter(found)))), look=Look(PICTURE_DEPTHS[dtype]), notes=notes)
    if reading.kind == "picture":
        header, path = next(item for item in found.items() if item[0].dtype not in PICTURE_DEPTHS)
        raise UsageError(
            f"{shown(path)} holds {header.dtype} values, which have no agreed black and white",
            "drop --kind picture to read them as an array, or save them with 8 or 16 bits",
        )
    if reading.kind is None:
        kind = "images with a no-data value" if marked else f"{dtype} images"
        notes += (f"{kind} are read as arrays, in their own units",)
    shapes = [(header.bands, *_size(header)) for header in found]
    _require_equal(found, shapes, "a shape", "images that are read as arrays are not resized: give them one shape")
    return source(shapes[0], notes=notes)
