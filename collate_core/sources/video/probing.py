"""How many frames a video has, when they are shown and what they look like, decoding as little as is safe."""

from array import array
from contextlib import closing
from fractions import Fraction
from itertools import islice
from typing import NamedTuple

import av
import msgspec
import numpy as np
from av.video.frame import PictureType

from collate_core.decoding.frames import display_of, picture_of
from collate_core.sources.video import truncation
from collate_core.sources.video.bitstream import Bitstream, packet_of
from collate_core.sources.video.container import INDEXED, RAW, Video, all_frames, blaming, complaints, damaged
from collate_core.sources.video.details import Details
from collate_core.sources.video.stamps import UNKNOWN, faults, mended, usual_gap
from collate_core.spec.errors import SKIP_HINT, DataError, UsageError
from collate_core.spec.pictures import sample_dtype
from collate_core.spec.ramps import Ramps
from collate_core.spec.sequences import Location, Look, Reading, Showing, Source

_CUT_SPACING = 32
_DEFAULT_RATE = 25  # as FFmpeg, for a stream that gives no hint of time
_CLOCK_JUMP = 10  # seconds; as FFmpeg, a longer gap in a broadcast stream is a new clock and not a still picture
_B_FRAME_SEARCH = _MOST_LEADING = 16  # packets
_WITHOUT_PIXELS = {"skip_loop_filter": "all", "skip_idct": "all"}  # every bit is still parsed, so damage shows


class _Packets(NamedTuple):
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


def probe(location: Location, reading: Reading) -> Source:
    if not location.size:
        raise DataError(f"{location} is empty", SKIP_HINT)
    with blaming(location), closing(Video(location, key=location.key or _track(reading))) as video:
        truncation.check_size(video)
        bitstream = Bitstream(video.codec, video.stream.codec_context)
        with complaints() as logs:
            packets = _scan(video, bitstream)
        truncation.check_stretches(video, logs if video.format == "matroska" else [], packets.times, packets.last)
        lead, frame = _first_frame(video, bitstream, packets)
        times = np.sort(packets.times[packets.shown])
        if frame and _count_is_exact(video, bitstream, packets, frame):
            stamped, aspect = True, video.aspect()
        else:
            frame, aspect, times, one_size = _decode_all(video, lead)
            _account_for(video, packets, lead, times, frame.interlaced_frame)
            stamped = one_size and video.format not in RAW and _is_stamped(packets, times)
        latest = times.max()
        times, end, tick = _timing(video, times, packets.last_duration, stamped)
        rate = float(len(times) / ((end - int(times[0])) * tick))
        truncation.check_duration(video, float(max(latest, 0) * tick) + 1 / rate)
        display = display_of(frame, aspect, video.margins(frame))
        form = picture_of(frame, display).form
        entries = _entries(video, packets, times, frame) if stamped else np.zeros(1, np.int64)
        details = Details(
            video.format,
            (frame.height, frame.width),
            display,
            video.codec,
            frame.format.name,
            lead,
            bitstream.has_checksums(packets.first),
            Ramps.of(entries) if stamped else None,
            stamped and bitstream.skippable,
        )
        track = video.stream.index
    height, width, upright_aspect = form.upright
    source = Source(
        location,
        len(times),
        "CHW",
        (3, height, width),
        sample_dtype(form.depth),
        Look(form.depth, upright_aspect.as_integer_ratio(), form.transfer != "sdr"),
        _cuts(entries),
        rate,
        Showing(Ramps.of(times), end, tick.as_integer_ratio()),
        track,
        # Through JSON, so that a source is equal to itself after a trip through a listing.
        details=msgspec.json.decode(msgspec.json.encode(details)),
    )
    if reading.kind != "array":
        return source
    if form.model == "yuv" or frame.format.has_palette:
        raise UsageError(
            f"{location} holds {frame.format.name} pictures, and --kind array reads only grey or RGB video",
            "drop --kind array; or for one channel of levels, use --color gray",
        )
    return msgspec.structs.replace(source, shape=(sum(form.components), height, width), look=None)


def _track(reading: Reading) -> str | None:
    """A key that is no number is meant for the job's other streams."""
    return reading.key if reading.key and reading.key.isdecimal() else None


def _scan(video: Video, bitstream: Bitstream) -> _Packets:
    times, hidden, entries, broken = array("q"), [], [], []
    keyframes, empty = [], []
    first = None
    latest, last_duration, b_frames, is_shown = UNKNOWN, 0, False, bitstream.is_shown
    for number, packet in enumerate(video.packets()):
        if (time := packet.pts) is None:
            time = UNKNOWN
        times.append(time)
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
    return _Packets(np.array(times), shown, entries, first, packet, last_duration, b_frames, keyframes, empty)


