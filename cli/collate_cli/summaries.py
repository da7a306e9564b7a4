"""What each command says when it is done."""

import os
from typing import TYPE_CHECKING

import numpy as np

from collate_cli.terminal import console, counted, say, size, table
from collate_core.jobs.report import Report, count_splits, notes_on
from collate_core.spec.listing import Listing
from collate_core.spec.manifest import Bucket, Tensor
from collate_core.spec.sequences import Dropped, Skipped, shown
from collate_core.spec.statistics import Statistics, StreamStatistics

if TYPE_CHECKING:
    from collate_core.disk.verify import Verdict

_MOST_ROWS, _MOST_SKIPPED, _MOST_NUMBERS = 30, 5, 8
_RANGES = {"unit": "0..1", "signed": "-1..1"}
_DECODERS = {"nvdec": "on the GPU with NVDEC", "cpu": "on the CPU"}


def flat(values: list) -> list[float]:
    return np.ravel(values).tolist()


def _few(items: list[str]) -> str:
    return ", ".join(items[:_MOST_NUMBERS]) + (f", ... ({len(items):,} in all)" if len(items) > _MOST_NUMBERS else "")


def _sizes(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape)) or "one number"


def shape_in_any_bucket(name: str, tensor: Tensor, buckets: list[Bucket]) -> str:
    sizes = "by bucket" if name in _varying(buckets) else _sizes(tensor.shape)
    return f"{sizes} ({tensor.axes})" if tensor.axes else sizes


def _varying(buckets: list[Bucket]) -> list[str]:
    """The tensors whose shape differs between buckets."""
    first = buckets[0].tensors if buckets else {}
    return [name for name, tensor in first.items() if any(each.tensors[name] != tensor for each in buckets)]


def bucket_shape(bucket: Bucket, buckets: list[Bucket]) -> str:
    shapes = ", ".join(f"{name} {_sizes(bucket.tensors[name].shape)}" for name in _varying(buckets) or bucket.tensors)
    if all(tensor.axes for tensor in bucket.tensors.values()):
        return shapes
    # A model may give several buckets one shape.
    given = {name: (take.length, *bucket.streams[take.stream].shape) for name, take in bucket.windows.takes.items()}
    return f"{shapes}, from " + ", ".join(f"{name} {_sizes(shape)}" for name, shape in given.items())


def _method(statistics: StreamStatistics) -> str:
    if statistics.method in _RANGES:
        return f"{statistics.method}, to {_RANGES[statistics.method]}"
    if not all(statistics.figures.values()):
        return f"{statistics.method}, still to be fitted"
    if statistics.sequences:
        return f"{statistics.method}, for each of {counted(len(statistics.sequences), 'sequence')} on its own"
    numbers = (f"{name} {_few([f'{value:.4g}' for value in flat(each)])}" for name, each in statistics.figures.items())
    return f"{statistics.method}: {'; '.join(numbers)}"


def channel_name(item: StreamStatistics, place: int) -> str:
    """By its place in the flattened figures."""
    sequence, cell = divmod(place, np.size(item.mean[0])) if item.sequences else (0, place)
    name = item.channels[cell] if item.per.lstrip("S") == "C" and cell < len(item.channels) else str(cell)
    return f"{item.sequences[sequence]} {name}" if item.sequences else name


def _show_statistics(statistics: Statistics | None) -> None:
    used = {name: found for name in statistics.streams if (found := statistics.of(name))} if statistics else {}
    if not used:
        say("  not normalized: the values are kept as they are")
    for name, item in used.items():
        say(f"  {name} is normalized by {_method(item)}")
        tied = [i for i, (low, high) in enumerate(zip(flat(item.q01), flat(item.q99), strict=True)) if low == high]
        if unscaled := tied or item.constant:
            names = [channel_name(item, i) for i in unscaled]
            kind = "channels with equal percentiles" if tied else "constant channels"
            say(f"  {name} has {kind}, centred and scaled by 1: {_few(names)}", "yellow")


