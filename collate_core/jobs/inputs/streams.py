"""Settles what one step of each stream is, across all sequences."""

from collections.abc import Iterable
from itertools import permutations

from msgspec.structs import replace

from collate_core.spec import limits
from collate_core.spec.dtypes import common_dtype, is_float
from collate_core.spec.errors import CollateError, UsageError
from collate_core.spec.listing import Listing
from collate_core.spec.options import InputOptions, flag, for_stream
from collate_core.spec.parsing import EVERY
from collate_core.spec.pictures import Framing
from collate_core.spec.sequences import Look, Source, Stream, but_for_size


def is_discrete(stream: Stream) -> bool:
    """Labels, tokens and flags: among several streams, a flag that names none passes over these."""
    return stream.framing is None and (stream.clock or not is_float(stream.dtype))


def check_per_fits_all_sizes(listing: Listing, name: str, per: str) -> None:
    if set(per) & set("HW") and len(listing.sizes([name])[0]) > 1:
        raise UsageError(
            f"statistics per {per} need one size, but the sequences of {name} have several",
            "use --per C, or give them one size",
        )


def settle_streams(listing: Listing) -> Listing:
    if listing.streams:
        return listing
    streams, options = {}, listing.options
    # Masks and depth maps keep their own sizes beside pictures that stay whole, since the reader crops them together.
    cut = options.crop or any(resize.mode == "cover" for resize in options.resize.values())
    follows = not (cut or options.join_time or options.every) and any(each[0].look for each in listing.files.values())
    for name, group in listing.files.items():
        for source in group:
            if (source.look is None) != (group[0].look is None):
                picture, array = (source, group[0]) if source.look else (group[0], source)
                raise CollateError(
                    f"{picture.file} holds pictures, but {array.file} holds an array",
                    "name inputs of one kind, for example with a glob such as 'clips/*.mp4'",
                )
        if group[0].look:
            streams[name] = _picture_stream(name, group, options)
        else:
            # What `normalize -o` wrote has been settled before, perhaps at several sizes.
            _require_one_shape(group := group[:1] if listing.normalized else group, follows)
            streams[name] = _array_stream(group, bool(options.every))
    for option in ("resize", "crop", "color", "bits"):
        for name in getattr(options, option):
            if not any(stream.framing for other, stream in streams.items() if name in (other, EVERY)):
                raise UsageError(
                    f"{flag(option)} is for pictures, and {'no stream is' if name == EVERY else f'{name} is not'} one",
                    "drop it; an array is a picture if it is uint8 with the axes H, W and C, or with --kind picture, "
                    "as is an image with a no-data value",
                )
    for (name, own), (other, mask) in permutations(streams.items(), 2):
        first, sizes = listing.files[name][0], dict(zip(mask.axes, mask.shape, strict=True))
        if own.framing and not mask.framing and (sizes.get("H"), sizes.get("W")) == first.shape[1:]:
            whole = own.framing.chosen(*first.upright).resized(*first.upright) == own.shape_of(first)[1:]
            if not whole and name not in (options.crop if own.framing.crop else options.resize):
                raise UsageError(
                    f"{name} would be cropped but not {other}, an array of the same size, so they would not line up",
                    "crop both with --store frames and open_pack's crop=; or name the one stream to crop, as in "
                    + (f"--crop {name}=224" if own.framing.crop else f"--resize {name}=cover:224x224"),
                )
    return replace(listing, streams=streams)


