"""What a job tells its caller when it is done."""

import os
from collections import Counter
from typing import Literal

from msgspec import Struct

from collate_core.spec.listing import Listing
from collate_core.spec.manifest import Bucket, Manifest, Tensor
from collate_core.spec.sequences import Skipped
from collate_core.spec.statistics import Statistics

_MOST_NOTES = 5


class Report(Struct, kw_only=True):
    status: Literal["written", "unchanged", "planned", "part"]
    out: str
    samples: int
    splits: dict[str, int]
    sequences: int
    tensors: dict[str, Tensor]
    buckets: list[Bucket] = []  # if there are several; `tensors` are then the first one's
    store: str
    shards: int  # for a part, those that it wrote
    bytes: int
    statistics: Statistics | None
    skipped: list[Skipped]
    dropped: dict[str, int]
    notes: list[str] = []
    decoded: dict[str, int] = {}  # pictures decoded while writing, by "cpu" or "nvdec"
    resumed: bool = False


def report_on(manifest: Manifest, status: str, out: str, **known: object) -> Report:
    size = sum(file.bytes for file in manifest.all_files)
    shared = ("splits", "sequences", "tensors", "buckets", "store", "statistics", "skipped", "dropped")
    fields = {name: getattr(manifest, name) for name in shared}
    fields |= {"samples": sum(manifest.splits.values()), "shards": len(manifest.shards), "bytes": size}
    return Report(status=status, out=os.fsencode(out).decode(errors="backslashreplace"), **fields | known)  # type: ignore[arg-type]


def notes_on(listing: Listing) -> list[str]:
    """What a user should know about these inputs, and might not."""
    sources = listing.all_files
    counts = Counter(note for note, _ in dict.fromkeys((note, each.file) for each in sources for note in each.notes))
    notes = [note + (f" ({count:,} inputs)" if count > 1 else "") for note, count in counts.most_common(_MOST_NOTES)]
    if count := len(listing.clocks.breaks.step):
        rule = "windows may cross them" if listing.options.allow_gaps else "no window may cross them"
        if listing.options.cut_gaps:
            rule = "windows start afresh there"
        notes.append(f"holes and repeated times: {count:,}; {rule}")
    if listing.options.every:
        notes.append(f"a step is the mean of the rows in {listing.options.every}")
    if rates := {round(source.rate, 2) for source in sources if source.rate}:
        if listing.options.fps:
            notes.append(f"resampled to {listing.options.fps:g} fps")
        elif len(rates) == 1:
            notes.append(f"frame rate {min(rates):g} fps")
        else:
            notes.append(f"frame rates range from {min(rates):g} to {max(rates):g} fps; --fps gives them one")
    if toned := sum(bool(source.look and source.look.hdr) for source in sources) * (listing.options.hdr != "keep"):
        notes.append(f"{toned:,} HDR video{'s' * (toned > 1)} tone-mapped to SDR")
    return notes


def count_splits(listing: Listing) -> dict[str | None, tuple[int, int]]:
    """The sequences and the steps in each split."""
    lines, names = listing.lines, [*listing.lines.splits, None]
    mine = {split: lines.split == split for split in dict.fromkeys(lines.split.tolist())}
    return {names[split]: (int(own.sum()), int((lines.end - lines.begin)[own].sum())) for split, own in mine.items()}
