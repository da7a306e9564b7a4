"""CRC-32 of whole files, put together from pieces that are written in any order.

The CRC is linear: a file's is the XOR of each piece's own, carried past the bytes that follow the piece. So no shard is
read back to be hashed, and the result is the one that zlib gives for the file.
"""

from typing import Any

from zlib_ng.zlib_ng import crc32, crc32_combine


def share_of(piece: Any, bytes_after: int) -> int:
    return crc32_combine(crc32(piece), 0, bytes_after)


def spelled(crc: int) -> str:
    return f"crc32:{crc:08x}"


def checksum_of(data: Any) -> str:
    return spelled(crc32(data))
