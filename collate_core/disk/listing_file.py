"""A listing as JSON Lines: a header, a line a sequence, and an end line.

A file that one line reads is described in that line. One that several lines share is described once, in the header,
so that any lines may be dropped.
"""

import re
from collections.abc import Iterator
from itertools import chain
from typing import Any, BinaryIO

import msgspec
import numpy as np
from msgspec import Raw, Struct
from msgspec.structs import replace

from collate_core.disk.documents import decode, decode_versioned, is_sound
from collate_core.spec import limits, parsing
from collate_core.spec.errors import CollateError
from collate_core.spec.listing import FORMAT, Header, Lines, Listing, numbered_splits, objects
from collate_core.spec.recordings import WHOLE, Ids, Pieces, Recordings
from collate_core.spec.runs import bounds_of
from collate_core.spec.sequences import Count, Location, Positive, Source
from collate_core.system.libraries import __version__

_MARK, _END = "collate_listing", "end_of_listing"
_HINT = "make it again with scan or normalize; whole sequence lines may be dropped, but not the first line or the last"
FILTER_HINT = "a filter must keep the first and last lines, and one line a record: jq -c 'select(.id == null or ...)'"
_BLOCK = 1 << 14  # lines
_encode = msgspec.json.Encoder().encode
_Piece = tuple[Count, Count, Positive]  # a file's place in the header, a first row, and a count


class _Header(Header, frozen=True, kw_only=True):
    format: int
    probed_by: str = ""  # the release whose readers understand the `details` of the files
    files: list[Source] = msgspec.field(default_factory=list)


class _Line(Struct, omit_defaults=True, gc=False):
    id: str
    steps: Count  # of the whole recording
    split: str | None = None
    begin: Count = 0
    end: Count | None = None  # None: to the last step
    label: int | float | None = None
    columns: dict[str, Any] = {}
    part: str | None = None  # what the id has after its file's
    sources: dict[str, Raw] = {}  # by stream: a Source, or `pieces` and the `file` of the first, for filters


class _Which(Struct, gc=False):
    pieces: list[_Piece] = []
    index: Count | None = None  # format 1 described a file again for each position along its S axis


def is_listing(start: bytes) -> bool:
    """Whether text that starts so is a listing, whole or without its header."""
    return start.lstrip().startswith(b"{") and any(f'"{word}"'.encode() in start for word in (_MARK, _END, "sources"))


def is_listing_file(start: bytes) -> bool:
    return bool(re.match(rb'\s*\{.*"%s"\s*:\s*true' % _MARK.encode(), start))


def _hidden(value: Any) -> Any:
    """With every letter of its texts escaped, so that `grep -v cats` drops that class's lines and not the header."""
    if isinstance(value, str):
        return Raw('"\\u' + value.encode("utf-16-be").hex(" ", 2).replace(" ", "\\u") + '"') if value else value
    if isinstance(value, dict):
        return {key: _hidden(each) for key, each in value.items()}
    return list(map(_hidden, value)) if isinstance(value, list | tuple) else value


