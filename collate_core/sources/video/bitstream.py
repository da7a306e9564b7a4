"""What the first bytes of a packet say, that containers do not say or get wrong."""

from collections.abc import Callable, Iterator

import av

MPEG2_CODECS = ("mpeg1video", "mpeg2video")
START = b"\0\0\1"
_MPEG4_PICTURE, _MPEG4_GROUP, _MPEG2_SEQUENCE = START + b"\xb6", START + b"\xb3", START + b"\xb3"
_H264_SLICE, _H264_IDR, _H264_PARAMETERS = 1, 5, (7, 8)
_HEVC_ENTRIES, _HEVC_SPLICES, _HEVC_PARAMETERS = range(16, 22), range(16, 19), (32, 33, 34)
SLICES = {"h264": range(1, 6), "hevc": range(32)}
_HEVC_SUFFIX, _PICTURE_HASH = 40, b"\x84"
_NOTE_BYTES = 128
_PLAIN_CODECS = ("av1", "ffv1", "vp8", "vp9", "h264", "hevc", "mpeg4")
_DRAWN_OVER = ("gif", "apng")  # a packet is a frame, but even a keyframe may show the one before through it


def has_new_setup(packet: av.Packet) -> bool:
    return any(extra.data_type in ("new_extradata", "palette") for extra in packet.iter_sidedata())


def mpeg2_size(packet: av.Packet) -> bytes:
    """The width and height in the sequence header that the packet begins with, or nothing."""
    return bytes(memoryview(packet)[:16]).partition(_MPEG2_SEQUENCE)[2][:3]


def _vp8_is_shown(packet: av.Packet) -> bool:
    return bool(memoryview(packet)[0] & 0x10)


def _vp9_is_shown(packet: av.Packet) -> bool:
    data = memoryview(packet)
    if data[-1] & 0xE0 == 0xC0:  # a superframe: hidden frames, and one that is shown
        return True
    header = data[0] << 1 if data[0] & 0x30 == 0x30 else data[0]  # profile 3 has one more bit
    return bool(header & 0b1010)  # show_existing_frame or show_frame


def _mpeg4_is_shown(packet: av.Packet) -> bool:
    """False for a placeholder, and for a B-frame, which may be packed into another frame's packet."""
    data = bytes(packet)
    start = data.find(_MPEG4_PICTURE)
    return 0 <= start < len(data) - 12 and data[start + 4] >> 6 != 2


_IS_SHOWN: dict[str, Callable[[av.Packet], bool]] = {
    "vp8": _vp8_is_shown,
    "vp9": _vp9_is_shown,
    "mpeg4": _mpeg4_is_shown,
}


class Bitstream:
    """Judges one stream's packets, given in their stored order."""

    def __init__(self, codec: str, context: av.VideoCodecContext) -> None:
        self.codec, self._extradata = codec, context.extradata or b""
        self._intra = context.codec.intra_only
        self._new_headers: list[bytes] = []
        self._begun = False
        # MP4 and Matroska put a length before each NAL unit, where others put a start code.
        place = 4 if codec == "h264" else 21
        framed = len(self._extradata) > place and not self._extradata.startswith((START, b"\0" + START))
        self._length_bytes = (self._extradata[place] & 3) + 1 if framed else 0
        # Whether each packet is one frame, as far as is known.
        self.plain = codec in (*_PLAIN_CODECS, *_DRAWN_OVER) or self._intra
        self.is_shown = self.may_have_slice if codec in ("h264", "hevc") else _IS_SHOWN.get(codec)
        # Whether frames that the decoder takes for non-reference can be left out. In HEVC with several temporal
        # layers, a higher layer may still refer to one.
        self.skippable = codec == "h264" or (codec == "hevc" and framed and self._extradata[place] >> 3 & 7 == 1)

    def is_entry(self, keyframe: av.Packet) -> bool:
        """Whether decoding from here gives this frame and all that are shown later, exactly as from the start."""
        headers: list[bytes] = []
        if self.codec in ("h264", "hevc"):
            kinds = []
            for kind, unit in self.units(keyframe):
                kinds.append(kind)
                if kind in (_H264_PARAMETERS if self.codec == "h264" else _HEVC_PARAMETERS):
                    headers.append(unit.rstrip(b"\0"))
            if self.codec == "hevc" and any(kind in _HEVC_SPLICES for kind in kinds):
                self.plain = False  # frames that lead a splice are dropped
            # An H.264 keyframe that is not IDR only promises that the picture will recover.
            clean = _H264_IDR in kinds if self.codec == "h264" else any(kind in _HEVC_ENTRIES for kind in kinds)
        elif self.codec == "mpeg4":
            before, _, picture = bytes(keyframe).partition(_MPEG4_PICTURE)
            headers = [header for header in before.partition(_MPEG4_GROUP)[:1] if header]
            clean = bool(picture) and picture[0] >> 6 == 0
        elif self.codec in MPEG2_CODECS:
            clean = bool(mpeg2_size(keyframe))
        elif self.codec in _DRAWN_OVER:
            clean, self._begun = not self._begun, True
        else:
            clean = self.codec in _PLAIN_CODECS or self._intra
        # A seek would jump over headers that came in an earlier packet, unless this one repeats them.
        if has_new_setup(keyframe):
            self._new_headers = [b""]
        elif not self._new_headers and any(header not in self._extradata for header in headers):
            self._new_headers = headers
        return clean and self._new_headers in ([], headers)

    def may_have_slice(self, packet: av.Packet) -> bool:
        """False only for a packet of H.264 or HEVC that plainly holds nothing but notes or parameters."""
        if packet.size > _NOTE_BYTES:
            return True
        kinds = [kind for kind, _ in self.units(packet)]
        return not kinds or any(kind in SLICES[self.codec] for kind in kinds)

    def has_checksums(self, first: av.Packet) -> bool:
        """Whether a decoder that is asked to can tell damage for certain. Asked of others, it raises false alarms."""
        if self.codec == "hevc":
            return any(kind == _HEVC_SUFFIX and unit[2:3] == _PICTURE_HASH for kind, unit in self.units(first))
        return self.codec in ("mjpeg", "png", "apng")

    def is_h264_b_frame(self, packet: av.Packet) -> bool:
        # A first slice begins with the bit 1, and then its type: 010 or 00111 for B.
        return self.codec == "h264" and any(
            kind == _H264_SLICE and (unit[1] >> 4 == 0b1010 or unit[1] >> 2 == 0b100111)
            for kind, unit in self.units(packet)
        )

    def framed(self, unit: bytes) -> bytes:
        return (len(unit).to_bytes(self._length_bytes) if self._length_bytes else START) + unit

    def units(self, packet: av.Packet) -> Iterator[tuple[int, bytes]]:
        """The NAL units of H.264 or HEVC, each with its type. None if their lengths do not fit the packet."""
        data, runs = memoryview(packet), []
        if size := self._length_bytes:
            while len(data) > size and (length := int.from_bytes(data[:size])):
                if size + length > len(data):
                    return
                runs.append(bytes(data[size : size + length]))
                data = data[size + length :]
        else:
            runs = [bytes(data).partition(START)[2]]
        # Some phones put several units under one length, with start codes between them.
        units = [unit for run in runs for unit in run.split(START)]
        for unit in units:
            if len(unit) > 1:
                yield unit[0] & 0x1F if self.codec == "h264" else unit[0] >> 1 & 0x3F, unit
