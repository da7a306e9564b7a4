"""Runs groups of tasks on Ray. Each group goes to a local pool on some node, so faults are named as they are here."""

import contextlib
import os
import pickle
import socket
from collections import Counter, deque
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import ray
from msgspec.structs import replace
from ray.exceptions import RayError, RayTaskError

from collate_core.engines import import_engines
from collate_core.jobs.running.pool import Results
from collate_core.jobs.running.worker import Failure
from collate_core.spec.errors import CollateError
from collate_core.spec.options import RunOptions
from collate_core.system.libraries import library_versions

Done = list[tuple[int, bytes]]
Function = Callable[[list[int], RunOptions], Iterable[tuple[int, bytes]]]

_RETRIES = 3
_TASKS_A_CORE = 16  # in a group, at most: enough to pay for starting its pool, and little to lose with a node
_GROUPS_A_SLOT = 4  # at least, so that the last groups end close together
_TICK = 0.25
_RESUME = "finished work is kept, and the same command resumes"
_loaded: dict[str, Function] = {}  # on a node: the current stage's function, by the id of its object


class _Driver(NamedTuple):
    """What a node must share with the process that started the job."""

    folder: str
    umask: int
    versions: dict[str, str]


class _Lost(CollateError):
    """A process or a node has gone."""


class _Resident:
    def run(self, shared: list[Any], tasks: list[int], run: RunOptions, driver: _Driver) -> tuple[str, Done | Failure]:
        return _on_node(shared, tasks, run, False, driver)


