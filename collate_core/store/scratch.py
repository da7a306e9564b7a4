"""A file that is never synced. It outlasts a killed run, but not the page cache that holds it."""

import contextlib
import ctypes
import os
import struct
from collections.abc import Iterator

from collate_core.store.files import remove

NO_FILE = -1
_PREFIX = "scratch-"
_UNIQUE_MOUNT_ID = 0x4000  # STATX_MNT_ID_UNIQUE, from Linux 6.8 on
_STATX = struct.Struct("=I140xQ104x")  # of struct statx: the fields that were filled, and the mount's id


@contextlib.contextmanager
def scratch_file(folder: str, wanted: bool, create: bool) -> Iterator[int]:
    """A descriptor, or NO_FILE. A run that does not keep the file up to date removes it."""
    if wanted:
        os.makedirs(folder, exist_ok=True)
    path = os.path.join(folder, _PREFIX + _cache_identity(folder)) if wanted else ""
    for name in os.listdir(folder) if os.path.isdir(folder) else ():
        if name.startswith(_PREFIX) and name != os.path.basename(path):
            remove(os.path.join(folder, name))
    if not (wanted and (create or os.path.exists(path))):
        yield NO_FILE
        return
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    os.set_inheritable(descriptor, True)  # workers may be started in a new interpreter
    try:
        yield descriptor
    except OSError:
        remove(path)  # it may be what filled the disk
        raise
    finally:
        os.close(descriptor)
    remove(path)


def _cache_identity(folder: str) -> str:
    """It changes with the host, a restart or a new mount. Where the system cannot tell, it changes with every run."""
    status, statx = ctypes.create_string_buffer(_STATX.size), getattr(ctypes.CDLL(None), "statx", None)
    if statx and not statx(0, os.fsencode(os.path.abspath(folder)), 0, _UNIQUE_MOUNT_ID, status):
        filled, mount = _STATX.unpack(status.raw)
        with contextlib.suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
            if filled & _UNIQUE_MOUNT_ID:
                return f"{boot.read().strip()}-{mount}"
    return os.urandom(16).hex()
