"""Where a sequence's streams are, and what probing found in them."""

import os
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from collate_core.spec.pictures import Framing

Count = Annotated[int, Meta(ge=0, le=2**62)]
Positive = Annotated[int, Meta(ge=1, le=2**62)]
Format = Literal[
    "video", "images", "npy", "npz", "safetensors", "pt", "hdf5", "netcdf3", "zarr", "matlab", "table", "parquet"
]
LONE_STREAM, TRAIN = "x", "train"


def shown(path: str) -> str:
    """An absolute path as the user would type it."""
    return path.removeprefix(os.getcwd().rstrip(os.sep) + os.sep)


class Location(Struct, frozen=True, omit_defaults=True, gc=False):
    """One input as discovery found it, before it is opened."""

    format: Format
    path: str  # absolute: a file, a Zarr folder, or the folder that holds `names`
    size: Count  # of all its files
    mtime: str  # nanoseconds, as text because jq rounds large integers; for several files, a digest of them all
    names: tuple[str, ...] = ()  # image files, in order
    key: str | None = None  # from a pattern such as lift.hdf5::data/{id}/actions

    def __str__(self) -> str:
        return shown(self.path) + (f"::{self.key}" if self.key else "")


class Reading(Struct, frozen=True, omit_defaults=True):
    """The options that decide how one stream's files are read."""

    key: str | None = None
    axes: str | None = None
    kind: Literal["picture", "array"] | None = None
    fps: float | None = None
    header: bool | None = None
    missing_text: str | None = None  # a cell that stands for a missing value


class Look(Struct, frozen=True, omit_defaults=True, gc=False):
    """What a picture source shows, besides its size."""

    depth: Positive = 8
    aspect: tuple[Positive, Positive] = (1, 1)  # of an upright pixel, width to height
    hdr: bool = False


class Source(Struct, frozen=True, omit_defaults=True, gc=False):
    """One stream of one sequence, probed: all that is needed to plan for it and to read it."""

    file: Location
    steps: Count
    axes: str  # of one step, so without T; CHW for pictures
    shape: tuple[Positive, ...]  # of one step; a picture's is upright, before any resize, with 1 channel if grey
    dtype: str  # of the values as read
    look: Look | None = None  # set for pictures alone
    cuts: tuple[Count, ...] | None = None  # the only steps, besides 0, where reading starts cheaply; None: any step
    rate: float | None = None  # frames a second
    channels: tuple[str, ...] = ()  # names, where the file has them
    index: Count | None = None  # position along an S axis
    guessed: bool = False  # a 2-D array taken as TC for want of --axes
    normalized: bool = False  # written by this tool with its values already normalized
    notes: tuple[str, ...] = ()  # for the summary, such as the columns left out; worded alike for alike files
    details: dict[str, Any] = {}  # JSON values that only its format's reader understands


class Candidate(Struct, frozen=True, gc=False):
    """A sequence that has been found and not yet probed."""

    id: str
    files: dict[str, Location]  # by stream


class Sequence(Struct, frozen=True, omit_defaults=True, kw_only=True, gc=False):
    """One line of a listing."""

    id: str
    steps: Count  # of the whole recording
    split: str | None = None
    begin: Count = 0
    end: Count | None = None  # None: to the last step
    label: int | float | None = None
    columns: dict[str, Any] = {}  # the user's other columns; `class` is the name behind a label
    sources: dict[str, Source]  # by stream

    @property
    def stop(self) -> int:
        return self.steps if self.end is None else self.end


class Skipped(Struct, frozen=True):
    id: str
    reason: str


class Stream(Struct, frozen=True, omit_defaults=True):
    """What one step of a stream is in every sequence, after resize and crop."""

    axes: str
    shape: tuple[Positive, ...]
    dtype: str
    framing: Framing | None = None  # set for pictures alone
    channels: tuple[str, ...] = ()

    @property
    def peak(self) -> int:
        """The stored value that statistics count as 1."""
        return (1 << self.framing.bits) - 1 if self.framing else 1
