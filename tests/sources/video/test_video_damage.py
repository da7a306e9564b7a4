"""Files that are cut, corrupt, or not what they seem."""

import os
from itertools import islice
from pathlib import Path

import av
import numpy as np
import pytest

from clips import cut_short, id_clip, located, moving_clip, remux
from collate_core import sources
from collate_core.sources.video import container, counting, truncation
from collate_core.sources.video.bitstream import Bitstream
from collate_core.spec import limits
from collate_core.spec.errors import DataError
from collate_core.spec.sequences import Reading
from watching import checksums, probed, shown_ids


def overwrite(path, start, data):
    with open(path, "r+b") as file:
        file.seek(start)
        file.write(data)


def packet_places(path):
    with av.open(str(path)) as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("a.mp4", {}),
        ("a.mp4", {"container_options": {"movflags": "faststart"}}),
        ("a.mp4", {"container_options": {"movflags": "frag_keyframe+empty_moov"}}),
        ("a.mkv", {}),
        ("a.webm", {"codec": "libvpx-vp9"}),
        ("a.avi", {"codec": "mpeg4"}),
        ("a.flv", {}),
        ("a.wmv", {"codec": "wmv2"}),
        ("a.gif", {"codec": "gif", "pix_fmt": "rgb8"}),
        ("a.y4m", {"codec": "rawvideo"}),
    ],
)
def test_a_cut_file_is_refused_when_it_is_probed(name, settings):
    with pytest.raises(DataError, match=f"{name} is .*damaged"):
        probed(cut_short(moving_clip(name, 30, gop=10, **settings)))


@pytest.mark.parametrize(("name", "codec"), [("a.ts", "libx264"), ("a.h264", "libx264"), ("a.ts", "mpeg2video")])
def test_a_stream_that_ends_inside_a_frame_is_refused_though_that_frame_is_not_wanted(name, codec):
    place, _ = packet_places(moving_clip(name, 30, size=(256, 256), gop=10, codec=codec, rate=25))[20]
    os.truncate(name, place + 188 * 5)
    with pytest.raises(DataError, match=f"{name} is damaged"):
        checksums(probed(name), range(16))


@pytest.mark.parametrize("name", ["a.mkv", "a.avi"])
def test_a_download_whose_end_is_still_zeros_is_refused(name):
    size = moving_clip(name, 50, gop=10).stat().st_size
    os.truncate(cut_short(name), size)
    with pytest.raises(DataError, match=f"{name} is damaged"):
        probed(name)


def test_a_stretch_lost_from_inside_a_webm_is_refused_each_time():
    places = packet_places(moving_clip("a.webm", 50, gop=10, codec="libvpx-vp9"))
    overwrite("a.webm", places[13][0], bytes(places[16][0] - places[13][0]))
    for _ in range(2):
        with pytest.raises(DataError, match=r"a\.webm is damaged: it is unreadable from byte"):
            probed("a.webm")


@pytest.mark.parametrize("junk", [b"\0" * 8, b"\x01\x02\x03\x04" * 2, b"\xa3\x10\xff\xff\xff" * 2])
def test_ffmpeg_words_the_place_of_nonsense_in_matroska_as_we_expect(junk):
    place, _ = packet_places(moving_clip("a.mkv", 30, gop=10))[13]
    start = Path("a.mkv").read_bytes().rindex(b"\xa3", 0, place)  # the block's own header
    overwrite("a.mkv", start, junk)
    with container.complaints() as logs:
        packet_places("a.mkv")
    found = [int(match[1], 16) for _, _, message in logs if (match := truncation._PLACE.search(message))]
    assert found and abs(found[0] - start) <= len(junk), logs


def test_nonsense_that_costs_no_frame_is_passed_over():
    whole = moving_clip("a.webm", 20, gop=10, codec="libvpx-vp9", container_options={"live": "1"}).read_bytes()
    Path("a.webm").write_bytes(whole * 2 + bytes(100))
    assert probed("a.webm").steps == 40


def test_an_ogg_file_must_end_with_a_whole_page():
    assert probed(moving_clip("a.ogv", 30, gop=10, codec="libvpx")).steps == 30
    with pytest.raises(DataError, match="is cut short"):
        probed(cut_short("a.ogv"))


def test_video_may_end_long_before_its_sound():
    def add_sound(container, _):
        sound = container.add_stream("pcm_s16le", 8000, layout="mono")
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 40000), np.int16), "s16", "mono")
        silence.sample_rate, silence.pts = 8000, 0
        container.mux(sound.encode(silence))

    assert probed(id_clip("a.mkv", 5, prepare=add_sound)).steps == 5


def test_a_live_recording_without_sizes_is_whole():
    assert probed(id_clip("a.mkv", 5, container_options={"live": "1"})).steps == 5


def test_bytes_after_the_last_box_are_not_damage():
    path = id_clip("a.mp4", 5)
    path.write_bytes(path.read_bytes() + b"a camera's own trailer")
    assert probed(path).steps == 5


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("offset", [0, 40])
def test_an_overwritten_frame_is_refused_when_it_is_read(threads, offset):
    place, size = packet_places(moving_clip("a.mp4", 30, b_frames=2))[10]
    overwrite("a.mp4", place + offset, b"\xff" * (size - offset))
    with pytest.raises(DataError, match=r"a\.mp4 is damaged"):
        checksums(probed("a.mp4"), threads=threads)


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_a_transport_stream_that_lost_a_packet_is_refused(codec):
    place = packet_places(moving_clip("a.ts", 30, codec=codec))[10][0]
    data = Path("a.ts").read_bytes()
    Path("a.ts").write_bytes(data[: place + 188] + data[place + 376 :])
    with pytest.raises(DataError, match=r"a\.ts is damaged"):
        probed("a.ts")


