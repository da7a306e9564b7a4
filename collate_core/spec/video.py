"""How the video store keeps pictures: as full-range BT.601 4:2:0, padded to even sizes, and in what order."""

from msgspec import Struct

from collate_core.spec.sequences import Count, Positive

OFFSETS = "{}_offsets"  # the tensor that has, for each step, where its packet begins and ends, and its CRC-32
QUALITY = 21
_SEGMENT = 128


class Video(Struct, frozen=True):
    """Steps that are `phases` apart lean on each other, so a dilated window decodes nothing between its steps.

    With 2 phases and an interval of 3, the packets are those of steps 0 2 4, 1 3 5, 6 8 10, and so on. Each of
    these chains starts with a keyframe.
    """

    streams: list[str]  # those that are lossy
    phases: Positive
    keyframe_interval: Positive
    quality: Count

    @property
    def block(self) -> int:
        """The steps of one chain of each phase. A sequence can be cut after any block."""
        return self.phases * self.keyframe_interval

    @property
    def segment(self) -> int:
        """The steps after which the encoder starts afresh, so that workers can share a sequence in any way."""
        return -(-_SEGMENT // self.block) * self.block


def even(size: int) -> int:
    return size + size % 2
