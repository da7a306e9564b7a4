"""Turns what a command was given into either found files or a listing, without opening any input."""

import codecs
import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, BinaryIO

from msgspec.structs import asdict, replace

from collate_core.jobs.annotate import annotate, side_files
from collate_core.jobs.skipping import Skips
from collate_core.sources.discovery import Found, check_unchanged, discover
from collate_core.spec import limits
from collate_core.spec.errors import SKIP_HINT, CollateError, UsageError
from collate_core.spec.listing import Listing
from collate_core.spec.options import InputOptions, Options, flag, for_stream
from collate_core.spec.parsing import EVERY
from collate_core.spec.sequences import shown
from collate_core.store.listing_file import is_listing, read_listing

Path = str | os.PathLike[str]
_PROBING = ("root", "key", "axes", "kind", "stream", "allow_gaps", "fps")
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
    skips: Skips

    def identity(self) -> list[Any]:
        """All that decides the listing."""
        if isinstance(self.content, Listing):
            return [replace(self.content, on_error="")]
        files = side_files((candidate.id for candidate in self.content.candidates), self.options)
        return [self.content.candidates, self.content.skipped, self.options, [stamp(path) for path in files]]


def stamp(path: str) -> tuple[int, int] | None:
    status = os.stat(path) if os.path.exists(path) else None
    return (status.st_size, status.st_mtime_ns) if status else None


def gather(given: Given, options: Options, out: str | None = None) -> Inputs:
    content = _read(given)
    if isinstance(content, Listing):
        listing = _adopt(content, options.inputs)
        skips = Skips(options.run, listing.on_error, len(listing) + len(listing.skipped), listing.skipped)
        return Inputs(listing, listing.options, skips)
    own = [out, options.normalize.stats, options.files.listing_out, options.files.stats_out]
    own += [os.path.abspath(name.partition("::")[0]) for name in options.pack.static.values()]
    inputs = replace(options.inputs, root=options.inputs.root or os.getcwd())
    found = discover(content, inputs, {path for path in own if path})
    skips = Skips(options.run, "fail", len(found.candidates) + len(found.skipped))
    for item in found.skipped:
        skips.add(item, found.hints.get(item.id) or SKIP_HINT)
    return Inputs(found, inputs, skips)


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


def _adopt(listing: Listing, given: InputOptions) -> Listing:
    """Check the flags against those that made the listing, and apply the new ones."""
    if not listing.sequences:
        raise CollateError(
            "there are no inputs: the listing holds no sequence", "check the filter that it went through"
        )
    for file in {source.file for sequence in listing.sequences for source in sequence.sources.values()}:
        check_unchanged(file)
    unset, earlier, new = asdict(InputOptions()), asdict(listing.options), {}
    for name, value in asdict(given).items():
        if value == unset[name] or value == earlier[name]:
            continue
        if isinstance(value, dict) and name not in ("stream", "text"):
            streams = listing.sequences[0].sources
            pairs = [(for_stream(value, s), for_stream(earlier[name], s)) for s in (*streams, *value.keys() - {EVERY})]
            if all(now in (None, before) for now, before in pairs):
                continue
            clash = any(None not in (now, before) and now != before for now, before in pairs)
            value = earlier[name] | value
        else:
            clash = earlier[name] != unset[name]
        if clash or name in _PROBING:
            how = "with another value" if clash else "without it"
            raise UsageError(
                f"{flag(name)} contradicts the incoming listing, which was made {how}",
                f"give {flag(name)} to the first command of the pipe alone",
            )
        if listing.fitted and name in (*_FRAMING, "missing_value"):
            raise UsageError(
                f"{flag(name)} contradicts the incoming listing: its statistics were fitted without it",
                f"give {flag(name)} to normalize",
            )
        new[name] = value
    options = replace(listing.options, **new)
    listing = annotate(listing, InputOptions(**new, root=options.root or os.getcwd()))
    return replace(listing, options=options, streams={} if new.keys() & _FRAMING else listing.streams)