def listing_lines(listing: Listing) -> Iterator[bytes]:
    listing = listing.without_time()
    recordings, sources = listing.recordings, listing.recordings.sources
    # A file stays in its line if that is the only one to read it, and reads all of it and nothing else.
    shared, steps = np.zeros(len(sources), bool), np.array([source.steps for source in sources])
    for pieces in (each.taken(listing.lines.recording) for each in recordings.pieces.values()):
        joined = (counts := np.diff(pieces.bounds)).repeat(counts) > 1
        again = np.bincount(pieces.source)[pieces.source] > 1
        shared[pieces.source[joined | again | (pieces.count < steps[pieces.source])]] = True
    places = (shared.cumsum() - 1).tolist()
    briefly = {at: Raw(_encode(replace(sources[at].file, names=()))) for at in np.flatnonzero(shared).tolist()}

    def described(pieces: Pieces) -> Iterator[Any]:
        rows = list(zip(pieces.source.tolist(), pieces.first.tolist(), pieces.count.tolist(), strict=True))
        for start, stop in zip(pieces.bounds.tolist(), pieces.bounds[1:].tolist(), strict=False):
            if (number := rows[start][0]) in briefly:
                yield {"file": briefly[number], "pieces": [(places[at], *piece) for at, *piece in rows[start:stop]]}
            else:
                yield sources[number]

    header = msgspec.to_builtins(Header(**{name: getattr(listing, name) for name in Header.__struct_fields__}))
    if listing.classes:
        header["classes"] = Raw(b"{%s}" % b",".join(b"%s:%d" % (_hidden(k), v) for k, v in listing.classes.items()))
    for statistics in header["statistics"]["streams"].values() if listing.statistics else ():
        statistics |= {key: _hidden(statistics[key]) for key in ("sequences",) if key in statistics}
    hide = {"skipped": listing.skipped, "files": [sources[at] for at in briefly]}
    header |= {key: _hidden(msgspec.to_builtins(value)) for key, value in hide.items() if value}
    yield _encode({_MARK: True, "format": FORMAT, "probed_by": __version__, **header}) + b"\n"
    for start in range(0, len(listing), _BLOCK):
        lines = listing.lines.taken(np.arange(start, min(start + _BLOCK, len(listing))))
        mine = lines.recording
        ids, steps, ends = recordings.ids, recordings.steps[mine], lines.end.astype(object)
        ends[lines.end == steps] = None
        ranges = steps.tolist(), lines.split_names(), lines.begin.tolist(), ends.tolist()
        streams = zip(*(described(each.taken(mine)) for each in recordings.pieces.values()), strict=True)
        files = (dict(zip(recordings.pieces, each, strict=True)) for each in streams)
        records = map(_Line, ids.texts(mine), *ranges, lines.labels(), lines.dicts(), ids.parts(mine), files)
        yield msgspec.json.Encoder().encode_lines(records)
    yield _encode({_END: True}) + b"\n"


def read_listing(file: BinaryIO, subject: str, start: bytes = b"") -> Listing:
    """`start` is what has already been read of the first line."""
    columns, ended = None, False
    first = start if start.endswith(b"\n") else start + file.readline()
    for number, line in enumerate(chain([first], file), 1):
        where = f"line {number} of {subject}"
        if line.isspace():
            continue
        if ended:
            raise CollateError(f"{where} comes after the listing's end line", "give one listing at a time")
        if columns is None:
            if f'"{_MARK}"'.encode() not in line:
                raise CollateError(f"the listing in {subject} has no header line", FILTER_HINT)
            columns = _Columns(decode_versioned(line, _Header, FORMAT, where, _HINT), where)
        elif len(line) < 64 and b"".join(line.split()) == _encode({_END: True}):
            ended = True
        elif line.endswith(b"\n"):
            columns.add(decode(line, _Line, where, _HINT), where)
            limits.enforce(subject, number - 1, limits.SEQUENCES, "sequences", "divide the job", CollateError)
    if columns is None or not ended:
        raise CollateError(
            f"the listing in {subject} has no end line, so the command that wrote it failed or it was cut short",
            "see that command's error; filters such as grep and jq must keep the last line",
        )
    return columns.listing()


def _require(sound: object, where: str, fault: str) -> None:
    if not sound:
        raise CollateError(f"{where} is not valid: {fault}", _HINT)


