"""Runs the stages of a job, here or on a cluster, passing over what its journal says is done."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import msgspec

from collate_core.disk.journal import Journal
from collate_core.jobs.running.devices import DeviceWork, check_device, check_driver, run_on_device
from collate_core.jobs.running.pool import Crew, Results, run_tasks
from collate_core.jobs.running.worker import Outcome, Work
from collate_core.spec.options import RunOptions
from collate_core.spec.progress import Progress, silent

if TYPE_CHECKING:
    from collate_core.jobs.running.cluster import Cluster

T = TypeVar("T")
Start = Callable[[list[int]], Iterator[tuple[int, bytes]]]  # a generator, whose closing ends its workers

_HUNG = "hung"  # the journal's stage for each timeout that ran out


class Stage(NamedTuple):
    name: str  # in the journal
    title: str  # beside the progress bar
    unit: str
    sizes: dict[int, float]  # of each task, in that unit, in the order in which they start


@dataclass
class Runner:
    options: RunOptions
    journal: Journal = field(default_factory=Journal)
    progress: Progress = silent
    cluster: "Cluster | None" = None
    resumed: bool = False
    used_device: bool = False
    # An error in a stage's consumer does not close its generator, and no worker may outlive the folder's lock.
    started: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)

    def run(self, stage: Stage, work: Work | DeviceWork, kind: type[T]) -> Iterator[tuple[int, T]]:
        """Each task's number and result, in any order."""
        if self.cluster is None:
            return self.journalled(stage, partial(self.here, work), kind)
        start = partial(self.cluster.map, partial(_run_here, work), on_device=isinstance(work, DeviceWork))
        return self.journalled(stage, start, kind)

    def here(self, work: Work | DeviceWork, tasks: list[int]) -> Results:
        self.used_device |= isinstance(work, DeviceWork)
        return _run_here(work, tasks, self.options)

    def journalled(
        self,
        stage: Stage,
        start: Start,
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
        results: Any = start(remaining)
        self.started.callback(results.close)
        for task, encoded in results:
            result = decode(encoded)
            if isinstance(result, Outcome) and any(item.kind == "hang" for item in result.bad.values()):
                self.journal.record(_HUNG, self.options.patience, b"")
            self.journal.record(stage.name, task, encoded, vouches_for(result))
            done += stage.sizes[task]
            self.progress(stage.title, done, total, stage.unit)
            yield task, result


def _run_here(work: Work | DeviceWork, tasks: list[int], run: RunOptions) -> Results:
    if isinstance(work, DeviceWork):
        return run_on_device(work, tasks, run)
    return run_tasks([Crew(work, run.cores)], tasks, run)


@contextlib.contextmanager
def open_runner(options: RunOptions, journal: Journal, progress: Progress) -> Iterator[Runner]:
    with contextlib.ExitStack() as stack:
        cluster = None
        if options.ray is None:
            check_driver(options.device)
        else:
            from collate_core.jobs.running.ray_session import ray_session

            temporary = stack.enter_context(ray_session(options))
            from collate_core.jobs.running.cluster import Cluster  # only now is Ray known to be there

            cluster = stack.enter_context(contextlib.closing(Cluster(options, temporary)))
        stack.enter_context(journal)
        # Inputs that were given up on get another try under another --timeout. All that followed had left them out.
        if set(journal.earlier(_HUNG)) - {options.patience}:
            journal.forget(*journal.stages())
        runner = Runner(options, journal, progress, cluster)
        with runner.started:
            yield runner
        if cluster is None and not runner.used_device:
            check_device(options)
