"""Reads the JSON that this tool writes, checking its version before its content."""

from functools import lru_cache
from string import ascii_uppercase
from typing import Any, TypeVar

import msgspec

from collate_core.spec import limits
from collate_core.spec.dtypes import SAFETENSORS_CODES
from collate_core.spec.errors import CollateError
from collate_core.spec.sequences import Source, Stream

T = TypeVar("T")


class _Versioned(msgspec.Struct):
    format: int


def decode(data: bytes, kind: type[T], subject: str, hint: str) -> T:
    limits.enforce_nesting(subject, data, hint)
    return _decode(data, kind, subject, hint)


def _decode(data: bytes, kind: type[T], subject: str, hint: str) -> T:
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as problem:
        raise CollateError(f"{subject} is not valid: {problem}", hint) from None


def decode_versioned(data: bytes, kind: type[T], newest: int, subject: str, hint: str) -> T:
    version = decode(data, _Versioned, subject, hint).format
    if not 1 <= version <= newest:
        raise CollateError(
            f"{subject} has format {version}, but this release reads up to format {newest}", "upgrade collate-tool"
        )
    return _decode(data, kind, subject, hint)


def is_sound(item: Source | Stream) -> bool:
    """Whether a step's axes, shape and dtype, each valid alone, make sense together."""
    if isinstance(item, Stream) and item.framing:
        picture = item.axes == "CHW" and item.shape[:1] == (item.framing.channels,)
        if not picture or item.dtype != f"uint{item.framing.bits}":
            return False
    return _is_sound(item.axes, item.shape, item.dtype)


@lru_cache(maxsize=64)  # the lines of a listing are mostly alike
def _is_sound(axes: str, shape: tuple[int, ...], dtype: str) -> bool:
    letters = set(axes) & set(ascii_uppercase) - {"T"}
    return len(letters) == len(axes) == len(shape) <= limits.AXES and dtype in SAFETENSORS_CODES


def encode_pretty(value: Any) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"
