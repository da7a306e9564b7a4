"""Turns what a command was given into either found files or a listing, without opening any input."""

import codecs
import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, BinaryIO

from msgspec.structs import asdict, replace

from collate_core.disk.listing_file import FILTER_HINT, is_listing, read_listing
from collate_core.jobs.inputs.annotate import side_files
from collate_core.jobs.inputs.applicable import check_applicable, check_stream_names
from collate_core.jobs.inputs.skipping import Skips
from collate_core.jobs.side_files import check_side_files
from collate_core.sources.discovery import Found, check_unchanged, discover
from collate_core.spec import limits
from collate_core.spec.errors import SKIP_HINT, CollateError, UsageError
from collate_core.spec.keywords import Path
from collate_core.spec.listing import Listing
from collate_core.spec.options import QUALIFIERS, InputOptions, Options, flag, for_stream
from collate_core.spec.parsing import EVERY, require_utf8
from collate_core.spec.sequences import Location, shown

_PROBING = ("root", "key", "axes", "kind", "header", "stream", "time", "series", "every", "join_time", "fps")
_FRAMING = ("resize", "crop", "color", "bits", "hdr")
_PEEK = 1 << 16


@dataclass(frozen=True)
class Piped:
    """Paths or a listing, to be read from a stream."""

    file: BinaryIO
    separator: bytes = b"\n"


Given = Path | Iterable[Path] | Listing | Piped | None


@dataclass
class Inputs:
    content: Found | Listing
    options: InputOptions
    added: InputOptions  # those of them that an incoming listing was made without
    skips: Skips

    def ids(self) -> list[str]:
        """Of files that may each hold several sequences."""
        if isinstance(self.content, Listing):
            ids = self.content.recordings.ids
            return [ids.stems[stem] for stem in dict.fromkeys(ids.stem[self.content.lines.recording].tolist())]
        return [each.id for each in self.content.datasets or self.content.candidates]

    def files(self) -> list[Location]:
        if isinstance(self.content, Listing):
            return [source.file for group in self.content.files.values() for source in group]
        return [file for candidate in self.content.candidates for _, file in candidate.each()]

    def side_files(self) -> list[str]:
        return side_files(self.ids() if self.added.text else [], self.added)


def gather(given: Given, options: Options, out: str | None = None) -> Inputs:
    check_side_files(options, out)
    content = _read(given)
    if isinstance(content, Listing):
        return _adopt(content, options)
    own = [out, options.normalize.stats, options.files.listing_out, options.files.stats_out]
    own += [name.partition("::")[0] for name in options.pack.static.values()]
    inputs = replace(options.inputs, root=options.inputs.root or os.getcwd())
    require_utf8(inputs.root or "", "the name of the current folder", "rename it, or give another --root")
    taken = [stream for stream, _, _ in options.pack.take.values()]
    found = discover(content, inputs, {path for path in own if isinstance(path, str)}, taken)
    skips = Skips(options.run, "fail", len(found.candidates) + len(found.skipped))
    for item in found.skipped:
        skips.add(item, found.hints.get(item.id) or SKIP_HINT)
    return Inputs(found, inputs, inputs, skips)


def _read(given: Given) -> list[str] | Listing:
    if given is None or isinstance(given, Listing):
        return [] if given is None else given
    if isinstance(given, Piped):
        return _read_stream(given)
    paths = [os.fspath(path) for path in ([given] if isinstance(given, str | os.PathLike) else given)]
    if paths == ["-"]:
        return _read_stream(Piped(sys.stdin.buffer))
    # A lone name that is not a file may be the pipe of a shell's <(...).
    if len(paths) == 1 and paths[0].startswith("/dev/") and not os.path.isfile(paths[0]) and os.path.exists(paths[0]):
        with open(paths[0], "rb") as file:
            return _read_stream(Piped(file))
    for path in paths:
        if os.path.isfile(path) if len(paths) == 1 else path.endswith(".jsonl") and os.path.isfile(path):
            with open(path, "rb") as file:
                if is_listing(start := file.readline(_PEEK).removeprefix(codecs.BOM_UTF8)):
                    if len(paths) > 1:
                        raise UsageError(f"{path} is a listing, and other inputs came with it", "give it alone")
                    return read_listing(file, shown(path), start)
    return paths


