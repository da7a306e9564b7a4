"""What `manifest.json` holds. `docs/format.md` describes each field."""

import re
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

from collate_core.spec.calendars import spelled_times
from collate_core.spec.conversion import Conversion
from collate_core.spec.ramps import Ramps
from collate_core.spec.sequences import Count, Positive, Skipped, Stream
from collate_core.spec.statistics import Statistics
from collate_core.spec.video import Video
from collate_core.spec.windows import Windows

FORMAT = 2  # a pack that a reader of format 1 reads rightly keeps that number
MANIFEST, SEQUENCES, STATIC, INDEX = "manifest.json", "sequences.jsonl", "static.safetensors", "index.safetensors"
TIMES = "times.json"
BREAK_SEQUENCE, BREAK_STEP = "break_sequence", "break_step"  # in the index
NO_SPLIT = "all"
MASK, OBSERVED = "{}_mask", "{}_observed"  # the tensors that go with a data tensor
RESERVED = ("sequence", "start", "label", "__metadata__")
SHARD_NAME = re.compile(r".+-[0-9]{5,}\.safetensors")
FileName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]*\Z", max_length=255)]  # never a path


class File(Struct, frozen=True):
    file: FileName
    bytes: Count
    checksum: str  # "crc32:" and eight hex digits, of the whole file


class Shard(File, frozen=True, omit_defaults=True):
    split: str
    samples: Count  # rows of `sequence`, `start` and `label`
    rows: Count  # rows of the data tensors: samples in a windows store, steps in a frames store
    header_checksum: str  # the header holds the data's checksum, so this alone tells a foreign shard
    bucket: Count = 0


class Tensor(Struct, frozen=True):
    """One data tensor of a sample, as the reader returns it."""

    axes: str
    shape: tuple[Positive, ...]
    dtype: str
    raw: bool  # stored in its stream's dtype and not normalized: the reader converts it
    observed: bool  # it comes with NAME_observed


class Spread(Struct, frozen=True):
    """Of all of a tensor's values, in every split."""

    mean: float
    std: float


class Bucket(Struct, frozen=True):
    """One shape of sample. Each field stands in for the manifest's of that name."""

    streams: dict[str, Stream]
    tensors: dict[str, Tensor]
    windows: Windows
    splits: dict[str, Count]


class Times(Struct, frozen=True):
    """What `times.json` holds: the time at some steps of each recording. Those between them are evenly spaced."""

    calendar: str | None
    recordings: Ramps  # of each sequence
    places: Ramps  # a recording's number times 2**40, plus a step
    times: Ramps

    def spelled(self, sequence: int, steps: np.ndarray) -> list[str]:
        """Empty for a step outside its recording."""
        known, times = self.places.values(), self.times.values()
        first = int(self.recordings.at(np.array([sequence]))[0]) << 40
        own = slice(*known.searchsorted([first, first + (1 << 40)]))
        known, times = known[own] - first, times[own]
        before = (known.searchsorted(steps, "right") - 1).clip(0, max(len(known) - 2, 0))
        after = np.minimum(before + 1, len(known) - 1)
        apart, span = np.maximum(known[after] - known[before], 1), times[after] - times[before]
        found = times[before] + (span / apart if span.dtype.kind == "f" else span // apart) * (steps - known[before])
        texts = (
            f"{each:.10g}" if isinstance(each, float) else str(each) for each in spelled_times(found, self.calendar)
        )
        return [text if 0 <= step <= known[-1] else "" for step, text in zip(steps, texts, strict=True)]


class Manifest(Struct, frozen=True, omit_defaults=True, kw_only=True):
    format: int
    job: str
    store: Literal["windows", "frames", "video"]
    batch_size: Positive
    splits: dict[str, Count]  # samples in each
    sequences: Count  # lines of sequences.jsonl
    streams: dict[str, Stream]
    tensors: dict[str, Tensor]  # with the same names as `windows.takes`
    windows: Windows
    buckets: list[Bucket] = []  # if there are several. The three fields above are then the first one's.
    video: Video | None = None  # in a video store, whose shards list no samples
    encoded: dict[str, Spread] = {}  # if a model made the tensors. They then have no axis letters and no takes.
    label: Literal["int64", "float32"] | None
    classes: dict[str, int]
    statistics: Statistics | None
    prenormalized: bool  # the inputs came from `normalize -o`: the statistics only serve to invert
    shards: list[Shard]
    files: list[File]
    skipped: list[Skipped]
    dropped: dict[str, int]
    options: dict[str, Any]
    versions: dict[str, str]
    checksum: str  # of the file's bytes before this key, which comes last

    @property
    def all_files(self) -> list[File]:
        """All but the manifest itself."""
        return [*self.shards, *self.files]

    def by_bucket(self) -> list["Manifest"]:
        """The pack as each bucket sees it. The shards stay those of all buckets."""
        return [replace(self, **asdict(bucket)) for bucket in self.buckets] or [self]


def is_pack_file(name: str) -> bool:
    return name in (MANIFEST, SEQUENCES, STATIC, INDEX, TIMES) or bool(SHARD_NAME.fullmatch(name))


def keeping_own_sizes(sizes: list[dict[str, Stream]]) -> list[str]:
    """The pictures and masks that differ in size, though no list of sizes asked for buckets. Batches need a crop."""
    streams = sizes[0] if sizes and any(stream.framing for stream in sizes[0].values()) else {}
    return [
        name
        for name, stream in streams.items()
        if not (stream.framing and stream.framing.resize and stream.framing.resize.others)
        and any(each[name] != stream for each in sizes)
    ]


def conversion_for(stream: Stream, axes: str, dtype: str, **settings: Any) -> Conversion:
    """The conversion of a stream's steps to samples with these axes and this dtype."""
    return Conversion(stream.dtype, dtype, stream.shape, tuple(map(("T" + stream.axes).index, axes)), **settings)
