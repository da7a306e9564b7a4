"""The CF conventions of NetCDF, which HDF5 and Zarr files borrow: fill values, and integers that stand for reals."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from collate_core.sources.arrays.stored import Stored

_HELPERS = ("coordinates", "bounds", "climatology", "grid_mapping")
_BOUNDS = ("valid_range", "valid_min", "valid_max")
UNWRITTEN = "unwritten"  # an attribute of our own: a default fill, which counts only where it is found
_PACKING = ("_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned")
ATTRIBUTES = (*_PACKING, *_BOUNDS, *_HELPERS, "units", "calendar", "axis", "standard_name")
# What NetCDF leaves in the places that were never written, in a variable without a _FillValue.
_DEFAULT_FILLS = {
    "int16": -32767,
    "uint16": 65535,
    "int32": -2147483647,
    "uint32": 4294967295,
    "int64": -9223372036854775806,
    "float32": 9.969209968386869e36,
    "float64": 9.969209968386869e36,
}
_LEAST_MARK = 999


def text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def helper_names(attributes: Mapping[str, Any]) -> list[str]:
    """The variables that only describe this one, such as its latitudes."""
    return [name for key in _HELPERS for name in text(attributes.get(key, "")).split()]


def with_default_fill(attributes: dict[str, Any], dtype: np.dtype) -> dict[str, Any]:
    """For a NetCDF variable. Plain integers, such as labels, become floats only if the fill is among them."""
    real = dtype.kind == "f" or ("scale_factor" in attributes and "_Unsigned" not in attributes)
    if real and dtype.name in _DEFAULT_FILLS:
        return {"_FillValue": _DEFAULT_FILLS[dtype.name], **attributes}
    if dtype.name in _DEFAULT_FILLS and dtype != np.uint16 and not attributes.keys() & {"_FillValue", "_Unsigned"}:
        return {UNWRITTEN: _DEFAULT_FILLS[dtype.name], **attributes}
    return attributes


def with_storage_fill(attributes: dict[str, Any], dtype: np.dtype, fill: Any) -> dict[str, Any]:
    """HDF5 and Zarr put `fill` where nothing was written. 0 or 1 is then a value, but -9999 is plainly a mark."""
    if dtype.kind in "if" and fill is not None and abs(float(fill)) >= _LEAST_MARK:
        return {"_FillValue": fill, **attributes}
    return attributes


def _numbers(value: Any) -> np.ndarray:
    values = np.ravel(value)
    return values if values.dtype.kind in "iuf" else values.astype(np.float64)


@dataclass(frozen=True)
class Encoding:
    """How stored values become the values meant."""

    stored: np.dtype  # unsigned, where the file says that its signed type is
    dtype: str
    fills: tuple[float, ...] = ()
    scale: float = 1
    offset: float = 0
    valid: tuple[float, float] | None = None  # the lowest and highest stored value that is not missing

    @property
    def plain(self) -> bool:
        return not (self.fills or self.valid) and (self.scale, self.offset) == (1, 0)

    def unpack(self, values: np.ndarray, out: np.ndarray) -> None:
        values = values.view(self.stored)
        if (self.scale, self.offset) == (1, 0):
            out[...] = values
        else:
            # Rounded to its own type first, so that a wider file in the stream changes no value of this one.
            out[...] = (values * np.float64(self.scale) + self.offset).astype(self.dtype, copy=False)
        with np.errstate(over="ignore"):
            for fill in self.fills:
                np.copyto(out, np.nan, where=values == fill)
            if self.valid:
                np.copyto(out, np.nan, where=(values < self.valid[0]) | (values > self.valid[1]))


def _valid(attributes: Mapping[str, Any], stored: np.dtype, scale: float, offset: float) -> tuple[float, float] | None:
    given = {key: np.ravel(attributes[key]) for key in _BOUNDS if key in attributes}
    given = {key: values for key, values in given.items() if values.dtype.kind in "iuf" and values.size}
    if not given:
        return None
    both = given.get("valid_range", np.array([-np.inf, np.inf])).tolist()
    low, high = (
        given.get(key, np.array([end])).item(0) for key, end in zip(_BOUNDS[1:], (both[0], both[-1]), strict=True)
    )
    if stored.kind != "f" and scale and all(values.dtype.kind == "f" for values in given.values()):
        # Bounds in the type of the unpacked values are in their units, as in NCEP's reanalyses.
        low, high = sorted(float(np.round((end - offset) / scale)) for end in (low, high))
    elif stored.kind == "u" and -np.inf < high < 0:
        high %= 256**stored.itemsize
    return (low, high) if low < high else None


def encoding_of(array: Stored, unwritten: bool = False) -> Encoding:
    """`unwritten` says that the default fill was found among its integers."""
    attributes, stored = array.attributes, array.dtype
    if not attributes:
        return Encoding(stored, stored.name)
    marks = [attributes[key] for key in ("_FillValue", "missing_value", *[UNWRITTEN] * unwritten) if key in attributes]
    fills = {fill for mark in marks for fill in _numbers(mark).tolist() if fill == fill}
    if stored.kind == "i" and text(attributes.get("_Unsigned")).lower() == "true":
        stored = np.dtype(stored.str.replace("i", "u"))
        fills = {fill % 256**stored.itemsize for fill in fills}
    factors = {key: _numbers(attributes[key]) for key in ("scale_factor", "add_offset") if key in attributes}
    scale, offset = (
        factors[key].item() if key in factors else unit for key, unit in (("scale_factor", 1), ("add_offset", 0))
    )
    dtype, valid = stored, _valid(attributes, stored, scale, offset)
    if (scale, offset) != (1, 0):
        dtype = np.result_type(stored, np.float32, *factors.values())
    elif (fills or valid) and stored.kind != "f":
        dtype = np.result_type(stored, np.float32)
    return Encoding(stored, dtype.name, tuple(fills), scale, offset, valid)
