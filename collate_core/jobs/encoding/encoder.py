"""Runs the model over some batches: in this process, fed by its workers, or in one process a device of a cluster."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from collate_core.disk.tensorfile import Shapes
from collate_core.jobs.encoding.batches import Batches, BatchMaker, Made, Task
from collate_core.jobs.encoding.code import Code
from collate_core.jobs.reading.preparation import prepare
from collate_core.jobs.running.pool import Crew, run_tasks
from collate_core.jobs.running.runner import Runner
from collate_core.spec.options import RunOptions
from collate_core.system import quotas

if TYPE_CHECKING:
    from collate_core.jobs.encoding.model import Model, Pending

# The workers' niceness. The model goes first, but they keep a quarter of a core that another program wants too.
_BEHIND_THE_MODEL = 5
_SHARE_OF_MEMORY = 1 / 4  # for the batches that are made ahead
_resident: dict[str, "Model"] = {}  # on a node of a cluster, where a process serves one job


class Encoded(Made, kw_only=True):
    outputs: dict[str, tuple[str, tuple[int, ...], memoryview]]  # none if every sample has bad data

    @property
    def shapes(self) -> Shapes:
        return {name: (dtype, shape) for name, (dtype, shape, _) in self.outputs.items()}


@dataclass
class Encoder:
    code: Code
    batches: Batches
    dtypes: dict[str, str]
    run: RunOptions
    models: dict[str, "Model"] = field(default_factory=dict)  # by device

    def encode(self, tasks: list[Task], runner: Runner) -> Generator[Encoded]:
        """Each batch once, in any order."""
        if runner.cluster is None:
            yield from self.here(tasks, runner)
            return
        for _, result in runner.cluster.map_resident(partial(_on_node, self, tasks), list(range(len(tasks)))):
            yield msgspec.msgpack.decode(result, type=Encoded)

    def here(self, tasks: list[Task], runner: Runner) -> Generator[Encoded]:
        # Asking for a batch forks the workers, so the first of them never see the model.
        with closing(self._made(tasks, runner)) as made:
            first = list(islice(made, 1))
            model, earlier = self._model(), list[Callable[[], Encoded]]()
            with model.running(self.run.cores, self.batches.inputs.options.seed):
                for batch in chain(first, made):
                    first.clear()
                    # A GPU is given its next batch before the last one is waited for.
                    earlier.append(self._start(model, *batch))
                    while len(earlier) > model.overlaps:
                        yield earlier.pop(0)()
                yield from (finish() for finish in earlier)

    def _model(self) -> "Model":
        from collate_core.jobs.encoding.model import Model

        if self.run.device not in self.models:
            self.models[self.run.device] = Model(self.code, self.run.device, self.dtypes)
        return self.models[self.run.device]

    def _made(self, tasks: list[Task], runner: Runner) -> Generator[tuple[Made, dict[str, Any]]]:
        run, batches, seen = self.run, self.batches, set[int]()
        conversions = [each for recipe in batches.recipes for each in recipe.conversions.values()]
        prepare(runner, batches.inputs.listing, conversions=conversions)
        room = max(batches.room(task.batches[0]) for task in tasks)
        workers = max(1, min(run.cores, len(tasks), int(quotas.memory() * _SHARE_OF_MEMORY / room)))
        shared = replace(batches, supply=batches.supply.sharing(run.cores, workers))
        work = partial(BatchMaker, shared, tasks, _BEHIND_THE_MODEL * run.forks)
        with closing(run_tasks([Crew(work, workers, room=room, take=self._take)], range(len(tasks)), run)) as pieces:
            for _, (made, tensors) in pieces:
                if made.batch not in seen:
                    seen.add(made.batch)
                    yield made, tensors

    def _take(self, description: bytes, room: memoryview) -> tuple[Made, dict[str, Any]]:
        made, model = msgspec.msgpack.decode(description, type=Made), self._model()
        rows, batches = np.frombuffer(made.rows, np.int64), self.batches
        windows = batches.rows.samples.groups[batches.group(made.batch)].windows
        index = {name: (each.dtype.name, each) for name, each in batches.inputs.index_of(rows, windows).items()}
        arrays = batches.laid_out(made.batch, len(rows), room) | index
        return made, {name: model.held(*each) for name, each in arrays.items()}

    def _start(self, model: "Model", made: Made, tensors: dict[str, Any]) -> Callable[[], Encoded]:
        batches, rows = self.batches, np.frombuffer(made.rows, np.int64)
        lines, pending = batches.lines(rows), list["Pending"]()
        sound = ~np.isin(lines, list(made.bad))

        def named(places: np.ndarray) -> str:
            return batches.named(rows[places])

        # The first batch of a group may be needed for its shapes, whatever it holds.
        if sound.any() or made.batch in batches.rows.bounds:
            pending.append(model.start(tensors, batches.columns(lines), batches.seed(made.batch), named))
        fields = msgspec.structs.asdict(made)
        return lambda: Encoded(**fields, outputs=model.finish(pending[0], sound, named) if pending else {})


def _on_node(encoder: Encoder, tasks: list[Task], numbers: list[int], run: RunOptions) -> list[tuple[int, bytes]]:
    runner = Runner(msgspec.structs.replace(run, device="cpu"))
    encoder = replace(encoder, run=run, models=_resident)
    results: Iterator[Encoded] = encoder.here([tasks[number] for number in numbers], runner) if numbers else iter(())
    return [(result.batch, msgspec.msgpack.encode(result)) for result in results]
