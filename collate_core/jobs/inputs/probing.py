"""Probes files in workers, each once for each stream that reads it."""

from collections.abc import Callable
from functools import partial

from msgspec import field

from collate_core import sources
from collate_core.jobs.reading.feed import raise_blaming
from collate_core.jobs.running.runner import Runner, Stage
from collate_core.jobs.running.worker import Broken, Outcome
from collate_core.spec.errors import SKIP_HINT, DataError
from collate_core.spec.sequences import DECODED, Location, Reading, Skipped, Source
from collate_core.system import pulse

_WANTED_TASKS, _LARGEST_TASK = 64, 256

Wanted = list[tuple[Location, Reading]]


class _Probed(Outcome):
    found: list[Source] = field(default_factory=list)


def probe_all(wanted: Wanted, runner: Runner, skip: bool) -> list[Source | Skipped]:
    """A Skipped has no id yet."""
    size = min(max(1, len(wanted) // _WANTED_TASKS), _LARGEST_TASK)
    batches = [wanted[start : start + size] for start in range(0, len(wanted), size)]
    sources.preload({file.format for file, _ in wanted})
    work = partial(_prober, batches, skip)
    results = dict(runner.run(Stage("probe", "Probing", "files", dict(enumerate(map(len, batches)))), work, _Probed))
    probed: list[Source | Skipped] = []
    for task, batch in enumerate(batches):
        found, bad = iter(results[task].found), results[task].bad
        probed += [bad.get(number) or next(found) for number in range(len(batch))]
    return probed


def _prober(batches: list[Wanted], skip: bool) -> Callable[[int, Broken], _Probed]:
    def probe(task: int, broken: Broken) -> _Probed:
        probed = _Probed()
        for number, (file, reading) in enumerate(batches[task]):
            try:
                if number in broken:
                    raise DataError(f"{file} {broken[number][1]}", SKIP_HINT)
                probed.found.append(_probe(file, reading, number))
            except DataError as error:
                if not skip:
                    raise
                probed.bad[number] = Skipped("", error.message, broken[number][0] if number in broken else "data")
        return probed

    return probe


def _probe(file: Location, reading: Reading, number: int) -> Source:
    pulse.hold(number, file.format in DECODED)
    try:
        return sources.probe(file, reading)
    except Exception as error:
        raise_blaming(file, error)
