"""FFmpeg's image decoders: the fastest for JPEG, and able to keep the 16-bit colour that Pillow cuts to 8 bits."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import av
import numpy as np

from collate_core.decoding.frames import Display, packet_of, picture_of
from collate_core.decoding.pixels import Turn
from collate_core.spec.pictures import Form, Picture


@lru_cache(maxsize=256)
def _unstretched(form: Form) -> Form:
    return replace(form, stretched=False)


class Decoder:
    def __init__(self, codec: str) -> None:
        self._context: Any = av.CodecContext.create(codec, "r")
        self._context.thread_count = 1
        self._context.options = {"err_detect": "crccheck+explode"}

    def _frame(self, data: bytes) -> av.VideoFrame:
        try:
            (frame,) = self._context.decode(packet_of(data))
        except av.FFmpegError as problem:
            if isinstance(problem, MemoryError):
                raise
            # Some of FFmpeg's errors are OSErrors, which would be taken for the machine's.
            raise ValueError("its pixels cannot be decoded") from None
        return frame

    def picture(self, data: bytes, turn: Turn) -> Picture:
        form, planes = picture_of(self._frame(data), Display(turn))
        return Picture(_unstretched(form), planes)

    def deep_pixels(self, data: bytes) -> np.ndarray:
        """(height, width, channels) of a 16-bit PNG, with its alpha."""
        frame = self._frame(data)
        count = len(frame.format.components)
        rows = np.frombuffer(frame.planes[0], ">u2").reshape(frame.height, -1)  # type: ignore[call-overload]
        return rows[:, : frame.width * count].reshape(frame.height, frame.width, count).astype(np.uint16)
