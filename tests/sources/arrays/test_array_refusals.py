"""Array files that are damaged, unsafe or not numbers."""

import json
import os
import shutil
import sys
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
import zarr
from scipy.io import savemat

from array_files import (
    WRITERS,
    counting,
    probe,
    read,
    steps_of,
    write_hdf5,
    write_zarr,
)
from array_files import small_slabs as small_slabs
from collate_core import pack
from collate_core.sources.arrays import array_keys
from collate_core.sources.discovery.locations import locate
from collate_core.spec.errors import CollateError, DataError


def test_hdf5_never_reads_another_file():
    write_hdf5("other.h5", {"group/v": counting(4)})
    counting(4).tofile("raw.bin")
    virtual = h5py.VirtualLayout((4,), "f4")
    virtual[:] = h5py.VirtualSource("other.h5", "group/v", (4,))
    with h5py.File("a.h5", "w", userblock_size=512) as file:
        file["link"], file["folder"] = (h5py.ExternalLink("other.h5", key) for key in ("group/v", "group"))
        file["soft"], file["alias"], file["loop"] = map(h5py.SoftLink, ("/folder/v", "own", "loop"))
        file["own"] = counting(4)
        file.create_dataset("storage", (4,), "f4", external=[("raw.bin", 0, 16)])
        file.create_virtual_dataset("virtual", virtual)
    for key in ("link", "folder/v", "soft", "storage", "virtual"):
        with pytest.raises(DataError, match=f"a.h5::{key} keeps its values in another file"):
            probe("a.h5", key=key)
    assert "loop" not in array_keys(locate("a.h5"))
    assert read("a.h5", key="alias").tolist() == [0, 1, 2, 3]


def test_a_file_that_was_read_can_be_rewritten_and_read_again():
    for length in (4, 4000):
        write_hdf5("a.h5", {"v": counting(length)}, compression="gzip")
        assert np.array_equal(steps_of(probe("a.h5")[0], length), counting(length))


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (np.array([{}, 1]), "never unpickled"),
        (np.array(["a"]), "text"),
        (np.ones(3, complex), "complex"),
        (np.ones(3, "f4,i4"), "structured"),
        (np.ones(3, "datetime64[s]"), "dates"),
        (np.ones((0, 3)), "no steps"),
        (np.float32(1), "no steps"),
    ],
)
@pytest.mark.parametrize("name", ["a.npy", "compressed.npz"])
def test_arrays_without_numbers_are_refused(name, values, cause):
    WRITERS[name](name, {"v": values})
    with pytest.raises(DataError, match=f"{name}.*{cause}"):
        probe(name)


def test_pickles_are_refused():
    torch.save({"v": np.ones(3)}, "a.pt")
    zarr.create_array("a.zarr", data=counting(3), zarr_format=2)
    metadata = Path("a.zarr/.zarray")
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | {"compressor": {"id": "pickle"}}))
    for name in ("a.pt", "a.zarr"):
        with pytest.raises(DataError, match=f"{name}.*pickle"):
            probe(name)


def test_arrays_saved_one_after_another_are_not_dropped():
    with open("a.npy", "wb") as file:
        np.save(file, counting(3))
        np.save(file, counting(3))
    with pytest.raises(DataError, match="several arrays"):
        probe("a.npy")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", [name for name in WRITERS if not name.endswith("zarr")])
def test_a_cut_file_is_refused_when_probed(name):
    WRITERS[name](name, {"u": counting(500, 4), "v": counting(500, 4)})
    size = os.path.getsize(name)
    for kept in (size - 9, size * 6 // 10, 100, 20, 3):
        os.truncate(name, kept)
        with pytest.raises(DataError, match=name):
            probe(name, key=None if name == "a.npy" else "u")


def test_damage_under_a_checksum_or_compression_is_named():
    for name in ("stored.npz", "compressed.npz"):
        WRITERS[name](name, {"v": counting(20 if name == "stored.npz" else 5000)})
        data = bytearray(Path(name).read_bytes())
        data[zipfile.ZipFile(name).start_dir - 30] ^= 1
        Path(name).write_bytes(data)
    write_zarr("a.zarr", {"v": counting(50)})
    os.truncate("a.zarr/v/c/1", 20)
    for name in ("stored.npz", "compressed.npz", "a.zarr"):
        with pytest.raises(DataError, match=f"{name} is damaged"):
            steps_of(probe(name)[0], 1000)


@pytest.mark.parametrize(
    ("name", "module", "library"), [("v3.zarr", "zarr", "zarr"), ("classic.nc", "netcdf3", "scipy.io")]
)
def test_a_missing_extra_gives_the_install_command(name, module, library, monkeypatch):
    WRITERS[name](name, {"v": counting(3)})
    monkeypatch.delitem(sys.modules, f"collate_core.sources.arrays.formats.{module}", raising=False)
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(CollateError, match=f"pip install {library.removesuffix('.io')}$") as refusal:
        probe(name)
    assert not isinstance(refusal.value, DataError)


def test_a_large_uncompressed_npz_that_is_read_in_place_is_held_to_its_checksum():
    np.savez("a.npz", v=np.zeros((1100, 4096), np.float32))
    assert pack("a.npz", "sound", axes="TC", window=4, sample="spread:1", jobs=1).samples == 1
    with open("a.npz", "r+b") as file:
        file.seek(1 << 20)  # far from the window
        file.write(b"\1")
    with pytest.raises(DataError, match=r"a\.npz is damaged.*fails its checksum"):
        pack("a.npz", axes="TC", window=4, sample="spread:1", jobs=1)


def test_an_absent_hdf5_key_and_a_damaged_one_are_told_apart_though_h5py_raises_one_error():
    with h5py.File("a.h5", "w") as file:
        file["v"], file["w"] = counting(4), counting(4)
        header = h5py.h5o.get_info(file["v"].id).addr
    with pytest.raises(CollateError, match="absent") as refusal:
        probe("a.h5", key="w/absent")
    assert "damaged" not in str(refusal.value)
    shutil.copyfile("a.h5", "b.h5")
    with open("b.h5", "r+b") as file:
        file.seek(header)
        file.write(b"\xff" * 8)
    with pytest.raises(DataError, match="is damaged"):
        probe("b.h5", key="v")


def test_complex_numbers_in_a_matlab_file_do_not_lose_their_imaginary_parts():
    savemat("iq.mat", {"iq": counting(4, 2) + 1j, "real": counting(4, 2)})
    with pytest.raises(DataError, match="complex numbers"):
        read("iq.mat::iq")
    np.testing.assert_array_equal(read("iq.mat"), counting(4, 2))


def test_a_table_of_pandas_says_how_to_convert_it():
    with h5py.File("t.h5", "w") as file:
        file["df/table"] = np.zeros(3, [("index", "i8"), ("values_block_0", "f8", 2)])
        file["df"].attrs["pandas_type"] = b"frame_table"
    with pytest.raises(DataError, match=r"pandas' table format\n.*to_parquet"):
        read("t.h5")
