"""Arrow's lists, of any depth."""

import numpy as np
import pyarrow as pa

from collate_core.sources.tables.arrow import as_numpy, is_list
from collate_core.spec.runs import bounds_of


def item_type(type: pa.DataType) -> pa.DataType:
    return item_type(type.value_type) if is_list(type) else type


def items(array: pa.Array) -> pa.Array:
    return items(array.flatten()) if is_list(array.type) else array


def lengths_of(lists: pa.Array) -> np.ndarray:
    return np.nan_to_num(as_numpy(lists.value_lengths(), "float64")).astype(np.int64)


def item_counts(lists: pa.Array) -> np.ndarray:
    if not is_list(lists.type.value_type):
        return lengths_of(lists)
    return np.diff(bounds_of(item_counts(lists.flatten()))[bounds_of(lengths_of(lists))])
