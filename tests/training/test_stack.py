import copy
import doctest
import pickle
from collections import defaultdict, namedtuple
from functools import partial
from importlib import import_module

import ml_dtypes
import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.testing import assert_close
from torch.utils.data import DataLoader, default_collate

from collate_core import Batch, DataError, UsageError, stack, unflatten

Pair = namedtuple("Pair", "clip target")
same = partial(assert_close, rtol=0, atol=0)


def sample(number, steps=3):
    return {
        "x": torch.full((steps, 2), float(number)),
        "label": number,
        "meta": {"weight": number / 3, "flag": number > 0, "pair": Pair(torch.tensor(number), 2 * number)},
    }


@pytest.mark.parametrize("module", ["stack", "unflatten", "normalize"])
def test_docstring_examples_hold(module):
    result = doctest.testmod(import_module(f"collate_core.training.{module}"))
    assert result.attempted and not result.failed


@pytest.mark.parametrize("steps", [3, 100_000])
def test_nested_samples_stack_as_default_collate_does(steps):
    samples = [sample(number, steps) for number in range(4)]
    batch = stack(samples)
    same(batch, default_collate(samples))
    assert isinstance(batch.meta, Batch) and isinstance(batch.meta.pair, Pair)


def test_anything_else_becomes_a_list():
    batch = stack([("a", None, [1, 2], np.array(["u"])), ("b", None, [3], np.array(["v"]))])
    assert batch == (["a", "b"], [None, None], [[1, 2], [3]], [["u"], ["v"]])


@pytest.mark.parametrize("pad", [None, 0])
def test_arrays_stack_whatever_their_memory(pad):
    plain = np.arange(6, dtype=np.float32).reshape(2, 3)
    odd = [plain.astype(">f4"), np.asfortranarray(plain), plain[::-1].copy()[::-1], np.broadcast_to(plain, (2, 3))]
    same(stack(odd, pad), torch.from_numpy(plain).expand(4, 2, 3))
    same(stack([plain.astype(ml_dtypes.bfloat16)], pad)[0], torch.from_numpy(plain).bfloat16())
    same(stack([np.array(1), np.array(2)], pad), torch.tensor([1, 2]))
    same(stack([np.int64(1), 2], pad), torch.tensor([1, 2]))


@pytest.mark.parametrize(
    ("samples", "words"),
    [
        ([], "empty list"),
        ([{"x": 1}, {"x": 1}, {"z": 1}], "sample 2 lacks the key 'x'"),
        ([{"x": 1}, {"x": 1, "target": 2}], "sample 1 has the key 'target'"),
        ([{"x": 1}, defaultdict(int, z=1)], "sample 1 lacks the key 'x'"),
        ([{"target": 1}, {"target": None}], "field 'target' of sample 1 is of type NoneType"),
        ([(torch.ones(1), 1), (torch.ones(1),)], "sample 1 is a tuple of 1"),
        ([(torch.ones(1), 1), torch.ones(1)], "sample 1 is of type Tensor"),
        ([{"a": {"b": 1}}, {"a": {"b": "one"}}], "field 'a.b' of sample 1 is of type str"),
        ([{"x": torch.ones(1)}, {"x": np.ones(1, np.float32)}], "field 'x' of sample 1 is of type ndarray"),
        ([{"x": torch.ones(1)}, {"x": 1.0}], "field 'x' of sample 1 is of type float"),
        ([{"x": 1}, {"x": 1.5}], "field 'x' of sample 1 is of type float"),
        ([{"x": torch.ones(1)}, {"x": torch.ones(1).byte()}], "field 'x' of sample 1 is torch.uint8"),
        ([{"x": np.ones(1, np.int8)}, {"x": np.ones(1)}], "field 'x' of sample 1 is float64"),
        ([{"x": torch.ones(2)}, {"x": torch.ones(3)}], r"field 'x' of sample 1 has shape \(3,\).*\(2,\)"),
        ([torch.ones(200_000), torch.ones(200_001)], r"sample 1 has shape \(200001,\)"),
        ([torch.ones(200_000), torch.ones(200_000).half()], "sample 1 is torch.float16"),
        ([{"x": np.ones(2)}, {"x": np.ones(1)}], r"field 'x' of sample 1 has shape \(1,\)"),
        ([{"x": torch.ones(2)}, {"x": torch.ones(2, device="meta")}], "field 'x' of sample 1 is on meta"),
        ([{"id": 1}, {"id": 2**64}], "field 'id' of sample 1 does not fit"),
    ],
)
def test_an_error_names_the_sample_and_the_field(samples, words):
    with pytest.raises(DataError, match=words):
        stack(samples)


