"""Which steps make up a sample."""

from typing import Literal

from msgspec import Struct

from collate_core.spec.sequences import Count, Positive


class Take(Struct, frozen=True):
    """One tensor of a sample. Its step p is `start + (offset + p) * dilation`, where `start` is the sample's."""

    stream: str
    offset: Count
    length: Positive
    pad: float | Literal["edge", "loop"] = 0.0


class Windows(Struct, frozen=True):
    takes: dict[str, Take]  # by tensor name
    dilation: Positive = 1
    segments: bool = False  # steps are spread over the whole sequence, whatever the start
    masked: bool = False  # padding was asked for, so samples have NAME_mask

    @classmethod
    def of_steps(cls, streams: list[str]) -> "Windows":
        """Each step is a sample of its own."""
        return cls({stream: Take(stream, 0, 1) for stream in streams})

    @property
    def streams(self) -> list[str]:
        return list(dict.fromkeys(take.stream for take in self.takes.values()))

    @property
    def span(self) -> int:
        # Three steps at dilation 2 are 0, 2, 4: a span of 5.
        return (max(take.offset + take.length for take in self.takes.values()) - 1) * self.dilation + 1