class Cluster:
    def __init__(self, options: RunOptions, temporary: bool) -> None:
        if options.device != "cpu" and not ray.cluster_resources().get("GPU"):
            raise CollateError("--device cuda was asked for, but the Ray cluster has no GPU", "use --device cpu")
        self._temporary = temporary
        os.umask(umask := os.umask(0o077))
        self._options = replace(options, ray=None, timeout=options.patience)
        self._driver = _Driver(os.getcwd(), umask, library_versions())
        self.residents: list[Any] = []  # Ray's actors

    def close(self) -> None:
        for resident in self.residents:
            ray.kill(resident)

    def map(self, function: Function, tasks: list[int], on_device: bool, group: int | None = None) -> Results:
        """Each task's number and encoded result, as they finish. A Ray task takes at most `group` of them."""
        gpus = int(on_device and self._options.device != "cpu")
        cores, slots, run = self._share_out(len(tasks), gpus)
        waiting = _grouped(tasks, group or _TASKS_A_CORE * cores, slots)
        # In a list, Ray hands over the reference and not its value, so a node unpacks it once and not for each group.
        shared = [ray.put(pickle.dumps(function, pickle.HIGHEST_PROTOCOL))]
        # Without max_calls=0, Ray would end a GPU worker after every task.
        remote = ray.remote(num_cpus=cores, num_gpus=gpus, max_retries=_RETRIES, max_calls=0)(_on_node)
        running: list[Any] = []
        try:
            while waiting or running:
                # More than can run, so that an autoscaler sees the demand.
                while waiting and len(running) < max(256, 4 * slots):
                    running.append(remote.remote(shared, waiting.popleft(), run, on_device, self._driver))
                ready, running = ray.wait(running, timeout=_TICK)
                for reference in ready:
                    yield from _outcome(reference)
        finally:
            # Ray aborts this process if a task is cancelled just as it starts, so those that end anyway are left.
            for reference in () if self._temporary else reversed(running):
                ray.cancel(reference, force=True)

    def map_resident(self, function: Function, tasks: list[int]) -> Results:
        """As `map`, on one process a GPU, or else a node. Those stay from call to call, with what they have loaded."""
        gpus = int(self._options.device != "cpu")
        cores, slots, run = self._share_out(1, gpus)
        waiting = _grouped(tasks, cores, slots)
        shared, losses = [ray.put(ray.cloudpickle.dumps(function))], Counter[int]()
        new: Any = ray.remote(num_cpus=cores, num_gpus=gpus)(_Resident).remote
        self.residents += [new() for _ in range(min(slots, len(waiting)) - len(self.residents))]
        # Each begins with no task. One that the cluster has no room for never answers, and so holds up none.
        running = {each.run.remote(shared, [], run, self._driver): (each, list[int]()) for each in self.residents}
        idle: list[Any] = []
        while waiting or any(group for _, group in running.values()):
            while waiting and idle:
                resident, group = idle.pop(), waiting.popleft()
                running[resident.run.remote(shared, group, run, self._driver)] = resident, group
            for reference in ray.wait(list(running), timeout=_TICK)[0]:
                resident, group = running.pop(reference)
                try:
                    yield from _outcome(reference)
                    idle.append(resident)
                except _Lost:
                    losses[first := min(group, default=-1)] += 1
                    if losses[first] > _RETRIES * (1 if group else slots):
                        raise
                    waiting += [group] * bool(group)
                    self.residents[self.residents.index(resident)] = resident = new()
                    running[resident.run.remote(shared, [], run, self._driver)] = resident, []

    def _share_out(self, tasks: int, gpus: int) -> tuple[int, int, RunOptions]:
        """The cores that a Ray task gets, how many such tasks can run at once, and the options that each runs with."""
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        nodes = [node for node in nodes if node.get("CPU", 0) >= 1 and node.get("GPU", 0) >= gpus]
        total = int(sum(node["CPU"] for node in nodes))
        if gpus:
            cores = min((node["CPU"] // node["GPU"] for node in nodes), default=1)
        else:
            # A few large tasks, such as shards, would otherwise leave most cores idle.
            cores = min([total // tasks, *(node["CPU"] for node in nodes)])
        cores = max(1, min(int(cores), self._options.jobs or total))
        return cores, max(1, total // cores), replace(self._options, jobs=cores, device="cuda" if gpus else "cpu")


def _grouped(tasks: list[int], most: int, slots: int) -> deque[list[int]]:
    size = max(1, min(most, len(tasks) // (_GROUPS_A_SLOT * slots)))
    return deque(tasks[first : first + size] for first in range(0, len(tasks), size))


def _outcome(reference: Any) -> Done:
    try:
        host, outcome = ray.get(reference)
    except RayError as error:
        cause = str(error).strip().splitlines()[-1]
        if isinstance(error, RayTaskError):  # `_on_node` catches its own errors, so it never started
            raise CollateError(
                f"a Ray node cannot run the job: {cause}", "install collate-tool on every node"
            ) from None
        raise _Lost(f"Ray lost the same work {1 + _RETRIES} times: {cause}", f"check the nodes; {_RESUME}") from None
    if not isinstance(outcome, Failure):
        return outcome
    if outcome.absent and os.path.exists(outcome.absent):
        raise CollateError(
            f"the Ray node {host} cannot see {outcome.absent}",
            "put the inputs and -o on a file system that every node mounts at the same path",
        )
    raise outcome.rebuilt()


def _on_node(
    shared: list[Any], tasks: list[int], run: RunOptions, on_device: bool, driver: _Driver
) -> tuple[str, Done | Failure]:
    host = socket.gethostname()
    try:
        if (key := shared[0].hex()) not in _loaded:
            _imitate(driver, host)
            if on_device:
                import_engines(run.device)
            _loaded.clear()
            _loaded[key] = pickle.loads(ray.get(shared[0]))  # from the driver, as the code of any Ray task is
        return host, list(_loaded[key](tasks, run))
    except Exception as error:
        return host, Failure.of(error)


def _imitate(driver: _Driver, host: str) -> None:
    found = library_versions()
    for name, version in driver.versions.items():
        if found.get(name) != version:
            raise CollateError(
                f"the Ray node {host} has {name} {found.get(name, 'missing')}, but this machine has {version}",
                "install the same versions on every node, or the values could differ",
            )
    os.umask(driver.umask)
    with contextlib.suppress(OSError):
        os.chdir(driver.folder)  # messages name files relative to it
