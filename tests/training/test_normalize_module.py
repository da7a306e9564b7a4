import itertools
import pickle

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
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


def reference(clip, mean, std, dim):
    return ((clip.double().movedim(dim, -1) - torch.tensor(mean, dtype=torch.float64)) / std).movedim(-1, dim)


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize(("dtype", "offset"), [(torch.float16, 0), (torch.float32, 0), (torch.float32, 1e6 + 0.03)])
@pytest.mark.parametrize(("shape", "dim"), [((3, 400_001), 0), ((9, 223, 223, 3), -1), ((150, 101, 3), -1)])
def test_large_clips_get_the_same_arithmetic_in_every_part(shape, dim, dtype, offset, inplace):
    clip, mean = (torch.rand(shape, generator=torch.manual_seed(0)) + offset).to(dtype), [m + offset for m in MEAN]
    normalize, before = Normalize(mean, 0.25, dim, inplace), clip.clone()
    result = normalize(clip)
    assert result is clip if inplace else torch.equal(clip, before)
    assert torch.allclose(result.double(), reference(before, mean, 0.25, dim), rtol=0, atol=4 * torch.finfo(dtype).eps)
    assert torch.allclose(normalize.inverse(result), before, atol=4 * torch.finfo(dtype).eps)


def test_the_mean_gives_zero_and_its_neighbours_stay_apart():
    clip = torch.tensor([1, 1 + 2**-23, 1 - 2**-24])
    assert torch.allclose(Normalize(1, 3)(clip), (clip - 1) / 3, rtol=1e-6, atol=0)


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize(("shape", "dim"), [((57, 3, 223, 223), -3), ((57, 223, 223, 3), -1), ((3, 2_900_000), -2)])
def test_a_clip_past_the_cache_gives_the_same_bits_as_its_parts(shape, dim, inplace):
    clip = torch.rand(shape, generator=torch.manual_seed(0))
    clip.view(-1)[:6] = torch.tensor([MEAN[0], torch.nan, torch.inf, -torch.inf, 3e38, -3e38])
    normalize = Normalize(MEAN, [2, 1.5, 3], dim, inplace)
    cut = -2 if dim == -1 else -1
    expected = torch.cat([normalize(part.clone()) for part in clip.chunk(9, cut)], cut)
    assert np.array_equal(normalize(clip), expected, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("mean", [0.485, 0.5, 0.75 + 2**-8, 1000.03])
@pytest.mark.parametrize(("shape", "dim"), [((2, 3, 65536), 1), ((2, 65536, 3), -1), ((2, 3, 16384, 4), 1)])
def test_every_16_bit_value_is_rounded_once_from_float32(shape, dim, mean, dtype):
    every = torch.arange(65536).to(torch.int16).view(dtype)
    clip = every.expand(2, 3, -1).movedim(1, dim).reshape(shape).contiguous()
    for means in mean, [mean, -mean, 0]:
        result, exact = Normalize(means, 0.229, dim)(clip), reference(clip, means, 0.229, dim)
        exact = torch.where(exact.to(dtype).isfinite(), exact, exact.to(dtype))
        assert_close(result.double(), exact, rtol=0.501 * torch.finfo(dtype).eps, atol=3e-7, equal_nan=True)
        assert (result[exact == 0] == 0).all()


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
@pytest.mark.parametrize("order", list(itertools.permutations(range(4)))[::5])
def test_a_permuted_clip_gives_the_same_values_and_keeps_its_strides(order, dtype, inplace):
    clip = torch.rand(7, 3, 223, 225, generator=torch.manual_seed(0)).to(dtype)
    expected, view = Normalize(MEAN, STD, 1)(clip).permute(order), clip.permute(order)
    result = Normalize(MEAN, STD, order.index(1), inplace)(view)
    assert torch.equal(result, expected) and result.stride() == view.stride() and (result is view) == inplace


@pytest.mark.parametrize("clip", [torch.rand(3, 224, 224).half(), torch.rand(8, 256, 256, 3).permute(0, 3, 1, 2)])
def test_a_result_is_an_ordinary_tensor_of_the_clips_class(clip):
    class Video(torch.Tensor):
        pass

    normalize, offset = Normalize(MEAN, STD, -3), torch.zeros(3, 1, 1, requires_grad=True)
    with torch.no_grad():
        result = normalize(clip)
    assert result.add_(offset).requires_grad
    assert type(normalize(clip.as_subclass(Video))) is Video


def test_one_module_serves_clips_of_any_rank_and_type_and_checks_each():
    normalize = Normalize(MEAN, 2, channel_dim=1)
    for clip in torch.rand(2, 3), torch.rand(2, 3, 3), torch.rand(4, 3, 5), torch.rand(4, 3, 5).double():
        assert_close(normalize(clip), reference(clip, MEAN, 2, 1).to(clip.dtype))
    with pytest.raises(UsageError, match="3 channels"):
        normalize(torch.rand(2, 1))


def test_a_changed_setting_takes_effect_on_the_next_call():
    normalize, clip = Normalize(MEAN, 2), torch.rand(3, 3)
    normalize(clip)
    normalize.channel_dim = 1
    assert_close(normalize(clip), reference(clip, MEAN, 2, 1).float())


def test_a_pickle_holds_nothing_of_the_devices_it_has_served():
    normalize = Normalize(MEAN, STD)
    fresh = pickle.dumps(normalize)
    normalize(torch.ones(3, device="meta"))
    assert pickle.dumps(normalize) == fresh


@pytest.mark.parametrize("shape", [(2, 3), (200, 200, 3), (8, 224, 224, 3)])
def test_gradients_pass_after_a_call_in_inference_mode(shape):
    normalize, clip = Normalize(MEAN, STD, -1), torch.ones(shape, requires_grad=True)
    with torch.inference_mode():
        normalize(torch.ones(shape))
    normalize(clip).sum().backward()
    assert torch.allclose(clip.grad, 1 / torch.tensor(STD))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")  # torch's own, as it loads its forward-mode rules
@pytest.mark.parametrize("inplace", [False, True])
def test_large_clips_pass_through_vmap_and_forward_mode(inplace):
    normalize, clip = Normalize(1, 4, inplace=inplace), torch.full((1, 1_100_000), 9.0)
    assert (torch.vmap(normalize)(clip.clone()) == 2).all()
    with forward_ad.dual_level():
        result, slope = forward_ad.unpack_dual(normalize(forward_ad.make_dual(clip, torch.ones_like(clip))))
    assert (result == 2).all() and (slope == 0.25).all()


@pytest.mark.filterwarnings("ignore")
def test_a_fresh_model_can_be_traced():
    model, clip = torch.nn.Sequential(Normalize(MEAN, STD, 1), torch.nn.Conv2d(3, 2, 1)), torch.rand(2, 3, 8, 8)
    assert_close(torch.jit.trace(model, clip)(clip), model(clip))


@pytest.mark.filterwarnings("ignore")
def test_a_used_module_is_traced_for_any_shape():
    normalize, first, other = Normalize(MEAN, STD, 1), torch.rand(2, 3, 8), torch.rand(5, 3, 4)
    normalize(first)
    assert_close(torch.jit.trace(normalize, first)(other), normalize(other))


def test_it_is_exported_with_a_batch_of_any_size():
    normalize, clips = Normalize(MEAN, STD, 1), torch.rand(400, 3, 8, 8)
    exported = torch.export.export(normalize, (clips[:4],), dynamic_shapes=({0: torch.export.Dim("batch")},))
    assert_close(exported.module()(clips), normalize(clips))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_it_compiles_into_one_graph_that_follows_a_new_mean(dtype):
    normalize, clip = Normalize(MEAN, 2, 1), torch.rand(5, 3, 4).to(dtype)
    compiled = torch.compile(normalize, backend="aot_eager", fullgraph=True, dynamic=True)
    assert_close(compiled(clip), reference(clip, MEAN, 2, 1).to(dtype))
    normalize.mean = 1e4 + 0.03
    assert_close(compiled(clip), reference(clip, 1e4 + 0.03, 2, 1).to(dtype))


def test_a_new_mean_takes_effect_in_a_copy_also_when_it_is_changed_in_place():
    normalize = pickle.loads(pickle.dumps(Normalize(1, 2)))
    assert normalize(torch.ones(1)) == 0
    normalize.mean[:] = 0
    assert normalize(torch.ones(1)) == 0.5
    normalize.mean = [3]
    assert normalize(torch.ones(1)) == -1
