"""Every array format against plain NumPy."""

import os
import subprocess
import sys

import h5py
import ml_dtypes
import numpy as np
import pytest
import torch
import zarr
from safetensors.torch import save_file
from scipy.io import savemat

from array_files import (
    KEYED,
    WITH_ATTRIBUTES,
    WRITERS,
    counting,
    probe,
    read,
    steps_of,
    tensors,
    write_hdf5,
    write_netcdf3,
    write_zarr,
)
from array_files import small_slabs as small_slabs
from collate_core import sources
from collate_core.engines import open_engine
from collate_core.sources.arrays import array_keys, load_whole
from collate_core.sources.discovery.locations import locate
from collate_core.spec.errors import DataError, UsageError
from collate_core.spec.pictures import Framing
from command import load, sh


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("dtype", "order"), [("<f4", "C"), ("<f8", "F"), (">f4", "C"), (">i2", "F")])
@pytest.mark.parametrize("name", WRITERS)
def test_any_format_byte_order_and_memory_order_gives_the_plain_values(name, dtype, order):
    values = counting(23, 5, 3, dtype=dtype).copy(order)
    WRITERS[name](name, {"v": values})
    (source,) = probe(name, axes="TNC")
    assert (source.steps, source.axes, source.shape, source.dtype) == (23, "NC", (5, 3), values.dtype.name)
    assert np.array_equal(steps_of(source), values)
    assert np.array_equal(steps_of(source, 20, start=7, dtype=np.float64), values[7:])
    whole = load_whole(locate(name))
    assert np.array_equal(whole, values) and whole.flags.c_contiguous and whole.dtype.isnative


@pytest.mark.parametrize("name", [name for name in WRITERS if name not in ("legacy.pt", "v2.zarr")])
def test_any_axis_may_be_time_or_separate_sequences(name):
    values = counting(4, 10, 6)
    WRITERS[name](name, {"v": values})
    for text, letters, shape in [
        ("STC", "STC", (4, 10, 6)),
        ("CTS", "CTS", (4, 10, 6)),
        ("NCT", "NCT", (4, 10, 6)),
        ("N(S:2,T)C", "NSTC", (4, 2, 5, 6)),
        ("N(T,S:2)C", "NTSC", (4, 5, 2, 6)),
        ("N(C:2,T)W", "NCTW", (4, 2, 5, 6)),
        ("(T:1,H)W(C:2,D)", "THWCD", (1, 4, 10, 2, 3)),
        ("(S:2,T)(H:5,W)C", "STHWC", (2, 2, 5, 2, 6)),
    ]:
        step = letters.replace("S", "").replace("T", "")
        if "S" not in letters:
            letters, shape = "S" + letters, (1, *shape)
        expected = np.einsum(f"{letters}->ST{step}", values.reshape(shape))
        found = probe(name, axes=text)
        assert {source.axes for source in found} == {step}
        assert np.array_equal([steps_of(source) for source in found], expected), text


@pytest.mark.parametrize("name", ["a.npy", "compressed.npz", "a.safetensors", "a.pt", "contiguous.h5", "v3.zarr"])
def test_every_element_type_is_kept(name):
    for dtype in ("bool", "int8", "uint16", "int64", "uint64", "float16"):
        values, path = counting(9, 2, dtype=dtype), dtype + name
        WRITERS[name](path, {"v": values})
        assert read(path).dtype == dtype and np.array_equal(read(path), values)


def test_bfloat16_is_kept():
    values = torch.linspace(-3, 3, 12).reshape(6, 2).bfloat16()
    save_file({"v": values}, "a.safetensors")
    torch.save(values.T.contiguous().T.requires_grad_(), "a.pt")
    for name in ("a.safetensors", "a.pt"):
        assert read(name).dtype == ml_dtypes.bfloat16
        assert np.array_equal(read(name).astype(np.float32), values.float())
        assert np.array_equal(read(name, axes="CT").astype(np.float32), values.float().T)


def test_files_with_one_header_keep_their_own_values_and_sizes():
    for number in range(3):
        np.save(f"{number}.npy", np.full((4, 2), number))
    os.truncate("2.npy", 150)
    assert [read(f"{number}.npy")[0, 0] for number in range(2)] == [0, 1]
    with pytest.raises(DataError, match=r"2\.npy is cut short"):
        probe("2.npy")


