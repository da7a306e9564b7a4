"""Generated inputs for the worked examples of the reference pages."""

import os
import shutil
from pathlib import Path

import numpy as np
from PIL import Image

from packs import save

REAL_HOURS = Path(os.environ.get("COLLATE_CORPUS", ""), "arrays", "ETTh1.csv").resolve()
FRAMES = {"000": 15, "001": 7}
FEATURES = {"a": 30, "b": 5, "c": 17}


def noise(seed, *shape):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def readings(seed, steps, *shape):
    """Float32 values with another mean and spread in each channel, which is the last axis."""
    channels = 1 + np.arange(shape[-1])
    return np.random.default_rng(seed).normal(10 * channels, channels, (steps, *shape)).astype(np.float32)


def write_frames():
    for clip, count in FRAMES.items():
        for folder, frames in (("X4", noise(count, count, 6, 8, 3)), ("sharp", noise(count, count, 24, 32, 3))):
            Path(folder, clip).mkdir(parents=True)
            for number, frame in enumerate(frames):
                Image.fromarray(frame).save(f"{folder}/{clip}/{number:08}.png")


def write_table(values):
    hours = np.datetime64("2016-07-01T00:00:00") + np.arange(len(values)).astype("m8[h]")
    rows = (",".join([str(hour).replace("T", " "), *map(str, row)]) for hour, row in zip(hours, values, strict=True))
    Path("ETTh1.csv").write_text("\n".join(["date,HUFL,HULL,MUFL,MULL,LUFL,LULL,OT", *rows, ""]))


def write_hours():
    if REAL_HOURS.is_file():
        shutil.copyfile(REAL_HOURS, "ETTh1.csv")
    else:
        write_table(readings(0, 17420, 7))


def read_hours():
    return np.loadtxt("ETTh1.csv", delimiter=",", skiprows=1, usecols=range(1, 8))


def write_grid():
    save(".", {"flow": readings(0, 40, 6, 8, 2), "lattice": noise(0, 6, 8) > 100})


def write_features():
    save("features", {name: readings(steps, steps, 12).T for name, steps in FEATURES.items()})
    save("targets", {name: noise(steps, steps).astype(np.int64) for name, steps in FEATURES.items()})
