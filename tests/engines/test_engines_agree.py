"""The GPU's engine, on a stand-in for its driver, against the CPU's and NumPy. `--gpu` repeats it on a GPU."""

import math
import re
from dataclasses import replace
from fractions import Fraction
from itertools import permutations, product

import numpy as np
import pytest
import torch

from collate_core.engines.cpu.engine import CpuEngine
from collate_core.engines.cuda import renderer as cuda_pictures
from collate_core.engines.cuda import values as cuda_values
from collate_core.engines.cuda.engine import CudaEngine
from collate_core.engines.kernels.compiler import compile_kernel
from collate_core.spec.conversion import PADDING, Conversion, Faults
from collate_core.spec.dtypes import SAFETENSORS_CODES, is_float, numpy_dtype
from collate_core.spec.errors import CollateError
from collate_core.spec.pictures import DevicePlane, Form, Framing, Picture, Resize
from collate_core.spec.sequences import Stream
from collate_core.spec.transform import LUMA_SHARES, YCGCO
from collate_core.training.affine import rounded_as_packed, terms_of

PLANAR = Form(38, 54, "yuv", (1, 1, 1), subsampling=(2, 2), cosited=(False, True), full_range=False, matrix=1)
NV12 = replace(PLANAR, components=(1, 2))
P010 = replace(NV12, depth=10, padding_bits=6)
SMALLER = Framing(3, 8, Resize("short", 18, 18), (14, 18))
FORMS = {
    "planar": PLANAR,
    "nv12": NV12,
    "p010": P010,
    "12 bits": replace(PLANAR, depth=12),
    "odd size": replace(PLANAR, height=33, width=47),
    "4:2:2": replace(PLANAR, subsampling=(1, 2)),
    "4:4:4": replace(PLANAR, subsampling=(1, 1)),
    "wide pixels": replace(PLANAR, aspect=Fraction(4, 3)),
    "packed rgb": Form(38, 54, "rgb", (3,)),
    "packed rgb48": Form(38, 54, "rgb", (3,), depth=16),
    "planar rgb": Form(38, 54, "rgb", (1, 1, 1)),
    "gray": Form(38, 54, "gray", (1,)),
    "pq": replace(P010, matrix=9, transfer="pq", primaries=9),
    "hlg": replace(PLANAR, depth=10, matrix=9, transfer="hlg", primaries=9, transpose=True),
}
FRAMINGS = {
    "smaller": SMALLER,
    "as it is": Framing(3, 8),
    "larger": Framing(3, 8, Resize("exact", 50, 70)),
    "gray": Framing(1, 8, crop=(20, 21)),
}


pytestmark = pytest.mark.gpu


@pytest.fixture
def engine(driver):
    return CudaEngine("cuda")


@pytest.fixture
def cramped(driver, monkeypatch):
    """An engine with room for very little at a time."""
    monkeypatch.setattr(cuda_pictures, "_BATCH_BYTES", 40_000)
    monkeypatch.setattr(cuda_values, "_MOST_VALUES", 77)
    return CudaEngine("cuda")


