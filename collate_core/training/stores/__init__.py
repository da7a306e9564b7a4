"""The stores' readers, which gather the same fields with the same values. `jobs/writing/stores` writes them."""

from collate_core.training.stores.frames import FramesReader
from collate_core.training.stores.windows import WindowsReader

READERS: dict[str, type[WindowsReader | FramesReader]] = {
    "windows": WindowsReader,
    "frames": FramesReader,
    "video": FramesReader,
}
