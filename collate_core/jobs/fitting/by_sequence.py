"""Statistics that each sequence keeps for itself: `--per SC`."""

import math
from collections.abc import Collection

import numpy as np
from msgspec.structs import replace

from collate_core.jobs.inputs.skipping import Skips
from collate_core.jobs.reading.missing import Missing
from collate_core.spec.errors import UsageError
from collate_core.spec.listing import Listing
from collate_core.spec.moments import Moments
from collate_core.spec.runs import starts_of_equal
from collate_core.spec.sequences import TRAIN, Skipped
from collate_core.spec.statistics import StreamStatistics

_LISTS = ("mean", "std", "min", "max", "count", "q01", "q99")


class LineSums:
    """The moments of each line's steps. `shape` is that of the statistics of one."""

    def __init__(self, shape: tuple[int, ...], missing: Missing) -> None:
        self._pooled = tuple(axis + 1 for axis, size in enumerate(shape) if size == 1)
        self._cells, self._missing = math.prod(shape), missing
        self._tables = [np.zeros((0, 1 + 5 * self._cells))]

    def add(self, steps: np.ndarray, lines: np.ndarray) -> bool:
        """Returns whether any value is missing."""
        starts, absent = starts_of_equal(lines), self._missing.find(steps)
        counts, values = np.diff(starts, append=len(lines)), steps.astype(np.float64)
        total = np.broadcast_to(counts.reshape(-1, *[1] * (steps.ndim - 1)), (len(starts), *steps.shape[1:]))
        if lacks := bool(absent.any()):
            total, values[absent] = total - np.add.reduceat(absent, starts, dtype=np.int64), np.nan
        low = np.fmin(np.fmin.reduceat(values, starts), np.inf)
        high = np.fmax(np.fmax.reduceat(values, starts), -np.inf)
        np.copyto(values, 0, where=lacks and absent)
        mean = np.add.reduceat(values, starts) / np.maximum(total, 1)
        values -= mean.repeat(counts, 0)
        np.copyto(values, 0, where=lacks and absent)
        with np.errstate(over="ignore"):
            moments = Moments(total, mean, np.add.reduceat(np.square(values, values), starts), low, high)
        self._tables.append(_table(lines[starts], moments.pooled(self._pooled)))
        if len(self._tables) > 2 and (self._tables[-2][:, 0] == lines[0]).all():
            self._tables[-2:] = [_merged(np.concatenate(self._tables[-2:]))]
        return lacks

    def packed(self) -> bytes:
        return np.concatenate(self._tables).tobytes()


def _table(owners: np.ndarray, moments: Moments) -> np.ndarray:
    """A row has its owner, and then its five moments."""
    return np.column_stack([owners, *(each.reshape(len(owners), -1) for each in moments)])


def _merged(table: np.ndarray) -> np.ndarray:
    starts = starts_of_equal(table[:, 0])
    return _table(table[starts, 0], Moments(*np.split(table[:, 1:], 5, axis=1)).by_runs(starts))


def by_recording(listing: Listing, packed: list[bytes], cells: int, bad: Collection[int]) -> Moments:
    """From what `LineSums` packed: flat arrays, with the cells of every recording in turn."""
    table = np.frombuffer(b"".join(packed)).reshape(-1, 1 + 5 * cells)
    table = table[~np.isin(table[:, 0], list(bad))]
    table[:, 0] = listing.lines.recording[table[:, 0].astype(np.int64)]
    table = _merged(table[table[:, 0].argsort(kind="stable")])
    whole = np.tile(np.repeat([0, 0, 0, np.inf, -np.inf], cells), (len(listing.recordings), 1))
    whole[table[:, 0].astype(np.int64)] = table[:, 1:]
    return Moments(*(each.ravel() for each in np.split(whole, 5, axis=1)))


def with_training_steps(listing: Listing, skips: Skips) -> Listing:
    recordings = listing.lines.recording
    lacking = np.flatnonzero(~np.isin(recordings, recordings[listing.training])).tolist()
    for id in dict.fromkeys(map(listing.id, lacking)):
        reason = f"each sequence keeps its own statistics, and {id} has no steps in {TRAIN} to fit them on"
        if not skips.allowed or len(lacking) == len(listing):
            raise UsageError(
                reason,
                "give every sequence some, as in --split-time train=rest,val=28; leave those without any out with "
                "--on-error skip; or leave S out of --per",
            )
        skips.add(Skipped(id, reason))
    return replace(listing.without(lacking), skipped=list(skips.items)) if lacking else listing


def adopted(saved: StreamStatistics, listing: Listing) -> StreamStatistics:
    """For these sequences, each found by its id, or else by what it has after its file's."""
    used, rows = listing.lines.used(), list[int]()
    if (ids := listing.recordings.ids.texts(used)) == saved.sequences:
        return saved
    by_id, by_value = {id: row for row, id in enumerate(saved.sequences)}, dict[str, int | None]()
    for row, id in enumerate(saved.sequences):
        while "#" in id:
            id = id.partition("#")[2]
            by_value[id] = None if id in by_value else row
    for id, value in zip(ids, listing.recordings.ids.parts(used), strict=True):
        if (found := by_id.get(id, by_value.get(value or ""))) is None:
            fault = "several that could be" if value in by_value else "none"
            raise UsageError(
                f"--stats has statistics for each sequence, and {fault} for {id}",
                "leave that sequence out, or fit new statistics with --per SC",
            )
        rows.append(found)
    lists = {name: [values[row] for row in rows] for name in _LISTS if (values := getattr(saved, name))}
    cells = np.size(saved.mean[0])
    constant = np.isin(np.array(rows)[:, None] * cells + np.arange(cells), saved.constant)
    return replace(saved, sequences=ids, constant=np.flatnonzero(constant).tolist(), **lists)
