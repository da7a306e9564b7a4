"""Folders of frames, and images that hold several: PNG, JPEG, WebP, BMP and TIFF."""

from collate_core.sources.images.probing import probe
from collate_core.sources.images.reading import open_array, read_pictures

__all__ = ["open_array", "probe", "read_pictures"]
