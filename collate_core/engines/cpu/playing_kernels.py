"""The kernel that renders stored pictures for the reader, decoding them first if they are packets."""

from typing import Any

import numpy as np

from collate_core.engines.kernels import tables as t
from collate_core.engines.kernels.vectors import call_at, int64s, pointer_to

# The bytes at which AVPacket and AVFrame have these public fields.
_PACKET_DATA, _PACKET_SIZE = 24, 32
_FRAME_DATA, _FRAME_LINESIZE, _FRAME_WIDTH, _FRAME_HEIGHT = 0, 64, 104, 108
_ONES = 0xFFFFFFFF


def play_kernel() -> Any:
    """Returns how many of the entries it did: fewer than `count` if the next one's packets are damaged."""
    int32s = pointer_to("int32")

    def play(table: int, count: int, entries: int) -> int:
        plan = int64s(table)
        places, context, packet, frame = int64s(plan[t.PLACES]), plan[t.CONTEXT], plan[t.PACKET], plan[t.FRAME]
        chain = decoded = 0  # the keyframe that the decoder last began at, and the frames that it has had since
        for number in range(count):
            entry = int64s(entries + 8 * t.ENTRY * number)
            view = int64s(entry[t.VIEW])
            if context:
                if entry[t.STORED] != chain or entry[t.DEPTH] + 1 < decoded:
                    chain, decoded = entry[t.STORED], 0
                while decoded <= entry[t.DEPTH]:
                    offsets = int64s(chain + 24 * decoded * entry[t.PHASES])
                    if not 0 <= offsets[0] < offsets[1] <= entry[t.PACKET_BYTES]:
                        return number
                    data, size = entry[t.PACKETS] + offsets[0], offsets[1] - offsets[0]
                    if ~call_at(plan[t.CRC], plan[t.CRC_TABLE], _ONES, data, size) & _ONES != offsets[2]:
                        return number
                    # FFmpeg copies a packet that owns no buffer, and pads the copy.
                    int64s(packet + _PACKET_DATA)[0], int32s(packet + _PACKET_SIZE)[0] = data, np.int32(size)
                    if call_at(plan[t.SEND], context, packet, 0, 0) or call_at(plan[t.RECEIVE], context, frame, 0, 0):
                        return number
                    decoded += 1
                height, width = int32s(frame + _FRAME_HEIGHT)[0], int32s(frame + _FRAME_WIDTH)[0]
                if height != view[t.STORED_ROWS] or width != view[t.ROW_BYTES]:
                    return number
            for plane in range(int64s(view[t.RENDERING])[t.PLANES]):
                if context:
                    origin, pitch = int64s(frame + _FRAME_DATA)[plane], np.int64(int32s(frame + _FRAME_LINESIZE)[plane])
                else:
                    pitch = view[t.ROW_BYTES]
                    origin = entry[t.STORED] + plane * view[t.STORED_ROWS] * pitch
                places[2 * plane] = origin + view[t.CORNERS + 2 * plane] * pitch + view[t.CORNERS + 2 * plane + 1]
                places[2 * plane + 1] = pitch
            call_at(plan[t.RENDER], view[t.RENDERING], plan[t.PLACES], entry[t.OUT], 0)
        return count

    return play
