"""What each take of a sample becomes: its axes, its dtype, and the conversion that gets it there."""

from typing import Any

import numpy as np
from msgspec.structs import replace

from collate_core.disk.tensorfile import byte_count
from collate_core.jobs.inputs.applicable import check_stream_names
from collate_core.jobs.inputs.streams import is_discrete
from collate_core.jobs.reading.missing import missing_in
from collate_core.plan.samples import Group
from collate_core.spec import limits
from collate_core.spec.conversion import Conversion
from collate_core.spec.dtypes import is_float, numpy_dtype
from collate_core.spec.errors import UsageError
from collate_core.spec.listing import Listing
from collate_core.spec.manifest import MASK, OBSERVED, RESERVED, Tensor, conversion_for
from collate_core.spec.options import PackOptions, for_stream
from collate_core.spec.statistics import StreamStatistics


def statistics_to_apply(listing: Listing, stream: str) -> StreamStatistics | None:
    return listing.statistics.of(stream) if listing.statistics and not listing.normalized else None


def describe_tensors(listing: Listing, group: Group, options: PackOptions, raw: bool) -> dict[str, Tensor]:
    names = dict.fromkeys([*group.windows.takes, *listing.streams])
    check_stream_names(options, names)
    reserved = {*RESERVED, *(pattern.format(name) for name in names for pattern in (MASK, OBSERVED))}
    for name in reserved.intersection(names):
        raise UsageError(f"a stream or take is named {name!r}, which the pack needs for itself", "choose another name")
    tensors = {name: _tensor(listing, group, name, options, raw) for name in group.windows.takes}
    size = sum(byte_count(tensor.dtype, tensor.shape) for tensor in tensors.values())
    limits.enforce("a sample", size, limits.SAMPLE_BYTES, "bytes (16 GiB at most)", "shorten the window", UsageError)
    return tensors


def _tensor(listing: Listing, group: Group, name: str, options: PackOptions, raw: bool) -> Tensor:
    take = group.windows.takes[name]
    stream, normalized = group.streams[take.stream], statistics_to_apply(listing, take.stream) is not None
    sizes = dict(zip("T" + stream.axes, (take.length, *stream.shape), strict=True))
    named = {name, take.stream}
    axes = for_stream(options.layout, name, take.stream) or "".join(sizes)
    if sorted(axes) != sorted(sizes):
        others = any(sorted(axes) == sorted("T" + other.axes) for other in listing.streams.values())
        if named & options.layout.keys() or not others:
            raise UsageError(
                f"--layout {axes} is not an order of the axes of {name}, which are {''.join(sizes)}",
                "use each of those letters once",
            )
        axes = "".join(sizes)  # the flag was meant for the streams that it fits
    dtype = for_stream(options.dtype, name, take.stream)
    beside = listing.has_several_streams or stream.clock or stream.classes
    if beside and is_discrete(stream) and not normalized and not named & options.dtype.keys():
        dtype = None  # float16 for the frames must not round their labels
    raw = raw or (normalized and dtype == "source")
    if dtype in (None, "source"):
        dtype = "float32" if normalized else stream.dtype
    if take.pad and not isinstance(take.pad, str):
        with np.errstate(all="ignore"):
            stored = np.array(take.pad).astype(numpy_dtype(dtype))
        if not (np.isfinite(stored) if is_float(dtype) else stored == take.pad):
            raise UsageError(
                f"--pad {take.pad:g} does not fit in {name}, which is {dtype}",
                f"pad it with another value, as in --pad {name}=0, or give it --dtype {name}=float32",
            )
    return Tensor(axes, tuple(sizes[axis] for axis in axes), dtype, raw, missing_in(listing, take.stream).masked)


def conversion_of(listing: Listing, group: Group, name: str, tensor: Tensor) -> Conversion:
    """To what is stored: a raw tensor is left for the reader to normalize and pad."""
    take = group.windows.takes[name]
    stream = group.streams[take.stream]
    settings: dict[str, Any] = {"missing_value": missing_in(listing, take.stream).value}
    if tensor.raw:
        return conversion_for(stream, tensor.axes, stream.dtype, **settings)
    if (statistics := statistics_to_apply(listing, take.stream)) and statistics.sequences:
        settings, stream = {"by_line": statistics.terms_of(stream, listing.ids())}, replace(stream, dtype="float64")
    elif statistics:
        settings["shift"], settings["scale"] = statistics.shift_and_scale(stream)
    return conversion_for(
        stream, tensor.axes, tensor.dtype, pad=0 if isinstance(take.pad, str) else take.pad, **settings
    )
