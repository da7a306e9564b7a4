"""Colour, geometry and pixel formats, as the CPU engine renders them."""

import struct
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from clips import accurate_rgb, decoded, flat_frame, id_clip, ids, moving_clip, write_clip
from collate_core.decoding.frames import Display, display_of, picture_of
from collate_core.spec.errors import DataError
from collate_core.spec.pictures import Resize
from command import load, sh
from watching import pictures, probed, rendered, shown_ids

LIMITED, FULL = 1, 2
NOISE = np.random.default_rng(0).integers(0, 256, (18, 34, 3), np.uint8)


def flat_clip(values, pix_fmt="yuv420p", size=(48, 64), **tags):
    return write_clip("a.mkv", [flat_frame(values, size, pix_fmt)], codec="ffv1", pix_fmt=pix_fmt, tags=tags)


@pytest.mark.parametrize(
    ("matrix", "levels", "rgb"),
    [
        (1, LIMITED, (191, 76, 39)),
        (6, LIMITED, (181, 67, 41)),
        (2, 0, (181, 67, 41)),
        (1, FULL, (182, 81, 48)),
        (9, LIMITED, (185, 69, 38)),
        (8, FULL, (180, 72, 76)),
    ],
)
@pytest.mark.parametrize("codec", ["libx264", "ffv1"])
def test_colour_follows_the_matrix_and_range_tags(codec, matrix, levels, rgb):
    path = write_clip(
        "a.mkv", [flat_frame((100, 100, 180))], codec=codec, tags={"colorspace": matrix, "color_range": levels}
    )
    assert abs(rendered(probed(path)) - np.array(rgb)).max() <= 1


def test_ten_bit_levels_stay_distinct():
    frames = [flat_frame((luma, 512, 512), pix_fmt="yuv420p10le") for luma in range(500, 504)]
    source = probed(write_clip("a.mkv", frames, codec="ffv1", pix_fmt="yuv420p10le"))
    assert (source.dtype, source.look.depth) == ("uint16", 10)
    assert rendered(source, bits=16)[:, 0, 0, 1] / 65535 == pytest.approx(np.arange(436, 440) / 876, abs=1e-5)


@pytest.mark.parametrize("size", [(34, 50), (17, 33)])
def test_a_flat_picture_of_odd_size_is_flat_to_its_edges(size):
    (picture,) = rendered(probed(flat_clip((100, 100, 180), size=size)))
    assert picture.shape == (*size, 3)
    assert (picture == picture[0, 0]).all()


@pytest.mark.parametrize(
    "pix_fmt",
    ["yuv420p", "yuv422p", "yuv444p", "yuv440p", "yuv411p", "yuv410p", "yuva420p", "nv12", "nv21", "yuyv422", "uyvy422"]
    + [f"yuv{kind}" for kind in ("420p10le", "420p10be", "422p12le", "444p16be", "a444p10le")],
)
def test_each_yuv_format_matches_ffmpegs_accurate_conversion(pix_fmt):
    down, across = np.mgrid[:32, :48]
    slopes = np.stack([60 + 2 * across, 190 - 2 * down, 90 + down + across], -1).astype(np.uint8)
    path = write_clip("a.nut", [slopes], codec="rawvideo", pix_fmt=pix_fmt)
    assert abs(rendered(probed(path))[0] - accurate_rgb(next(decoded(path))).astype(int)).max() <= 2


@pytest.mark.parametrize("pix_fmt", ["rgb24", "bgr24", "bgra", "argb", "bgr0", "gbrp", "gbrap"])
def test_rgb_formats_are_exact(pix_fmt):
    assert np.array_equal(rendered(probed(write_clip("a.nut", [NOISE], codec="rawvideo", pix_fmt=pix_fmt)))[0], NOISE)


@pytest.mark.parametrize("pix_fmt", ["rgb48le", "rgb48be", "rgba64be", "gray16le", "gray16be"])
def test_sixteen_bit_formats_lose_no_bits(pix_fmt):
    values = np.random.default_rng(0).integers(0, 65536, (18, 34, 4), np.uint16)
    stored = values[..., 0] if "gray" in pix_fmt else values[..., : 4 if "rgba" in pix_fmt else 3]
    path = write_clip("a.nut", [av.VideoFrame.from_ndarray(stored.copy(), pix_fmt)], codec="rawvideo", pix_fmt=pix_fmt)
    assert np.array_equal(
        rendered(probed(path), bits=16)[0], values[..., [0, 0, 0] if "gray" in pix_fmt else [0, 1, 2]]
    )


