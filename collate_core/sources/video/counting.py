"""Which frames a video has. Its packets say so, or else a decoder that is given their headers, or else their whole."""

from array import array
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import islice
from typing import NamedTuple

import av
import numpy as np
from av.video.frame import PictureType

from collate_core.decoding.frames import packet_of
from collate_core.sources.video.bitstream import SLICES, Bitstream
from collate_core.sources.video.container import INDEXED, RAW, Video, all_frames, damaged
from collate_core.sources.video.packets import Packets
from collate_core.sources.video.stamps import UNKNOWN, faults
from collate_core.sources.video.stubs import STUB_OPTIONS, STUBBED_CODECS, stub_of, unpacked
from collate_core.spec.errors import DataError

_MOST_LEADING = 16  # frames that are stored after a keyframe and shown before it
_WITHOUT_PIXELS = {"skip_loop_filter": "all", "skip_idct": "all"}  # every bit is still parsed, so damage shows


class Frames(NamedTuple):
    lead: int  # packets before the first that can be decoded
    first: av.VideoFrame
    aspect: tuple[int, int]
    times: np.ndarray  # in display order
    stamped: bool  # each frame comes from one packet, and both carry its time
    decoded: bool = False  # all of them, from whole packets


def count_frames(video: Video, bitstream: Bitstream, packets: Packets) -> Frames:
    lead, first = _first_frame(video, bitstream, packets)
    if first and (frames := _from_packets(video, bitstream, packets, first)):
        return frames
    if video.codec in STUBBED_CODECS:
        with suppress(av.FFmpegError, DataError):  # whole packets will tell whether the file is to blame
            return _from_decoder(video, packets, lead, whole=False)
    return _from_decoder(video, packets, lead, whole=True)


def _first_frame(video: Video, bitstream: Bitstream, packets: Packets) -> tuple[int, av.VideoFrame | None]:
    """How many packets to pass over, in a recording that starts between keyframes; and the first packet's frame."""
    first, stubbed = packets.first, video.codec in SLICES and packets.entries[:1] == [0]
    decoder = video.open_decoder(cautious=False, extra=STUB_OPTIONS if stubbed else _WITHOUT_PIXELS)
    frames = _decoded_alone(decoder, stub_of(first, bitstream)) if stubbed else []
    # A copy lacks the flag that hides its frame.
    frames = frames or _decoded_alone(decoder, packet_of(bytes(first)) if first.is_discard else first)
    if frames and frames[0].key_frame and (stubbed or not frames[0].is_corrupt):
        return 0, frames[0]
    # A whole picture may come before the first that is marked as a keyframe.
    lead = min(packets.keyframes, default=0)
    with closing(Video(video.location, video.format, video.stream.index)) as again:
        decoder = again.open_decoder(cautious=False, extra=_WITHOUT_PIXELS)
        for number, packet in enumerate(islice(again.packets(), lead)):
            if any(each.pict_type == PictureType.I and not each.is_corrupt for each in _decoded_alone(decoder, packet)):
                return number, None
    return lead, None


def _decoded_alone(decoder: av.VideoCodecContext, packet: av.Packet) -> list[av.VideoFrame]:
    try:
        return decoder.decode(packet) + decoder.decode(None)
    except av.FFmpegError:
        return []
    finally:
        decoder.flush_buffers()


def _from_packets(video: Video, bitstream: Bitstream, packets: Packets, first: av.VideoFrame) -> Frames | None:
    """If each packet that is shown will give one frame."""
    times = packets.times
    if not bitstream.plain or packets.entries[:1] != [0]:
        return None
    if video.codec in ("h264", "mjpeg") and first.interlaced_frame:
        return None  # a packet may be one field
    if video.format not in INDEXED and (video.codec in SLICES or packets.clock_restarts):
        return None  # a broadcast may be spliced, or turn to fields, at any time
    if faults(np.sort(times)) or times[packets.shown].min() < times[0]:
        return None  # frames that lead the first keyframe may need one that was cut off
    # A muxer that was given a bare stream stamps it in stored order, whatever the order of display.
    may_reorder = packets.b_frames or (video.codec in SLICES and video.stream.codec_context.has_b_frames)
    stored_order = may_reorder and not faults(times)
    if stored_order and not (packets.b_frames and packets.entries == packets.keyframes and packets.shown.all()):
        return None
    return Frames(0, first, video.aspect(), np.sort(times[packets.shown]), not stored_order and video.format not in RAW)


