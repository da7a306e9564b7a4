"""Workers that hand their tasks over piece by piece, through shared memory, to a caller that is slower than they."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import closing, suppress
from typing import TypeVar

import msgspec

from collate_core.jobs.running.pool import Crew, Pool
from collate_core.jobs.running.worker import NO_TASK, Request, send
from collate_core.system.memory import aligned

T = TypeVar("T")
Take = Callable[[bytes, memoryview], T]  # it is given a piece's encoded description, and copies the piece from the room


def stream_tasks(crew: Crew, tasks: Iterable[int], timeout: float, take: Take[T]) -> Generator[T]:
    """Pieces come in any order, and again if their worker dies. Closing the generator ends every worker."""
    with closing(Pool([crew], deque(tasks), timeout)) as pool:
        while pool.is_busy():
            # One piece at a time, so that no worker waits for a task while the caller works through the others'.
            deque(pool.listen(), 0)
            if pool.pieces:
                lane, description = pool.pieces.popleft()
                assert lane.room
                piece = take(description, lane.room)
                with suppress(OSError):  # it has died since
                    send(lane.channel, Request(NO_TASK, {}))
                yield piece


def stream_in_this_process(crew: Crew, tasks: Iterable[int], take: Take[T]) -> Generator[T]:
    run, room = crew.work(), aligned(crew.room).data
    for task in tasks:
        for fill in run(task, {}):
            yield take(msgspec.msgpack.encode(fill(room)), room)
