"""JPEG. FFmpeg decodes ordinary files to YCbCr planes, which the engines resize before they convert colour."""

import struct
from typing import BinaryIO

import numpy as np

from collate_core.sources.images.files import Image
from collate_core.sources.images.frames import Header, exif_turn

_HUFFMAN_TABLES, _SCAN, _EXIF, _ADOBE, _METADATA = 0xC4, 0xDA, 0xE1, 0xEE, 0xE0
_FRAMES = set(range(0xC0, 0xD0)) - {_HUFFMAN_TABLES, 0xC8, 0xCC}
_SEQUENTIAL = (0xC0, 0xC1)
_END = b"\xff\xd9"
# Each component's sampling factors, for grey, 4:4:4, 4:2:2 and 4:2:0.
_USUAL_SAMPLINGS = {bytes.fromhex(text) for text in ("11", "22", "111111", "121212", "211111", "221212", "221111")}


def _next_marker(file: BinaryIO) -> int:
    """Encoders leave padding, and now and then stray bytes, between segments."""
    pair = file.read(2)
    while len(pair) == 2 and (pair[0] != 0xFF or pair[1] in (0, 0xFF)):
        pair = pair[1:] + file.read(1)
    if len(pair) < 2:
        raise ValueError("it is cut short")
    return pair[1]


class Jpeg(Image):
    """Pillow takes as long to read a header as FFmpeg takes for a tenth of a small frame, so it is read here.

    What phones append, such as a gain map, is no frame.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._tables = file, [file.read(2)]
        frame, exif, markers, ycbcr = b"", None, set(), True
        while _SCAN not in markers:
            marker, length = _next_marker(file), file.read(2)
            body = file.read(max(int.from_bytes(length) - 2, 0))
            markers.add(marker)
            if marker in _FRAMES:
                frame = body
            elif marker == _EXIF and body.startswith(b"Exif\0"):
                exif = exif or body
            elif marker == _ADOBE and body.startswith(b"Adobe"):
                ycbcr = body[11:12] == b"\1"
            # FFmpeg acts on some comments, and would carry what they say over to the next file.
            if marker < _METADATA:
                self._tables += [bytes((0xFF, marker)), length, body]
        bits, height, width, components = struct.unpack_from(">BHHB", frame)
        if bits != 8:
            raise ValueError(f"it has {bits} bits a sample, and only 8-bit JPEG is read")
        self._header = Header(height, width, 1 if components == 1 else 3, components, "uint8", exif_turn(exif))
        self.ordinary = (
            ycbcr
            and frame[6::3] in (b"\1", b"\1\2\3", b"\0\1\2")
            and frame[7::3] in _USUAL_SAMPLINGS
            and _HUFFMAN_TABLES in markers
            and not markers.isdisjoint(_SEQUENTIAL)
        )

    def pixels(self, frame: int, stored: bool) -> np.ndarray:
        from collate_core.sources.images.formats import pillow

        return pillow.open_image(self._file).pixels(frame, stored)

    def without_metadata(self) -> bytes:
        scans = self._file.read()
        end = scans.rfind(_END)
        if end < 0:
            raise ValueError("it is cut short")
        return b"".join([*self._tables, memoryview(scans)[: end + len(_END)]])


open_image = Jpeg