def _show_left_out(notes: list[str], dropped: dict[str, int], skipped: list[Skipped]) -> None:
    for note in notes:
        say(f"  {note}")
    for reason, count in dropped.items():
        say(f"  {'' if reason == Dropped.UNDERFLOWED else 'dropped '}{reason}: {count:,}")
    if skipped:
        say(f"  skipped {counted(len(skipped), 'sequence')}:", "yellow")
    for item in skipped[:_MOST_SKIPPED]:
        say(f"    {item.reason}")
    if len(skipped) > _MOST_SKIPPED:
        say(f"    and {len(skipped) - _MOST_SKIPPED:,} more, each recorded with its reason")


def show_listing_summary(listing: Listing, normalized: bool) -> None:
    splits = count_splits(listing)
    count = len(set(listing.lines.recording.tolist())) if listing.options.split_time else len(listing)
    say(f"Listed {counted(count, 'sequence')}, {counted(sum(n for _, n in splits.values()), 'step')}", "green")
    for split, (sequences, steps) in splits.items():
        if split:
            say(f"  {split}: {counted(sequences, 'sequence')}, {counted(steps, 'step')}")
    if normalized:
        _show_statistics(listing.statistics)
    _show_left_out(notes_on(listing), listing.dropped, listing.skipped)


def show_listing_table(listing: Listing) -> None:
    rows = [
        {"id": s.id, "split": s.split, "label": s.columns.get("class", s.label), ">steps": f"{s.end - s.begin:,}"}
        | {name: f"{' x '.join(map(str, of.shape)) or 1} {of.dtype}" for name, of in s.sources.items()}
        for s in listing.taken(np.arange(min(len(listing), _MOST_ROWS))).sequences
    ]
    names = [name for name in rows[0] if any(row[name] is not None for row in rows)]
    more = f"and {len(listing) - len(rows):,} more; pipe or redirect for the listing" * (len(listing) > len(rows))
    console(stderr=False).print(table(names, ([row[name] for name in names] for row in rows), caption=more))


def show_pack_summary(report: Report) -> None:
    amount = f"{counted(report.shards, 'shard')}, {size(report.bytes)}"
    content = counted(report.samples, "sample")
    headlines = {
        "written": f"Packed {content} into {shown(report.out)}: {amount}",
        "planned": f"Would pack {content} into {shown(report.out)}" + f": {amount}" * bool(report.shards),
        "unchanged": f"{shown(report.out)} is up to date: {content}, {amount}",
        "part": f"Wrote this part of {shown(report.out)}: {amount}. Run --finish when every part is done",
    }
    say(headlines[report.status] + " (resumed)" * report.resumed, "green")
    if len(report.splits) > 1:
        say("  " + ", ".join(f"{split} {count:,}" for split, count in report.splits.items()))
    for name, tensor in report.tensors.items():
        shape = shape_in_any_bucket(name, tensor, report.buckets)
        say(f"  {name}: {shape} {tensor.dtype}" + ", converted by the reader" * tensor.raw)
    for bucket in sorted(report.buckets, key=lambda each: -sum(each.splits.values()))[:_MOST_ROWS]:
        say(f"    {counted(sum(bucket.splits.values()), 'sample')} of {bucket_shape(bucket, report.buckets)}")
    if len(report.buckets) > _MOST_ROWS:
        say(f"    and {len(report.buckets) - _MOST_ROWS:,} more buckets")
    _show_statistics(report.statistics)
    if report.decoded:
        say("  decoded " + ", ".join(f"{counted(n, 'frame')} {_DECODERS[by]}" for by, n in report.decoded.items()))
    _show_left_out(report.notes, report.dropped, report.skipped)


def show_verdict(verdict: "Verdict", pack: str) -> None:
    from collate_core.disk.manifest import pack_folder
    from collate_core.disk.tensorfile import REPACK_HINT

    if verdict.ok:
        say(f"{pack} is intact: {counted(verdict.files, 'file')}, {size(verdict.bytes)}", "green")
        return
    for item in verdict.problems:
        say(f"{shown(os.path.join(pack_folder(pack), item.file))} {item.problem}", "bold red", "error: ")
    say(REPACK_HINT, "cyan", "hint: ")
