"""Image files against Pillow, tifffile and the samples that were written."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from collate_core.spec.errors import DataError
from image_files import (
    as_pillow_shows,
    assert_within_rounding,
    noise,
    over_black,
    pictures,
    probe,
    read,
    scene,
    without_warnings,  # noqa: F401
)


def filtered(rows, pixel_bytes):
    """Each row with the next of PNG's five filters, as the standard defines them."""
    padded = np.pad(rows.astype(int), ((1, 0), (pixel_bytes, 0)))
    left, above, corner = padded[1:, :-pixel_bytes], padded[:-1, pixel_bytes:], padded[:-1, :-pixel_bytes]
    near = np.stack([left, above, corner])
    paeth = np.choose(abs(near - (left + above - corner)).argmin(0), near)
    guesses = [0 * left, left, above, (left + above) // 2, paeth]
    return b"".join(bytes([y % 5, *(row - guesses[y % 5][y]) % 256]) for y, row in enumerate(rows))


def write_png(path, pixels, interlaced=False, extra=(), size=None):
    def chunk(name, body):
        return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))

    height, width, samples = pixels.shape
    adam7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]
    passes = [pixels[y::down, x::across] for y, x, down, across in adam7] if interlaced else [pixels]
    rows = [part.astype(f">u{pixels.itemsize}").reshape(len(part), -1).view(np.uint8) for part in passes]
    data = zlib.compress(b"".join(filtered(part, samples * pixels.itemsize) for part in rows))
    colour = {1: 0, 2: 4, 3: 2, 4: 6}[samples]
    header = struct.pack(">IIBBBBB", *(size or (width, height)), 8 * pixels.itemsize, colour, 0, 0, interlaced)
    chunks = [(b"IHDR", header), *extra, (b"IDAT", data[:9]), (b"IDAT", data[9:]), (b"IEND", b"")]
    Path(path).write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunk(*item) for item in chunks))


def test_frames_come_in_the_order_of_their_names_and_share_a_form():
    names = [f"frame{i}.png" for i in range(1, 13)]
    for i, name in enumerate(names):
        Image.new("L", (6, 4), 20 + 4 * i).save(name)
    assert read(*names)[:, 0, 0, 0].tolist() == [20 + 4 * i for i in range(12)]
    assert read(*names, steps=[1, 9])[:, 0, 0, 0].tolist() == [24, 56]
    assert len({picture.form for picture in pictures(probe(*names))}) == 1


@pytest.mark.parametrize("interlaced", [False, True])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("samples", [1, 2, 3, 4])
def test_png_keeps_every_bit_under_every_filter(samples, dtype, interlaced):
    pixels = noise(23, 17, samples, dtype=dtype)
    pixels[10:] //= np.iinfo(dtype).max // 3  # few levels, so that the Paeth filter meets ties
    write_png("a.png", pixels, interlaced)
    assert np.array_equal(read("a.png")[0], over_black(pixels) if samples in (2, 4) else pixels)
    assert np.array_equal(read("a.png", kind="array")[0], pixels)


@pytest.mark.parametrize("shape", [(1, 1, 1), (40, 1, 1), (1, 40, 3), (9, 2, 3)])
def test_png_of_any_size_is_read(shape):
    write_png("a.png", noise(*shape))
    assert np.array_equal(read("a.png")[0], noise(*shape))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("samples", [1, 3])
def test_a_colour_declared_transparent_is_black(dtype, samples):
    pixels = np.array([[[7] * samples, [9] * samples]], dtype)
    write_png("a.png", pixels, extra=[(b"tRNS", b"\0\7" * samples)])
    assert read("a.png")[0, 0].tolist() == [[0] * samples, [9] * samples]
    assert np.array_equal(read("a.png", kind="array")[0], pixels)


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        *[(f"a.{suffix}", mode, {}) for suffix in ("png", "bmp", "tif") for mode in ("1", "L", "P", "RGB")],
        *[("a.tif", mode, {"compression": "tiff_lzw"}) for mode in ("1", "L", "P", "RGB", "CMYK")],
        *[("a.tif", mode, {"compression": "jpeg"}) for mode in ("L", "RGB", "YCbCr")],
        ("a.tif", "CMYK", {}),
        ("a.tif", "RGB", {"compression": "packbits"}),
        ("a.tif", "RGB", {"compression": "tiff_adobe_deflate"}),
        ("a.tif", "1", {"compression": "group4"}),
        ("a.webp", "RGB", {}),
        ("a.webp", "RGB", {"lossless": True}),
        ("a.jpg", "CMYK", {}),
        ("a.jpg", "RGB", {"progressive": True}),
        ("a.jpg", "RGB", {"keep_rgb": True}),
        ("misnamed.jpg", "RGB", {"format": "PNG"}),
    ],
)
def test_pixels_are_those_that_pillow_shows(name, mode, options):
    scene().convert(mode).save(name, **options)
    assert np.array_equal(read(name)[0], as_pillow_shows(name, "L" if mode in "1L" else "RGB"))


