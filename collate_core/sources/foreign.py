"""Kinds of file that are not read. A healthy one is named as what it is, and never as damaged."""

import os

from collate_core.spec.errors import DataError
from collate_core.spec.sequences import Location, shown

LFS_MARK, LFS_HINT = b"version https://git-lfs", "fetch it with git lfs pull"
_TO_NETCDF = "convert it to NetCDF 4, for example with "
_TO_NUMPY = "save its values with numpy.save"
# Each kind's first bytes where they tell it, its suffixes, and the way out.
_KINDS: dict[str, tuple[tuple[bytes, ...], str, str]] = {
    "a GRIB file": ((b"GRIB",), "grib grib1 grib2 grb grb2", _TO_NETCDF + "cdo -f nc4 copy"),
    "an HDF4 file": ((b"\x0e\x03\x13\x01",), "h4 hdf4 he4", _TO_NETCDF + "h4toh5"),
    "an Excel or other spreadsheet": ((), "xls xlsx xlsm xlsb ods", "save the sheet as CSV"),
    "a Nikon ND2 file": ((b"\xda\xce\xbe\x0a",), "nd2", _TO_NUMPY),
    "a Zeiss CZI file": ((b"ZISRAWFILE",), "czi", _TO_NUMPY),
    "a FITS file": ((b"SIMPLE  =",), "fits", _TO_NUMPY),
    "a DICOM file": ((), "dcm dicom", _TO_NUMPY),
    "a NIfTI file": ((), "nii", _TO_NUMPY),
    "an EDF recording": ((), "edf bdf", _TO_NUMPY),
    "an OpenEXR image": ((b"v/1\x01",), "exr", "save it as TIFF"),
    "an Arrow or Feather file": ((b"ARROW1",), "arrow feather", "save it as Parquet"),
    "a ROS recording": ((b"#ROSBAG", b"\x89MCAP"), "bag mcap", "export it to HDF5, or to a LeRobot dataset"),
    "a TFRecord file": ((), "tfrecord tfrecords", _TO_NUMPY),
    "an SQLite database": ((b"SQLite format 3",), "", "export the table as CSV or Parquet"),
    "a pickle": ((), "pkl pickle", _TO_NUMPY),
    "a JSON file": ((), "json jsonl", "if it lists files, give it to --list; save a table as CSV"),
}


def foreign_kind(location: Location) -> DataError | None:
    if not os.path.isfile(location.path):
        return None
    with open(location.path, "rb") as file:
        start = file.read(len(LFS_MARK))
    if start == LFS_MARK:
        return DataError(f"{shown(location.path)} is a Git LFS pointer, not the file itself", LFS_HINT)
    suffix = location.path.rpartition(".")[2].lower()
    for kind, (marks, suffixes, hint) in _KINDS.items():
        if start.startswith(marks) or suffix in suffixes.split():
            return DataError(f"{location} is {kind}, which collate-tool does not read", hint)
    return None
