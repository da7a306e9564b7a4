"""What probing leaves in a listing, so that reading need not find it again."""

from msgspec import Struct

from collate_core.sources.video.frames import Display


class Details(Struct, frozen=True, omit_defaults=True):
    format: str
    stream: int
    size: tuple[int, int]  # of the first frame, as stored
    display: Display
    times: str  # these four make a Timeline; `times` is packed
    end: int
    tick: tuple[int, int]
    fps: float | None = None
    lead: int = 0  # packets before the first that can be decoded
    # Whether each frame comes from one packet, and both carry its entry in `times`. If not, frames are told apart
    # by counting from the start, and the next two fields are not set.
    stamped: bool = False
    entries: str = ""  # packed: the frames at which decoding can begin, from 0
    skippable: bool = False  # unwanted non-reference frames need not be decoded
    checksums: bool = False  # the decoder is to stop at any error
    codec: str = ""
    pixels: str = ""  # FFmpeg's name for the first frame's format
