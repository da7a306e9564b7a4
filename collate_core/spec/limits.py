"""Sizes past which input is refused at once."""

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
