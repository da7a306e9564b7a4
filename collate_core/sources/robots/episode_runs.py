"""Which episodes the rows of a LeRobot dataset's Parquet file belong to."""

from itertools import pairwise

import numpy as np

from collate_core.sources.parquet_columns import opened
from collate_core.sources.robots.metadata import TIMESTAMP
from collate_core.sources.tables.arrow import as_numpy, is_list
from collate_core.spec.errors import SKIP_HINT, DataError
from collate_core.spec.sequences import Location, shown


def episode_runs(location: Location) -> list[list]:
    """For each run of an episode's rows: its number, first row, length, first and last times, and tasks.

    There are no times unless the rows are in order at one rate, to a quarter of a step.
    """
    with opened(location.path) as file:
        table = file.read(["episode_index", TIMESTAMP, "task_index"], use_threads=False)
        columns = {name: table.column(name).combine_chunks() for name in table.column_names}
        columns = {name: each.flatten() if is_list(each.type) else each for name, each in columns.items()}
        for name in ("episode_index", TIMESTAMP):
            if name not in columns or columns[name].null_count or len(columns[name]) != len(table):
                raise DataError(f"{shown(location.path)} lacks the {name} of some rows", SKIP_HINT)
        numbers, times = as_numpy(columns["episode_index"], "int64"), as_numpy(columns[TIMESTAMP], "float64")
        tasks = columns["task_index"].to_pylist() if "task_index" in columns else []
    found = []
    for first, stop in pairwise([0, *(np.flatnonzero(np.diff(numbers)) + 1).tolist(), len(numbers)]):
        own = times[first:stop]
        even, step = np.linspace(own[0], own[-1], len(own)), (own[-1] - own[0]) / max(1, len(own) - 1)
        ends = own[[0, -1]].tolist() if (abs(own - even) <= step / 4).all() else None
        found.append([int(numbers[first]), first, len(own), ends, list(dict.fromkeys(tasks[first:stop]))])
    return found
