"""Describes a sequence of images from their headers alone."""

import os
import shlex
from collections.abc import Sequence

from collate_core.sources.damage import blaming
from collate_core.sources.images.files import KIND, checked_header, open_image
from collate_core.sources.images.frames import Header
from collate_core.sources.pixels import PICTURE_DEPTHS
from collate_core.spec import pulse
from collate_core.spec.dtypes import common_dtype
from collate_core.spec.errors import SKIP_HINT, DataError, UsageError
from collate_core.spec.sequences import Location, Look, Reading, Source, shown


def _headers(location: Location) -> tuple[int, dict[Header, str]]:
    """The number of frames, and each distinct header with the first file that has it."""
    steps, found = 0, dict[Header, str]()
    for name in location.names:
        path = os.path.join(location.path, name)
        with open(path, "rb") as file, blaming(path, KIND):
            image = open_image(file)
            if len(image) > 1 and len(location.names) > 1:
                pattern = os.path.join(shown(location.path), "{id}" + os.path.splitext(name)[1])
                raise DataError(
                    f"{shown(path)} is numbered as one frame of its folder, but holds {len(image)} frames",
                    f"to make each file a sequence, use --stream {shlex.quote('x=' + pattern)}",
                )
            for frame in range(len(image)):
                found.setdefault(checked_header(image, frame, path), path)
                pulse.beat()
            steps += len(image)
    return steps, found


def _size(header: Header) -> tuple[int, int]:
    return (header.width, header.height) if header.turn[2] else (header.height, header.width)


def _require_equal(found: dict[Header, str], shapes: Sequence[tuple[int, ...]], what: str, hint: str) -> None:
    paths = list(found.values())
    for path, shape in zip(paths, shapes, strict=True):
        if shape != shapes[0]:
            one, other = ("x".join(map(str, sizes)) for sizes in (shape, shapes[0]))
            raise DataError(f"{shown(path)} has {what} of {one}, but {shown(paths[0])} has {other}", hint)


def probe(location: Location, reading: Reading) -> list[Source]:
    steps, found = _headers(location)
    dtype = common_dtype(header.dtype for header in found)
    notes: tuple[str, ...] = ()
    if any(header.alpha for header in found):
        notes += ("transparent pixels are laid over black",)
    if reading.kind != "array" and all(header.dtype in PICTURE_DEPTHS for header in found):
        counts = [header.channels for header in found]
        if not set(counts) <= {1, 3}:  # grey frames may stand among coloured ones
            _require_equal(found, [(count,) for count in counts], "a channel count", SKIP_HINT)
        shape = (max(counts), *_size(next(iter(found))))
        return [Source(location, steps, "CHW", shape, dtype, Look(PICTURE_DEPTHS[dtype]), notes=notes)]
    if reading.kind == "picture":
        header, path = next(item for item in found.items() if item[0].dtype not in PICTURE_DEPTHS)
        raise UsageError(
            f"{shown(path)} holds {header.dtype} values, which have no agreed black and white",
            "drop --kind picture to read them as an array, or save them with 8 or 16 bits",
        )
    if reading.kind is None:
        notes += (f"{dtype} images are read as arrays, in their own units",)
    shapes = [(1 if header.palette else header.channels, *_size(header)) for header in found]
    _require_equal(found, shapes, "a shape", "images that are read as arrays are not resized: give them one shape")
    return [Source(location, steps, "CHW", shapes[0], dtype, notes=notes)]