@pytest.mark.parametrize("name", ["a.mp4", "a.h264"])
def test_fewer_frames_than_were_probed_is_an_error(name):
    source = probed(id_clip(name, 12))
    id_clip(name, 8)
    with pytest.raises(DataError, match="frame 8 of 12 is missing"):
        checksums(source)


def test_a_frame_is_never_taken_for_another():
    source = probed(id_clip("a.mkv", 12, codec="mjpeg", pix_fmt="yuvj420p"))
    os.replace(remux("a.mkv", "b.mkv", lambda packets: packets[:4] + packets[5:]), "a.mkv")
    with pytest.raises(DataError, match="frame 4 of 12 is missing"):
        checksums(source, [3, 4, 5])


@pytest.mark.parametrize(("data", "message"), [(b"", "is empty"), (b"<html>Not found</html>", "is not a video")])
def test_a_file_that_is_no_video_is_named(data, message):
    Path("a.mp4").write_bytes(data)
    with pytest.raises(DataError, match=rf"^a\.mp4 {message}"):
        probed("a.mp4")


@pytest.mark.parametrize(
    "text",
    ["ffconcat version 1.0\nfile real.ts\n", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nreal.ts\n#EXT-X-ENDLIST\n"],
)
def test_a_playlist_opens_no_other_file(text):
    id_clip("real.ts", 5)
    Path("a.mp4").write_text(text)
    with pytest.raises(DataError, match="is not a video"):
        probed("a.mp4")


def test_a_vanished_file_is_not_bad_data():
    location = located(id_clip("a.mp4", 1))
    os.remove("a.mp4")
    with pytest.raises(FileNotFoundError):
        sources.probe(location, Reading())


def test_a_frame_past_the_pixel_limit_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "FRAME_PIXELS", 1000)
    with pytest.raises(DataError, match="3,072 pixels a frame; the limit is 1,000"):
        probed(id_clip("a.mp4", 1))


@pytest.mark.parametrize("name", ["concat:a [1] é%d.MP4", "wrong.avi"])
def test_a_name_is_only_a_name(name):
    assert shown_ids(probed(id_clip("a.mp4", 2).rename(name))) == [0, 1]


def test_tags_need_not_be_utf8():
    path = id_clip("a.mp4", 2, prepare=lambda container, _: container.metadata.update(title="caf?"))
    path.write_bytes(path.read_bytes().replace(b"caf?", b"caf\xe9"))
    assert shown_ids(probed(path)) == [0, 1]


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "libx264"), ("a.mkv", "libvpx-vp9"), ("a.avi", "mpeg4"), ("a.ts", "libx265")]
)
def test_random_damage_gives_every_step_or_a_data_error(name, codec):
    clean, random = moving_clip(name, 12, codec=codec, gop=6, b_frames=2).read_bytes(), np.random.default_rng(0)
    for _ in range(25):
        Path(name).write_bytes(clean)
        for place in random.integers(-900, 900, 4) % len(clean):  # the headers are at one end or the other
            overwrite(name, place, random.bytes(2))
        try:
            source = probed(name)
            assert len(checksums(source)) == source.steps
        except DataError as error:
            assert name in error.message


def nested(packets):
    """Each slice behind a delimiter and a start code, under one length, as some phones write them."""
    for number, packet in enumerate(packets):
        if number:
            body = b"\x09\x30\0\0\0\1" + bytes(packet)[4:]
            packet = copied(packet, len(body).to_bytes(4) + body)
        yield packet


def copied(packet, data):
    copy = av.Packet(data)
    copy.pts, copy.dts, copy.time_base, copy.is_keyframe = packet.pts, packet.dts, packet.time_base, packet.is_keyframe
    return copy


def test_several_units_under_one_length_lose_no_frame():
    remux(id_clip("plain.mp4", 30, b_frames=2), "nested.mp4", nested)
    assert shown_ids(probed("nested.mp4")) == list(range(30))


def test_a_packet_that_gives_no_frame_is_an_error(monkeypatch):
    monkeypatch.setattr(Bitstream, "may_have_slice", lambda self, packet: True)
    monkeypatch.setattr(counting, "all_frames", lambda *given: islice(container.all_frames(*given), 0, None, 2))
    with pytest.raises(DataError, match="only 10 of its 20 frames can be decoded"):
        probed(id_clip("a.ts", 20, b_frames=2))


def test_a_whole_picture_that_is_not_marked_as_a_keyframe_is_not_passed_over():
    def unmarked(packets):
        packets[4].is_keyframe = False
        return packets[2:]

    remux(id_clip("a.avi", 12, codec="mpeg4", gop=4), "cut.avi", unmarked)
    assert shown_ids(probed("cut.avi")) == list(range(4, 12))


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    "settings",
    [{"codec": "ffv1", "options": {"level": "3", "slicecrc": "1"}}, {"codec": "libx265", "params": ":hash=1"}],
    ids=["ffv1", "hevc"],
)
def test_a_frame_that_fails_its_checksum_is_damage(settings, threads):
    def flipped(packets):
        data = bytearray(bytes(packets[3]))
        data[-4 if settings["codec"] == "libx265" else len(data) // 2] ^= 1
        return [*packets[:3], copied(packets[3], bytes(data)), *packets[4:]]

    assert len(checksums(probed(moving_clip("sound.mkv", 6, **settings)), threads=threads)) == 6
    with pytest.raises(DataError, match=r"bad\.mkv is damaged"):
        checksums(probed(remux("sound.mkv", "bad.mkv", flipped)), threads=threads)
