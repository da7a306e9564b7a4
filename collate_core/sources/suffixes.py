"""What a file's name says about its format, and about the array meant in it."""

import os
import re
from contextlib import suppress

from collate_core.spec.sequences import Format

_SUFFIXES: dict[Format, str] = {
    "video": "mp4 m4v mov qt mkv webm avi ts mts m2ts gif mpg mpeg m2v vob flv wmv 3gp ogv mxf y4m ivf obu "
    "h264 264 h265 265 hevc mjpeg mjpg",
    "images": "png jpg jpeg webp bmp tif tiff",
    "npy": "npy",
    "npz": "npz",
    "safetensors": "safetensors",
    "pt": "pt pth",
    "hdf5": "h5 hdf5 hdf he5 nc4",
    "netcdf3": "nc cdf",  # or NetCDF 4, which only its first bytes tell
    "zarr": "zarr",
    "matlab": "mat",
    "table": "csv tsv",
    "parquet": "parquet pq",
}
COMPRESSIONS = {"gz": "gzip", "bz2": "bz2", "xz": "lzma"}  # of a text table, each with the module that opens it
EPISODE_ENDS = "meta/episode_ends"  # the array that makes a Zarr store a replay buffer
DATASET_INFO = "meta/info.json"
FORMATS = {suffix: format for format, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}


def split_key(name: str) -> tuple[str, str | None]:
    """`FILE::KEY` as an absolute path and a key. A name that exists is a path, whatever it holds."""
    path, _, key = name.partition("::")
    if not key or os.path.lexists(name):
        path, key = name, ""
    if path.startswith("~") and not os.path.lexists(path):
        path = os.path.expanduser(path)
    return os.path.abspath(path), key or None


def is_dataset(folder: str) -> bool:
    """Whether it is LeRobot's."""
    return os.path.lexists(os.path.join(folder, DATASET_INFO))


def format_of(name: str) -> Format | None:
    stem, dot, suffix = name.rpartition(".")
    if dot and suffix.lower() in COMPRESSIONS:
        return "table" if format_of(stem) == "table" else None
    return FORMATS.get(suffix.lower()) if dot else None


def format_when_named(path: str) -> Format:
    """For a file that the user names. A search passes over `.txt`, which is mostly notes and captions."""
    if format := format_of(path):
        return format
    head = b""
    if os.path.isfile(path):  # a pipe would block
        with suppress(OSError), open(path, "rb") as file:
            head = file.read(512)
    if head.startswith((b"CDF\1", b"CDF\2", b"CDF\5", b"\x89HDF")):  # WRF's files have no suffix
        return "hdf5"
    # The `.dat` of a video CD is no text.
    text = re.search(r"(?i)\.(txt|data?)(\.(gz|bz2|xz))?$", path) and not (path[-3:].lower() == "dat" and b"\0" in head)
    return "table" if text else "video"


def without_suffix(name: str) -> str:
    """`a.mp4` is `a`, but `take.2` stays as it is."""
    if not format_of(name):
        return name
    stem, _, suffix = name.rpartition(".")
    return without_suffix(stem) if suffix.lower() in COMPRESSIONS else stem