def noise(form, count=3):
    """Pictures of random samples, with a pitch wider than their rows."""
    random, pictures = np.random.default_rng(0), []
    for _ in range(count):
        planes = []
        for number, components in enumerate(form.components):
            down, across = form.subsampling if number else (1, 1)
            samples = random.integers(1 << form.depth, size=(-(-form.height // down), 200)) << form.padding_bits
            samples = samples.astype(np.uint16 if form.depth > 8 else np.uint8)
            planes.append(samples[:, : -(-form.width // across) * components])
        pictures.append(Picture(form, tuple(planes)))
    return pictures


def rendered(engine, pictures, framing):
    size = framing.box(*pictures[0].form.upright, "a picture")[2:]
    out = engine.steps(len(pictures), Stream("CHW", (framing.channels, *size), f"uint{framing.bits}", framing))
    engine.render(iter(pictures), framing, out)
    return engine.to_host(out).astype(np.int64)


def assert_engines_agree(engine, form, framing):
    pictures = noise(form)
    np.testing.assert_array_equal(rendered(engine, pictures, framing), rendered(CpuEngine(), pictures, framing))


def loaded(engine, values):
    steps = engine.steps(len(values), Stream("ABCD"[: values.ndim - 1], values.shape[1:], values.dtype.name))
    engine.load(steps, lambda out: np.copyto(out, values))
    return steps


def emitted(engine, values, index, conversion):
    sample, dtype = (index.shape[1], *conversion.shape), numpy_dtype(conversion.target)
    buffer = engine.host_bytes(len(index) * math.prod(sample) * dtype.itemsize)
    buffer[:] = 0xA5
    out = buffer.view(dtype).reshape(len(index), *(sample[axis] for axis in conversion.order))
    return out, engine.emit(loaded(engine, values), index, conversion, out)


def moments(engine, values, shape, missing_value=None):
    accumulator = engine.accumulator(Stream("AB", values.shape[1:], values.dtype.name), shape, missing_value)
    left_out = sum(accumulator.add(loaded(engine, part)) for part in np.array_split(values, 3))
    return accumulator.moments(), left_out


@pytest.mark.parametrize("framing", FRAMINGS)
@pytest.mark.parametrize("form", FORMS)
def test_every_kind_of_picture_is_the_cpus(engine, form, framing):
    assert_engines_agree(engine, FORMS[form], FRAMINGS[framing])


@pytest.mark.parametrize("form", ["planar", "nv12", "p010", "12 bits"])
def test_every_matrix_range_and_turn_is_the_cpus(engine, form):
    for matrix, full_range in product([*LUMA_SHARES, YCGCO], (False, True)):
        assert_engines_agree(engine, replace(FORMS[form], matrix=matrix, full_range=full_range), SMALLER)
    for rows, columns, transpose in product((False, True), repeat=3):
        turned = replace(FORMS[form], flip_rows=rows, flip_columns=columns, transpose=transpose)
        assert_engines_agree(engine, turned, Framing(3, 8, Resize("short", 20, 20), (14, 17)))


@pytest.mark.parametrize("form", ["p010", "12 bits", "packed rgb48"])
def test_sixteen_bit_pictures_are_the_cpus(engine, form):
    assert_engines_agree(engine, FORMS[form], Framing(3, 16, SMALLER.resize))


def test_bands_are_kept_apart(engine):
    form = Form(20, 30, "bands", (5,), depth=16)
    (picture,) = noise(form, 1)
    assert (
        rendered(engine, [picture], Framing(5, 16))[0] == picture.planes[0].reshape(20, 30, 5).transpose(2, 0, 1)
    ).all()
    assert_engines_agree(engine, form, Framing(5, 16, SMALLER.resize))


@pytest.mark.parametrize(
    ("matrix", "full_range", "colour"), [(1, False, (191, 76, 39)), (6, False, (181, 67, 41)), (1, True, (182, 81, 48))]
)
def test_a_flat_colour_follows_its_tags(engine, matrix, full_range, colour):
    planes = np.full((38, 54), 100, np.uint8), np.tile(np.uint8([100, 180]), (19, 27))
    picture = Picture(replace(NV12, matrix=matrix, full_range=full_range), planes)
    assert abs(rendered(engine, [picture], SMALLER)[0].T - colour).max() <= 1


@pytest.mark.parametrize("form", ["planar", "p010", "pq"])
def test_pictures_do_not_depend_on_batching(cramped, form):
    pictures = noise(FORMS[form], 37)
    assert (rendered(CpuEngine(), pictures, SMALLER) == rendered(cramped, pictures, SMALLER)).all()


@pytest.mark.parametrize(("interleaved", "shift"), [(NV12, 0), (P010, 6)])
def test_planes_from_a_gpu_decoder_give_the_bytes_of_planar_ones(engine, interleaved, shift):
    planar, decoded = noise(replace(PLANAR, depth=interleaved.depth), 5), []
    for _, (luma, *chroma) in planar:
        sent = [loaded(engine, plane << shift) for plane in (luma, np.dstack(chroma).reshape(19, 54))]
        decoded.append(Picture(interleaved, tuple(DevicePlane(p.address, 54 * p.dtype.itemsize, p) for p in sent)))
    mixed = decoded[:3] + planar[3:]
    assert (rendered(engine, mixed, SMALLER) == rendered(CpuEngine(), planar, SMALLER)).all()


def test_render_takes_no_more_pictures_than_fit(engine):
    pictures = iter(noise(PLANAR, 5))
    engine.render(pictures, SMALLER, engine.steps(3, Stream("CHW", (3, 14, 18), "uint8", SMALLER)))
    assert len(list(pictures)) == 2


@pytest.mark.parametrize("source", SAFETENSORS_CODES)
def test_every_type_converts_as_numpy_does_in_float64(engine, source):
    values = np.random.default_rng(0).integers(0, 120, (9, 2, 3)).astype(numpy_dtype(source))
    index = np.array([[0, 1, 2], [8, 3, 3], [PADDING, 5, PADDING]])
    shift, scale = np.array([[1.5, 60.25, 3]]), np.array([[0.1, 1 / 3, 7]])
    for target in ("float32", "float16", "bfloat16"):
        expected = ((values.astype(np.float64) - shift) * scale).astype(np.float32).astype(numpy_dtype(target))[index]
        expected[index == PADDING] = -100
        out, faults = emitted(
            engine, values, index, Conversion(source, target, (2, 3), (0, 1, 2), shift, scale, pad=-100)
        )
        assert (out.tobytes(), faults) == (expected.tobytes(), Faults())
    expected = values[index]
    expected[expected == 1], expected[index == PADDING] = 0, 1
    out, _ = emitted(engine, values, index, Conversion(source, source, (2, 3), (0, 1, 2), missing_value=1, pad=1))
    assert out.tobytes() == expected.tobytes()


@pytest.mark.parametrize("order", list(permutations(range(3))), ids=str)
def test_every_layout_has_the_same_bytes_and_faults_in_both_engines(cramped, order):
    random = np.random.default_rng(0)
    values = random.choice(np.float32([0, 1, -2.5, 1e-9, 7e4, np.nan, -np.inf, -999]), (30, 4, 5))
    conversion = Conversion("float32", "float16", (4, 5), order, missing_value=-999, pad=0.5)
    for index in (random.integers(PADDING, 30, (4, 15)), np.arange(30).reshape(15, 2), np.full((1, 2), PADDING)):
        expected, faults = emitted(CpuEngine(), values, index, conversion)
        assert all(faults) or (index == PADDING).all()
        out, found = emitted(cramped, values, index, conversion)
        assert (out.tobytes(), found) == (expected.tobytes(), faults)


def test_the_readers_conversion_is_the_engines(engine, device):
    values = np.random.default_rng(0).normal(1e6, 3, (6, 4)).astype(np.float32)
    values[2, 1] = np.nan
    conversion = Conversion("float32", "float16", (4,), (0, 1), np.full(4, 1e6 + 0.03), np.full(4, 1 / 3))
    expected, _ = emitted(engine, values, np.arange(6).reshape(2, 3), conversion)
    batch = torch.tensor(values, device=device).view(2, 3, 4)
    terms = terms_of(*conversion.terms, torch.float64, batch.device)
    assert rounded_as_packed(batch, terms, torch.float16).tolist() == expected.tolist()


@pytest.mark.parametrize("shape", [(1, 1), (4, 1), (1, 3), (4, 3)], ids=str)
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "bfloat16", "float32", "float64"])
def test_moments_are_those_of_numpy_in_float64(engine, dtype, shape):
    centre = {"float32": 1e6, "float64": 1e6}.get(dtype, 100)
    values = np.random.default_rng(0).normal(centre, 3, (90, 4, 3)).astype(numpy_dtype(dtype))
    values[5, 1, 2], values[7, 0, 0] = 0, np.inf if is_float(dtype) else 0
    exact = np.ma.masked_equal(np.ma.masked_invalid(values.astype(np.float64)), 0)
    over = {"axis": (0, *(axis + 1 for axis in range(2) if shape[axis] == 1)), "keepdims": True}
    expected = exact.count(**over), exact.mean(**over), exact.var(**over) * exact.count(**over)
    for ours in (engine, CpuEngine()):
        found, left_out = moments(ours, values, shape, 0)
        assert left_out == 2
        for field, reference in zip(found, (*expected, exact.min(**over), exact.max(**over)), strict=True):
            np.testing.assert_allclose(field, np.asarray(reference)[0], rtol=1e-10)


@pytest.mark.parametrize("shape", [(1, 1), (3, 1), (1, 701), (3, 701)], ids=str)
@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
def test_moments_have_the_cpus_bits(engine, dtype, shape):
    random = np.random.default_rng(0)
    values = random.normal(100, 30, (250, 3, 701)).clip(0, 255).astype(dtype)
    values[random.random(values.shape) < 0.01] = 7
    (ours, left_out), (theirs, count) = (moments(each, values, shape, 7) for each in (engine, CpuEngine()))
    assert (np.stack(ours).tobytes(), left_out) == (np.stack(theirs).tobytes(), count)


def test_a_constant_channel_is_exact_and_an_absent_one_is_empty(engine):
    found, _ = moments(engine, np.tile([0.1, np.nan], (1001, 7, 1)), (1, 2))
    assert (found.total.tolist(), found.mean.tolist(), found.squares.tolist()) == ([[7007, 0]], [[0.1, 0]], [[0, 0]])


def test_a_cleared_accumulator_forgets_what_came_before(engine):
    accumulator = engine.accumulator(Stream("", (), "float32"), (), None)
    accumulator.add(loaded(engine, np.float32([100])))
    accumulator.clear()
    accumulator.add(loaded(engine, np.float32([2, 4])))
    assert accumulator.moments() == (2, 3, 2, 2, 4)


def test_too_much_for_the_gpu_is_a_clear_error_and_the_engine_goes_on(engine):
    with pytest.raises(CollateError, match=r"(?s)cuda ran out of memory.*--device cpu"):
        engine.steps(1 << 20, Stream("C", (1 << 20,), "float32"))
    assert moments(engine, np.ones((3, 1, 1)), (1, 1))[0].total == 3


@pytest.mark.parametrize("kernel", ["resample uint8", "mix uint8", "tone uint8", "accumulate float32"])
def test_kernels_become_gpu_code_that_rounds_each_step_as_written(kernel):
    code = compile_kernel(("cuda", *kernel.split())).decode()
    assert ".entry kernel(" in code
    # Without a rounding mode of its own, the driver may fuse a product with a sum.
    assert re.search(r"\.rn\.f(32|64)", code) and not re.search(r"\b(add|sub|mul)\.f(32|64)|approx|ftz", code)
