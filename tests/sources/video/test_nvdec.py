"""The GPU's way through a video, with FFmpeg's software decoders in NVDEC's place. `--gpu` repeats it on NVDEC."""

import av
import numpy as np
import pytest

from clips import located, moving_clip
from collate_core import sources
from collate_core.engines.cuda.lane import Lane
from collate_core.sources.video import nvdec
from collate_core.spec.sequences import Reading
from gpu_video import SIZE, read_both_ways

pytestmark = pytest.mark.gpu
CLIPS = {
    "h264.mp4": {"gop": 8, "b_frames": 2},
    "h264.ts": {"gop": 8, "b_frames": 2},
    "h264.h264": {"gop": 8},
    "hevc.mp4": {"codec": "libx265", "gop": 8, "b_frames": 2},
    "hevc10.mkv": {"codec": "libx265", "pix_fmt": "yuv420p10le", "gop": 8},
    "vp8.webm": {"codec": "libvpx", "gop": 8},
    "vp9.webm": {"codec": "libvpx-vp9", "gop": 8},
}


@pytest.mark.parametrize("name", CLIPS)
def test_one_decoder_gives_the_cpus_pictures_read_after_read(made, name):
    path = moving_clip(name, 40, size=SIZE, **CLIPS[name])
    for steps in (None, [1, 2, 21, 38], [17], None):
        assert all(read_both_ways(path, steps))
    assert len(made) == 1


def test_h264_streams_of_one_size_share_a_decoder_and_keep_their_own_headers(made):
    tags = {"colorspace": 1, "color_range": 2, "color_primaries": 1, "color_trc": 1}
    paths = [
        moving_clip("deep.mp4", 20, size=SIZE, b_frames=3, params=":ref=4", tags=tags),
        moving_clip("plain.mp4", 20, size=SIZE, seed=1, params=":cabac=0", options={"qp": "30"}),
        moving_clip("fast.mkv", 20, size=SIZE, seed=2, rate=60, b_frames=1, tags={"colorspace": 9}),
    ]
    for path in paths * 2:
        assert all(read_both_ways(path))
    assert len(made) == 1


def test_a_stream_with_more_reference_frames_than_its_decoder_was_made_for_is_still_right(made):
    assert all(read_both_ways(moving_clip("one.mp4", 8, size=SIZE, params=":ref=1")))
    many = moving_clip("many.mp4", 40, size=SIZE, b_frames=3, params=":ref=16")
    read_both_ways(many)
    assert all(read_both_ways(many))


def test_a_read_that_was_abandoned_leaves_nothing_in_its_decoder(made):
    source = sources.probe(located(moving_clip("a.mp4", 30, size=SIZE, b_frames=2)), Reading())
    pictures = sources.read_pictures(source, np.arange(0, 30, 7), 1, Lane("cuda").gpu.number)
    next(pictures)
    pictures.close()
    assert all(read_both_ways(moving_clip("b.mp4", 30, size=SIZE, seed=1, b_frames=2)))
    assert len(made) == 1


def test_the_cpu_goes_on_from_where_the_gpu_failed(made, monkeypatch):
    decode, packets = nvdec.Decoder.decode, iter(range(100))

    def failing(self, packet):
        if next(packets) == 25:
            raise av.ExternalError(1, "the driver gave up")
        return decode(self, packet)

    monkeypatch.setattr(nvdec.Decoder, "decode", failing)
    on_gpu = read_both_ways(moving_clip("a.mp4", 40, size=SIZE, gop=8, b_frames=2))
    assert on_gpu == sorted(on_gpu, reverse=True)
    assert on_gpu[0] and not on_gpu[-1]


@pytest.mark.parametrize(
    "settings",
    [
        {"codec": "mpeg4"},
        {"codec": "libvpx-vp9", "size": (161, 191)},
        {"pix_fmt": "yuv444p"},
        {"pix_fmt": "yuv420p10le"},
    ],
    ids=str,
)
def test_what_nvdec_would_not_give_exactly_is_decoded_on_the_cpu(made, settings):
    assert not any(read_both_ways(moving_clip("a.mkv", 5, **{"size": SIZE} | settings)))


def test_small_frames_are_decoded_on_the_cpu(decoder):
    assert not any(read_both_ways(moving_clip("small.mp4", 3, size=(240, 320))))
    assert all(read_both_ways(moving_clip("large.mp4", 3, size=(360, 640))))


def test_without_a_driver_the_cpu_decodes(made, monkeypatch):
    def refuse(gpu):
        raise av.PermissionError(1, "Operation not permitted", "")

    monkeypatch.setattr(nvdec, "_accelerator", refuse)
    assert not any(read_both_ways(moving_clip("a.mp4", 5, size=SIZE)))
