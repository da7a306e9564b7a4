"""Describes a video: when its frames are shown, what they look like, and where decoding can begin."""

from contextlib import closing
from fractions import Fraction

import av
import msgspec
import numpy as np

from collate_core.decoding.frames import display_of, picture_of
from collate_core.sources.video import truncation
from collate_core.sources.video.bitstream import Bitstream
from collate_core.sources.video.container import INDEXED, RAW, Video, blaming, complaints
from collate_core.sources.video.counting import count_frames
from collate_core.sources.video.details import Details
from collate_core.sources.video.packets import Packets, scan_packets
from collate_core.sources.video.stamps import mended, usual_gap
from collate_core.spec.errors import SKIP_HINT, DataError, UsageError
from collate_core.spec.pictures import sample_dtype
from collate_core.spec.ramps import Ramps
from collate_core.spec.sequences import Location, Look, Reading, Showing, Source

_CUT_SPACING = 32
_DEFAULT_RATE = 25  # as FFmpeg, for a stream that gives no hint of time
_CLOCK_JUMP = 10  # seconds; as FFmpeg, a longer gap in a broadcast stream is a new clock and not a still picture


def probe(location: Location, reading: Reading) -> Source:
    if not location.size:
        raise DataError(f"{location} is empty", SKIP_HINT)
    with blaming(location), closing(Video(location, key=location.key or _track(reading))) as video:
        truncation.check_size(video)
        bitstream = Bitstream(video.codec, video.stream.codec_context)
        with complaints() as logs:
            packets = scan_packets(video, bitstream)
        truncation.check_stretches(video, logs if video.format == "matroska" else [], packets.times, packets.last)
        lead, frame, aspect, times, stamped, decoded = count_frames(video, bitstream, packets)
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
            not decoded and not (stamped and video.format in INDEXED),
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


def _entries(video: Video, packets: Packets, times: np.ndarray, frame: av.VideoFrame) -> np.ndarray:
    """The frames at which decoding can begin."""
    numbers = np.array(packets.entries, np.int64)
    if video.codec == "h264" and frame.format.chroma_width(2) == 2:
        numbers = numbers[:0]  # 4:4:4 from an old x264 decodes right only after the version note in its first packet
    # All that is stored before an entry must be shown before it.
    latest = np.maximum.accumulate(packets.times)
    numbers = numbers[packets.shown[numbers] & (packets.times[numbers] == latest[numbers])]
    frames = np.searchsorted(times, packets.times[numbers])
    return np.concatenate([[0], frames[frames > 0]])
