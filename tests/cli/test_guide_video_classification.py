"""Runs docs/guides/video-classification.md as it is printed."""

from pathlib import Path

import numpy as np
from numpy.testing import assert_array_equal
from PIL import Image, ImageDraw
from test_docs import ROOT, examples

from clips import write_clip
from command import sh

CLIPS = {
    "train": {"clips/bounce/a.mp4": (70, (72, 96), 7), "clips/roll over/b.mp4": (25, (96, 72), 3)},
    "val": {"clips/bounce/c.mp4": (81, (72, 96), 7)},
    "more": {"clips/bounce/d.mp4": (9, (72, 72), 7)},
}


def picture(step, size, bounces):
    """A ball on a floor whose grey level is `8 + 3 * step`."""
    height, width = size
    image = Image.new("RGB", (width, height), "#cfe3f5" if bounces else "#f3e6cf")
    lift = abs(np.sin(step / 9)) * height * 0.45 * bounces
    ImageDraw.Draw(image).circle((12 + step * (1 if bounces else 2), height * 0.55 - lift), height * 0.1, "#ea580c")
    ImageDraw.Draw(image).rectangle((0, height * 0.65, width, height), (8 + 3 * step,) * 3)
    return np.asarray(image)


def write_inputs():
    for name, clips in CLIPS.items():
        for path, (count, size, _) in clips.items():
            write_clip(path, (picture(step, size, "bounce" in path) for step in range(count)))
        Path(f"{name}.txt").write_text("".join(f"{path} {label}\n" for path, (*_, label) in clips.items()))


def steps_of(data, x):
    floors = 255 * data.denormalize("x", x)[..., -8:, :].mean((-1, -2, -3))
    return np.rint((floors.numpy() - 8) / 3)


def test_the_guide_runs_and_its_samples_are_spread_dilated_and_loop_when_short():
    write_inputs()
    names = {}
    for language, code in examples(ROOT / "docs/guides/video-classification.md"):
        sh(f"set -e\n{code}") if language == "sh" else exec(code, names)
    batch, views, both = names["batch"], names["views"], names["both"]
    assert batch.x.shape == (2, 16, 3, 224, 224) and sorted(batch.label.tolist()) == [3, 7]
    assert views.view.tolist() == list(range(15)) and views.start[::3].tolist() == [0, 5, 10, 15, 20]
    assert_array_equal(steps_of(names["test"], views.x), views.start.numpy()[:, None] + 4 * np.arange(16))
    assert [int(sample["sequence"]) for sample in both] == [0, 1, 3]
    for sample, length in zip(both, (70, 25, 9), strict=True):
        assert_array_equal(steps_of(both, sample["x"]), 2 * np.arange(32) % length)
        assert_array_equal(sample["x_mask"], 2 * np.arange(32) < length)
