"""Frames are counted without being decoded, and the count is the one that decoding gives."""

from fractions import Fraction
from pathlib import Path

import av
import pytest

from clips import decoded, field_clip, id_clip, moving_clip, remux
from collate_core import pack
from collate_core.sources.video import counting
from collate_core.sources.video.container import Video
from collate_core.spec.errors import DataError
from watching import checksums, probed, shown_ids

MPEG2 = {"codec": "mpeg2video", "rate": 25}
KINDS = {
    "h264.avi": {},
    "h264.ts": {},
    "h264.flv": {},
    "raw.h264": {},
    "interlaced.mp4": {"params": ":interlaced=1"},
    "slices.ts": {"params": ":slices=3"},
    "hevc.ts": {"codec": "libx265"},
    "raw.hevc": {"codec": "libx265"},
    "mpeg2.ts": MPEG2,
    "mpeg2.mpg": MPEG2,
    "mpeg4.avi": {"codec": "mpeg4"},
    "mpeg4.mp4": {"codec": "mpeg4"},
    "divx3.avi": {"codec": "msmpeg4"},
    "sorenson.flv": {"codec": "flv"},
    "vp9.ivf": {"codec": "libvpx-vp9"},
    "plain.y4m": {"codec": "rawvideo"},
    "moving.gif": {"codec": "gif", "pix_fmt": "rgb8"},
}


def packet_bytes(path):
    with av.open(str(path)) as container:
        return [bytes(packet) for packet in container.demux(video=0) if packet.size]


@pytest.fixture
def fed(monkeypatch):
    """The packets that decoders were given."""
    given, decode = [], Video.decode

    def recording(self, decoder, packet):
        given.extend([bytes(packet)] if packet else [])
        return decode(self, decoder, packet)

    monkeypatch.setattr(Video, "decode", recording)
    return given


def assert_counted_as_if_decoded(path, monkeypatch):
    source = probed(path)
    with monkeypatch.context() as patch:
        patch.setattr(counting, "_from_packets", lambda *given: None)
        patch.setattr(counting, "STUBBED_CODECS", ())
        expected = probed(path)
    assert source.steps == len(list(decoded(path)))
    assert (source.showing, source.cuts, source.rate) == (expected.showing, expected.cuts, expected.rate)
    assert checksums(source) == checksums(expected)


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("open_gop", [False, True])
def test_a_pack_decodes_each_packet_once(name, open_gop, fed, monkeypatch):
    moving_clip(name, 24, size=(96, 128), gop=10, b_frames=2, open_gop=open_gop, **KINDS[name])
    pack(name, window=8, jobs=1)
    # A small packet is no larger than its stub.
    large = [packet for packet in packet_bytes(name) if len(packet) > 200]
    assert len(large) > 2
    assert [fed.count(packet) for packet in large] == [1] * len(large)
    assert_counted_as_if_decoded(name, monkeypatch)


@pytest.mark.parametrize("name", ["h264.ts", "h264.avi", "hevc.ts", "mpeg2.ts", "mpeg4.avi"])
def test_a_recording_that_was_cut_in_an_open_gop_is_counted_as_if_decoded(name, monkeypatch):
    whole = moving_clip(name, 30, size=(96, 128), gop=12, b_frames=3, open_gop=True, **KINDS[name])
    second = lambda packets: packets[[n for n, packet in enumerate(packets) if packet.is_keyframe][1] :]  # noqa: E731
    assert_counted_as_if_decoded(remux(whole, f"cut-{name}", second), monkeypatch)


@pytest.mark.parametrize("name", ["a.h264", "a.ts", "a.mkv"])
def test_two_fields_in_packets_of_their_own_are_one_frame(name, fed, monkeypatch):
    def stamped(packets):
        for number, packet in enumerate(packets):
            packet.pts, packet.dts, packet.duration, packet.time_base = number, number, 1, Fraction(1, 50)
        return packets

    path = field_clip(name, 20) if name == "a.h264" else remux(field_clip("bare.h264", 20), name, stamped)
    source = probed(path)
    assert len(packet_bytes(path)) == 40 and max(map(len, fed)) < 200
    assert shown_ids(source) == list(range(20))
    assert_counted_as_if_decoded(path, monkeypatch)


def test_packed_b_frames_are_counted_from_their_headers(corpus, fed, monkeypatch):
    for path in corpus.glob("video/hmdb51_*"):
        fed.clear()
        probed(path)
        assert 0 < sum(map(len, fed)) < path.stat().st_size / 10
        assert_counted_as_if_decoded(path, monkeypatch)


def test_a_header_that_is_longer_than_a_stub_is_counted_by_decoding(monkeypatch):
    monkeypatch.setattr("collate_core.sources.video.stubs._HEADER_BYTES", 3)
    assert shown_ids(probed(id_clip("a.ts", 20, b_frames=2))) == list(range(20))


@pytest.mark.parametrize(("frames", "message"), [(39, "frame 39 of 40 is missing"), (41, "more frames than the 40")])
@pytest.mark.parametrize("name", ["a.avi", "a.h264"])
def test_a_count_that_decoding_does_not_confirm_is_an_error_though_the_last_frames_are_not_wanted(
    name, frames, message
):
    source = probed(id_clip(name, 40, b_frames=2))
    Path(name).unlink()
    id_clip(name, frames, b_frames=2)
    with pytest.raises(DataError, match=message):
        checksums(source, range(16))
