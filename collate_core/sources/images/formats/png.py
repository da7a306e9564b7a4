"""PNG. Plain files are inflated by zlib-ng and unfiltered by a vector kernel, about twice as fast as libpng."""

import struct
from typing import BinaryIO

import numpy as np
from zlib_ng import zlib_ng

from collate_core.sources.images.files import Image
from collate_core.sources.images.frames import Header, exif_turn, over_black

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_CHUNK = struct.Struct(">I4s")  # the length of its body, and its name; the body and a CRC follow
_SAMPLES = {0: 1, 2: 3, 4: 2, 6: 4}  # in a pixel, by colour type


def _chunks_before_pixels(file: BinaryIO) -> dict[bytes, bytes]:
    """Leaves the file at its first chunk of pixels."""
    if file.read(len(_SIGNATURE)) != _SIGNATURE:
        raise ValueError("it starts like none of them")
    chunks: dict[bytes, bytes] = {}
    while len(head := file.read(_CHUNK.size)) == _CHUNK.size:
        length, name = _CHUNK.unpack(head)
        if name == b"IDAT":
            file.seek(-_CHUNK.size, 1)
            return chunks
        if name in (b"IHDR", b"eXIf"):
            chunks[name] = file.read(length)
            if zlib_ng.crc32(name + chunks[name]).to_bytes(4) != file.read(4):
                raise ValueError("its header fails its checksum")
        else:
            chunks[name] = b""
            file.seek(length + 4, 1)
    raise ValueError("it is cut short")


def _compressed_pixels(rest: bytes) -> bytes:
    view, place, pieces = memoryview(rest), 0, []
    while rest[place + 4 : place + 8] == b"IDAT":
        end = place + _CHUNK.size + _CHUNK.unpack_from(rest, place)[0]
        if end + 4 > len(rest):
            raise ValueError("it is cut short")
        if zlib_ng.crc32(view[place + 4 : end]).to_bytes(4) != rest[end : end + 4]:
            raise ValueError("its pixels fail their checksum")
        pieces.append(view[place + _CHUNK.size : end])
        place = end + 4
    return b"".join(pieces)


class Png(Image):
    """One frame with 8 or 16 bits a sample, and no palette."""

    def __init__(self, file: BinaryIO, header: Header, plain: bool) -> None:
        self._file, self._header, self._plain = file, header, plain
        self._start = file.tell()

    def pixels(self, frame: int, stored: bool) -> np.ndarray:
        pixels = self._unfiltered() if self._plain else self._from_ffmpeg()
        if stored:
            return pixels[..., : self._header.bands]  # FFmpeg makes alpha of a transparent colour
        return over_black(pixels) if pixels.shape[2] > self._header.channels else pixels

    def _unfiltered(self) -> np.ndarray:
        from collate_core.sources.images.formats.png_filters import unfilter

        height, width, _, bands, dtype, *_ = self._header
        stored = np.dtype(dtype).newbyteorder(">")
        pixel_bytes = bands * stored.itemsize
        size = height * (1 + width * pixel_bytes)
        self._file.seek(self._start)
        lines = zlib_ng.decompressobj().decompress(_compressed_pixels(self._file.read()), size)
        if len(lines) < size:
            raise ValueError("it is cut short")
        rows = unfilter(lines, height, width * pixel_bytes, pixel_bytes)
        return rows.view(stored).reshape(height, width, bands).astype(dtype, copy=False)

    def _from_ffmpeg(self) -> np.ndarray:
        from collate_core.sources.images.formats.ffmpeg import Decoder

        self._file.seek(0)
        return Decoder("png").deep_pixels(self._file.read())


def open_image(file: BinaryIO) -> Image:
    chunks = _chunks_before_pixels(file)
    width, height, bits, colour, _, _, interlaced = struct.unpack(">IIBBBBB", chunks[b"IHDR"])
    animated, keyed = b"acTL" in chunks, b"tRNS" in chunks
    plain = bits in (8, 16) and colour in _SAMPLES and not (interlaced or keyed or animated)
    if bits == 16 and animated and colour:
        raise ValueError("it is an animation in 16-bit colour, which is not read; save its frames one by one")
    if not plain and (bits != 16 or animated):
        from collate_core.sources.images.formats import pillow

        return pillow.open_image(file)
    samples = _SAMPLES[colour]
    alpha, turn = keyed or samples in (2, 4), exif_turn(chunks.get(b"eXIf"))
    return Png(file, Header(height, width, 1 if samples < 3 else 3, samples, f"uint{bits}", turn, alpha), plain)