def _read_stream(piped: Piped) -> list[str] | Listing:
    data = piped.file.readline(_PEEK).removeprefix(codecs.BOM_UTF8)
    if is_listing(data):
        return read_listing(piped.file, "stdin", data)
    if data.strip() == b"{":
        raise CollateError("stdin holds JSON that is spread over lines, not a listing", FILTER_HINT)
    names: list[bytes] = []
    while True:
        *whole, data = data.split(piped.separator)
        names += whole
        limits.enforce("a line of stdin", len(data), limits.LINE_BYTES, "bytes", "give one path a line", CollateError)
        if not (more := piped.file.read(1 << 20)):
            break
        data += more
    names.append(data)
    if piped.separator == b"\n":
        if any(b"\0" in name for name in names):
            raise UsageError("stdin holds NUL characters", "add -0 if they separate paths, as from find -print0")
        names = [name.removesuffix(b"\r") for name in names]
    return [os.fsdecode(name) for name in names if name.strip()]


def _adopt(listing: Listing, given: Options) -> Inputs:
    """Check the flags against those that made the listing."""
    check_files(listing)
    new = _new_options(listing, given.inputs)
    for name in new:
        # What a qualifier would have changed is already decided.
        texts = name == "missing_value" and any(isinstance(value, str) for value in new[name].values())
        if name in _PROBING or texts or (name in QUALIFIERS and QUALIFIERS[name] not in new):
            raise _contradiction(name, "which was made without it")
        if name in (*_FRAMING, "missing_value") and listing.normalized:
            raise _contradiction(name, "whose files are already normalized")
        if name in (*_FRAMING, "missing_value") and listing.fitted:
            raise _contradiction(name, "whose statistics were fitted without it")
    added = InputOptions(**new, root=listing.options.root or os.getcwd())
    check_applicable(added, {name: {source.file.format for source in group} for name, group in listing.files.items()})
    merged = {name: getattr(listing.options, name) | value for name, value in new.items() if isinstance(value, dict)}
    options = replace(listing.options, **new | merged)
    check_stream_names(options, listing.files)
    options.check()
    skips = Skips(given.run, listing.on_error, len(listing) + len(listing.skipped), listing.skipped)
    return Inputs(replace(listing, streams={}) if new.keys() & _FRAMING else listing, options, added, skips)


def check_files(listing: Listing) -> None:
    """Also for a job's end: a file that changed after it was read is older than the output, so Make misses it."""
    for file in {source.file for group in listing.files.values() for source in group}:
        check_unchanged(file)


def _new_options(listing: Listing, given: InputOptions) -> dict[str, Any]:
    """What these flags say that those of the listing left open."""
    unset, earlier, new = asdict(InputOptions()), asdict(listing.options), {}
    for name, value in asdict(given).items():
        if value in (unset[name], earlier[name]):
            continue
        if isinstance(value, dict) and name != "stream":
            keys = {*(listing.files if EVERY in value else ()), *value} - {EVERY}
            before = {key: for_stream(earlier[name], key) for key in keys}
            clash = any(old not in (None, for_stream(value, key)) for key, old in before.items())
            # A value for every stream stays one, since it passes over the streams that it does not suit.
            value = {key: item for key, item in value.items() if None in before.values() and before.get(key) is None}
        else:
            clash = earlier[name] != unset[name]
        if clash:
            raise _contradiction(name, "which was made with another value")
        if value != unset[name]:
            new[name] = value
    return new


def _contradiction(option: str, why: str) -> UsageError:
    return UsageError(
        f"{flag(option)} contradicts the incoming listing, {why}",
        f"give {flag(option)} to the first command of the pipe alone",
    )
