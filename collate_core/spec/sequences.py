"""Where a sequence's streams are, and what probing found in them."""

import os
from enum import StrEnum
from fractions import Fraction
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from collate_core.spec.pictures import Framing
from collate_core.spec.ramps import Ramps

Count = Annotated[int, Meta(ge=0, le=2**62)]
Positive = Annotated[int, Meta(ge=1, le=2**62)]
Format = Literal[
    "video", "images", "npy", "npz", "safetensors", "pt", "hdf5", "netcdf3", "zarr", "matlab", "table", "parquet",
    "lerobot",
]  # fmt: skip
DECODED = ("video", "images")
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
    header: bool | None = None
    missing_text: str | None = None  # a cell that stands for a missing value
    prefix: str = ""  # what a hint must put before a flag's value to set this stream alone, such as "x="


class Look(Struct, frozen=True, omit_defaults=True, gc=False):
    """What a picture source shows, besides its size."""

    depth: Positive = 8
    aspect: tuple[Positive, Positive] = (1, 1)  # of an upright pixel, width to height
    hdr: bool = False


class Showing(Struct, frozen=True, gc=False):
    """When a video shows its frames."""

    times: Ramps  # in ticks, in display order
    end: int  # when the last frame's showing ends
    tick: tuple[Positive, Positive]  # in seconds


class Parts(Struct, frozen=True, omit_defaults=True, gc=False):
    """The sequences of a file that holds several, one after another."""

    lengths: Ramps


class Source(Struct, frozen=True, omit_defaults=True, gc=False):
    """One file as one stream reads it, probed: all that is needed to plan for it and to read it."""

    file: Location
    steps: Count  # of all the sequences in it
    axes: str  # of one step, so without T; CHW for pictures
    shape: tuple[Positive, ...]  # of one step; a picture's is upright, before any resize, with 1 channel if grey
    dtype: str  # of the values as read
    look: Look | None = None  # set for pictures alone
    cuts: tuple[Count, ...] | None = None  # the only steps, besides 0, where reading starts cheaply; None: any step
    rate: float | None = None  # frames a second
    showing: Showing | None = None
    track: Count | None = None  # FFmpeg's number for a video's stream
    channels: tuple[str, ...] = ()  # names, where the file has them
    parts: Parts | None = None  # only until they have become the pieces of a listing
    guessed: bool = False  # a 2-D array taken as TC for want of --axes
    normalized: bool = False  # written by this tool with its values already normalized
    notes: tuple[str, ...] = ()  # for the summary, such as the columns left out; worded alike for alike files
    details: dict[str, Any] = {}  # a cache of JSON values that only its format's reader understands

    @property
    def upright(self) -> tuple[int, int, Fraction]:
        """A picture's height, width and pixel aspect."""
        return self.shape[1], self.shape[2], Fraction(*(self.look or Look()).aspect)


class Candidate(Struct, frozen=True, gc=False):
    """Files that have been found and not yet probed: a sequence, or several if the files hold several."""

    id: str
    files: dict[str, Location]  # by stream


class Dropped(StrEnum):
    """The keys under which a job counts what it passed over. They are stored, so they never change."""

    OTHER_KINDS = "files of other kinds"
    UNLISTED = "sequences that no list names"
    AFTER_SPLITS = "steps after the last split"
    BAD_DATA = "sequences with bad data"
    SHORT = "sequences shorter than a window"
    TAILS = "steps after the last window"
    LAST_BATCHES = "samples in short last batches"
    UNDERFLOWED = "values that underflowed to 0"


class Skipped(Struct, frozen=True, omit_defaults=True):
    id: str
    reason: str
    kind: Literal["data", "crash", "hang", "short"] = "data"
    step: int | None = None  # where the fault is, if that is known


class Stream(Struct, frozen=True, omit_defaults=True):
    """What one step of a stream is, after resize and crop. Where sequences differ in size, `shape` is one of theirs."""

    axes: str
    shape: tuple[Positive, ...]
    dtype: str
    framing: Framing | None = None  # set for pictures alone
    channels: tuple[str, ...] = ()

    def shape_of(self, source: Source) -> tuple[int, ...]:
        """That of a step of this file."""
        if not self.framing:
            return source.shape
        return self.shape[0], *self.framing.chosen(*source.upright).box(*source.upright, str(source.file))[2:]

    @property
    def peak(self) -> int:
        """The stored value that statistics count as 1."""
        return (1 << self.framing.bits) - 1 if self.framing else 1
