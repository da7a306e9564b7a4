"""Element types, by their NumPy names."""

from collections.abc import Iterable
from functools import cache

import numpy as np

SAFETENSORS_CODES = {
    "bool": "BOOL",
    "uint8": "U8",
    "int8": "I8",
    "uint16": "U16",
    "int16": "I16",
    "uint32": "U32",
    "int32": "I32",
    "uint64": "U64",
    "int64": "I64",
    "float16": "F16",
    "bfloat16": "BF16",
    "float32": "F32",
    "float64": "F64",
}
SAFETENSORS_DTYPES = {code: name for name, code in SAFETENSORS_CODES.items()}


@cache
def numpy_dtype(name: str) -> np.dtype:
    if name == "bfloat16":
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(name)


def bits_dtype(name: str) -> np.dtype:
    """For values that are only counted and moved. Importing NumPy's bfloat16 takes half a second."""
    return np.dtype("uint16" if name == "bfloat16" else name)


def is_float(name: str) -> bool:
    return "float" in name


def common_dtype(names: Iterable[str]) -> str:
    """The type that holds the values of all these types."""
    distinct = set(names)
    if len(distinct) == 1:
        return distinct.pop()
    return np.result_type(*("float32" if name == "bfloat16" else name for name in distinct)).name
