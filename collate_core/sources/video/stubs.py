"""Packets cut off just after their pictures' headers.

A decoder makes as many frames of stubs as of whole packets, in the same order and with the same tags, in a twentieth of
the time. Only their pixels are nonsense.
"""

from collections.abc import Iterable, Iterator

import av
from av.bitstream import BitStreamFilterContext

from collate_core.decoding.frames import packet_of
from collate_core.sources.video.bitstream import MPEG2_CODECS, SLICES, START, Bitstream, has_new_setup

# With `ec`, the decoder would make up all that a stub lacks.
STUB_OPTIONS = {"ec": "0", "skip_loop_filter": "all", "skip_idct": "all"}
_HEADER_BYTES = 96
_HEADER_FIRST = ("flv1", "h263", "msmpeg4v2", "msmpeg4v3", "wmv1", "wmv2")
STUBBED_CODECS = ("h264", "hevc", "mpeg4", *MPEG2_CODECS, *_HEADER_FIRST)
_MPEG2_LATER_SLICES, _MPEG2_FIRST_SLICE, _MPEG4_PICTURE = range(2, 0xB0), 1, 0xB6


def stub_of(packet: av.Packet, bitstream: Bitstream) -> av.Packet:
    """The packet itself, if there is nothing to cut or a copy would lose something."""
    if packet.size <= _HEADER_BYTES or has_new_setup(packet):
        return packet
    if bitstream.codec in SLICES:
        data = _first_slices(packet, bitstream)
    elif bitstream.codec in _HEADER_FIRST:
        data = bytes(memoryview(packet)[:_HEADER_BYTES])
    else:
        picture, dropped = (
            (_MPEG4_PICTURE, ()) if bitstream.codec == "mpeg4" else (_MPEG2_FIRST_SLICE, _MPEG2_LATER_SLICES)
        )
        before, *units = bytes(packet).split(START)
        kept = (
            unit[:_HEADER_BYTES] if unit[0] == picture else unit for unit in units if unit and unit[0] not in dropped
        )
        data = START.join([before, *kept])
    if not 0 < len(data) < packet.size:
        return packet
    stub = packet_of(data)
    stub.pts, stub.dts = packet.pts, packet.dts
    return stub


def _first_slices(packet: av.Packet, bitstream: Bitstream) -> bytes:
    """The bit after a slice's type says whether it begins a picture."""
    slices, flag, parts = SLICES[bitstream.codec], 1 if bitstream.codec == "h264" else 2, []
    for kind, unit in bitstream.units(packet):
        if kind not in slices:
            parts.append(bitstream.framed(unit))
        elif unit[flag : flag + 1] >= b"\x80":
            parts.append(bitstream.framed(unit[:_HEADER_BYTES]))
    return b"".join(parts)


def unpacked(packets: Iterable[av.Packet], stream: av.VideoStream) -> Iterator[av.Packet]:
    """DivX packs a B-frame behind the frame before it, where a decoder finds it only after decoding that one."""
    unpacker = BitStreamFilterContext("mpeg4_unpack_bframes", stream)
    for packet in packets:
        yield from unpacker.filter(packet)
