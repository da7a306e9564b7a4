"""The kernel that lays rendered pictures out for the video store's encoder."""

from typing import Any

import numpy as np

from collate_core.engines.kernels.vectors import copy_bytes, int64s, pointer_to

_uint8s, _int16s = pointer_to("uint8"), pointer_to("int16")


def halve_kernel() -> Any:
    """From pictures of Y, U and V, or of Y alone, to 4:2:0 of an even size.

    The table has their number, channels, height and width, and the address of `width + 4` int16s to work in.
    Chroma is filtered by (-1, 3, 3, -1) / 4 down and (-1, 2, 6, 2, -1) / 8 across. The interpolation that restores
    its size undoes these exactly, where an average would blur twice.
    """

    def halve(table: int, source: int, target: int) -> int:
        plan = int64s(table)
        height, width, line = plan[2], plan[3], _int16s(plan[4])
        rows, columns, last = (height + 1) >> 1, (width + 1) >> 1, height - 1
        for plane in range(plan[0] * plan[1]):
            if plane % plan[1] == 0:
                for y in range(2 * rows):
                    row = source + (y if y < last else last) * width
                    _uint8s(target)[2 * columns - 1] = _uint8s(row)[width - 1]
                    copy_bytes(target, row, width)
                    target += 2 * columns
            else:
                for y in range(0, height, 2):
                    a, b = _uint8s(source + (y - 1 if y else 0) * width), _uint8s(source + y * width)
                    c = _uint8s(source + (y + 1 if y < last else last) * width)
                    d = _uint8s(source + (y + 2 if y + 1 < last else last) * width)
                    for x in range(width):
                        line[x + 2] = 3 * (np.int64(b[x]) + np.int64(c[x])) - np.int64(a[x]) - np.int64(d[x])
                    line[0] = line[1] = line[2]
                    line[width + 2] = line[width + 3] = line[width + 1]
                    out = _uint8s(target)
                    for x in range(columns):
                        near, far = line[2 * x + 1] + line[2 * x + 3], line[2 * x] + line[2 * x + 4]
                        level = np.int16(6 * line[2 * x + 2] + 2 * near - far + 16) >> 5
                        out[x] = 0 if level < 0 else 255 if level > 255 else level
                    target += columns
            source += height * width
        return 0

    return halve
