"""What one pass over a video's packets finds, with no decoding."""

from array import array
from typing import NamedTuple

import av
import numpy as np

from collate_core.sources.video import truncation
from collate_core.sources.video.bitstream import Bitstream
from collate_core.sources.video.container import Video, damaged
from collate_core.sources.video.stamps import UNKNOWN
from collate_core.spec.errors import SKIP_HINT, DataError

_B_FRAME_SEARCH = 16  # packets


class Packets(NamedTuple):
    """A stream's packets, in stored order."""

    times: np.ndarray
    shown: np.ndarray  # false where an edit list hides the frame
    entries: list[int]  # the packets at which decoding can begin
    first: av.Packet
    last: av.Packet
    last_duration: int  # of the frame that is shown last; 0 if unknown
    b_frames: bool
    keyframes: list[int]
    empty: list[int]  # the packets that hold no picture to show, by their own first bytes
    clock_restarts: bool


def scan_packets(video: Video, bitstream: Bitstream) -> Packets:
    times, hidden, entries, broken = array("q"), [], [], []
    keyframes, empty = [], []
    first, clock, restarts = None, UNKNOWN, False
    latest, last_duration, b_frames, is_shown = UNKNOWN, 0, False, bitstream.is_shown
    for number, packet in enumerate(video.packets()):
        if (time := packet.pts) is None:
            time = UNKNOWN
        times.append(time)
        if (stored := packet.dts) is not None:
            clock, restarts = stored, restarts or stored < clock
        if packet.is_discard:
            hidden.append(number)
        elif time > latest:
            latest, last_duration = time, packet.duration or 0
        if packet.is_corrupt:
            broken.append(number)
        if packet.is_keyframe:
            keyframes.append(number)
            if bitstream.is_entry(packet):
                entries.append(number)
            # Transport streams that were joined end to end lose count of their packets just before a keyframe.
            while video.format == "mpegts" and broken and broken[-1] >= number - 2:
                broken.pop()
        if is_shown and not is_shown(packet):
            bitstream.plain = False
            empty.append(number)
        if number < _B_FRAME_SEARCH:
            first = packet if first is None else first
            b_frames = b_frames or bitstream.is_h264_b_frame(packet)
    if broken:
        raise damaged(video.location, f"part of frame {broken[0]:,} is missing")
    truncation.check_count(video, len(times))
    if first is None or len(hidden) == len(times):
        raise DataError(f"{video.location} has no frames", SKIP_HINT)
    shown = np.ones(len(times), bool)
    shown[hidden] = False
    return Packets(np.array(times), shown, entries, first, packet, last_duration, b_frames, keyframes, empty, restarts)
