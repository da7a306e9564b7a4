"""Reads the JSON that this tool writes, checking its version before its content."""

from typing import Any, TypeVar

import msgspec
import numpy as np

from collate_core.spec import limits
from collate_core.spec.errors import CollateError

T = TypeVar("T")


class _Versioned(msgspec.Struct):
    format: int


def decode(data: bytes, kind: type[T], subject: str, hint: str) -> T:
    if data.count(b"[") + data.count(b"{") > limits.NESTING:
        limits.enforce(subject, _depth(data), limits.NESTING, "levels of nesting", hint, CollateError)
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
    return decode(data, kind, subject, hint)


def encode_pretty(value: Any) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"


def _depth(data: bytes) -> int:
    outside_strings = b"".join(data.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')[::2])
    brackets = np.frombuffer(outside_strings.translate(None, bytes(set(range(256)) - set(b"[]{}"))), np.uint8)
    return int(np.cumsum(np.where(np.isin(brackets, list(b"[{")), 1, -1)).max(initial=0))
