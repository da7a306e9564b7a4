"""Kernels that render stored pictures for the reader, decoding them first if they are packets."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from collate_core.engines.kernels import tables as t
from collate_core.engines.kernels.levels import add_levels, colour_levels, no_levels, store_levels, turn_levels
from collate_core.engines.kernels.vectors import call_at, copy_bytes, int64s, pointer_to

# The bytes at which AVPacket and AVFrame have these public fields.
_PACKET_DATA, _PACKET_SIZE = 24, 32
_FRAME_DATA, _FRAME_LINESIZE, _FRAME_WIDTH, _FRAME_HEIGHT = 0, 64, 104, 108
_ONES = 0xFFFFFFFF
_int32s = pointer_to("int32")


def play_kernel() -> Any:
    """Returns how many of the entries it did: fewer than `count` if the next one's packets are damaged."""

    def play(table: int, count: int, entries: int) -> int:
        plan = int64s(table)
        places, frame = int64s(plan[t.PLACES]), 0
        chain = decoded = 0  # the keyframe that the decoder last began at, and the frames that it has had since
        for number in range(count):
            entry = int64s(entries + 8 * t.ENTRY * number)
            view = int64s(entry[t.VIEW])
            if view[t.DECODER]:
                ffmpeg = int64s(view[t.DECODER])
                context, packet, frame = ffmpeg[t.CONTEXT], ffmpeg[t.PACKET], ffmpeg[t.FRAME]
                if entry[t.STORED] != chain or entry[t.DEPTH] + 1 < decoded:
                    chain, decoded = entry[t.STORED], 0
                while decoded <= entry[t.DEPTH]:
                    offsets = int64s(chain + 24 * decoded * entry[t.PHASES])
                    if not 0 <= offsets[0] < offsets[1] <= entry[t.PACKET_BYTES]:
                        return number
                    data, size = entry[t.PACKETS] + offsets[0], offsets[1] - offsets[0]
                    if ~call_at(ffmpeg[t.CRC], ffmpeg[t.CRC_TABLE], _ONES, data, size) & _ONES != offsets[2]:
                        return number
                    # FFmpeg copies a packet that owns no buffer, and pads the copy.
                    int64s(packet + _PACKET_DATA)[0], _int32s(packet + _PACKET_SIZE)[0] = data, np.int32(size)
                    failed = call_at(ffmpeg[t.SEND], context, packet, 0, 0)
                    if failed or call_at(ffmpeg[t.RECEIVE], context, frame, 0, 0):
                        return number
                    decoded += 1
                height, width = _int32s(frame + _FRAME_HEIGHT)[0], _int32s(frame + _FRAME_WIDTH)[0]
                if height != view[t.STORED_ROWS] or width != view[t.ROW_BYTES]:
                    return number
            for plane in range(view[t.PLANE_COUNT]):
                if view[t.DECODER]:
                    places[2 * plane] = int64s(frame + _FRAME_DATA)[plane]
                    places[2 * plane + 1] = _int32s(frame + _FRAME_LINESIZE)[plane]
                else:
                    pitch = places[2 * plane + 1] = view[t.ROW_BYTES]
                    places[2 * plane] = entry[t.STORED] + plane * view[t.STORED_ROWS] * pitch + view[t.CORNER]
            call_at(plan[t.RENDER], view[t.RENDERING], plan[t.PLACES], entry[t.OUT], 0)
        return count

    return play


@register_jitable(error_model="numpy", forceinline=True)
def _blend(source: int, pitch: int, weights: Any, count: int, target: int) -> None:
    """One line of `pitch` bytes, a multiple of 96, from so many lines."""
    for block in range(pitch // 96):
        a = b = c = no_levels()
        for tap in range(count):
            at, weight = source + tap * pitch + block * 96, weights[2 + tap]
            a, b, c = add_levels(a, at, weight), add_levels(b, at + 32, weight), add_levels(c, at + 64, weight)
        store_levels(target + block * 96, a)
        store_levels(target + block * 96 + 32, b)
        store_levels(target + block * 96 + 64, c)


def scale_kernel() -> Any:
    """A decoded picture's part, in RGB at another size.

    Unlike `render`, it clips colours before it blends them. Compression leaves some outside RGB's range, and they
    would set a crop apart from the same part of the whole picture. Columns are blended as lines, between two turns.
    """

    def scale(table: int, planes: int, picture: int) -> int:
        plan, places = int64s(table), int64s(planes)
        height, width, columns, left = plan[t.OUT_ROWS], plan[t.OUT_COLUMNS], plan[t.COLUMN_COUNT], plan[t.FIRST_COLUMN]
        pitch, padded, last_chroma = 3 * columns, -(-width // 16) * 16, plan[t.CODED_ROWS] // 2 - 1
        # Each of these has the three colours side by side.
        blended = plan[t.SCRATCH]
        turned = blended + t.STRIP * pitch
        scaled = turned + t.STRIP * pitch
        upright = scaled + t.STRIP * 3 * padded
        coloured = upright + t.STRIP * 3 * padded
        for top in range(0, height, t.STRIP):
            rows = t.STRIP if height - top > t.STRIP else height - top
            first = done = np.int64(_int32s(plan[t.DOWN] + 4 * top * plan[t.DOWN_PITCH])[0])
            for row in range(rows):
                weights = _int32s(plan[t.DOWN] + 4 * (top + row) * plan[t.DOWN_PITCH])
                while done < weights[0] + weights[1]:
                    y, line = plan[t.FIRST_ROW] + done, coloured + (done - first) * pitch
                    near, far = y // 2, y // 2 + y % 2 * 2 - 1
                    far = 0 if far < 0 else last_chroma if far > last_chroma else far
                    luma, done = places[0] + y * places[1] + left, done + 1
                    if plan[t.COLOURS] == 1:
                        copy_bytes(line, luma, columns)
                        continue
                    u, v = places[2] + left // 2, places[4] + left // 2
                    us, vs = (u + near * places[3], u + far * places[3]), (v + near * places[5], v + far * places[5])
                    last = (plan[t.CODED_COLUMNS] - left) // 2 - 1
                    for x in range(0, columns >> 1, 16):
                        at = 2 * x
                        colour_levels(
                            luma + at, us[0] + x, us[1] + x, vs[0] + x, vs[1] + x, last - x, line + at, columns
                        )
                _blend(coloured + (weights[0] - first) * pitch, pitch, weights, weights[1], blended + row * pitch)
            for colour in range(plan[t.COLOURS]):
                for x in range(0, columns, 16):
                    turn_levels(
                        blended + colour * columns + x, pitch, 16 * pitch, turned + x * 96 + colour * 32, 96, 16
                    )
            for x in range(width):
                weights = _int32s(plan[t.ACROSS] + 4 * x * plan[t.ACROSS_PITCH])
                _blend(
                    turned + (plan[t.MARGIN] + weights[0]) * 96, 96, weights, plan[t.ACROSS_PITCH] - 2, scaled + x * 96
                )
            for colour in range(plan[t.COLOURS]):
                for x in range(0, padded, 16):
                    turn_levels(scaled + x * 96 + colour * 32, 96, 16, upright + x, padded, 16 * padded)
                for row in range(rows):
                    copy_bytes(picture + (colour * height + top + row) * width, upright + row * padded, width)
        return 0

    return scale