@pytest.mark.parametrize("size", [(48, 64), (34, 50), (17, 33)])
@pytest.mark.parametrize("kind", ["4:4:4", "4:2:2", "4:2:0", "L"])
def test_jpeg_is_within_rounding_of_pillow(kind, size):
    mode, options = ("L", {}) if kind == "L" else ("RGB", {"subsampling": kind})
    scene(*size).convert(mode).save("a.jpg", quality=90, comment="CS=ITU601", **options)
    assert_within_rounding(read("a.jpg")[0], as_pillow_shows("a.jpg", mode))


def test_a_jpeg_does_not_depend_on_those_decoded_before_it():
    scene().save("1.jpg", optimize=True, subsampling="4:4:4")
    scene().convert("L").save("2.jpg", quality=30)
    scene().save("3.jpg", restart_marker_rows=1)
    scene().save("4.jpg", quality=95)
    names = ["1.jpg", "2.jpg", "3.jpg", "4.jpg"]
    assert all((frame == read(name)[0]).all() for frame, name in zip(read(*names), names, strict=True))


def test_stray_bytes_bad_exif_and_appended_pictures_do_not_change_a_jpeg():
    scene().save("clean.jpg")
    data = Path("clean.jpg").read_bytes()
    padded = data[:-2].replace(b"\xff\xdb", b"\0\0\xff\xff\xdb", 1) + b"\0\1\2\xff\xd9"
    Path("stray.jpg").write_bytes(padded + noise(200_000).tobytes())
    scene().save("mangled.jpg", exif=b"Exif\0\0nonsense")
    scene().save("phone.jpg", "MPO", save_all=True, append_images=[scene(8, 8)])
    for name in ("stray.jpg", "mangled.jpg", "phone.jpg"):
        assert np.array_equal(read(name), read("clean.jpg"))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.tif", "lzw.tif"])
def test_orientation_is_applied(name, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    image = scene(16, 32)
    image.save(name, exif=exif, **({"compression": "tiff_lzw"} if name == "lzw.tif" else {}))
    expected = as_pillow_shows(name)
    assert expected.shape[:2] == ((32, 16) if orientation > 4 else (16, 32))
    assert_within_rounding(read(name)[0], expected)
    assert np.array_equal(read(name, kind="array")[0], expected)


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.png", {}), ("a.tif", {}), ("a.tif", {"compression": "tiff_lzw"}), ("a.webp", {"lossless": True})],
)
def test_transparent_pixels_are_laid_over_black(name, options):
    pixels = noise(9, 7, 4)
    pixels[0, :, 3] = 0
    Image.fromarray(pixels).save(name, **options)
    assert np.array_equal(read(name)[0], over_black(pixels))
    assert "black; --kind array" in probe(name).notes[0]


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        *[("a.tif", mode, {"compression": how}) for mode in ("LA", "RGBA", "CMYK") for how in ("raw", "tiff_lzw")],
        ("a.webp", "RGBA", {"lossless": True, "exact": True}),
    ],
)
def test_an_array_has_every_band_as_stored(name, mode, options):
    pixels = noise(9, 7, len(mode))
    Image.frombytes(mode, (7, 9), pixels.tobytes()).save(name, **options)
    assert np.array_equal(read(name, kind="array")[0], pixels)
    assert not probe(name, kind="array").notes


def test_a_palette_gives_colours_or_as_an_array_its_indices():
    mask = Image.fromarray(np.array([[0, 1, 2]], np.uint8)).convert("P")
    mask.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    for name in ("a.png", "a.tif", "a.bmp"):
        mask.save(name)
        assert read(name)[0, 0].tolist() == [[0, 0, 0], [128, 0, 0], [0, 128, 0]]
        assert read(name, kind="array").ravel().tolist() == [0, 1, 2]


