"""What only TIFF has: stacks of pages, deep samples, extra bands and its own codecs."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from collate_core import fit_stats, sources
from collate_core.spec.errors import DataError, UsageError
from image_files import (
    noise,
    over_black,
    probe,
    read,
    without_warnings,  # noqa: F401
)


@pytest.mark.parametrize("alpha", ["assocalpha", "unassalpha"])
@pytest.mark.parametrize("dtype", [np.float32, np.int16])
def test_a_band_tagged_as_alpha_changes_no_other_band_of_an_array(dtype, alpha):
    values = noise(5, 6, 4).astype(dtype)
    tifffile.imwrite("a.tif", values, photometric="rgb", extrasamples=[alpha])
    assert np.array_equal(read("a.tif")[0], values)


@pytest.mark.parametrize(("dtype", "tags"), [(np.uint16, []), (np.uint8, [(34735, "H", 4, (1, 1, 0, 0))])])
def test_a_deep_or_geographic_tiff_whose_alpha_looks_like_data_needs_a_kind(dtype, tags):
    pixels = noise(8, 6, 4, dtype=dtype)
    pixels[:5] = 0
    tifffile.imwrite("a.tif", pixels, photometric="rgb", extratags=tags)
    with pytest.raises(UsageError, match=r"a\.tif is tagged as alpha.*\n.*--kind array"):
        probe("a.tif")
    assert np.array_equal(read("a.tif", kind="array")[0], pixels)
    assert np.array_equal(read("a.tif", kind="picture")[0], over_black(pixels))
    pixels[6:, :, 3] = np.iinfo(dtype).max
    tifffile.imwrite("a.tif", pixels, photometric="rgb", extratags=tags)
    assert np.array_equal(read("a.tif")[0], over_black(pixels))


@pytest.mark.parametrize(
    "options", [{}, {"imagej": True}, {"metadata": None}, {"compression": "zlib"}, {"ome": True, "byteorder": ">"}]
)
def test_a_piece_of_a_tiff_stack_is_read_without_the_pages_before_it(options):
    frames = noise(200, 5, 6, dtype=np.uint16)
    tifffile.imwrite("a.tif", frames, **options)
    source = probe("a.tif", kind="array")
    with tifffile.TiffFile("a.tif") as tiff, open("a.tif", "r+b") as file:
        file.seek(tiff.pages[10].offset)
        file.write(b"\xff\xff")
    reader, out = sources.open_array(source), np.empty((40, 1, 5, 6), np.uint16)
    for start in (160, 33, 73, 112):
        reader.read(start, out)
        assert np.array_equal(out[:, 0], frames[start : start + 40])
    reader.close()


@pytest.mark.parametrize("options", [{"imagej": True}, {"imagej": True, "byteorder": ">"}, {}])
def test_a_stack_with_one_page_for_all_its_frames_is_read_unless_it_is_cut(options):
    frames = noise(30, 17, 23, dtype=np.uint16)
    tifffile.imwrite("a.tif", frames, truncate=True, **options)
    assert np.array_equal(read("a.tif")[..., 0], frames)
    data = Path("a.tif").read_bytes()
    for size in (len(data) - 1, len(data) // 2, len(data) // 15):
        Path("a.tif").write_bytes(data[:size])
        with pytest.raises(DataError, match="cut short"):
            probe("a.tif")


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((3,), {"photometric": "rgb", "tile": (16, 16), "predictor": True}),
        ((4,), {"photometric": "rgb", "extrasamples": ["assocalpha"], "rowsperstrip": 3, "bigtiff": True}),
        ((), {"photometric": "miniswhite", "byteorder": ">"}),
    ],
)
def test_lzw_pages_keep_every_bit(shape, options):
    frames = noise(2, 20, 18, *shape)
    tifffile.imwrite("a.tif", frames, compression="lzw", **options)
    assert np.array_equal(read("a.tif", kind="array").squeeze(), frames)


@pytest.mark.parametrize(
    "options",
    [{}, {"byteorder": ">"}, {"compression": "zlib", "predictor": True}, {"tile": (16, 16)}, {"bigtiff": True}],
)
@pytest.mark.parametrize("planar", [False, True])
def test_48_bit_tiff_keeps_every_bit(options, planar):
    frames = noise(2, 20, 18, 3, dtype=np.uint16)
    stored, order = (frames.transpose(0, 3, 1, 2), "separate") if planar else (frames, "contig")
    tifffile.imwrite("a.tif", stored, photometric="rgb", planarconfig=order, **options)
    assert np.array_equal(read("a.tif"), frames)


def test_deep_grey_lzw_keeps_every_bit():
    for values in (noise(5, 7, dtype=np.uint16), np.linspace(-3, 3, 35, dtype=np.float32).reshape(5, 7)):
        Image.fromarray(values).save("a.tif", compression="tiff_lzw")
        assert np.array_equal(read("a.tif")[0, ..., 0], values)


@pytest.mark.parametrize("byteorder", "<>")
def test_48_bit_lzw_keeps_every_bit(byteorder):
    frames = noise(2, 5, 7, 3, dtype=np.uint16)
    options = {"compression": "lzw", "predictor": True, "byteorder": byteorder}
    tifffile.imwrite("grey.tif", frames[..., 0], photometric="minisblack", **options)
    tifffile.imwrite("strips.tif", frames, photometric="rgb", rowsperstrip=2, **options)
    tifffile.imwrite("tiles.tif", frames, photometric="rgb", tile=(16, 16), **options)
    assert np.array_equal(read("grey.tif"), frames[..., :1])
    assert np.array_equal(read("strips.tif"), frames)
    assert np.array_equal(read("tiles.tif"), frames)


def test_tiff_with_white_as_zero_is_inverted_and_bands_are_kept():
    tifffile.imwrite("white.tif", noise(4, 6), photometric="miniswhite")
    tifffile.imwrite("bands.tif", noise(4, 6, 5), photometric="minisblack", planarconfig="contig")
    assert np.array_equal(read("white.tif")[0, ..., 0], 255 - noise(4, 6))
    assert np.array_equal(read("bands.tif")[0], noise(4, 6, 5))


def test_a_thumbnail_is_no_frame():
    with tifffile.TiffWriter("a.tif") as tiff:
        for frame in noise(70, 8, 8):
            tiff.write(frame[:2, :2], subfiletype=1, metadata=None)
            tiff.write(frame, metadata=None)
    assert np.array_equal(read("a.tif")[..., 0], noise(70, 8, 8))
    assert np.array_equal(read("a.tif", steps=[31, 65])[..., 0], noise(70, 8, 8)[[31, 65]])


def test_channels_stored_as_pages_are_not_taken_for_time():
    tifffile.imwrite("a.tif", noise(5, 2, 8, 8), imagej=True, metadata={"axes": "TCYX"})
    with pytest.raises(DataError, match=r"a\.tif holds a stack of shape \(5, 2, 8, 8\)"):
        probe("a.tif")


def test_float_tiff_is_an_array_in_its_own_units():
    values = np.linspace(-40, 900, 60).reshape(2, 5, 6)
    tifffile.imwrite("a.tif", values, photometric="minisblack")
    assert probe("a.tif").look is None
    assert np.array_equal(read("a.tif")[..., 0], values)
    with pytest.raises(UsageError, match="float64"):
        probe("a.tif", kind="picture")


def test_real_tiffs_hold_what_tifffile_reads(corpus):
    paths = sorted(corpus.glob("frames/*.tif"))
    assert len(paths) == 3
    for path in paths:
        assert np.array_equal(read(path).transpose(0, 3, 1, 2).squeeze(), tifffile.imread(path))


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
def test_a_tiff_in_ycbcr_becomes_rgb(compression):
    Image.new("RGB", (16, 16), (200, 30, 90)).convert("YCbCr").save("a.tif", compression=compression)
    np.testing.assert_allclose(read("a.tif").mean((0, 1, 2)), (200, 30, 90), atol=2)


@pytest.mark.parametrize(
    ("dtype", "stored", "tag"),
    [("f4", -9999, "-9999"), ("f4", np.finfo("f4").min, "-3.40282e+38"), ("i2", -32768, "-32768"), ("u2", 0, "0")],
)
def test_a_no_data_value_is_missing(dtype, stored, tag):
    tifffile.imwrite("a.tif", np.array([[stored, 100], [300, stored]], dtype), extratags=[(42113, "s", 0, tag)])
    found = fit_stats("a.tif", missing="mask").streams["x"]
    assert (found.mean, found.std, found.count) == ([200], [100], [2])
