"""Small packs for the tests of the reader, with values that show where they came from."""

from functools import partial
from pathlib import Path

import numpy as np
from torch.testing import assert_close

from collate_core import pack

same = partial(assert_close, rtol=0, atol=0)


def save(folder, arrays):
    for name, array in arrays.items():
        path = Path(folder, f"{name}.npy")
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, array)
    return str(folder)


def counting(lengths, folder="series"):
    """Step t of sequence n holds 100 * n + t in its first channel, and the negative of that in its second."""
    steps = [100 * number + np.arange(length, dtype=np.float32) for number, length in enumerate(lengths)]
    return save(folder, {f"s{number}": np.stack([each, -each], 1) for number, each in enumerate(steps)})


def pictures(lengths, folder="clips", size=(6, 8)):
    """Random THWC clips in two class folders."""
    random = np.random.default_rng(0)
    clips = {f"c{n % 2}/v{n}": random.integers(0, 256, (steps, *size, 3), np.uint8) for n, steps in enumerate(lengths)}
    return save(folder, clips)


def packed(paths, out="packed", **flags):
    pack(paths, out, **{"axes": "TC", "jobs": 1, **flags})
    return out
