"""Lengths, timestamps, and reads that skip and seek."""

from fractions import Fraction
from pathlib import Path

import av
import msgspec
import numpy as np
import pytest

from clips import decoded, id_clip, moving_clip, remux
from collate_core import scan
from collate_core.jobs.inputs.streams import settle_streams
from collate_core.plan.units import _cuts
from collate_core.sources.video import counting
from collate_core.spec.sequences import Source
from watching import checksums, pictures, probed, resampled_ids, shown_ids

H264, HEVC = {"codec": "libx264"}, {"codec": "libx265"}
KINDS = {
    "h264.mp4": H264,
    "h264.mkv": H264,
    "h264.ts": H264,
    "h264.avi": H264,
    "h264.flv": H264,
    "raw.h264": H264,
    "fragments.mp4": H264 | {"container_options": {"movflags": "frag_keyframe+empty_moov"}},
    "hevc.mp4": HEVC,
    "hevc.mkv": HEVC,
    "hevc.ts": HEVC,
    "raw.hevc": HEVC,
    "av1.mp4": {"codec": "libsvtav1"},
    "av1.mkv": {"codec": "libsvtav1"},
    "raw.obu": {"codec": "libsvtav1"},
    "vp8.webm": {"codec": "libvpx"},
    "vp9.webm": {"codec": "libvpx-vp9"},
    "vp9.mp4": {"codec": "libvpx-vp9"},
    "vp9.ivf": {"codec": "libvpx-vp9"},
    "mpeg2.ts": {"codec": "mpeg2video", "rate": 25},
    "mpeg2.mpg": {"codec": "mpeg2video", "rate": 25},
    "raw.m2v": {"codec": "mpeg2video", "rate": 25},
    "mpeg4.avi": {"codec": "mpeg4"},
    "mpeg4.mp4": {"codec": "mpeg4"},
    "mjpeg.avi": {"codec": "mjpeg", "pix_fmt": "yuvj420p"},
    "raw.mjpeg": {"codec": "mjpeg", "pix_fmt": "yuvj420p"},
    "prores.mov": {"codec": "prores", "pix_fmt": "yuv422p10le"},
    "ffv1.mkv": {"codec": "ffv1"},
    "plain.y4m": {"codec": "rawvideo"},
}


def shifted(packets, seconds):
    for packet in packets:
        ticks = int(seconds / packet.time_base)
        packet.pts, packet.dts = packet.pts + ticks, packet.dts + ticks
    return packets


def luma(frame):
    plane = frame.planes[0]
    rows = np.frombuffer(plane, np.uint16 if frame.format.name.endswith("le") else np.uint8)
    return rows.reshape(plane.height, -1)[:, : plane.width]


def assert_reads_like_a_full_decode(path, seed=0, reads=8):
    source, expected, random = probed(path), [luma(frame) for frame in decoded(path)], np.random.default_rng(seed)
    assert source.steps == len(expected)
    assert np.array_equal([picture.planes[0] for picture in pictures(source)], expected)
    full, count = checksums(source), source.steps
    for read in range(reads):
        steps = [
            np.arange(random.integers(count), count, random.integers(1, 7)),
            np.unique(random.integers(count, size=random.integers(1, 9))),
        ][read % 2]
        threads = int(random.choice([1, 1, 3]))
        assert checksums(source, steps, threads) == [full[step] for step in steps], (steps, threads)


@pytest.mark.parametrize("name", KINDS)
def test_every_container_and_codec_gives_its_frames_in_order(name):
    source = probed(id_clip(name, 12, size=(64, 64), gop=8, b_frames=2, **KINDS[name]))
    assert (source.steps, source.shape) == (12, (3, 64, 64))
    assert shown_ids(source) == list(range(12))


@pytest.mark.parametrize("name", KINDS)
def test_a_sparse_read_is_bit_for_bit_a_pick_from_a_full_decode(name):
    reorders = KINDS[name]["codec"] in ("libx264", "libx265", "mpeg2video", "mpeg4")
    structures = [(12, 0, False), (9, 3, False), (10, 3, True)] if reorders else [(12, 0, False)]
    for seed, (gop, b_frames, open_gop) in enumerate(structures):
        moving_clip(name, 60, seed=seed, gop=gop, b_frames=b_frames, open_gop=open_gop, **KINDS[name])
        assert_reads_like_a_full_decode(name, seed)


@pytest.mark.parametrize(
    "settings",
    [
        H264 | {"params": ":intra-refresh=1"},
        H264 | {"params": ":interlaced=1", "b_frames": 2},
        H264 | {"pix_fmt": "yuv444p", "b_frames": 2},
        HEVC | {"params": ":temporal-layers=3", "b_frames": 3},
        HEVC | {"params": ":radl=2", "b_frames": 3},
    ],
    ids=["intra refresh", "interlaced", "4:4:4", "temporal layers", "decodable leading frames"],
)
def test_unusual_frame_structures_read_exactly(settings):
    assert_reads_like_a_full_decode(moving_clip("a.mp4", 60, gop=12, **settings))


@pytest.mark.parametrize("name", ["h264.mp4", "hevc.mp4", "hevc.mkv", "av1.mkv", "vp9.webm", "mpeg4.avi", "prores.mov"])
def test_common_files_are_counted_without_decoding_and_can_be_cut_at_keyframes(name, monkeypatch):
    monkeypatch.delattr(counting, "all_frames")
    b_frames = 0 if name.endswith("avi") else 2
    source = probed(moving_clip(name, 70, gop=16, b_frames=b_frames, **KINDS[name]))
    assert (source.steps, source.cuts) == (70, (32, 64))
    assert source.rate == pytest.approx(10)


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_overlapping_windows_are_right_wherever_a_read_begins(codec):
    source = probed(id_clip("a.mp4", 40, codec=codec, gop=8, b_frames=2))
    for start in range(37):
        assert shown_ids(source, range(start, start + 4)) == list(range(start, start + 4))


