"""What probing leaves in a listing, so that reading need not find it again."""

from msgspec import Struct

from collate_core.decoding.frames import Display
from collate_core.spec.ramps import Ramps


class Details(Struct, frozen=True, omit_defaults=True):
    format: str
    size: tuple[int, int]  # of the first frame, as stored
    display: Display
    codec: str
    pixels: str  # FFmpeg's name for the first frame's format
    lead: int = 0  # packets before the first that can be decoded
    checksums: bool = False  # the decoder is to stop at any error
    # The frames at which decoding can begin, if each frame comes from one packet and both carry its time. If not,
    # frames are told apart by counting from the start.
    entries: Ramps | None = None
    skippable: bool = False  # unwanted non-reference frames need not be decoded

    check_end: bool = False  # only decoding can confirm the count, or show that the last frame is whole
