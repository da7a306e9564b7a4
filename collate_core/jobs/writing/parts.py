"""What the parts of a job leave in its staging folder for `--finish`."""

import os
import re
from collections import defaultdict
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from collate_core.disk.documents import decode
from collate_core.disk.files import replace_file
from collate_core.disk.folder import Folder
from collate_core.disk.listing_file import listing_lines, read_listing
from collate_core.jobs.writing.unit_writer import Written
from collate_core.spec.errors import CollateError
from collate_core.spec.listing import Listing
from collate_core.spec.options import NormalizeOptions, Options, PackOptions, RunOptions, WriteOptions
from collate_core.spec.sequences import shown

T = TypeVar("T")
_JOB, _LISTING = "job.json", "listing.jsonl"
_RECEIPT = re.compile(r"done-([0-9]+)-of-([0-9]+)\.json")
_HINT = "run the parts again"


class Receipt(msgspec.Struct):
    plan: str  # a digest: parts that skipped different inputs do not fit together
    written: Written


class _Job(msgspec.Struct):
    normalize: NormalizeOptions
    pack: PackOptions
    run: RunOptions
    write: WriteOptions


def journal_path(folder: Folder, job: str, part: tuple[int, int] | None) -> str:
    return os.path.join(folder.staging(job), "journal" + (f"-{part[0]}-of-{part[1]}" if part else ""))


def receipt_path(staging: str, part: int, parts: int) -> str:
    return os.path.join(staging, f"done-{part}-of-{parts}.json")


def remember(staging: str, listing: Listing, options: Options) -> None:
    """So that `pack --finish -o DIR` needs no other flag."""
    if not os.path.exists(path := os.path.join(staging, _JOB)):
        job = _Job(options.normalize, options.pack, options.run, options.write)
        replace_file(os.path.join(staging, _LISTING), b"".join(listing_lines(listing)))
        replace_file(path, msgspec.json.encode(job))


def recall(folder: Folder, options: Options) -> tuple[str, Listing, Options] | None:
    """The job whose parts were started last, if there is one."""
    name = folder.latest()
    if name is None or not all(os.path.exists(os.path.join(folder.staging(name), each)) for each in (_JOB, _LISTING)):
        return None
    job = _read(os.path.join(folder.staging(name), _JOB), _Job)
    cap = job.run.max_skipped if options.run.max_skipped is None else options.run.max_skipped
    run = replace(options.run, max_skipped=cap, device=job.run.device, decoder=job.run.decoder)
    write = replace(options.write, overwrite=options.write.overwrite or job.write.overwrite)
    with open(path := os.path.join(folder.staging(name), _LISTING), "rb") as file:
        listing = read_listing(file, shown(path))
    return name, listing, replace(options, run=run, normalize=job.normalize, pack=job.pack, write=write)


def read_receipt(path: str) -> Receipt | None:
    return _read(path, Receipt) if os.path.exists(path) else None


def none_finished(folder: Folder) -> CollateError:
    others = " for these inputs and flags" if folder.staged_jobs() else ""
    return CollateError(
        f"every part is missing: none has finished in {shown(folder.path)}{others}",
        "run the same command with --part 0/N, 1/N and so on, and then --finish",
    )


def collect(folder: Folder, job: str) -> list[Receipt]:
    """A receipt from every part, in order."""
    staging, done = folder.staging(job), defaultdict(set)
    for name in os.listdir(staging) if os.path.isdir(staging) else ():
        if (match := _RECEIPT.fullmatch(name)) and int(match[1]) < int(match[2]):
            done[int(match[2])].add(int(match[1]))
    if not done:
        raise none_finished(folder)
    count = max(done, key=lambda parts: len(done[parts]) / parts)
    if (absent := count - len(done[count])) > 0:
        first = [f"{part}/{count}" for part in range(min(count, len(done[count]) + 20)) if part not in done[count]]
        raise CollateError(
            f"{absent} of {count} parts are missing in {shown(folder.path)}: {', '.join(first)}"
            + ", ..." * (absent > len(first)),
            f"run them, as in --part {first[0]}, and then --finish again",
        )
    return [_read(receipt_path(staging, part, count), Receipt) for part in range(count)]


def _read(path: str, kind: type[T]) -> T:
    with open(path, "rb") as file:
        return decode(file.read(), kind, shown(path), _HINT)