@pytest.mark.parametrize("name", KEYED)
def test_several_arrays_need_a_key_and_join_as_channels(name):
    u, v = counting(7, 4), -counting(7, 4, dtype="int16")
    WRITERS[name](name, {"u": u, "v": v})
    assert sorted(array_keys(locate(name))) == ["u", "v"]
    with pytest.raises(UsageError, match=r"(?s)2 arrays: .*u \(7, 4\).*--key"):
        probe(name)
    with pytest.raises(UsageError, match=r"no array 'w'; it holds .*v \(7, 4\)"):
        probe(name, key="w")
    assert np.array_equal(read(f"{name}::v"), v)
    assert np.array_equal(read(name, key="v,u"), np.hstack([v, u]))
    assert np.array_equal(read(name, key="v,u", axes="TN"), np.stack([v, u], -1))
    assert np.array_equal(read(name, key="v,u", axes="TCN"), np.stack([v, u], 1))
    assert probe(name, key="v,u", axes="TN")[0].channels == ("v", "u")


def test_a_series_joins_a_table_and_other_shapes_do_not():
    np.savez("a.npz", position=counting(5, 2), grip=counting(5), short=counting(4))
    assert probe("a.npz", key="grip, position")[0].channels == ("grip", "position[0]", "position[1]")
    assert np.array_equal(read("a.npz", key="grip,position"), np.column_stack([counting(5), counting(5, 2)]))
    with pytest.raises(DataError, match=r"short has shape \(4,\)"):
        probe("a.npz", key="grip,short")


def test_a_key_for_a_file_without_names_is_refused():
    np.save("a.npy", counting(5, 2))
    assert array_keys(locate("a.npy")) == []
    with pytest.raises(UsageError, match="without a name"):
        probe("a.npy", key="0")


def test_nested_arrays_are_keyed_by_path():
    torch.save({"runs": [torch.zeros(3), {"x": torch.ones(2)}], "epoch": 4}, "a.pt")
    write_hdf5("a.h5", {"data/demo_0/actions": counting(3)})
    write_zarr("a.zarr", {"data/actions": counting(3)})
    assert array_keys(locate("a.pt")) == ["runs/0", "runs/1/x"]
    assert array_keys(locate("a.h5")) == ["data/demo_0/actions"]
    assert array_keys(locate("a.zarr")) == ["data/actions"]
    assert read("a.pt", key="runs/1/x").tolist() == [1, 1]
    assert read("a.h5::/data/demo_0/actions").tolist() == read("a.zarr/data/actions").tolist() == [0, 1, 2]


def test_one_and_two_axes_have_defaults():
    np.save("one.npy", counting(5))
    np.save("two.npy", counting(5, 2))
    found = [probe("one.npy")[0], probe("two.npy")[0], probe("two.npy", axes="TC")[0]]
    assert [(source.axes, source.guessed) for source in found] == [("", False), ("C", True), ("C", False)]


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((9, 17, 3), "TNC"),
        ((9, 8, 8), "THW"),
        ((9, 8, 8, 3), "THWC"),
        ((9, 3, 8, 8), "TCHW"),
        ((2, 9, 8, 8, 1), "STHWC"),
    ],
)
def test_more_axes_must_be_named(shape, axes):
    np.save("a.npy", counting(*shape))
    with pytest.raises(UsageError, match=f"--axes {axes} ") as refusal:
        probe("a.npy")
    assert str(shape) in refusal.value.message


@pytest.mark.parametrize(
    ("dimensions", "axes"),
    [(("lat", "Time", "lon"), "HW"), (("time", "level", "member"), "ZM"), (("station", "band", "valid_time"), "NC")],
)
@pytest.mark.parametrize("name", WITH_ATTRIBUTES)
def test_dimension_names_give_the_axes(name, dimensions, axes):
    values = counting(3, 3, 3)
    WRITERS[name](name, {"v": values}, dimensions=dimensions)
    time = next(axis for axis, dimension in enumerate(dimensions) if "time" in dimension.lower())
    assert probe(name)[0].axes == axes
    assert np.array_equal(read(name), np.moveaxis(values, time, 0))


def test_a_map_is_not_taken_for_a_series():
    write_hdf5("a.nc", {"v": counting(3, 3)}, dimensions=("lat", "lon"))
    with pytest.raises(UsageError, match=r"\(lat, lon\).*time"):
        probe("a.nc")


@pytest.mark.parametrize("name", WITH_ATTRIBUTES)
def test_fill_values_scale_and_offset_are_honoured(name):
    def unpacked(case, values, dtype, **attributes):
        WRITERS[name](case + name, {"v": np.array(values, dtype)}, attributes=attributes)
        assert np.array_equal(load_whole(locate(case + name)), read(case + name), equal_nan=True)
        return read(case + name)

    packing = {"scale_factor": np.float64(0.5), "add_offset": np.float64(270), "_FillValue": np.int16(-1)}
    np.testing.assert_array_equal(unpacked("a", [4, -1, -2], "i2", **packing), [272, np.nan, 269])
    np.testing.assert_array_equal(unpacked("b", [1, -999.9], "f4", missing_value=np.float64(-999.9)), [1, np.nan])
    np.testing.assert_array_equal(unpacked("c", [2**24 + 1, 7], "i4", _FillValue=np.int32(7)), [2**24 + 1, np.nan])
    unsigned = unpacked("d", [-2, -1], "i1", _Unsigned="true", _FillValue=np.int8(-1))
    np.testing.assert_array_equal(unsigned, [254, np.nan])
    assert unpacked("e", [-2, 0], "i2", _Unsigned="true").tolist() == [65534, 0]


