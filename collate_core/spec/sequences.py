"""Where a sequence's streams are, and what probing found in them."""

import os
from enum import StrEnum
from fractions import Fraction
from typing import Annotated, Any, Literal, Protocol

import numpy as np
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
LONE_STREAM, TRAIN, TIME = "x", "train", "time"
NONE = "none"  # in place of the columns of a clock, or of series
NO_CLASS = -1
DOUBT_HINT = "write the year first, as in 2024-01-31, or add --time none to take the rows as they are stored"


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


class Shelf(Protocol):
    """A temporary file, in which probing may leave values that it had to parse anyway."""

    @property
    def descriptor(self) -> int: ...

    def reserve(self, size: int) -> int | None: ...


class Spooled(Struct, frozen=True, gc=False):
    """Where on a shelf the steps of a file are: those from bounds[i] to bounds[i + 1] at offsets[i]."""

    descriptor: int
    dtype: str
    offsets: list[int]
    bounds: list[int]


class Reading(Struct, frozen=True, omit_defaults=True):
    """The options that decide how one stream's files are read."""

    key: str | None = None
    axes: str | None = None
    kind: Literal["picture", "array"] | None = None
    header: bool | None = None
    missing_text: str | None = None  # a cell that stands for a missing value
    prefix: str = ""  # what a hint must put before a flag's value to set this stream alone, such as "x="
    time: str | None = None
    series: str | None = None
    shelf: Any = None  # a Shelf. This and the threads are offers, which change no result.
    threads: int = 1

    @property
    def by_rows(self) -> bool:
        """Whether each row of a table is a series."""
        return self.axes in ("ST", "STC", "SCT")


class Look(Struct, frozen=True, omit_defaults=True, gc=False):
    """What a picture source shows, besides its size."""

    depth: Positive = 8
    aspect: tuple[Positive, Positive] = (1, 1)  # of an upright pixel, width to height
    hdr: bool = False


class DepthScale(Struct, frozen=True, gc=False):
    """LeRobot spreads 12-bit codes evenly from `depth_min` to `depth_max` metres, or over the logs of those + shift."""

    depth_min: float
    depth_max: float
    shift: float = 3.5
    use_log: bool = True
    depth_unit: Literal["m", "mm"] | None = None  # as recorded, and so that of the dataset's own statistics

    def of_codes(self) -> np.ndarray:
        spread, shift = (np.geomspace, self.shift) if self.use_log else (np.linspace, 0)
        metres = spread(self.depth_min + shift, self.depth_max + shift, 4096) - shift
        return metres if self.depth_unit == "m" else np.rint(1000 * metres)


class Showing(Struct, frozen=True, gc=False):
    """When a video shows its frames."""

    times: Ramps  # in ticks, in display order
    end: int  # when the last frame's showing ends
    tick: tuple[Positive, Positive]  # in seconds


class Parts(Struct, frozen=True, omit_defaults=True, gc=False):
    """The sequences of a file that holds several, one after another."""

    lengths: Ramps
    names: tuple[str, ...] = ()  # none if they go by their numbers
    order: Ramps | None = None  # their positions, if they are to be listed in another order


class Clock(Struct, frozen=True, omit_defaults=True, gc=False):
    """The time of each step of a file. Within each of its sequences, it never goes back."""

    name: str
    times: Ramps  # datetime64, int64 or float64
    calendar: str | None = None  # None: the times are plain numbers
    even: bool = False  # all steps are equally long
    reordered: bool = False
    doubtful: bool = False  # day and month might be swapped, which would give the same order and the same breaks


class Coordinate(Struct, frozen=True, gc=False):
    """Where the places along an axis lie, such as at which latitudes."""

    name: str
    ends: str  # the first value and the last, for messages
    digest: str  # of the sorted values
    order: Ramps  # the places, from that of the lowest value up

    def places_for(self, other: "Coordinate") -> np.ndarray:
        """The places to take along this axis, so that it runs as the other does."""
        return self.order.values()[np.argsort(other.order.values())]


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
    clock: Clock | None = None
    classes: tuple[str, ...] = ()  # if set, its values are places among these, or NO_CLASS
    whole: bool = False  # a table whose values are all whole numbers
    depths: DepthScale | None = None  # what a video's codes stand for
    variables: tuple[str, ...] = ()  # the one that was read for want of a key, if its name says what it is
    units: tuple[str, ...] = ()
    coordinates: dict[str, Coordinate] = {}  # by axis
    turned: dict[str, Ramps] = {}  # by axis: the stored place of each, where they are read in another order
    spooled: Spooled | None = None  # never in a listing, since a shelf lasts for one command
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
    later: dict[str, list[Location]] = {}  # by stream: those that --join-time adds

    def each(self) -> list[tuple[str, Location]]:
        return [(name, file) for name, first in self.files.items() for file in (first, *self.later.get(name, ()))]


class Dropped(StrEnum):
    """The keys under which a job counts what it passed over. They are stored, so they never change."""

    OTHER_KINDS = "files of other kinds"
    UNLISTED = "sequences that no list names"
    AFTER_SPLITS = "steps after the last split"
    BAD_DATA = "sequences with bad data"
    SHORT = "sequences shorter than a window"
    STRETCHES = "stretches shorter than a window"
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
    classes: tuple[str, ...] = ()  # the name behind each number
    clock: bool = False  # its values are the times of the steps

    def shape_of(self, source: Source) -> tuple[int, ...]:
        """That of a step of this file."""
        if not self.framing:
            return self.shape if self.clock else source.shape
        return self.shape[0], *self.framing.chosen(*source.upright).box(*source.upright, str(source.file))[2:]

    @property
    def peak(self) -> int:
        """The stored value that statistics count as 1."""
        return (1 << self.framing.bits) - 1 if self.framing else 1


def but_for_size(steps: Source | Stream) -> tuple[int, ...]:
    """The shape, without height and width if it has both."""
    free = "HW" if set("HW") <= set(steps.axes) else ""
    return tuple(size for axis, size in zip(steps.axes, steps.shape, strict=True) if axis not in free)