@pytest.mark.parametrize("gop", [250, 8])
def test_frames_that_an_edit_list_hides_are_not_steps(gop):
    source = probed(remux(id_clip("whole.mp4", 50, gop=gop, b_frames=2), "cut.mp4", lambda p: shifted(p, -2)))
    assert shown_ids(source) == list(range(20, 50))
    assert shown_ids(source, [3, 29]) == [23, 49]


@pytest.mark.parametrize("name", ["h264.mkv", "h264.ts", "hevc.mkv", "hevc.ts", "mpeg2.ts"])
@pytest.mark.parametrize("early", [0, 3])
def test_a_recording_that_starts_in_an_open_gop_begins_at_its_first_whole_frame(name, early):
    def from_second_keyframe(packets):
        return packets[[number for number, packet in enumerate(packets) if packet.is_keyframe][1] - early :]

    whole = id_clip(name, 40, size=(64, 64), gop=12, b_frames=3, open_gop=True, **KINDS[name])
    source = probed(remux(whole, f"cut-{name}", from_second_keyframe))
    assert shown_ids(source) == list(range(12, 40))
    assert shown_ids(source, [1, 27], threads=2) == [13, 39]


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_b_frames_that_were_stamped_in_stored_order_still_come_in_display_order(codec):
    def in_stored_order(packets):
        for packet, time in zip(packets, sorted(packet.pts for packet in packets), strict=True):
            packet.pts = packet.dts = time
        return packets

    source = probed(remux(id_clip("a.mp4", 30, codec=codec, gop=12, b_frames=3), "b.mp4", in_stored_order))
    assert shown_ids(source) == list(range(30))
    assert shown_ids(source, [2, 17, 29]) == [2, 17, 29]


@pytest.mark.parametrize(("codec", "unit"), [("libx264", b"\x09\xf0"), ("libx265", b"\x46\x01\x50")])
def test_a_packet_that_holds_no_picture_is_not_a_step(codec, unit):
    def with_a_delimiter(packets):
        extra = av.Packet(len(unit).to_bytes(4) + unit)
        extra.pts = extra.dts = packets[4].pts + 1
        extra.time_base = packets[4].time_base
        return [*packets[:5], extra, *packets[5:]]

    source = probed(remux(id_clip("a.mkv", 10, codec=codec), "b.mkv", with_a_delimiter))
    assert shown_ids(source) == shown_ids(source, threads=3) == list(range(10))


def test_an_invisible_vp8_frame_is_not_a_step():
    def hiding_one(packets):
        data = bytearray(bytes(packets[5]))
        data[0] &= ~0x10
        packets[5].update(bytes(data))
        return packets

    source = probed(remux(id_clip("a.webm", 10, codec="libvpx"), "b.webm", hiding_one))
    assert shown_ids(source) == [0, 1, 2, 3, 4, 6, 7, 8, 9]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_fps_takes_the_frame_on_show_at_each_instant(name):
    id_clip(name, 6, times=[0, 1, 2, 3, 10, 11])
    assert shown_ids(probed(name)) == [0, 1, 2, 3, 4, 5]
    assert resampled_ids(name, 10) == [0, 1, 2, *[3] * 7, 4, 5]
    assert resampled_ids(name, 10, sample="segments", window=3) == [2, 3, 4]


@pytest.mark.parametrize(
    ("name", "rate", "b_frames"),
    [("a.mkv", 30, 2), ("a.mkv", 24, 0), ("a.mp4", Fraction(30000, 1001), 2), ("a.avi", 30, 2), ("a.h264", 30, 2)],
)
@pytest.mark.parametrize("fps", [10, 24, 30, 60])
def test_fps_is_not_misled_by_rounded_or_missing_timestamps(name, rate, b_frames, fps):
    id_clip(name, 32, rate=rate, b_frames=b_frames)
    assert resampled_ids(name, fps) == [int(step * rate / Fraction(fps)) for step in range(-(-32 * fps // rate))]


def test_cuts_are_in_steps_of_the_resampled_video():
    assert _cuts(settle_streams(scan(id_clip("a.mp4", 50, gop=40), fps=25, jobs=1)), "x", 0).tolist() == [100]


def test_a_clock_that_starts_again_does_not_lose_or_repeat_frames():
    Path("a.ts").write_bytes(b"".join(id_clip("part.ts", 8, first=first).read_bytes() for first in (0, 8)))
    assert resampled_ids("a.ts", 10) == list(range(16))


def test_a_gif_keeps_its_timing():
    with av.open("a.gif", "w") as container:
        stream = container.add_stream("gif", 10, width=16, height=16, pix_fmt="gray")
        for number, time in enumerate([0, 1, 4, 5]):
            frame = av.VideoFrame.from_ndarray(np.full((16, 16), 20 + 4 * number, np.uint8), "gray")
            frame.pts = time
            container.mux(stream.encode(frame))
    assert shown_ids(probed("a.gif")) == [0, 1, 2, 3]
    assert resampled_ids("a.gif", 10) == [0, 1, 1, 1, 2, 3]


@pytest.mark.parametrize("name", ["a.mp4", "a.ts", "a.h264"])
def test_a_single_frame_is_one_step(name):
    assert shown_ids(probed(id_clip(name, 1, first=5))) == [5]


def test_a_source_survives_a_listing_and_does_not_grow_with_the_video():
    source = probed(id_clip("a.mkv", 600, size=(16, 16), rate=30))
    line = msgspec.json.encode(source)
    assert msgspec.json.decode(line, type=Source) == source
    assert len(msgspec.json.encode(source.details)) < 400