def _array_stream(group: list[Source], averaged: bool) -> Stream:
    first = group[0]
    channels = next((source.channels for source in group if source.channels), ())
    for source in group:
        if source.channels not in ((), channels):
            raise CollateError(
                f"{source.file} has the channels {', '.join(source.channels)}, but others have {', '.join(channels)}",
                "if they are the same in the same order, give them the same names in each meta/info.json"
                if source.file.format == "lerobot"
                else f"choose and order them by name, as in --key {','.join(channels)}",
            )
        if bool(source.classes) != bool(first.classes):
            text, numbers = (source, first) if source.classes else (first, source)
            raise CollateError(
                f"{text.file} has classes where {numbers.file} has numbers", "check --key, and that column"
            )
    dtype, classes = common_dtype(source.dtype for source in group), sorted({c for each in group for c in each.classes})
    if averaged and not classes and dtype != "float32":
        dtype = "float32" if "float16" in dtype else "float64"
    return Stream(first.axes, first.shape, dtype, channels=channels, classes=tuple(classes))


def _require_one_shape(group: list[Source], own_sizes: bool) -> None:
    first = group[0]
    for source in (each for each in group if (each.axes, each.shape) != (first.axes, first.shape)):
        sized = source.axes == first.axes and but_for_size(source) == but_for_size(first)
        if not (sized and own_sizes):
            raise CollateError(
                f"a step of {source.file} is {_spelled(source)}, but one of {first.file} is {_spelled(first)}",
                "arrays are not resized; beside pictures they keep their own sizes with pack --store frames or "
                "--store video, if you leave cropping to open_pack's crop="
                if sized
                else "only the time axis may differ between inputs: check --axes and --key",
            )


def _spelled(source: Source) -> str:
    return " x ".join(f"{size} ({axis})" for axis, size in zip(source.axes, source.shape, strict=True)) or "one number"


def _picture_stream(name: str, group: list[Source], options: InputOptions) -> Stream:
    counts, colour = {source.shape[0] for source in group}, for_stream(options.color, name)
    if counts - {1, 3} and (len(counts) > 1 or colour):
        odd = next(source for source in group if source.shape[0] not in (1, 3))
        raise CollateError(
            f"{odd.file} has {odd.shape[0]} channels, which are neither grey nor RGB",
            "drop --color, and give every input as many channels",
        )
    deep = any(look and look.depth > 8 and not look.hdr for look in {source.look for source in group})
    framing = Framing(
        {"rgb": 3, "gray": 1, None: max(counts)}[colour],
        int(for_stream(options.bits, name) or (16 if deep else 8)),
        for_stream(options.resize, name),
        for_stream(options.crop, name),
        options.hdr != "keep",
    )
    sizes = _sizes(framing, group)
    for (height, width), source in sizes.items():
        limits.enforce(f"{source.file}, resized,", height * width, limits.FRAME_PIXELS, "pixels", "crop it", UsageError)
    return Stream("CHW", (framing.channels, *next(iter(sizes))), f"uint{framing.bits}", framing)


def _sizes(framing: Framing, sources: Iterable[Source]) -> dict[tuple[int, int], Source]:
    """Those that the pictures come out at, each with its first source."""
    kinds: dict[tuple[tuple[int, ...], Look | None], Source] = {}
    sizes: dict[tuple[int, int], Source] = {}
    for source in sources:
        if kinds.setdefault((source.shape, source.look), source) is source:
            sizes.setdefault(framing.chosen(*source.upright).box(*source.upright, str(source.file))[2:], source)
    return sizes


def require_one_size(listing: Listing, names: Iterable[str]) -> None:
    """For pictures that are written finished: no reader can crop them later. Buckets have sizes that were asked for."""
    for name in names:
        if (framing := listing.streams[name].framing) is None and not listing.normalized:
            _require_one_shape(listing.files[name], False)
        if framing is None or (framing.resize and framing.resize.others):
            continue
        (size, first), *others = _sizes(framing, listing.files[name]).items()
        for (height, width), other in others:
            resized, side = (" after --resize", framing.resize.height) if framing.resize else ("", 224)
            raise CollateError(
                f"{other.file} is {height}x{width}{resized}, but {first.file} is {size[0]}x{size[1]}",
                f"give them one size, for example --resize {side} --crop {side}; "
                "or keep their own with pack --store video or --store frames",
            )
