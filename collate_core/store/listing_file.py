"""A listing as JSON Lines: a header, a line a sequence, and an end line."""

import json
import re
from collections.abc import Iterator
from itertools import count
from typing import Any, BinaryIO

import msgspec

from collate_core.spec import limits, parsing
from collate_core.spec.errors import CollateError
from collate_core.spec.listing import FORMAT, Listing
from collate_core.spec.sequences import Sequence, Source
from collate_core.store.documents import decode, decode_versioned, is_sound

_MARK, _END = "collate_listing", "end_of_listing"
_HINT = "make it again with scan or normalize; whole sequence lines may be dropped, but not the first line or the last"
FILTER_HINT = "a filter must keep the first and last lines, and one line a record: jq -c 'select(.id == null or ...)'"
_encode = msgspec.json.Encoder().encode


def is_listing(start: bytes) -> bool:
    """Whether text that starts so is a listing, whole or without its header."""
    return start.lstrip().startswith(b"{") and any(f'"{word}"'.encode() in start for word in (_MARK, _END, "sources"))


def is_listing_file(start: bytes) -> bool:
    return bool(re.match(rb'\s*\{.*"%s"\s*:\s*true' % _MARK.encode(), start))


def _hidden(value: Any) -> str:
    """JSON with every letter escaped, so that `grep -v cats` drops the sequences of that class and not the header."""
    return re.sub(r"(\\u....|\\.)|[^\"]", lambda m: m[1] or f"\\u{ord(m[0]):04x}", json.dumps(value))


def listing_lines(listing: Listing) -> Iterator[bytes]:
    header = msgspec.to_builtins(msgspec.structs.replace(listing, sequences=[], classes={}, skipped=[]))
    if listing.classes:
        header["classes"] = msgspec.Raw("{" + ",".join(f"{_hidden(k)}:{v}" for k, v in listing.classes.items()) + "}")
    if listing.skipped:
        header["skipped"] = [
            {"id": msgspec.Raw(_hidden(item.id)), "reason": msgspec.Raw(_hidden(item.reason))}
            for item in listing.skipped
        ]
    yield _encode({_MARK: True, "format": FORMAT, **header}) + b"\n"
    for sequence in listing.sequences:
        yield _encode(sequence) + b"\n"
    yield _encode({_END: True}) + b"\n"


def read_listing(file: BinaryIO, subject: str, start: bytes = b"") -> Listing:
    """`start` is what has already been read of the first line."""
    header, sequences, ended = None, [], False
    for number in count(1):
        line, start = start if start.endswith(b"\n") else start + file.readline(limits.LINE_BYTES + 1), b""
        if not line:
            break
        where = f"line {number} of {subject}"
        if len(line) > limits.LINE_BYTES:
            raise CollateError(f"{where} is longer than the limit of 16 MiB", _HINT)
        if line.isspace():
            continue
        if ended:
            raise CollateError(f"{where} comes after the listing's end line", "give one listing at a time")
        if header is None:
            if f'"{_MARK}"'.encode() not in line:
                raise CollateError(f"the listing in {subject} has no header line", FILTER_HINT)
            header = decode_versioned(line, Listing, FORMAT, where, _HINT)
            if not all(map(is_sound, header.streams.values())):
                raise CollateError(f"{where} is not valid: a stream's axes, shape and dtype do not agree", _HINT)
        elif len(line) < 64 and b"".join(line.split()) == _encode({_END: True}):
            ended = True
        elif line.endswith(b"\n"):
            sequences.append(_checked(decode(line, Sequence, where, _HINT), where))
            limits.enforce(subject, len(sequences), limits.SEQUENCES, "sequences", "divide the job", CollateError)
    if header is None or not ended:
        raise CollateError(
            f"the listing in {subject} has no end line, so the command that wrote it failed or it was cut short",
            "see that command's error; filters such as grep and jq must keep the last line",
        )
    names = {tuple(sequence.sources) for sequence in sequences} | ({tuple(header.streams)} - {()})
    if len({frozenset(group) for group in names}) > 1:
        raise CollateError(f"the sequences in {subject} do not all have the same streams", _HINT)
    return msgspec.structs.replace(header, sequences=sequences)


def _is_sound(source: Source) -> bool:
    file = source.file
    pictures = source.axes == "CHW" or not (source.look or file.format == "video")
    return pictures and is_sound(source) and not any("\0" in name for name in (file.path, *file.names))


def _checked(sequence: Sequence, where: str) -> Sequence:
    sources = sequence.sources.values()
    if not sources or not sequence.begin < sequence.stop <= sequence.steps:
        fault = "its steps are out of range"
    elif any(source.steps != sequence.steps for source in sources):
        fault = "its steps are not those of its files"
    elif not all(map(_is_sound, sources)):
        fault = "a file's path, axes, shape or dtype cannot be right"
    elif not all(re.fullmatch(parsing.NAME, name) for name in (sequence.split or "_", *sequence.sources)):
        fault = "a split or a stream has a name that cannot be used"
    else:
        return sequence
    raise CollateError(f"{where} is not valid: {fault}", _HINT)
