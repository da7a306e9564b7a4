"""Runs the stages of a job, here or on a cluster, passing over what its journal says is done."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import msgspec

from collate_core.jobs.devices import check_device, worker_shape
from collate_core.jobs.pool import Shape, run_tasks
from collate_core.jobs.worker import Work
from collate_core.spec.options import RunOptions
from collate_core.spec.progress import Progress
from collate_core.store.journal import Journal

if TYPE_CHECKING:
    from collate_core.jobs.cluster import Cluster

T = TypeVar("T")
Results = Iterator[tuple[int, bytes]]


class Stage(NamedTuple):
    name: str  # in the journal
    title: str  # beside the progress bar
    unit: str
    sizes: dict[int, float]  # of each task, in that unit, in the order in which they start


@dataclass
class Runner:
    options: RunOptions
    journal: Journal
    progress: Progress
    cluster: "Cluster | None" = None
    resumed: bool = False

    def run(
        self, stage: Stage, work: Work, kind: type[T], on_device: bool = True, **how: Any
    ) -> Iterator[tuple[int, T]]:
        """Each task's number and result, in any order."""
        shape = worker_shape(self.options) if on_device else Shape(self.options.cores)

        def start(tasks: list[int]) -> Results:
            if self.cluster is None:
                return run_tasks(work, tasks, shape, self.options.timeout)
            return self.cluster.map(partial(_run_group, work, self.options.timeout), tasks, on_device)

        return self.journalled(stage, start, kind, **how)

    def journalled(
        self,
        stage: Stage,
        start: Callable[[list[int]], Results],
        kind: type[T],
        vouches_for: Callable[[T], Iterable[str]] = lambda result: (),
    ) -> Iterator[tuple[int, T]]:
        """Results from the journal, and then those that `start` makes for the remaining tasks."""
        earlier, decode = self.journal.earlier(stage.name), msgspec.msgpack.Decoder(kind).decode
        known = [task for task in stage.sizes if task in earlier]
        remaining = [task for task in stage.sizes if task not in earlier]
        self.resumed |= bool(known)
        for task in known:
            yield task, decode(earlier[task])
        if not remaining:
            return
        done, total = sum(stage.sizes[task] for task in known), sum(stage.sizes.values())
        self.progress(stage.title, done, total, stage.unit)
        with contextlib.closing(start(remaining)) as results:  # type: ignore[type-var]
            for task, encoded in results:
                result = decode(encoded)
                self.journal.record(stage.name, task, encoded, vouches_for(result))
                done += stage.sizes[task]
                self.progress(stage.title, done, total, stage.unit)
                yield task, result


def _run_group(work: Work, timeout: float, tasks: list[int], shape: Shape) -> list[tuple[int, bytes]]:
    return list(run_tasks(work, tasks, shape, timeout))


@contextlib.contextmanager
def open_runner(options: RunOptions, journal: Journal, progress: Progress) -> Iterator[Runner]:
    with journal:
        if options.ray is None:
            check_device(options.device)
            yield Runner(options, journal, progress)
            return
        from collate_core.jobs.cluster import connect

        with connect(options) as cluster:
            yield Runner(options, journal, progress, cluster)
