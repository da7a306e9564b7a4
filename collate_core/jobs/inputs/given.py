"""Reads what a command was given: paths, or a listing, from its arguments or from a pipe."""

import codecs
import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import BinaryIO

from collate_core.disk.listing_file import FILTER_HINT, is_listing, read_listing
from collate_core.spec import limits
from collate_core.spec.errors import CollateError, UsageError
from collate_core.spec.keywords import Path
from collate_core.spec.listing import Listing
from collate_core.spec.sequences import shown

_PEEK = 1 << 16


@dataclass(frozen=True)
class Piped:
    """Paths or a listing, to be read from a stream."""

    file: BinaryIO
    separator: bytes = b"\n"


Given = Path | Iterable[Path] | Listing | Piped | None


def read_given(given: Given) -> list[str] | Listing:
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
