"""A video as the library sees it."""

import zlib

import numpy as np

from clips import ids, located
from collate_core import pack, sources
from collate_core.engines import open_engine
from collate_core.spec.pictures import Framing
from collate_core.spec.sequences import Reading, Stream
from command import load


def probed(path, **reading):
    return sources.probe(located(path), Reading(**reading))


def pictures(source, steps=None, threads=1):
    return sources.read_pictures(source, np.arange(source.steps) if steps is None else np.array(steps), threads, None)


def checksums(source, steps=None, threads=1):
    return [zlib.crc32(b"".join(p.tobytes() for p in planes)) for _, planes in pictures(source, steps, threads)]


def rendered(source, steps=None, bits=8, **framing):
    """(steps, H, W, 3), from the CPU engine."""
    framing, engine, reader = Framing(3, bits, **framing), open_engine("cpu"), pictures(source, steps)
    shape = (3, *framing.box(*next(pictures(source, [0])).form.upright, "a frame")[2:])
    out = engine.steps(source.steps if steps is None else len(steps), Stream("CHW", shape, f"uint{bits}", framing))
    engine.render(reader, framing, out)
    assert next(reader, None) is None
    return engine.to_host(out).transpose(0, 2, 3, 1)


def shown_ids(source, steps=None, threads=1):
    """The frame numbers of an id clip, from its first plane alone."""
    levels = []
    for form, planes in pictures(source, steps, threads):
        level = planes[0].mean() / (1 << form.depth - 8)
        levels.append(level if form.full_range else (level - 16) * 255 / 219)
    return ids(levels)


def resampled_ids(path, fps, **flags):
    pack(path, fps=fps, jobs=1, overwrite=True, **{"window": "all"} | flags)
    return ids(load()["x"][0].float().mean((1, 2, 3)).tolist())
