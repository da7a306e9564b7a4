"""A picture as its decoder left it, and the framing that users ask for."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from collate_core.spec.errors import DataError


def sample_dtype(depth: int) -> str:
    return "uint16" if depth > 8 else "uint8"


@dataclass(frozen=True, eq=False)
class Form:
    """What a picture's planes mean. Engines cache their work by identity, so make each form once and reuse it."""

    height: int  # of the first plane, as stored
    width: int
    model: Literal["yuv", "rgb", "gray", "bands"]  # bands: any other number of channels, kept as they are
    components: tuple[int, ...]  # interleaved in each plane: (1, 1, 1) planar, (1, 2) NV12, (3,) packed RGB
    depth: int = 8  # above 8, samples are native uint16
    padding_bits: int = 0  # unused low bits: 6 in P010
    subsampling: tuple[int, int] = (1, 1)  # (down, across) of the planes after the first; their sizes round up
    cosited: tuple[bool, bool] = (False, False)  # (down, across): chroma sits on the first luma sample, not between
    stretched: bool = True  # an odd size's chroma is stretched over the picture, as FFmpeg does; JPEG's overhangs it
    full_range: bool = True
    matrix: int = 6  # ITU-T H.273 code; untagged means BT.601
    transfer: Literal["sdr", "pq", "hlg"] = "sdr"
    primaries: int = 1  # ITU-T H.273 code; read only for tone mapping
    # To show it upright: reverse the stored rows, reverse the stored columns, then swap the two axes.
    flip_rows: bool = False
    flip_columns: bool = False
    transpose: bool = False
    aspect: Fraction = Fraction(1)  # a stored pixel's width over its height
    margins: tuple[int, int, int, int] = (0, 0, 0, 0)  # stored pixels that are not shown: top, bottom, left, right

    @property
    def shown(self) -> tuple[range, range]:
        """The stored rows and columns inside the margins."""
        top, bottom, left, right = self.margins
        return range(top, self.height - bottom), range(left, self.width - right)

    @property
    def upright(self) -> tuple[int, int, Fraction]:
        """Height, width and pixel aspect once the picture is turned."""
        height, width = map(len, self.shown)
        return (width, height, 1 / self.aspect) if self.transpose else (height, width, self.aspect)


class DevicePlane(NamedTuple):
    address: int
    pitch: int  # in bytes
    owner: object  # the memory is valid while this is held


class Picture(NamedTuple):
    """Each plane is a 2-D array of (rows, columns x components), with contiguous rows at any pitch.

    Planes are NumPy arrays, or DevicePlanes if a GPU decoded them. They stay valid while the picture is held.
    """

    form: Form
    planes: tuple[Any, ...]

    @property
    def on_device(self) -> bool:
        return type(self.planes[0]) is DevicePlane


class Resize(Struct, frozen=True, omit_defaults=True):
    mode: Literal["short", "exact", "cover"]
    height: int
    width: int
    others: tuple[tuple[int, int], ...] = ()  # more sizes to cover, of which each sequence gets one

    @property
    def sizes(self) -> list[tuple[int, int]]:
        return [(self.height, self.width), *self.others]


class Framing(Struct, frozen=True, omit_defaults=True):
    """How every picture of a stream becomes an upright integer array of (channels, height, width)."""

    channels: int
    bits: int
    resize: Resize | None = None
    crop: tuple[int, int] | None = None
    tonemap: bool = True
    yuv: bool = False  # on the way to an encoder, three channels are full-range BT.601 and not RGB

    @property
    def cuts(self) -> bool:
        """Whether part of a picture may be left out."""
        return bool(self.crop or (self.resize and self.resize.mode == "cover"))

    def chosen(self, height: int, width: int, aspect: Fraction) -> "Framing":
        """With the one size to cover whose aspect is nearest this picture's, in log space. The first wins a tie."""
        if not (self.resize and self.resize.others):
            return self
        ratios = {size: Fraction(*size) * width * aspect / height for size in self.resize.sizes}
        return replace(self, resize=Resize("cover", *min(ratios, key=lambda size: max(ratios[size], 1 / ratios[size]))))

    def resized(self, height: int, width: int, aspect: Fraction) -> tuple[int, int]:
        if self.resize is None:
            return height, width
        high, wide = self.resize.height, self.resize.width
        if self.resize.mode == "exact":
            return high, wide
        scale = max(Fraction(high, height), wide / (width * aspect))
        return int(height * scale), int(width * aspect * scale)

    def box(self, height: int, width: int, aspect: Fraction, subject: str) -> tuple[int, int, int, int]:
        """Top, left, height and width of what is kept of the resized picture."""
        size, top, left = self.resized(height, width, aspect), 0, 0
        cover = (self.resize.height, self.resize.width) if self.resize and self.resize.mode == "cover" else None
        for crop in filter(None, (cover, self.crop)):
            if crop[0] > size[0] or crop[1] > size[1]:
                raise DataError(
                    f"{subject} is {size[0]}x{size[1]}, smaller than --crop {crop[0]}x{crop[1]}",
                    f"crop less, or scale it first with --resize cover:{crop[0]}x{crop[1]}",
                )
            top, left, size = top + round((size[0] - crop[0]) / 2), left + round((size[1] - crop[1]) / 2), crop
        return top, left, *size
