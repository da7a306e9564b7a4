"""An output folder: its lock, the staging area of an unfinished job, and the swap that makes a pack appear."""

import contextlib
import fcntl
import os
import shutil
import time
from collections.abc import Iterator

import msgspec

from collate_core.spec.errors import CollateError
from collate_core.spec.manifest import MANIFEST, FileName, Manifest
from collate_core.spec.sequences import shown
from collate_core.store.documents import decode
from collate_core.store.files import remove, replace_file, sync
from collate_core.store.manifest import read_manifest

WORK = ".collate"
_LOCK_PATIENCE = 1.0  # seconds: the workers of a run that was just killed take a moment to let go
_WORTH_RESUMING = 1.0  # seconds of work


class _Swap(msgspec.Struct):
    job: FileName
    source: FileName  # the staging subfolder that holds the new files
    old: list[FileName]
    new: list[FileName]


class Folder:
    def __init__(self, path: str) -> None:
        self.path, self._work = path, os.path.join(path, WORK)
        self._swap = os.path.join(self._work, "swap.json")

    def staging(self, job: str) -> str:
        return os.path.join(self._work, job)

    def staged_jobs(self) -> list[str]:
        with contextlib.suppress(FileNotFoundError), os.scandir(self._work) as entries:
            return sorted(entry.name for entry in entries if entry.is_dir(follow_symlinks=False))
        return []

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

    def is_whole(self, manifest: Manifest) -> bool:
        paths = {os.path.join(self.path, file.file): file.bytes for file in (*manifest.shards, *manifest.files)}
        return all(os.path.isfile(path) and os.path.getsize(path) == size for path, size in paths.items())

    def check_free_of(self, names: list[str]) -> None:
        """Refuse to go on if one of these names is taken by a file that is not part of the finished pack."""
        for name in set(names).intersection(os.listdir(self.path)).difference(_names(self.finished())):
            raise CollateError(
                f"{shown(os.path.join(self.path, name))} is in the way, and this tool did not write it",
                "move it away, or choose another -o",
            )

    def check_space(self, needed: int, job: str, alone: bool) -> None:
        if needed > shutil.disk_usage(self.path).free and alone:
            for other in set(self.staged_jobs()) - {job}:
                self.discard(other)
        if needed > (free := shutil.disk_usage(self.path).free):
            raise CollateError(
                f"not enough space in {shown(self.path)}: the job needs {needed:,} bytes, and {free:,} are free",
                "free some space or choose another -o; --dtype float16 and --store frames need less",
            )

    @contextlib.contextmanager
    def locked(self, part: tuple[int, int] | None = None) -> Iterator[None]:
        """Hold the folder alone or, for one part, beside the other parts."""
        created = not os.path.exists(self.path)
        if not created and not os.path.isdir(self.path):
            raise CollateError(f"{shown(self.path)} is a file, not a folder", "choose another -o")
        with contextlib.ExitStack() as locks:
            locks.callback(os.close, self._lock("lock", fcntl.LOCK_SH if part else fcntl.LOCK_EX, "into"))
            if part:
                which = f"part {part[0]}/{part[1]} into"
                locks.callback(os.close, self._lock(f"lock-{part[0]}-of-{part[1]}", fcntl.LOCK_EX, which))
            try:
                if os.path.exists(self._swap):
                    if part:
                        raise CollateError(f"{shown(self.path)} is half replaced", "run --finish again to complete it")
                    self._complete_swap()
                yield
            finally:
                if not part and not self.staged_jobs() and not os.path.exists(self._swap):
                    self._remove_work(created)

    def _lock(self, name: str, mode: int, what: str) -> int:
        path, deadline = os.path.join(self._work, name), time.monotonic() + _LOCK_PATIENCE
        while True:
            os.makedirs(self._work, exist_ok=True)
            descriptor = None
            with contextlib.suppress(BlockingIOError, FileNotFoundError):
                descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
                fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
                # The last holder removes the file; a lock on a removed file keeps nobody out.
                if os.path.samestat(os.fstat(descriptor), os.stat(path)):
                    return descriptor
            if descriptor is not None:
                os.close(descriptor)
            if time.monotonic() > deadline:
                raise CollateError(
                    f"another run is writing {what} {shown(self.path)}", "wait for it to end, or choose another -o"
                )
            time.sleep(0.02)

    def _remove_work(self, with_folder: bool) -> None:
        with contextlib.suppress(OSError):
            for name in sorted(os.listdir(self._work), reverse=True):
                remove(os.path.join(self._work, name))
            os.rmdir(self._work)
            if with_folder:
                os.rmdir(self.path)  # only if the job left it empty

    def swap_in(self, manifest: Manifest, source: str) -> None:
        """Replace the finished pack, if any, with the durable files in `source`, a subfolder of the job's staging."""
        self.check_free_of(_names(manifest))
        sync(source)
        sync(self.staging(manifest.job))
        swap = _Swap(manifest.job, os.path.basename(source), _names(self.finished()), _names(manifest))
        replace_file(self._swap, msgspec.json.encode(swap))
        self._complete_swap()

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
            os.utime(os.path.join(source, MANIFEST))
            os.replace(os.path.join(source, MANIFEST), manifest)
            sync(self.path)
            sync(os.path.dirname(self.path))
        for job in self.staged_jobs():
            self.discard(job)
        remove(self._swap)


def _names(manifest: Manifest | None) -> list[str]:
    return [file.file for file in (*manifest.shards, *manifest.files)] if manifest else []