def test_what_netcdf_never_wrote_is_missing():
    values = np.array([1, 9.969209968386869e36], np.float32)
    write_netcdf3("classic.nc", {"v": values})
    write_hdf5("new.nc", {"v": values}, {"_Netcdf4Dimid": 0})
    for name in ("classic.nc", "new.nc"):
        np.testing.assert_array_equal(read(name), [1, np.nan])


@pytest.mark.parametrize(("fill", "shown"), [(1, 1), (-9999, np.nan)])
def test_what_was_never_written_is_missing_if_its_fill_is_plainly_a_mark(fill, shown):
    zarr.create_array("a.zarr", shape=(2,), chunks=(1,), dtype="i2", fill_value=fill)[0] = 5
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("v", (2,), "f4", fillvalue=fill)[0] = 5
    for name in ("a.zarr", "a.h5"):
        np.testing.assert_array_equal(read(name), [5, shown])


def test_zarr_fill_values_are_read_as_xarray_writes_them():
    zarr.create_array("plain.zarr", data=np.array([0.0, 1]), zarr_format=2, fill_value=0)
    write_zarr("xarray.zarr", {"v": np.array([-9999.0, 1])}, {"_FillValue": "AAAAAICHw8A="})
    assert read("plain.zarr").tolist() == [0, 1]
    np.testing.assert_array_equal(read("xarray.zarr"), [np.nan, 1])


def test_coordinates_are_not_the_default_array():
    write_hdf5("a.nc", {"tas": counting(3, 3)}, {"coordinates": "height"}, ("time", "station"))
    with h5py.File("a.nc", "a") as file:
        file["height"], file["time_bounds"], file["crs"] = counting(3), counting(3, 2), 0
        file["time"].attrs["bounds"] = "time_bounds"
    assert np.array_equal(read("a.nc"), counting(3, 3))
    assert read("a.nc", key="time").tolist() == [0, 1, 2]


def test_what_this_tool_normalized_says_so_and_keeps_its_axes():
    save_file(tensors({"x": counting(2, 3, 4, 5)}), "a.safetensors", {"collate_tool": "normalized", "axes": "TCHW"})
    (source,) = probe("a.safetensors")
    assert (source.normalized, source.axes, source.shape) == (True, "CHW", (3, 4, 5))


def test_what_was_missing_before_normalizing_is_missing_again():
    arrays = {"x": np.array([[1, 0], [0, 2]], "f2"), "x_observed": np.array([[True, False], [True, True]])}
    save_file(tensors(arrays), "a.safetensors", {"collate_tool": "normalized", "axes": "TC"})
    np.testing.assert_array_equal(read("a.safetensors"), [[1, np.nan], [0, 2]])


@pytest.mark.parametrize("axes", ["THWC", "TCHW", "CTHW", "WHCT", "THCW"])
@pytest.mark.parametrize(("channels", "dtype"), [(1, "uint8"), (3, "uint8"), (5, "uint8"), (3, "uint16")])
def test_integer_arrays_with_height_width_and_channels_are_pictures(axes, channels, dtype):
    frames = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (6, channels, 4, 7), dtype)
    np.save("a.npy", np.einsum(f"TCHW->{axes}", frames).copy())
    (source,) = probe("a.npy", axes=axes, kind="picture" if dtype == "uint16" else None)
    assert (source.axes, source.shape) == ("CHW", frames.shape[1:])
    steps = np.array([0, 1, 3, 5])
    pictures, out = list(sources.read_pictures(source, steps, 1, None)), np.empty_like(frames[steps])
    open_engine("cpu").render(iter(pictures), Framing(channels, source.look.depth), out)
    assert np.array_equal(out, frames[steps])


def test_kind_overrides_what_is_a_picture():
    np.save("bytes.npy", counting(2, 4, 6, dtype="uint8"))
    np.save("floats.npy", counting(2, 4, 6))
    assert probe("bytes.npy", axes="THW")[0].look is None
    assert probe("bytes.npy", axes="TH(W,C:3)", kind="array")[0].look is None
    (grey,) = probe("bytes.npy", axes="THW", kind="picture")
    (picture,) = sources.read_pictures(grey, np.array([1]), 1, None)
    assert picture.form.model == "gray" and np.array_equal(picture.planes[0], counting(2, 4, 6)[1])
    with pytest.raises(UsageError, match="float32"):
        probe("floats.npy", axes="TNC", kind="picture")