def _first_frame(video: Video, bitstream: Bitstream, packets: _Packets) -> tuple[int, av.VideoFrame | None]:
    """How many packets to pass over, in a recording that starts between keyframes; and the first packet's frame."""
    first = packets.first
    stub = None if any(True for _ in first.iter_sidedata()) else bitstream.stub(first)
    # With `ec`, the decoder would make up all that the stub lacks.
    decoder = video.open_decoder(cautious=False, extra={"ec": "0"} if stub else _WITHOUT_PIXELS)
    # A copy lacks the flag that hides its frame.
    packet = stub or (packet_of(bytes(first)) if first.is_discard else first)
    frames = _decoded_alone(decoder, packet)
    if frames and frames[0].key_frame and (stub or not frames[0].is_corrupt):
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


def _account_for(video: Video, packets: _Packets, lead: int, decoded: np.ndarray, interlaced: bool) -> None:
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


def _count_is_exact(video: Video, bitstream: Bitstream, packets: _Packets, frame: av.VideoFrame) -> bool:
    """Whether each packet that is shown will give one frame, and the frames will come in the order of their stamps."""
    times = packets.times
    if video.format not in INDEXED or not bitstream.plain or packets.entries[:1] != [0] or faults(np.sort(times)):
        return False
    if frame.interlaced_frame and video.codec in ("h264", "mjpeg"):
        return False  # a packet may be one field
    if times[packets.shown].min() < times[0]:
        return False  # frames that lead the first keyframe may need one that was cut off
    # A muxer that was given a bare stream stamps it in stored order, whatever the order of display.
    reorders = packets.b_frames or (video.codec in ("h264", "hevc") and video.stream.codec_context.has_b_frames)
    return not reorders or faults(times) > 0


def _decode_all(scanned: Video, lead: int) -> tuple[av.VideoFrame, tuple[int, int], np.ndarray, bool]:
    """The first frame, its pixel aspect, the timestamp of each frame, and whether all have one size."""
    shown, stored, sizes, first = array("q"), array("q"), set(), None
    with closing(Video(scanned.location, scanned.format, scanned.stream.index)) as video:
        for frame in all_frames(video, video.open_decoder(extra=_WITHOUT_PIXELS), lead):
            if frame.is_corrupt:
                raise damaged(video.location, f"frame {len(shown):,} does not decode cleanly")
            first = first or (frame, video.aspect())
            sizes.add((frame.height, frame.width))
            shown.append(UNKNOWN if frame.pts is None else frame.pts)
            stored.append(UNKNOWN if frame.dts is None else frame.dts)
    if first is None:
        raise damaged(scanned.location, "none of its frames can be decoded")
    times = np.array(shown)
    # Where stamps were given in stored order, the packet that let a frame out tells its time better than its own.
    return *first, min(times, np.array(stored), key=faults), len(sizes) == 1


def _is_stamped(packets: _Packets, decoded: np.ndarray) -> bool:
    times = np.sort(packets.times[packets.shown])
    return not faults(np.sort(packets.times)) and np.array_equal(times[times >= decoded[0]], decoded)


def _timing(video: Video, times: np.ndarray, last_duration: int, stamped: bool) -> tuple[np.ndarray, int, Fraction]:
    """When each frame is shown and when the last one ends, and the seconds in a tick of those."""
    period = usual_gap(times) or (last_duration if len(times) == 1 else 0)
    if video.format in RAW or not period or not video.stream.time_base:
        rate = video.stream.codec_context.framerate or _DEFAULT_RATE
        times = times if stamped else np.arange(len(times))
        return times, int(times[-1]) + 1, Fraction(rate.denominator, rate.numerator)
    tick = Fraction(video.stream.time_base.numerator, video.stream.time_base.denominator)
    if not stamped:
        times = mended(times, period, float(_CLOCK_JUMP / tick) if video.format in ("mpegts", "mpeg") else np.inf)
    return times, int(times[-1]) + (last_duration if last_duration > 0 else period), tick


def _cuts(entries: np.ndarray) -> tuple[int, ...]:
    """Thinned, so that the pieces are worth a task."""
    cuts = [0]
    for frame in entries.tolist():
        if frame - cuts[-1] >= _CUT_SPACING:
            cuts.append(frame)
    return tuple(cuts[1:])


def _entries(video: Video, packets: _Packets, times: np.ndarray, frame: av.VideoFrame) -> np.ndarray:
    """The frames at which decoding can begin."""
    numbers = np.array(packets.entries, np.int64)
    if video.codec == "h264" and frame.format.chroma_width(2) == 2:
        numbers = numbers[:0]  # 4:4:4 from an old x264 decodes right only after the version note in its first packet
    # All that is stored before an entry must be shown before it.
    latest = np.maximum.accumulate(packets.times)
    numbers = numbers[packets.shown[numbers] & (packets.times[numbers] == latest[numbers])]
    frames = np.searchsorted(times, packets.times[numbers])
    return np.concatenate([[0], frames[frames > 0]])
