"""Generated video clips, and FFmpeg's own account of them."""

import os
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import Interpolation

from collate_core.spec.sequences import Location

ACCURATE = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
os.environ.setdefault("SVT_LOG", "0")


def encoder_options(codec, gop, b_frames, open_gop, params):
    """Settings for high quality, quick encoding, and exactly the frame types asked for."""
    shared = f"keyint={gop}:min-keyint={gop}:scenecut=0:bframes={b_frames}:b-adapt=0:open-gop={int(open_gop)}{params}"
    if codec == "libx264":
        return {"preset": "veryfast", "qp": "4", "x264-params": shared}
    if codec == "libx265":
        return {"preset": "ultrafast", "x265-params": f"qp=4:log-level=none:pools=none:frame-threads=1:{shared}"}
    if codec.startswith("libvpx"):
        return {"g": str(gop), "crf": "4", "qmax": "8", "b": "5M", "cpu-used": "5"}
    if codec == "libsvtav1":
        return {"g": str(gop), "crf": "4", "preset": "12", "svtav1-params": "lp=1"}
    if codec in ("mpeg4", "mpeg2video"):
        closed = {} if open_gop else {"flags": "+cgop"}
        return {"g": str(gop), "bf": str(b_frames), "qmin": "1", "qmax": "2", "sc_threshold": "1000000000", **closed}
    return {"g": str(gop), "qmax": "2"} if codec in ("ffv1", "mjpeg") else {}


def write_clip(
    path,
    pictures,
    *,
    codec="libx264",
    pix_fmt="yuv420p",
    rate=10,
    times=None,
    gop=250,
    b_frames=0,
    open_gop=False,
    params="",
    options=None,
    tags=None,
    prepare=None,
    format=None,
    container_options=None,
):
    """Encode (H, W, 3) uint8 RGB arrays, or frames that are already in `pix_fmt`.

    `times` are in units of 1 / rate. `params` is appended to x264's or x265's, as in ":interlaced=1". `tags` are set on
    the codec context, such as `colorspace`. `prepare(container, stream)` runs before the first frame is written.
    """
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path.absolute()), "w", format, container_options=container_options) as container:
        settings = encoder_options(codec, gop, b_frames, open_gop, params) | (options or {})
        stream = container.add_stream(codec, rate, settings)
        for number, frame in enumerate(pictures):
            if isinstance(frame, np.ndarray):
                frame = av.VideoFrame.from_ndarray(frame, "rgb24")
                frame = frame.reformat(format=pix_fmt, interpolation=ACCURATE, threads=1)
            if number == 0:
                picture = {"width": frame.width, "height": frame.height, "pix_fmt": pix_fmt, "thread_count": 1}
                for name, value in (picture | (tags or {})).items():
                    setattr(stream.codec_context, name, value)
                if prepare:
                    prepare(container, stream)
            frame.pts, frame.time_base = times[number] if times else number, 1 / Fraction(rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def id_clip(path, frames, *, size=(48, 64), first=0, **settings):
    """Frame i is flat RGB grey `20 + 4 * (first + i)`, wrapping after 59 frames. `size` is (height, width)."""
    pictures = (np.full((*size, 3), 20 + 4 * ((first + i) % 59), np.uint8) for i in range(frames))
    return write_clip(path, pictures, **settings)


def ids(levels):
    """The frame numbers behind an id clip's grey levels, which may be off by one."""
    return np.rint((np.asarray(levels, np.float64) - 20) / 4).astype(int).tolist()


def moving_clip(path, frames, *, size=(64, 64), seed=0, **settings):
    """A colourful texture that drifts, so that every frame differs and leans on its neighbours."""
    coarse = np.random.default_rng(seed).integers(40, 216, (size[0] // 8, size[1] // 8, 3), np.uint8)
    texture = av.VideoFrame.from_ndarray(coarse, "rgb24").reformat(size[1], size[0], threads=1).to_ndarray()
    return write_clip(path, (np.roll(texture, (i, 2 * i), (0, 1)) for i in range(frames)), **settings)


def flat_frame(values, size=(48, 64), pix_fmt="yuv420p"):
    """A frame of a planar format with each plane set to one value."""
    frame = av.VideoFrame(size[1], size[0], pix_fmt)
    for plane, value in zip(frame.planes, values, strict=True):
        np.frombuffer(plane, np.uint16 if pix_fmt.endswith("le") else np.uint8)[:] = value
    return frame


def remux(source, path, edit=lambda packets: packets, **settings):
    """Copy a clip's packets, after `edit` has dropped some or changed their times."""
    with av.open(str(source)) as old, av.open(str(path), "w", **settings) as new:
        stream = new.add_stream_from_template(old.streams.video[0], opaque=True)
        for packet in edit([packet for packet in old.demux(video=0) if packet.size]):
            packet.stream = stream
            new.mux(packet)
    return Path(path)


def cut_short(path, share=0.6):
    data = Path(path).read_bytes()
    Path(path).write_bytes(data[: int(len(data) * share)])
    return path


def located(path):
    status = os.stat(path)
    return Location("video", os.path.abspath(path), status.st_size, str(status.st_mtime_ns))


def decoded(path, stream=0):
    """Every frame of the stream with this index, from PyAV with its default settings."""
    with av.open(os.path.abspath(path)) as container:
        container.streams[stream].codec_context.thread_count = 1
        yield from container.decode(container.streams[stream])


def accurate_rgb(frame):
    """(H, W, 3) uint8, as stored."""
    return frame.reformat(format="rgb24", interpolation=ACCURATE, threads=1).to_ndarray()


def field_clip(path, frames):
    """An id clip of 32 x 16 as bare H.264 whose pictures are single fields, which no encoder here can make."""

    def ue(number):
        return f"{number + 1:b}".zfill(2 * (number + 1).bit_length() - 1)

    def whole_bytes(bits):
        return int(bits + "0" * (-len(bits) % 8), 2).to_bytes(-(-len(bits) // 8))

    # Main profile, with one macroblock a field; then a parameter set of defaults.
    size = ue(0) * 2 + ue(2) + ue(1) + "0" + ue(0) * 2 + "00100" + "1"
    units = [b"\x67\x4d\0\x1e" + whole_bytes(size), b"\x68" + whole_bytes("110011100011100" + "01")]
    for number in range(2 * frames):
        frame, bottom = divmod(number, 2)
        header = ue(0) + ue(7) + ue(0) + f"{frame % 16:04b}1{bottom}" + ("0" if number else ue(0) + "00") + ue(0)
        luma = round(16 + (20 + 4 * frame) * 219 / 255)
        raw = whole_bytes(header + ue(25)) + bytes([luma] * 256 + [128] * 128) + b"\x80"  # 25: samples as they are
        units.append((b"\x61" if number else b"\x65") + raw)
    Path(path).write_bytes(b"".join(b"\0\0\0\1" + unit for unit in units))
    return Path(path)
