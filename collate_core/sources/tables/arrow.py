"""Values into and out of Arrow. Its own `to_numpy`, `array` and `scalar` import pandas, which takes long."""

import numpy as np
import pyarrow as pa


def is_list(type: pa.DataType) -> bool:
    return pa.types.is_list(type) or pa.types.is_large_list(type) or pa.types.is_fixed_size_list(type)


def is_text(type: pa.DataType) -> bool:
    type = type.value_type if pa.types.is_dictionary(type) else type
    return str(type) in ("string", "large_string", "string_view")


def as_numpy(array: pa.Array, dtype: str) -> np.ndarray:
    """Nulls become NaN, and make floats of integers."""
    if array.type != (type := pa.from_numpy_dtype(np.dtype("uint8" if dtype == "bool" else dtype))):
        array = array.cast(type, safe=False)
    if array.null_count:
        return np.asarray(pa.RecordBatch.from_arrays([array], ["values"]).to_tensor(null_to_nan=True))[:, 0]
    return np.frombuffer(array.buffers()[1] or b"", dtype, len(array) + array.offset)[array.offset :]


def from_numpy(values: np.ndarray) -> pa.Array:
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(values)])


def cut_text(data: bytes | np.ndarray | pa.Buffer, offsets: np.ndarray) -> pa.Array:
    return pa.Array.from_buffers(
        pa.string(), len(offsets) - 1, [None, pa.py_buffer(offsets.astype(np.int32, copy=False)), pa.py_buffer(data)]
    )


def from_texts(texts: list[str]) -> pa.Array:
    encoded = [text.encode() for text in texts]
    return cut_text(b"".join(encoded), np.cumsum([0, *map(len, encoded)]))


def as_strings(array: pa.Array) -> pa.Array:
    """Of any type, with empty text for null."""
    array = array if array.type == pa.string() else array.cast(pa.string())
    return array.fill_null(from_texts([""])[0]) if array.null_count else array


def as_texts(array: pa.Array) -> list[str]:
    """Without the spaces and quotes around them."""
    cells = as_strings(array).view(pa.binary()).to_pylist()
    return [cell.decode(errors="backslashreplace").strip(' \t"') for cell in cells]


def coded(array: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Each value as its place among the distinct ones."""
    encoded = array.dictionary_encode()
    return as_numpy(encoded.indices, "int32"), encoded.dictionary
