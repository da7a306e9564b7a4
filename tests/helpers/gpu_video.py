"""NVDEC, or FFmpeg's software decoders in its place, beside the CPU."""

import numpy as np

import host_driver
from clips import located
from collate_core import sources
from collate_core.decoding.frames import picture_of
from collate_core.engines.cuda.lane import Lane
from collate_core.sources.video import nvdec
from collate_core.spec.pictures import DevicePlane, Picture
from collate_core.spec.sequences import Reading

SIZE = (160, 192)  # NVDEC takes no HEVC under 144 x 144


def imitate_nvdec(monkeypatch):
    def picture(self, frame, display):
        form, planes = picture_of(frame, display)
        return Picture(form, tuple(DevicePlane(plane.ctypes.data, plane.strides[0], plane) for plane in planes))

    host_driver.install(monkeypatch)
    monkeypatch.setattr(nvdec, "_is_installed", lambda: True)
    monkeypatch.setattr(nvdec, "_accelerator", lambda gpu: None)
    monkeypatch.setattr(nvdec.Decoder, "picture", picture)


def downloaded(picture):
    form, lane, planes = picture.form, Lane("cuda"), []
    lane.follow_decoder()
    for number, (plane, components) in enumerate(zip(picture.planes, form.components, strict=True)):
        rows, columns = (form.height // 2, form.width // 2) if number else (form.height, form.width)
        padded = np.empty((rows, plane.pitch), np.uint8)
        lane.download(padded, plane.address)
        planes.append(padded.view(np.uint16 if form.depth > 8 else np.uint8)[:, : columns * components])
    return planes


def meaning(picture):
    """A picture's tags and samples, however its planes are arranged."""
    form = picture.form
    planes = [plane >> form.padding_bits for plane in (downloaded(picture) if picture.on_device else picture.planes)]
    samples = [plane[:, i::n].tobytes() for plane, n in zip(planes, form.components, strict=True) for i in range(n)]
    return vars(form) | {"components": None, "padding_bits": None}, samples


def read_both_ways(path, steps=None):
    """Checks that the pictures are the CPU's, and returns which of them were decoded on the GPU."""
    source = sources.probe(located(path), Reading())
    steps = np.arange(source.steps) if steps is None else np.array(steps)
    pictures = list(sources.read_pictures(source, steps, 1, Lane("cuda").gpu.number))
    assert list(map(meaning, pictures)) == list(map(meaning, sources.read_pictures(source, steps, 1, None)))
    return [picture.on_device for picture in pictures]
