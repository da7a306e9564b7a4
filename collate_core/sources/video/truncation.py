"""Signs that a file was cut short, or has lost a stretch. FFmpeg mostly just stops early, or reads on."""

import os
import re
from contextlib import closing
from typing import BinaryIO

import av
import av.logging
import numpy as np

from collate_core.sources.video.container import Logs, Video, damaged, open_container
from collate_core.sources.video.stamps import UNKNOWN, usual_gap
from collate_core.system import pulse

_TS_PACKET_SIZES = (188, 192, 204)
_TAIL_BYTES = 4096  # more than a muxer pads with
_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_SEGMENT = b"\x18\x53\x80\x67"
_PLACE = re.compile(r" at (?:pos\.? )?(?:\d+ \()?(0x[0-9a-f]+)")


def _mov_size(file: BinaryIO) -> int:
    """Where the last box of media ends. Other boxes are left out, since some cameras append bytes of their own."""
    place = end = 0
    while len(header := os.pread(file.fileno(), 16, place)) >= 8:
        size = int.from_bytes(header[:4])
        size = int.from_bytes(header[8:]) if size == 1 else size
        if not 8 <= size < 2**62:
            break
        place += size
        if header[4:8] in (b"mdat", b"moof"):
            end = place
        pulse.beat()
    return end


def _avi_size(file: BinaryIO) -> int:
    end = 0
    while (header := os.pread(file.fileno(), 8, end + end % 2)).startswith(b"RIFF"):
        size = int.from_bytes(header[4:], "little")
        if size in (0, 0xFFFFFFFF):  # written to a pipe
            break
        end += end % 2 + 8 + size
    return end


def _matroska_size(file: BinaryIO) -> int:
    before, _, after = file.read(256).partition(_SEGMENT)
    if not after:
        return 0
    # The leading zeros give the number's length; all ones means that a live recording did not know its size.
    length = 9 - after[0].bit_length()
    ones = (1 << 7 * length) - 1
    size = int.from_bytes(after[:length]) & ones
    return 0 if size == ones else len(before) + len(_SEGMENT) + length + size


def _asf_size(file: BinaryIO) -> int:
    properties = file.read(1 << 16).partition(_FILE_PROPERTIES)[2]
    is_live = int.from_bytes(properties[72:73]) & 1
    return 0 if is_live else int.from_bytes(properties[24:32], "little")


def _ogg_size(file: BinaryIO) -> int:
    end = 0
    # A page has a header of 27 bytes, whose last counts the lengths that follow it.
    while len(page := os.pread(file.fileno(), 27 + 255, end)) >= 27 and page.startswith(b"OggS"):
        end += 27 + page[26] + sum(page[27 : 27 + page[26]])
        pulse.beat()
    return end


def _tail(video: Video) -> bytes:
    with open(video.location.path, "rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - _TAIL_BYTES))
        return file.read()


_DECLARED_SIZE = {"mov": _mov_size, "avi": _avi_size, "matroska": _matroska_size, "asf": _asf_size, "ogg": _ogg_size}


def check_size(video: Video) -> None:
    with open(video.location.path, "rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        declared = _DECLARED_SIZE[video.format](file) if video.format in _DECLARED_SIZE else 0
    if declared > size:
        raise damaged(video.location, f"it is cut short, with {size:,} of its {declared:,} bytes")
    if video.format == "mpegts" and all(size % packet for packet in _TS_PACKET_SIZES):
        raise damaged(video.location, "it is cut short in the middle of a packet")
    # A GIF's last frame ends with a zero; the semicolon that should follow may be missing, or followed by a comment.
    if video.format == "gif" and not (tail := _tail(video)).endswith(b"\0") and b"\0;" not in tail[-256:]:
        raise damaged(video.location, "it is cut short in the middle of a frame")


def check_stretches(video: Video, logs: Logs, times: np.ndarray, last: av.Packet) -> None:
    """Where Matroska's demuxer meets nonsense, it goes on at the next cluster, and says so only in FFmpeg's log.

    Nonsense after the last packet, or between recordings that were joined, costs no frame.
    """
    places = [int(found[1], 16) for _, _, message in logs if (found := _PLACE.search(message))]
    if places and min(places) < (last.pos or 0):
        ordered = np.sort(times[times != UNKNOWN])
        if (np.diff(ordered) > 1.5 * usual_gap(ordered)).any():
            raise damaged(video.location, f"it is unreadable from byte {min(places):,}, and frames are lost there")
    if video.format == "yuv4mpegpipe" and (last.pos or 0) + last.size + len("FRAME") < video.location.size:
        raise damaged(video.location, "it is cut short in the middle of a frame")


def check_count(video: Video, packets: int) -> None:
    index = video.stream.index_entries
    if video.format in ("mov", "avi") and packets < len(index):
        listed = sum(entry.size > 0 for entry in index)
        if packets < listed:
            raise damaged(video.location, f"only {packets:,} of the {listed:,} frames in its index can be read")
    # An AVI's index is at its end. Its header also counts dropped frames, so a shortfall alone proves nothing.
    if video.format == "avi" and packets < video.stream.frames and not any(_tail(video)):
        raise damaged(video.location, f"it is blank after {packets:,} of its {video.stream.frames:,} frames")


def check_duration(video: Video, end: float) -> None:
    """`end` is the video's, in seconds. Durations are loose, so this only finds a large loss."""
    if video.format not in ("matroska", "flv", "mxf") or not video.container.duration:
        return
    declared = video.container.duration / av.time_base
    least = declared - max(1.0, declared / 10)
    if end < least:
        # The duration is the longest stream's, which may be the sound.
        with closing(open_container(video.location, video.format)) as container:
            for packet in container.demux():
                pulse.beat()
                if packet.pts is not None:
                    end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
    if end < least:
        raise damaged(video.location, f"it ends after {end:.2f} of its {declared:.2f} seconds")
