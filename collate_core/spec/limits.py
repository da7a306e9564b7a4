"""Sizes past which input is refused at once."""

import numpy as np

from collate_core.spec.errors import CollateError

SEQUENCES = 10_000_000
SHARDS = 1_000_000
CLASSES = 1_000_000
INTERVALS = 10**11
AXES = 16
LINE_BYTES = 16 << 20
NESTING = 64
FRAME_PIXELS = 1 << 28
SAMPLE_BYTES = 16 << 30
ARRAY_BYTES = 1 << 60
FPS = 10_000


def enforce(subject: str, found: float, limit: int, unit: str, hint: str, error: type[CollateError]) -> None:
    """Raise `error`, reading "a.png has 300,000,000 pixels a frame; the limit is 268,435,456"."""
    if found > limit:
        raise error(f"{subject} has {found:,} {unit}; the limit is {limit:,}", hint)


def enforce_nesting(subject: str, json: bytes, hint: str) -> None:
    """Before it is parsed, which would recurse."""
    if json.count(b"[") + json.count(b"{") > NESTING:
        outside_strings = b"".join(json.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')[::2])
        brackets = np.frombuffer(outside_strings.translate(None, bytes(set(range(256)) - set(b"[]{}"))), np.uint8)
        depth = int(np.cumsum(np.where(np.isin(brackets, list(b"[{")), 1, -1)).max(initial=0))
        enforce(subject, depth, NESTING, "levels of nesting", hint, CollateError)