def test_real_netcdf_files_hold_what_h5py_reads(corpus):
    era5, basins = corpus / "arrays/era5_daily_cancities_1990-1993.nc", corpus / "arrays/xarray_basin_mask.nc"
    with h5py.File(era5) as file:
        assert np.array_equal(read(era5, key="tas,pr"), np.stack([file["tas"][:].T, file["pr"][:].T], -1))
    with h5py.File(basins) as file:
        np.testing.assert_array_equal(
            read(basins, axes="THW"), np.where(file["basin"][:] == -100, np.nan, file["basin"])
        )
    assert read(corpus / "arrays/xarray_tiny.nc").tolist() == [0, 1, 2, 3, 4]


def test_real_numpy_and_torch_files_hold_what_those_libraries_read(corpus):
    for path in [*corpus.glob("arrays/humanml3d*"), corpus / "arrays/transdim_NGSIM_80missing.npy"]:
        np.testing.assert_array_equal(read(path), np.load(path))
    poses, (frame,) = corpus / "arrays/mmpose_h36m_body3d.npz", corpus.glob("arrays/*/*.pt")
    assert np.array_equal(read(poses, key="part", axes="TNC"), np.load(poses)["part"])
    assert np.array_equal(read(frame, axes="(T:1,H)WC", kind="array")[0], torch.load(frame))


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"valid_range": np.int16([0, 200])}, [np.nan, 10, 30, np.nan]),
        ({"valid_min": np.int16(0)}, [np.nan, 10, 30, 127]),
        ({"valid_max": np.int16(60)}, [-2, 10, 30, np.nan]),
        ({"valid_range": np.float32([10, 30])}, [np.nan, 10, 30, np.nan]),  # in the units of the unpacked values
    ],
)
@pytest.mark.parametrize("name", WITH_ATTRIBUTES)
def test_values_outside_the_valid_range_are_missing(name, attributes, expected):
    WRITERS[name](name, {"v": np.int16([-4, 20, 60, 254])}, attributes={"scale_factor": np.float32(0.5), **attributes})
    np.testing.assert_array_equal(read(name), expected)


@pytest.mark.parametrize(("dtype", "fill"), [("int32", -2147483647), ("int16", -32767)])
def test_integers_become_floats_only_if_netcdfs_default_fill_is_among_them(dtype, fill):
    write_netcdf3("holed.nc", {"v": np.array([1, fill, 3], dtype)})
    write_hdf5("chunked.nc", {"v": np.array([1, fill, 3], dtype)}, {"_Netcdf4Dimid": 0}, compression="gzip")
    write_netcdf3("whole.nc", {"v": np.array([1, 2, 3], dtype)})
    for values in (read("holed.nc"), read("chunked.nc"), load_whole(locate("holed.nc"))):
        np.testing.assert_array_equal(values, [1, np.nan, 3])
    assert read("whole.nc").dtype == dtype


def test_the_default_fill_of_zarr_2_marks_nothing():
    rain = np.float32([0, 0, 0, 2, 4, 0])
    WRITERS["v2.zarr"]("a.zarr", {"rain": rain}, attributes={"_FillValue": 0}, dimensions=("time",))
    assert read("a.zarr").tolist() == rain.tolist()


def test_matlab_files_keep_matlabs_order_of_axes():
    speed = counting(10, 3, dtype="float64")
    savemat("5.mat", {"speed": speed, "rate": 100.0, "note": "fast"})
    savemat("struct.mat", {"run": {"speed": speed}}, do_compression=True)
    for name, options in (("73.mat", {}), ("73z.mat", {"compression": "gzip", "chunks": (2, 4)})):
        with h5py.File(name, "w", userblock_size=512) as file:
            file.create_dataset("speed", data=speed.T, **options).attrs["MATLAB_class"] = np.bytes_("double")
            file.create_dataset("note", data=np.uint16([[104], [105]])).attrs["MATLAB_class"] = np.bytes_("char")
        with open(name, "r+b") as file:
            file.write(b"MATLAB 7.3 MAT-file")
    for name in ("5.mat", "struct.mat::run/speed", "73.mat", "73z.mat"):
        np.testing.assert_array_equal(read(name), speed, strict=True)


def test_a_filter_of_hdf5plugin_is_read_without_being_asked():
    code = "import h5py, hdf5plugin; h5py.File('a.h5', 'w').create_dataset('v', data=[1., 2.], **hdf5plugin.Zstd())"
    subprocess.run([sys.executable, "-c", code], check=True)
    sh("collate-tool pack a.h5 --window 2")
    assert load()["x"].tolist() == [[1, 2]]


def test_an_hdf5_name_that_is_not_utf8_is_spelled_with_escapes():
    with h5py.File("a.h5", "w") as file:
        file[b"caf\xe9/v"] = [1.0, 2.0]
    assert read("a.h5").tolist() == read(r"a.h5::caf\xe9/v").tolist() == [1, 2]
