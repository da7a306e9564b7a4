"""The entry point: signals, exit codes, and errors as messages."""

import contextlib
import errno
import gc
import os
import signal
import sys
from types import FrameType
from typing import NoReturn

from collate_cli.terminal import say
from collate_core.spec.errors import CollateError, UsageError

_THREAD_POOLS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_RESUME = "finished work is kept, and the same command resumes"
_OS_HINTS = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT, errno.EFBIG), f"free some space; {_RESUME}"),
    **dict.fromkeys((errno.EACCES, errno.EPERM), "check its permissions, or choose another place"),
    errno.EROFS: "choose a folder that can be written",
    errno.EMFILE: "raise `ulimit -n`, or lower --jobs",
}


def _interrupt(number: int, frame: FrameType | None) -> None:
    # A second signal must not cut short the ending of the workers.
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, signal.SIG_IGN)
    raise KeyboardInterrupt


def _fail(message: str, hint: str, code: int = 1) -> int:
    with contextlib.suppress(OSError):
        say(message, "bold red", "error: ")
        if hint:
            say(hint, "cyan", "hint: ")
    return code


def _run() -> int:
    try:
        from collate_cli.commands import app

        try:
            app()
        finally:
            sys.stdout.flush()
    except SystemExit as ending:
        if ending.code == 130:
            say("Interrupted. Run the same command again to resume.")
        return int(ending.code or 0)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        return 0
    except CollateError as error:
        for line in error.trace.splitlines():
            say(line)
        return _fail(error.message, error.hint, 2 if isinstance(error, UsageError) else 1)
    except OSError as error:
        from collate_core.spec.sequences import shown

        where = f"{shown(os.fsdecode(error.filename))}: " if isinstance(error.filename, str | bytes) else ""
        return _fail(
            f"{where}{error.strerror or error}", _OS_HINTS.get(error.errno or 0, "check the path and the disk")
        )
    except MemoryError:
        return _fail("out of memory", f"lower --jobs, or make the samples smaller; {_RESUME}")
    except Exception as error:
        if os.environ.get("COLLATE_DEBUG"):
            raise
        return _fail(f"unexpected {type(error).__name__}: {error}", "this is a bug; COLLATE_DEBUG=1 shows where")
    return 0


def _open_closed_streams() -> None:
    """Otherwise the first file to be opened would take a closed stream's number, and get its text."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            os.dup2(os.open(os.devnull, os.O_RDWR), number)
            setattr(sys, name, os.fdopen(number, "w" if number else "r"))


def main() -> NoReturn:
    _open_closed_streams()
    # --jobs is the whole budget: no library starts threads of its own.
    os.environ.update(dict.fromkeys(_THREAD_POOLS, "1"))
    # A model's thread that waits for another leaves its core to the decoders, where it would spin.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # Imports and listings make many objects and little garbage: by default a tenth of start-up goes to looking for it.
    gc.set_threshold(200_000)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)
    code = _run()
    with contextlib.suppress(OSError):
        sys.stderr.flush()
    # Everything is written and closed. Tearing down the interpreter would only add to the time.
    os._exit(code)