class _Columns:
    """Gathers lines."""

    def __init__(self, header: _Header, where: str) -> None:
        _require(all(map(is_sound, header.streams.values())), where, "a stream's axes, shape and dtype do not agree")
        self._header, self._sources = header, [_checked(source, where) for source in header.files]
        self._inline: dict[tuple[str, Location], int] = {}
        self._known: dict[Any, int] = {}
        self._stems: dict[str, int] = {}
        self._parts: dict[str, int] = {}
        self._recordings: list[tuple[int, int, int]] = []  # stem, part, steps
        self._pieces: dict[str, list[list[_Piece]]] = {name: [] for name in header.streams}
        self._lines: list[tuple[int, int, int, str | None, Any, dict[str, Any]]] = []

    def add(self, line: _Line, where: str) -> None:
        end = line.steps if line.end is None else line.end
        _require(line.sources, where, "it has no sources")
        _require(line.begin < end <= line.steps, where, "its steps are out of range")
        self._pieces = self._pieces or {name: [] for name in line.sources}
        _require(line.sources.keys() == self._pieces.keys(), where, "not all sequences have the same streams")
        pieces = [self._pieces_of(line, name, where) for name in self._pieces]
        # The time splits and listed ranges of a recording each have a line.
        key = line.id, *(piece for stream in pieces for piece in stream)
        if (recording := self._known.setdefault(key, len(self._known))) == len(self._recordings):
            stem = line.id if line.part is None else line.id.removesuffix(f"#{line.part}")
            part = WHOLE if stem == line.id else self._parts.setdefault(line.part or "", len(self._parts))
            self._recordings.append((self._stems.setdefault(stem, len(self._stems)), part, line.steps))
            for stream, own in zip(self._pieces.values(), pieces, strict=True):
                stream.append(own)
        _require(self._recordings[recording][2] == line.steps, where, "its steps are not those of its files")
        self._lines.append((recording, line.begin, end, line.split, line.label, line.columns))

    def _pieces_of(self, line: _Line, name: str, where: str) -> list[_Piece]:
        which = decode(text := bytes(line.sources[name]), _Which, where, _HINT)
        files, pieces = self._header.files, which.pieces
        sound = all(at < len(files) and first + rows <= files[at].steps for at, first, rows in pieces)
        _require(sound, where, "it names steps that its files do not have")
        if not pieces:
            source = decode(text, Source, where, _HINT)
            if self._header.format == 1:
                source = replace(source, track=source.details.get("stream"), details={})
                line.part = None if which.index is None else str(which.index)
            if (at := self._inline.setdefault((name, source.file), len(self._sources))) == len(self._sources):
                self._sources.append(_checked(source, where))
            pieces = [(at, (which.index or 0) * source.steps, source.steps)]
        if not (self._header.options.fps or self._header.options.every):
            _require(sum(rows for _, _, rows in pieces) == line.steps, where, "its steps are not those of its files")
        return pieces

    def listing(self) -> Listing:
        if not self._lines:
            raise CollateError(
                "there are no inputs: the listing holds no sequence", "check the filter that it went through"
            )
        *numbers, splits, labels, columns = map(list, zip(*self._lines, strict=True))
        names = {*self._pieces, *splits} - {None}
        fault = "a split or a stream has a name that cannot be used"
        _require(all(re.fullmatch(parsing.NAME, name) for name in names), "the listing", fault)
        recording, begin, end = np.array(numbers)
        lines = Lines(recording, begin, end, **numbered_splits(splits), label=objects(labels), columns=objects(columns))
        stem, part, steps = np.array(self._recordings).T
        pieces = {
            name: Pieces(bounds_of(np.array(list(map(len, each)))), *np.array([p for own in each for p in own]).T)
            for name, each in self._pieces.items()
        }
        recordings = Recordings(Ids(list(self._stems), stem, part, list(self._parts)), steps, self._sources, pieces)
        stale = 0 if self._header.probed_by == __version__ else self._header.format
        header = {name: getattr(self._header, name) for name in Header.__struct_fields__}
        return Listing(**header, recordings=recordings, lines=lines, stale=stale)


def _checked(source: Source, where: str) -> Source:
    file = source.file
    _require(
        not source.spooled and len(source.clock.times if source.clock else range(source.steps)) == source.steps,
        where,
        "a file's clock does not fit it",
    )
    pictures = source.axes == "CHW" or not (source.look or file.format == "video")
    sound = pictures and is_sound(source) and not any("\0" in name for name in (file.path, *file.names))
    _require(sound, where, "a file's path, axes, shape or dtype cannot be right")
    return source
