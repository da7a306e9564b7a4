"""Whole reads and writes at an offset. The system may move fewer bytes than one call asks for."""

import os

import numpy as np


def write_exactly(descriptor: int, data: np.ndarray, offset: int) -> None:
    while (written := os.pwrite(descriptor, data.data, offset)) < len(data):
        data, offset = data[written:], offset + written


def read_all(descriptor: int, out: np.ndarray, offset: int) -> bool:
    """False if the file ends first."""
    while 0 < (count := os.preadv(descriptor, [out.data], offset)) < len(out):
        out, offset = out[count:], offset + count
    return count == len(out)
