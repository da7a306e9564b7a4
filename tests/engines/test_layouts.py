"""Samples with their channels before time are written in place, a plane at a time."""

import numpy as np
import pytest

from collate_core.engines.cpu.values import Converter
from collate_core.spec.conversion import PADDING, Conversion


@pytest.mark.parametrize("shape", [(3, 17, 19), (1, 4, 8), (5, 3)], ids=str)
@pytest.mark.parametrize("varying", [(), (0,), (1,), (0, 1)], ids=str)
@pytest.mark.parametrize("target", ["float32", "uint8"])
def test_channels_before_time_are_numpy_s(shape, varying, target):
    random, order = np.random.default_rng(0), (1, 0, *range(2, len(shape) + 1))
    steps = random.integers(0, 256, (9, *shape), np.uint8)
    terms = random.uniform(1, 2, (2, *(size if axis in varying else 1 for axis, size in enumerate(shape))))
    shift, scale = terms if target == "float32" else (0 * terms[0], 0 * terms[1] + 1)
    converter = Converter(Conversion("uint8", target, shape, order, shift, scale, pad=7))
    for index in (random.integers(PADDING, 9, (4, 6)), np.arange(9).reshape(3, 3), np.arange(4)[:, None]):
        wanted = ((steps[index] - shift) * scale).astype(target)
        wanted[index == PADDING] = 7
        out = np.empty(wanted.swapaxes(1, 2).shape, target)
        converter(steps, index, out)
        np.testing.assert_array_equal(out, wanted.swapaxes(1, 2))
