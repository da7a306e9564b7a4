"""Makes pictures, and reads image files as a job does."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from collate_core import sources
from collate_core.engines import open_engine
from collate_core.sources.discovery.locations import measure
from collate_core.spec.pictures import Framing
from collate_core.spec.sequences import Reading


@pytest.fixture(autouse=True)
def without_warnings(recwarn):
    yield
    assert not recwarn.list


def noise(*shape, dtype=np.uint8, seed=0):
    return np.random.default_rng(seed).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def scene(height=48, width=64):
    y, x = np.mgrid[:height, :width]
    waves = [np.sin(x / 7 + y / 11), np.cos(x / 9), np.sin(y / 5)]
    return Image.fromarray((128 + 80 * np.stack(waves, -1)).astype(np.uint8))


def probe(*paths, **reading):
    paths = [Path(path).absolute() for path in paths]
    source = sources.probe(measure("images", str(paths[0].parent), tuple(p.name for p in paths)), Reading(**reading))
    return source


def pictures(source, steps=None):
    return list(sources.read_pictures(source, np.arange(source.steps) if steps is None else np.array(steps), 1, None))


def read(*paths, steps=None, **reading):
    """As (steps, height, width, channels)."""
    source = probe(*paths, **reading)
    out = np.empty((len(steps) if steps else source.steps, *source.shape), source.dtype)
    if source.look:
        open_engine("cpu").render(iter(pictures(source, steps)), Framing(source.shape[0], source.look.depth), out)
    else:
        reader = sources.open_array(source)
        reader.read(0, out)
        reader.close()
    return out.transpose(0, 2, 3, 1)


def as_pillow_shows(path, mode="RGB"):
    with Image.open(path) as image:
        return np.atleast_3d(ImageOps.exif_transpose(image).convert(mode))


def assert_within_rounding(found, expected):
    difference = found.astype(int) - expected
    assert found.shape == expected.shape
    assert abs(difference).max() <= 4 and abs(difference).mean() < 0.6 and abs(difference.mean()) < 0.25


def over_black(pixels):
    return np.floor(pixels[..., :-1] * (pixels[..., -1:] / np.iinfo(pixels.dtype).max) + 0.5)