def test_a_palette_is_looked_up_exactly():
    palette = np.random.default_rng(0).integers(0, 256, (256, 4), np.uint8)
    frame = av.VideoFrame.from_ndarray((NOISE[..., 0].copy(), palette), "pal8")
    assert np.array_equal(picture_of(frame, Display()).planes[0].reshape(NOISE.shape), palette[NOISE[..., 0], 1:])


def test_rows_stored_bottom_first_come_top_first():
    frame = av.VideoFrame.from_bytes(np.dstack([NOISE, NOISE[..., 0]]).tobytes(), 34, 18, flip_vertical=True)
    assert np.array_equal(picture_of(frame, Display()).planes[0].reshape(NOISE.shape), NOISE[::-1])


def test_white_is_white_in_five_bits():
    frame = av.VideoFrame(16, 16, "rgb555le")
    frame.planes[0].update(b"\xff" * frame.planes[0].buffer_size)
    assert (picture_of(frame, Display()).planes[0] == 255).all()


def test_common_frames_are_not_copied_and_share_one_form():
    first, second = decoded(id_clip("a.mp4", 2))
    picture = picture_of(first, display_of(first, (1, 1), (0, 0, 0, 0)))
    assert picture.form is picture_of(second, display_of(second, (1, 1), (0, 0, 0, 0))).form
    assert [plane.ctypes.data for plane in picture.planes] == [plane.buffer_ptr for plane in first.planes]


@pytest.mark.parametrize(("location", "cosited"), [(0, (False, True)), (1, (False, False)), (2, (True, True))])
def test_chroma_sits_where_the_stream_says(location, cosited):
    path = moving_clip("a.mp4", 1, params=f":chromaloc={location}")
    source = probed(path)
    assert next(pictures(source)).form.cosited == cosited
    assert abs(rendered(source)[0] - accurate_rgb(next(decoded(path))).astype(int)).max() <= 2


@pytest.mark.parametrize(
    ("matrix", "transfer", "stored", "rgb"),
    [(10, 14, (505, 280, 960), (1, 0, 0)), (14, 16, (502, 512, 512), (0.5, 0.5, 0.5))],
    ids=["constant luminance", "ICtCp"],
)
def test_matrices_that_are_not_linear_are_undone(matrix, transfer, stored, rgb):
    path = flat_clip(stored, "yuv420p10le", colorspace=matrix, color_trc=transfer, color_range=LIMITED)
    assert rendered(probed(path), bits=16, tonemap=False)[0, 5, 5] / 65535 == pytest.approx(rgb, abs=0.005)


