"""Folders of frames, images that hold several, and rows that are images: PNG, JPEG, WebP, BMP and TIFF."""

from collate_core.sources.images.probing import probe, probe_rows
from collate_core.sources.images.reading import open_array, read_pictures

__all__ = ["open_array", "probe", "probe_rows", "read_pictures"]
