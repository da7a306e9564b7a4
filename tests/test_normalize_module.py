import pickle

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from collate_core import Normalize, UsageError

MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.25, 0.3]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize(("shape", "dim"), [((3, 3, 3), 0), ((3, 3, 3), 1), ((5, 3), -1), ((8, 3, 224, 224), -3)])
def test_it_matches_float64_arithmetic_along_the_channel_axis(dtype, shape, dim):
    clip = torch.rand(shape, generator=torch.manual_seed(0)).to(dtype)
    before = clip.clone()
    expected = (clip.double().movedim(dim, -1).numpy() - np.array(MEAN)) / np.array(STD)
    assert_close(Normalize(MEAN, STD, dim)(clip), torch.from_numpy(expected).movedim(-1, dim).to(dtype))
    assert torch.equal(clip, before)


@pytest.mark.parametrize("mean", [2, [2], (2, 2), np.array([2.0, 2.0]), torch.full((2, 1, 1), 2.0)])
def test_statistics_are_numbers_or_sequences(mean):
    assert Normalize(mean, 4)(torch.tensor([[6.0], [10.0]])).tolist() == [[1], [2]]


def test_a_large_mean_loses_nothing_to_float32():
    assert_close(Normalize(1e6 + 0.03, 3)(torch.tensor([1e6 + 3])), torch.tensor([0.99]))


def test_inplace_writes_to_the_given_tensor():
    clip = torch.full((2,), 5.0)
    assert Normalize(1, 2, inplace=True)(clip) is clip and clip.tolist() == [2, 2]


def test_inverse_undoes_it_as_a_call_or_as_a_module():
    clip, normalize = torch.rand(2, 3, 4), Normalize(MEAN, STD, channel_dim=1)
    assert_close(normalize.inverse(normalize(clip)), clip)
    assert_close(normalize.inverse()(normalize(clip)), clip)


def test_results_that_are_held_stay_as_they_were():
    results = [Normalize(0, 1)(torch.full((2_000_000,), float(number))) for number in range(3)]
    assert all((result == number).all() for number, result in enumerate(results))


def test_gradients_and_nan_pass_through():
    clip = torch.tensor([1.0, torch.nan], requires_grad=True)
    result = Normalize(1, 4)(clip)
    result.sum().backward()
    assert clip.grad.tolist() == [0.25, 0.25] and result[1].isnan()


def test_it_follows_its_input_and_survives_pickling_and_half():
    normalize = pickle.loads(pickle.dumps(Normalize(MEAN, STD))).half()
    assert normalize(torch.ones(3, 2, device="meta")).is_meta
    assert_close(normalize(torch.ones(3)), (1 - torch.tensor(MEAN)) / torch.tensor(STD))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: Normalize(MEAN, STD)(torch.ones(3, dtype=torch.uint8)), r"clip.float\(\) / 255"),
        (lambda: Normalize(MEAN, STD)(np.ones(3)), "torch.as_tensor"),
        (lambda: Normalize(MEAN, STD)(torch.ones(16, 3, 4, 4)), "channel_dim=1"),
        (lambda: Normalize(MEAN, STD)(torch.ones(1, 4, 4)), "3 channels"),
        (lambda: Normalize(MEAN, STD, channel_dim=4)(torch.ones(3)), "axis 4"),
        (lambda: Normalize(0, [1, 0]), "0 or less"),
        (lambda: Normalize([0, 0], STD), "mean has 2 values"),
        (lambda: Normalize(np.nan, 1), "finite"),
        (lambda: Normalize([], 1), "finite"),
        (lambda: Normalize("imagenet", 1), "finite"),
    ],
)
def test_misuse_says_the_way_out(call, words):
    with pytest.raises(UsageError, match=words):
        call()