def test_any_frame_gives_its_colour_and_depth_to_the_sequence():
    Image.new("L", (4, 2), 255).save("1.png")
    Image.new("RGB", (4, 2), (1, 2, 3)).save("2.png")
    Image.new("I;16", (4, 2), 300).save("3.png")
    assert (probe("1.png").shape, probe("1.png").look.depth) == ((1, 2, 4), 8)
    assert read("1.png", "2.png", "3.png")[:, 0, 0].tolist() == [[65535] * 3, [257, 514, 771], [300] * 3]


def test_frames_of_differing_size_have_their_own_forms():
    scene(16, 32).save("1.jpg")
    scene(48, 64).save("2.jpg")
    assert [(form.height, form.width) for form, _ in pictures(probe("1.jpg", "2.jpg"))] == [(16, 32), (48, 64)]
    with pytest.raises(DataError, match=r"2\.jpg has a shape of 3x48x64, but 1\.jpg has 3x16x32"):
        probe("1.jpg", "2.jpg", kind="array")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.png", {}),
        ("a.webp", {"lossless": True}),
        ("a.tif", {}),
        ("a.tif", {"compression": "tiff_lzw"}),
    ],
)
def test_every_frame_of_one_file_is_a_step(name, options):
    frames = noise(5, 6, 8, 3)
    first, *rest = map(Image.fromarray, frames)
    first.save(name, save_all=True, append_images=rest, **options)
    assert np.array_equal(read(name), frames)
    assert np.array_equal(read(name, steps=[2, 4]), frames[[2, 4]])
    assert probe(name).cuts == (None if name == "a.tif" else ())  # an animation can only be read from its start
    with pytest.raises(DataError, match=r"holds 5 frames\n.*--stream"):
        probe(name, name)


def test_the_poster_of_an_animated_png_is_no_frame():
    frames = noise(3, 6, 8, 3)
    poster, *rest = map(Image.fromarray, frames)
    poster.save("a.png", save_all=True, append_images=rest, default_image=True)
    assert np.array_equal(read("a.png"), frames[1:])


@pytest.mark.parametrize("share", [0.02, 0.3, 0.6, 0.9])
@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        *[(suffix, {}) for suffix in ("png", "jpg", "webp", "bmp", "tif")],
        ("jpg", {"progressive": True}),
        ("tif", {"compression": "tiff_lzw"}),
    ],
)
def test_a_cut_frame_is_named(suffix, options, share):
    names = [f"{i}.{suffix}" for i in range(3)]
    for name in names:
        Image.fromarray(noise(48, 64, 3)).save(name, **options)
    data = Path(names[1]).read_bytes()
    Path(names[1]).write_bytes(data[: int(len(data) * share)])
    with pytest.raises(DataError, match=rf"^1\.{suffix} is damaged"):
        read(*names)


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.webp"])
def test_a_cut_file_does_not_pass_for_one_with_fewer_frames(name):
    first, *rest = map(Image.fromarray, noise(6, 16, 16, 3))
    first.save(name, save_all=True, append_images=rest)
    data = Path(name).read_bytes()
    for size in range(len(data) // 5, len(data) - 100, len(data) // 23):
        Path(name).write_bytes(data[:size])
        with pytest.raises(DataError, match=name):
            read(name)


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_a_frame_that_lost_its_middle_is_named(name):
    Image.fromarray(noise(48, 64, 3)).save(name)
    data = Path(name).read_bytes()
    Path(name).write_bytes(data[: len(data) // 2] + data[-100:])
    with pytest.raises(DataError, match=name):
        read(name)


def test_a_file_that_is_no_image_is_named():
    Path("a.jpg").write_text("<html>404</html>")
    with pytest.raises(DataError, match=r"a\.jpg is damaged, or is not a PNG"):
        probe("a.jpg")


def test_too_many_pixels_are_refused_from_the_header():
    write_png("a.png", noise(1, 1, 1), size=(20_000, 20_000))
    with pytest.raises(DataError, match="400,000,000 pixels a frame; the limit is 268,435,456"):
        probe("a.png")


def test_real_jpeg_frames_are_within_rounding_of_pillow(corpus):
    for path in sorted(corpus.glob("frames/*/*.jpg")):
        found = read(path)[0]
        assert_within_rounding(found, as_pillow_shows(path, "L" if found.shape[2] == 1 else "RGB"))
