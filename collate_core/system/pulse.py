"""How code that decodes tells its supervisor which input it holds, and that it is still alive."""

import threading

HOLDING, WATCHED, BEATS = range(3)
FIELDS = 3
NOTHING = -1


class _Slot(threading.local):
    # A worker swaps this for memory that it shares with its supervisor.
    fields: list[int] | memoryview = [NOTHING, 0, 0]  # noqa: RUF012


_slot = _Slot()


def attach(fields: memoryview) -> None:
    _slot.fields = fields


def hold(number: int, watched: bool = False) -> None:
    """Name the input to blame for a crash from now on. A watched one is also blamed if it stops beating."""
    fields = _slot.fields
    fields[HOLDING], fields[WATCHED] = number, watched
    fields[BEATS] += 1


def beat() -> None:
    """Call once a packet or a frame in any loop that can run long."""
    _slot.fields[BEATS] += 1
