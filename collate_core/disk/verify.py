"""Checks every byte of a pack."""

import os
from contextlib import closing

from msgspec import Struct

from collate_core.disk.checksums import share_of, spelled
from collate_core.disk.manifest import is_intact, pack_folder, read_manifest
from collate_core.disk.writer import open_direct
from collate_core.spec.manifest import MANIFEST, File
from collate_core.spec.progress import Progress, silent
from collate_core.system.memory import PAGE, aligned
from collate_core.system.threads import map_ahead

_PIECE, _BLOCK, _READERS = 64 << 20, 4 << 20, 4


class Problem(Struct, frozen=True):
    file: str
    problem: str


class Verdict(Struct, frozen=True):
    ok: bool
    files: int
    bytes: int
    problems: list[Problem]

    def __bool__(self) -> bool:
        return self.ok


def verify(path: str | os.PathLike[str], progress: Progress = silent) -> Verdict:
    """Read a whole pack from the disk itself, past the page cache, and compare it with its checksums."""
    folder = pack_folder(path)
    manifest = read_manifest(folder)
    files = manifest.all_files
    with open(os.path.join(folder, MANIFEST), "rb") as text:
        problems = {} if is_intact(text.read()) else {MANIFEST: "does not match its checksum"}
    for file in files:
        if not os.path.isfile(name := os.path.join(folder, file.file)):
            problems[file.file] = "is missing"
        elif (size := os.path.getsize(name)) != file.bytes:
            problems[file.file] = f"has {size:,} bytes, but the manifest says {file.bytes:,}"
    whole = [file for file in files if file.file not in problems]
    pieces = [(file, start) for file in whole for start in range(0, file.bytes, _PIECE)]
    crcs, done, total = dict.fromkeys(whole, 0), 0, sum(file.bytes for file in files)
    with closing(map_ahead(lambda piece: _read(folder, *piece), pieces, _READERS)) as shares:
        for (file, start), share in zip(pieces, shares, strict=True):
            if isinstance(share, OSError):
                problems[file.file] = f"cannot be read: {share.strerror}"
            else:
                crcs[file] ^= share
            done += min(_PIECE, file.bytes - start)
            progress("Verifying", done, total, "bytes")
    for file in whole:
        if spelled(crcs[file]) != file.checksum:
            problems.setdefault(file.file, "does not match its checksum")
    return Verdict(not problems, len(files) + 1, total, [Problem(*item) for item in sorted(problems.items())])


def _read(folder: str, file: File, start: int) -> int | OSError:
    path, share = os.path.join(folder, file.file), 0
    buffer = aligned(min(_BLOCK, -(-file.bytes // PAGE) * PAGE), boundary=PAGE)
    try:
        descriptor = open_direct(path, os.O_RDONLY) or os.open(path, os.O_RDONLY)
        try:
            for offset in range(start, min(start + _PIECE, file.bytes), _BLOCK):
                count = os.preadv(descriptor, [buffer.data], offset)
                share ^= share_of(buffer[:count], max(0, file.bytes - offset - count))
        finally:
            os.close(descriptor)
    except OSError as error:
        return error
    return share