def test_a_matrix_that_cannot_be_undone_is_refused():
    with pytest.raises(DataError, match=r"a\.mkv is tagged with colour matrix 11"):
        probed(flat_clip((100, 100, 180), colorspace=11))


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_pictures_are_turned_and_mirrored_as_displayed(degrees, mirrored):
    stored = np.zeros((32, 48, 3), np.uint8)
    stored[:8, :16] = 255
    source = probed(write_clip("a.mp4", [stored], prepare=lambda _, s: s.set_display_rotation(degrees, mirrored)))
    expected = np.rot90(stored, degrees // 90)[:, :: -1 if mirrored else 1]
    assert source.shape == (3, *expected.shape[:2])
    assert np.array_equal(rendered(source)[0] > 128, expected > 128)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.h264"])
def test_a_resize_makes_pixels_square(name):
    source = probed(id_clip(name, 4, size=(32, 32), tags={"sample_aspect_ratio": Fraction(2)}))
    assert (source.shape, source.look.aspect) == ((3, 32, 32), (2, 1))
    assert rendered(source, resize=Resize("short", 32, 32)).shape == (4, 32, 64, 3)


def test_pixel_aspect_turns_with_the_picture():
    turn = {"prepare": lambda _, stream: stream.set_display_rotation(90)}
    assert probed(id_clip("a.mp4", 1, tags={"sample_aspect_ratio": Fraction(2)}, **turn)).look.aspect == (1, 2)


@pytest.mark.parametrize(
    "settings", [{"b_frames": 2}, {"codec": "libx265", "b_frames": 2}, {"codec": "mpeg2video", "rate": 25}]
)
def test_a_change_of_size_gives_a_new_form_and_loses_no_frame(settings):
    parts = [((48, 64), 0), ((64, 96), 8)]
    Path("a.ts").write_bytes(
        b"".join(id_clip("part.ts", 8, size=s, first=f, **settings).read_bytes() for s, f in parts)
    )
    source = probed("a.ts")
    assert [picture.form.width for picture in pictures(source)] == [64] * 8 + [96] * 8
    assert ids(rendered(source, resize=Resize("short", 32, 32), crop=(32, 32)).mean((1, 2, 3))) == list(range(16))


def add_picture(container, size, cover):
    stream = container.add_stream("mjpeg", 10, width=size, height=size, pix_fmt="yuvj420p")
    if cover:
        stream.disposition = av.stream.Disposition.attached_pic
    return stream.encode(flat_frame((9, 9, 9), (size, size), "yuvj420p"))


@pytest.mark.parametrize("marked", [True, False])
def test_cover_art_is_passed_over_even_if_it_is_larger(marked):
    source = probed(
        id_clip("a.mp4", 5, prepare=lambda container, _: container.mux(add_picture(container, 128, marked)))
    )
    assert shown_ids(source) == [0, 1, 2, 3, 4]


def test_sound_with_a_cover_has_no_video():
    with av.open("song.mp4", "w") as container:
        sound, silence = container.add_stream("aac", 8000), av.AudioFrame("fltp", "stereo", 1024)
        silence.sample_rate = 8000
        silence.planes[0].update(bytes(4096))
        silence.planes[1].update(bytes(4096))
        container.mux([*add_picture(container, 32, True), *sound.encode(silence), *sound.encode(None)])
    with pytest.raises(DataError, match=r"song\.mp4 has no video, only cover art"):
        probed("song.mp4")


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_the_default_track_is_read_or_else_the_largest(name):
    with av.open(name, "w") as container:
        streams = [container.add_stream("libx264", 10, width=size, height=size) for size in (32, 64, 48)]
        for time in range(3):
            for stream in streams:
                frame = flat_frame((100, 128, 128), (stream.codec_context.width,) * 2)
                frame.pts = time
                container.mux(stream.encode(frame))
        container.mux([packet for stream in streams for packet in stream.encode(None)])
    side = 32 if name == "a.mp4" else 64  # only MP4 marks its first track as the default
    assert rendered(probed(name)).shape == (3, side, side, 3)
    assert rendered(probed(name, key="2")).shape == (3, 48, 48, 3)
    with pytest.raises(DataError, match="has 3 video tracks, so none is number 3"):
        probed(name, key="3")


@pytest.mark.parametrize("margins", [(16, 16, 8, 24), (3, 0, 5, 2)])
def test_a_crop_in_the_container_is_applied(margins):
    whole, (top, bottom, left, right) = moving_clip("whole.mp4", 2, size=(64, 96)), margins
    # A clean aperture is a size and an offset from the centre. Here it takes the place of the box of bit rates.
    clap = struct.pack(
        ">I4s8i", 40, b"clap", 96 - left - right, 1, 64 - top - bottom, 1, left - right, 2, top - bottom, 2
    )
    data = bytearray(whole.read_bytes())
    for box in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        at = data.rindex(box) - 4
        data[at : at + 4] = (int.from_bytes(data[at : at + 4]) + 40).to_bytes(4)
    Path("cut.mp4").write_bytes(data[: (at := data.rindex(b"avcC") - 4)] + clap + data[at:])
    expected = rendered(probed(whole))[:, top : 64 - bottom, left : 96 - right]
    np.testing.assert_array_equal(rendered(probed("cut.mp4")), expected)


def test_grey_video_as_an_array_has_its_stored_codes():
    codes = [0, 64, 200, 1024, 2048, 3800, 4032, 4095]
    write_clip(
        "depth.mkv", (flat_frame([code], pix_fmt="gray12le") for code in codes), codec="ffv1", pix_fmt="gray12le"
    )
    sh("collate-tool pack depth.mkv --kind array --window 2 --dilation 2 --stride 1")
    assert load()["x"].shape == (6, 2, 1, 48, 64)
    assert load()["x"][:, :, 0, 5, 5].tolist() == [[a, b] for a, b in zip(codes, codes[2:], strict=False)]
    assert "only grey or RGB" in sh(f"collate-tool scan {moving_clip('colour.mp4', 2)} --kind array", 2).stderr


def test_a_crop_at_the_left_of_the_coded_frame_is_exact():
    whole = moving_clip("whole.mp4", 2, size=(64, 96))
    cropped = moving_clip("cropped.mp4", 2, size=(64, 96), params=":crop-rect=6,4,2,8")
    for (_, planes), (_, expected) in zip(pictures(probed(cropped)), pictures(probed(whole)), strict=True):
        np.testing.assert_array_equal(planes[0], expected[0][4:-8, 6:-2])
