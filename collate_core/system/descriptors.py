"""Whole reads and writes at an offset. The system may move fewer bytes than one call asks for."""

import errno
import os

import numpy as np


def as_bytes(array: np.ndarray) -> np.ndarray:
    """A view, if the array is C-contiguous."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def write_exactly(descriptor: int, data: np.ndarray, offset: int) -> None:
    while (written := os.pwrite(descriptor, data.data, offset)) < len(data):
        data, offset = data[written:], offset + written


def read_all(descriptor: int, out: np.ndarray, offset: int) -> bool:
    """False if the file ends first."""
    while 0 < (count := os.preadv(descriptor, [out.data], offset)) < len(out):
        out, offset = out[count:], offset + count
    return count == len(out)


def read_exactly(descriptor: int, out: np.ndarray, offset: int) -> None:
    if not read_all(descriptor, out, offset):
        raise OSError(errno.EIO, "the file ends too early")


def grow(descriptor: int, offset: int, size: int) -> None:
    """Take the space now: a full disk is an error here, but a crash once the file is mapped."""
    os.ftruncate(descriptor, offset + size)
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(descriptor, offset, size)
