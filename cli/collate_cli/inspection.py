"""The report of `inspect`."""

from collections.abc import Iterable, Iterator
from itertools import islice, zip_longest

from rich.console import RenderableType
from rich.text import Text

from collate_cli.summaries import bucket_shape, channel_name, flat, shape_in_any_bucket
from collate_cli.terminal import console, counted, printable, size, table
from collate_core.disk.manifest import read_times
from collate_core.spec.calendars import spelled_times
from collate_core.spec.manifest import MASK, OBSERVED, Manifest, keeping_own_sizes
from collate_core.spec.sequences import shown
from collate_core.spec.statistics import StreamStatistics

_MOST_ROWS = 24


def _table(title: str, headers: str, rows: Iterable[Iterable[object]], total: int) -> RenderableType:
    more = f"and {total - _MOST_ROWS:,} more: see --json" * (total > _MOST_ROWS)
    return table(headers.split(), islice(rows, _MOST_ROWS), title, more)


def _statistics(name: str, item: StreamStatistics) -> RenderableType:
    fields = [field for field in ("mean", "std", "min", "max", "count") if getattr(item, field)]
    values = list(zip_longest(*(flat(getattr(item, field)) for field in fields)))
    rows = (
        [channel_name(item, i)]
        + [f"{value:,}" if field == "count" else f"{value:.6g}" for field, value in zip(fields, row, strict=True)]
        + ["constant" * (i in item.constant)] * bool(item.constant)
        for i, row in enumerate(values)
    )
    headers = " ".join(["channel", *(f">{field}" for field in fields), *["note"] * bool(item.constant)])
    return _table(f"Statistics of {name}: {item.method}, per {item.per or 'none'}", headers, rows, len(values))


def _sections(manifest: Manifest, folder: str) -> Iterator[RenderableType]:
    tensors = []
    for name, tensor in manifest.tensors.items():
        stored = manifest.streams[manifest.windows.takes[name].stream].dtype if tensor.raw else tensor.dtype
        masked = manifest.windows.masked and not manifest.encoded
        extras = [MASK.format(name)] * masked + [OBSERVED.format(name)] * tensor.observed
        shape = shape_in_any_bucket(name, tensor, manifest.buckets)
        tensors.append([name, shape, tensor.dtype, stored, ", ".join(extras)])
    index = {"sequence": "int64", "start": "int64"} | ({"label": manifest.label} if manifest.label else {})
    tensors += [[name, "one number", dtype, dtype, ""] for name, dtype in index.items()]
    yield _table("A sample", "tensor shape dtype stored with", tensors, len(tensors))

    if manifest.encoded:
        spreads = [[name, f"{each.mean:.6g}", f"{each.std:.6g}"] for name, each in manifest.encoded.items()]
        yield _table("What the model returned", "tensor >mean >std", spreads, len(spreads))
    if buckets := manifest.buckets:
        rows = ([bucket_shape(each, buckets), *(f"{n:,}" for n in each.splits.values())] for each in buckets)
        yield _table("Samples in each bucket", " >".join(["shape", *manifest.splits]), rows, len(buckets))

    splits = []
    for split, samples in manifest.splits.items():
        sizes = [shard.bytes for shard in manifest.shards if shard.split == split]
        batches = sum(-(-bucket.splits.get(split, 0) // manifest.batch_size) for bucket in manifest.by_bucket())
        splits.append([split, f"{samples:,}", f"{batches:,}", len(sizes), size(sum(sizes))])
    title = f"Splits, in batches of {manifest.batch_size}"
    yield _table(title, "split >samples >batches >shards >size", splits, len(splits))

    for name in manifest.streams:
        item = manifest.statistics and manifest.statistics.of(name)
        yield _statistics(name, item) if item else Text(f"{name} is not normalized.\n")
        if classes := manifest.streams[name].classes:
            yield _table(f"Classes of {name}", ">number name", enumerate(classes), len(classes))
    if line := _time_line(manifest, folder):
        yield Text(line + "\n")
    if manifest.classes:
        yield _table(
            "Classes", ">label name", ((n, name) for name, n in manifest.classes.items()), len(manifest.classes)
        )
    if manifest.dropped:
        yield _table("Dropped", "what >count", ((what, f"{n:,}") for what, n in manifest.dropped.items()), 0)
    if manifest.skipped:
        yield _table("Skipped", "id reason", ((s.id, s.reason) for s in manifest.skipped), len(manifest.skipped))


def _time_line(manifest: Manifest, folder: str) -> str:
    if not (times := read_times(folder, manifest)):
        return ""
    values, options = times.times.values(), manifest.options
    first, last = spelled_times(values[[values.argmin(), values.argmax()]], times.calendar)
    every = f", every {options['every']}" if "every" in options else ""
    rule = "start afresh after" if options.get("cut_gaps") else "may cross" if options.get("allow_gaps") else "cross no"
    return f"The clock runs from {first} to {last}{every}. Windows {rule} holes or repeated times."


def show_pack(manifest: Manifest, folder: str) -> None:
    out, split = console(stderr=False), next(iter(manifest.splits))
    samples, total = sum(manifest.splits.values()), sum(file.bytes for file in manifest.all_files)
    headline = f"{counted(samples, 'sample')} from {counted(manifest.sequences, 'sequence')}, {size(total)}"
    out.print(
        Text.assemble((printable(shown(folder)), "bold green"), f": {headline}, {manifest.store} store\n"),
        soft_wrap=True,
    )
    for section in _sections(manifest, folder):
        out.print(section)
    name, tensor = next(iter(manifest.tensors.items()))
    out.print(Text("Load it\n", "bold"))
    cropped = bool(keeping_own_sizes([bucket.streams for bucket in manifest.buckets]))
    lines = [
        f"from collate_core import {'Crop, ' * cropped}open_pack",
        f"data = open_pack({shown(folder)!r}, split={split!r}{', crop=Crop.random(224)' * cropped})",
        f"for batch in data.loader(batch_size={manifest.batch_size}, shuffle=True):",
        f"    batch[{name!r}]" + (f"  # B{tensor.axes}" if tensor.axes else ""),
    ]
    out.print(Text("\n".join(lines), "cyan"), soft_wrap=True)