@pytest.mark.parametrize("width", [2, 5_000, 100_000])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64])
def test_padding_lengths_matches_pad_sequence(width, dtype):
    clips = [torch.randint(9, (steps, width)).to(dtype) for steps in (2, 0, 5)]
    batch = stack([{"x": clip} for clip in clips], pad=-100)
    same(batch.x, pad_sequence(clips, batch_first=True, padding_value=-100))
    same(batch.x_mask, batch.x != -100)


@pytest.mark.parametrize("pad", [0, -0.0])
@pytest.mark.parametrize("step", [(), (3, 2)])
def test_padding_long_samples_with_zero_clears_what_an_earlier_batch_left(step, pad):
    clips = [torch.ones(steps, *step) for steps in (40_000, 0, 123)]
    stack(clips, pad=7)
    expected = pad_sequence(clips, batch_first=True, padding_value=pad)
    same(stack(clips, pad=pad).view(torch.int32), expected.view(torch.int32))


@pytest.mark.parametrize("convert", [torch.Tensor.numpy, torch.Tensor.detach, torch.Tensor.requires_grad_])
@pytest.mark.parametrize("step", [(), (0,), (7,), (2, 50)])
def test_padding_many_samples_matches_pad_sequence_whatever_their_strides(convert, step):
    clips = [torch.rand(*step, n * 7 % 60).movedim(-1, 0) for n in range(200)]
    batch = stack([{"x": convert(clip)} for clip in clips], pad=-1)
    same(batch.x, pad_sequence(clips, batch_first=True, padding_value=-1))
    same(batch.x_mask, batch.x != -1)
    assert batch.x.is_contiguous() and batch.x_mask.is_contiguous()


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize("dtype", [np.float32, np.uint16])
def test_padding_covers_every_axis_at_any_rank(convert, dtype):
    random = np.random.default_rng(0)
    for rank in range(1, 6):
        arrays = [random.integers(0, 3, random.integers(1, 4, rank)).astype(dtype) for _ in range(4)]
        largest = np.max([array.shape for array in arrays], axis=0)
        widths = [[(0, gap) for gap in largest - array.shape] for array in arrays]
        batch = stack([{"x": convert(array)} for array in arrays], pad=0)
        assert np.array_equal(batch.x, [np.pad(array, width) for array, width in zip(arrays, widths, strict=True)])
        assert np.array_equal(batch.x_mask, [np.pad(a >= 0, width) for a, width in zip(arrays, widths, strict=True)])


def test_each_field_may_have_its_own_pad_value():
    samples = [{"x": torch.ones(n), "y": torch.ones(n, dtype=torch.int64), "z": torch.ones(1)} for n in (1, 2)]
    batch = stack(samples, pad={"x": 0, "y": -100})
    assert list(batch) == ["x", "x_mask", "y", "y_mask", "z"]
    assert batch.x.tolist() == [[1, 0], [1, 1]] and batch.y.tolist() == [[1, -100], [1, 1]]
    same(stack([(each["x"], each["y"]) for each in samples], pad=(0, -100)), (batch.x, batch.y))


def test_a_mask_is_there_even_when_this_batch_needs_no_padding():
    assert stack([sample(0), sample(1)], pad=0).x_mask.all()


def test_a_samples_own_mask_is_padded_with_false():
    samples = [{"x": torch.ones(len(mask), 2), "x_mask": torch.tensor(mask)} for mask in ([True], [False, True])]
    batch = stack(samples, pad=-1)
    assert list(batch) == ["x", "x_mask"] and batch.x_mask.tolist() == [[True, False], [False, True]]
    same(batch.unstack(), samples)


@pytest.mark.parametrize(
    ("samples", "options", "words"),
    [
        ([torch.ones(1).byte(), torch.ones(2).byte()], {"pad": -100}, "cannot hold the pad value -100"),
        ([np.ones(1, int), np.ones(2, int)], {"pad": 0.5}, "cannot hold the pad value 0.5"),
        ([torch.ones(1), torch.ones(1, 1)], {"pad": 0}, "sample 1 has 2 axes"),
        ([{"x": torch.ones(1)}], {"pad": {"y": 0}}, "pad names 'y'"),
        ([{"x": torch.ones(1), "x_mask": torch.ones(1)}], {"pad": 0}, "not boolean"),
        ([{"x": 1}], {"static": ["grid"]}, "static names 'grid'"),
        ([{"g": np.ones(2)}, {"g": np.zeros(2)}], {"static": ["g"]}, "field 'g' of sample 1 differs"),
        ([{"g": torch.ones(2)}, {"g": torch.ones(1)}], {"static": ["g"]}, "field 'g' of sample 1 differs"),
        ({"x": 1}, {}, "one dict"),
    ],
)
def test_options_that_do_not_fit_the_samples_are_errors(samples, options, words):
    with pytest.raises((DataError, UsageError), match=words):
        stack(samples, **options)


