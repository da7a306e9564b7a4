"""An output folder: the staging area of an unfinished job, and the swap that makes a pack appear."""

import contextlib
import filecmp
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator

import msgspec

from collate_core.disk.documents import decode
from collate_core.disk.files import all_there, remove, replace_file, start_of, sync
from collate_core.disk.lock import locked
from collate_core.disk.manifest import read_manifest
from collate_core.spec.errors import CollateError
from collate_core.spec.manifest import MANIFEST, SEQUENCES, SHARD_NAME, File, FileName, Manifest, Shard
from collate_core.spec.sequences import shown
from collate_core.system import quotas

WORK = ".collate"
_JOB = re.compile(r"[0-9a-f]{24}")
_WORTH_RESUMING = 1.0  # seconds of work


class _Listed(msgspec.Struct):
    """Of a manifest, whose statistics may take long to read."""

    shards: list[Shard]
    files: list[File]


class _Swap(msgspec.Struct):
    job: FileName
    source: FileName  # the staging subfolder that holds the new files
    old: list[FileName]
    new: list[FileName]


class Folder:
    def __init__(self, path: str) -> None:
        self.path, self._work = path, os.path.join(path, WORK)
        self._swap = os.path.join(self._work, "swap.json")
        self._latest = os.path.join(self._work, ".collate-latest")  # goes with the locks

    def staging(self, job: str) -> str:
        return os.path.join(self._work, job)

    def staged_jobs(self) -> list[str]:
        with contextlib.suppress(FileNotFoundError), os.scandir(self._work) as entries:
            return sorted(entry.name for entry in entries if _JOB.fullmatch(entry.name))
        return []

    def note_latest(self, job: str) -> None:
        replace_file(self._latest, job.encode())

    def latest(self) -> str | None:
        """The job of the part that was started last."""
        with contextlib.suppress(FileNotFoundError), open(self._latest) as file:
            return next(filter(file.read().__eq__, self.staged_jobs()), None)
        return None

    def discard(self, job: str) -> None:
        shutil.rmtree(self.staging(job), ignore_errors=True)

    @contextlib.contextmanager
    def tidied(self, job: str, alone: bool) -> Iterator[None]:
        """A job that is refused before it has done anything worth resuming leaves nothing behind."""
        started, fresh = time.monotonic(), job not in self.staged_jobs()
        try:
            yield
        except CollateError:
            if alone and fresh and time.monotonic() - started < _WORTH_RESUMING:
                self.discard(job)
            raise

    def finished(self) -> Manifest | None:
        path = os.path.join(self.path, MANIFEST)
        if not os.path.lexists(path):
            return None
        try:
            return read_manifest(self.path)
        except CollateError as error:
            raise CollateError(error.message, "it will not be replaced: move it away, or choose another -o") from None

    def check_free_of(self, names: list[str]) -> None:
        """Refuse to go on if one of these names is taken by a file that this tool did not write."""
        for name in self._in_the_way(names):
            if not _looks_ours(os.path.join(self.path, name)):
                raise CollateError(
                    f"{shown(os.path.join(self.path, name))} is in the way, and this tool did not write it",
                    "move it away, or choose another -o",
                )

    def _in_the_way(self, names: list[str]) -> list[str]:
        taken = set(names).intersection(os.listdir(self.path))
        return sorted(taken.difference(_names(self.finished()))) if taken else []

    def check_space(self, needed: int, job: str, alone: bool, advice: Callable[[], str | None] = str) -> None:
        if needed > quotas.free_bytes(self.path) and alone:
            for other in set(self.staged_jobs()) - {job}:
                self.discard(other)
        if needed > (free := quotas.free_bytes(self.path)):
            raise CollateError(
                f"not enough space in {shown(self.path)}: the job needs {needed:,} bytes, and {free:,} are free",
                f"free some space or choose another -o; {advice() or '--dtype float16 and --store frames need less'}",
            )

    @contextlib.contextmanager
    def locked(self, part: tuple[int, int] | None = None) -> Iterator[None]:
        """Hold the folder alone or, for one part, beside the other parts."""
        created = not os.path.exists(self.path)
        if not created and not os.path.isdir(self.path):
            raise CollateError(f"{shown(self.path)} is a file, not a folder", "choose another -o")
        with locked(self._work, part, self._is_idle, remove_parent=created):
            if os.path.exists(self._swap):
                if part:
                    raise CollateError(f"{shown(self.path)} is half replaced", "run --finish again to complete it")
                self._complete_swap()
            yield

    def _is_idle(self) -> bool:
        return not self.staged_jobs() and not os.path.exists(self._swap)

    def swap_in(self, manifest: Manifest, source: str, overwrite: bool) -> None:
        """Replace the finished pack, if any, with the durable files in `source`, a subfolder of the job's staging."""
        new = _names(manifest)
        self.check_free_of(new)
        old = _names(self.finished()) + self._remains(new, source, overwrite)
        os.utime(os.path.join(source, MANIFEST))  # for Make: newer than the side files
        for folder in (source, self.staging(manifest.job), self._work, self.path):
            sync(folder)
        replace_file(self._swap, msgspec.json.encode(_Swap(manifest.job, os.path.basename(source), old, new)))
        self._complete_swap()
        if not os.path.exists(os.path.join(self.path, MANIFEST)):
            raise CollateError(f"files were deleted from {shown(self._work)} while the job ran", "run it again")

    def _remains(self, new: list[str], source: str, overwrite: bool) -> list[str]:
        """The files of a pack whose manifest was deleted. Only those that stay the same may go without --overwrite."""
        if not (remains := self._in_the_way(new)):
            return []
        shards = (name for name in os.listdir(self.path) if SHARD_NAME.fullmatch(name))
        splits = {name.rpartition("-")[0] for name in new if SHARD_NAME.fullmatch(name)}
        remains = self._in_the_way([*remains, *(name for name in shards if name.rpartition("-")[0] in splits)])
        remains = [name for name in remains if _looks_ours(os.path.join(self.path, name))]
        for name in () if overwrite else remains:
            path = os.path.join(self.path, name)
            if name not in new or not filecmp.cmp(path, os.path.join(source, name), shallow=False):
                raise CollateError(
                    f"{shown(path)} is in the way: it is left from another pack, which has lost its manifest",
                    "run the command again with --overwrite, or move it away; the finished work is kept",
                )
        return remains

    def _complete_swap(self) -> None:
        """Every step can be repeated, so a run that finds the swap record starts again from the top."""
        with open(self._swap, "rb") as file:
            swap = decode(file.read(), _Swap, shown(self._swap), "remove it, and run the job again")
        source, manifest = os.path.join(self.staging(swap.job), swap.source), os.path.join(self.path, MANIFEST)
        if os.path.exists(os.path.join(source, MANIFEST)):
            remove(manifest)
            sync(self.path)
            for name in set(swap.old) - set(swap.new):
                remove(os.path.join(self.path, name))
            for name in swap.new:
                with contextlib.suppress(FileNotFoundError):
                    os.replace(os.path.join(source, name), os.path.join(self.path, name))
            sync(self.path)
            # Someone may have deleted files since the swap began. Then there is no pack, and the job runs again.
            with open(os.path.join(source, MANIFEST), "rb") as file:
                listed = msgspec.json.decode(file.read(), type=_Listed)
            if all_there(self.path, listed.shards + listed.files):
                os.replace(os.path.join(source, MANIFEST), manifest)
                sync(self.path)
                with contextlib.suppress(PermissionError):
                    sync(os.path.dirname(self.path))
        for job in self.staged_jobs():
            self.discard(job)
        remove(self._swap)


def _names(manifest: Manifest | None) -> list[str]:
    return [file.file for file in manifest.all_files] if manifest else []


def _looks_ours(path: str) -> bool:
    start = start_of(path)
    if os.path.basename(path) == SEQUENCES:
        return bool(re.match(rb'\{"id":".*","steps":[0-9]+,"split":".*","begin":[0-9]+,"end":[0-9]', start))
    return start.startswith(b'{"__metadata__":{"format":"pt","data_checksum":"crc32:', 8)