def _from_decoder(scanned: Video, packets: Packets, lead: int, whole: bool) -> Frames:
    origins, stored, cut, sizes, first = array("q"), array("q"), array("q"), set(), None
    with closing(Video(scanned.location, scanned.format, scanned.stream.index)) as video:
        fed = islice(_numbered(video), lead, None)
        decoder = video.open_decoder(extra=_WITHOUT_PIXELS if whole else STUB_OPTIONS)
        for frame in all_frames(video, decoder, fed if whole else _stubs(video, fed, cut)):
            if whole and frame.is_corrupt:
                raise damaged(video.location, f"frame {len(origins):,} does not decode cleanly")
            first = first or (frame, video.aspect())
            sizes.add((frame.height, frame.width))
            origins.append(-1 if frame.pts is None else frame.pts)
            stored.append(UNKNOWN if frame.dts is None else frame.dts)
    if first is None:
        raise damaged(scanned.location, "none of its frames can be decoded")
    interlaced = first[0].interlaced_frame
    if not _stubs_gave_frames(np.array(cut), np.array(origins), interlaced):
        raise damaged(scanned.location, "some of its headers give no frame")
    # Where stamps were given in stored order, the packet that let a frame out tells its time better than its own.
    times = min(np.append(packets.times, UNKNOWN)[origins], np.array(stored), key=faults)
    _account_for(scanned, packets, lead, times, interlaced)
    stamped = len(sizes) == 1 and scanned.format not in RAW and _is_stamped(packets, times)
    return Frames(lead, *first, times, stamped, whole)


def _numbered(video: Video) -> Iterator[av.Packet]:
    """A frame has its packet's stamp, so this tells which packet each came from."""
    for number, packet in enumerate(video.packets()):
        packet.pts = number
        yield packet


def _stubs(video: Video, packets: Iterator[av.Packet], cut: array) -> Iterator[av.Packet]:
    """Adds to `cut` the number of each packet that was replaced."""
    bitstream = Bitstream(video.codec, video.stream.codec_context)
    for packet in unpacked(packets, video.stream) if video.codec == "mpeg4" else packets:
        stub = packet if packet.is_discard else stub_of(packet, bitstream)
        if stub is not packet:
            cut.append(packet.pts)
        yield stub


def _stubs_gave_frames(cut: np.ndarray, origins: np.ndarray, interlaced: bool) -> bool:
    """A packet gives one frame at most, so stubs can only count too few. Second fields and leading frames give none."""
    barren = cut[~np.isin(cut, origins)]
    if interlaced:
        barren = barren[~np.isin(barren - 1, origins)]
    return bool((barren <= origins[0] + _MOST_LEADING).all())


def _account_for(video: Video, packets: Packets, lead: int, decoded: np.ndarray, interlaced: bool) -> None:
    """Each packet that is shown must give a frame, or have a reason not to."""
    if video.codec not in ("h264", "hevc", "vp8", "vp9", "av1") or interlaced:
        return  # older codecs have packets that repeat a frame, and a packet may be one field
    due, times = packets.shown.copy(), packets.times
    due[:lead] = due[packets.empty] = False
    excused = _MOST_LEADING * len(packets.keyframes)
    if faults(times) and UNKNOWN not in times:
        # What is stored after a keyframe and shown before it needs frames that a cut may have taken.
        keyframes = np.array([lead, *packets.keyframes])
        due &= times >= times[keyframes[np.searchsorted(keyframes, np.arange(len(times)), "right") - 1]]
        excused = 0
    elif not packets.b_frames and not video.stream.codec_context.has_b_frames:
        excused = 0
    if packets.entries[:1] != [lead]:  # the picture builds up over some frames, which are not shown
        excused += (times < decoded[0]).sum() if UNKNOWN not in times else len(times)
    if len(decoded) + excused < due.sum():
        raise damaged(video.location, f"only {len(decoded):,} of its {due.sum():,} frames can be decoded")


def _is_stamped(packets: Packets, decoded: np.ndarray) -> bool:
    times = np.sort(packets.times[packets.shown])
    return not faults(np.sort(packets.times)) and np.array_equal(times[times >= decoded[0]], decoded)