def test_static_keys_are_kept_once():
    batch = stack([{"n": n, "grid": np.array([1, np.nan]), "unit": "m"} for n in range(3)], static=["grid", "unit"])
    same(batch.grid, torch.tensor([1, np.nan], dtype=torch.float64), equal_nan=True)
    assert batch.unit == "m"


@pytest.mark.parametrize("passage", [lambda b: b, copy.copy, Batch.copy, lambda b: pickle.loads(pickle.dumps(b))])
def test_unstack_undoes_stack(passage):
    samples = [{"grid": torch.eye(2), **sample(number, steps=number + 1)} for number in range(3)]
    back = passage(stack(samples, pad=0, static="grid")).to("cpu").unstack()
    same(back, samples)
    assert type(back[0]["label"]) is int and type(back[0]["meta"]["pair"].target) is int


def test_unstack_splits_fields_that_were_added_later():
    batch = stack([{"name": "a"}, {"name": "b"}])
    batch.score = torch.tensor([1, 2])
    assert batch.unstack() == [{"name": "a", "score": 1}, {"name": "b", "score": 2}]
    batch.loss = torch.tensor(0.5)
    with pytest.raises(UsageError, match="'loss'"):
        batch.unstack()


def test_device_moves_every_nested_tensor():
    for batch in stack([sample(1)], device="meta"), stack([sample(1)]).to("meta"):
        assert batch.x.is_meta and batch.meta.pair.clip.is_meta


@pytest.mark.parametrize("shapes", [[(600, 600)] * 2, [(1, 2), (2, 2)], [(1, 2), (2, 1)], [(300, 90), (200, 90)]])
def test_gradients_pass_through(shapes):
    clips = [torch.ones(shape, requires_grad=True) for shape in shapes]
    (stack(clips, pad=0) * 3).sum().backward()
    assert all((clip.grad == 3).all() for clip in clips)


@pytest.mark.parametrize("keep", [lambda t: t, lambda t: t[1, 5:], lambda t: t.numpy()[::2], torch.Tensor.detach])
def test_memory_that_is_still_held_is_never_used_again(keep):
    held = [keep(stack([torch.full((300_000,), float(number))] * 2)) for number in range(5)]
    assert all((part == number).all() for number, part in enumerate(held))


def test_stack_is_a_collate_fn_in_worker_processes():
    samples = [{**sample(number, steps=100_000 + number), "fixed": torch.ones(2)} for number in range(8)]
    batches = list(DataLoader(samples, batch_size=2, num_workers=2, collate_fn=partial(stack, pad={"x": 0})))
    assert all(isinstance(batch, Batch) for batch in batches)
    same([each for batch in batches for each in batch.unstack()], samples)


def test_an_error_in_a_worker_keeps_its_type_and_words():
    batches = iter(DataLoader([torch.ones(1), torch.ones(2)], batch_size=2, num_workers=1, collate_fn=stack))
    with pytest.raises(DataError, match="sample 1 has shape"):
        next(batches)
    assert not list(batches)  # and so the worker stops


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_unflatten_splits_the_named_axis(convert):
    values = np.arange(2 * 24 * 5).reshape(2, 24, 5)
    view, axes = unflatten(convert(values), "NFT", "F", {"C": 3, "H": -1, "W": 4})
    assert axes == "NCHWT" and np.array_equal(view, values.reshape(2, 3, 2, 4, 5))


@pytest.mark.parametrize(
    ("axes", "axis", "sizes", "words"),
    [
        ("N", "N", {"C": 2}, "names 1 axes"),
        ("NF", "G", {"C": 2}, "not one of"),
        ("NF", "F", {"C": 5, "H": -1}, "size 24"),
        ("NF", "F", {"C": 2, "H": 3}, "size 24"),
        ("NF", "F", {"C": -1, "H": -1}, "one size may be -1"),
        ("NF", "F", {"N": 24}, "letter of its own"),
        ("NF", "F", {"C": 0, "H": -1}, "above 0"),
    ],
)
def test_unflatten_refuses_what_does_not_fit(axes, axis, sizes, words):
    with pytest.raises(ValueError, match=words):
        unflatten(torch.zeros(2, 24), axes, axis, sizes)
