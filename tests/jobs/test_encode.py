"""`--encode`, against the same model run on an ordinary pack's batches."""

import dataclasses
import json
import os
import random
import signal
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.testing import assert_close

import tiny_models
from collate_core import CollateError, DataError, UsageError, open_pack, pack, sources, verify
from collate_core.preview import draw_preview
from collate_core.preview.scales import Scale
from command import ENVIRONMENT, contents, load, manifest, sh
from mishaps import killed_at, write_arrays
from mixed_clips import FLAGS, mixed_clips
from packs import counting, same
from tiny_models import NOISY, calls

CLIPS = FLAGS | {"normalize": "signed", "layout": "CTHW", "text": "caption={id}.txt", "batch_size": 2}
arrays = partial(write_arrays, count=6, steps=100)


def returning(function):
    return {"axes": "TC", "window": 2, "batch_size": 2, "jobs": 1, "encode": lambda device: function}


@pytest.mark.gpu
@pytest.mark.parametrize("flags", [{"jobs": 1}, {"jobs": 2, "shuffle": True, "split": "train=0.5,val=0.5"}], ids=str)
def test_the_pack_holds_what_the_model_gives_for_an_ordinary_packs_batches(flags, device):
    pack(mixed_clips(), "pixels", **CLIPS | flags)
    pack("clips", "latents", **CLIPS | flags, encode=tiny_models.latents, device=device)
    assert verify("latents") and manifest("latents")["format"] == 2
    model, values = tiny_models.latents(torch.device("cpu")), []
    for split in manifest("pixels")["splits"]:
        pixels, latents = open_pack("pixels", split, columns=["caption"]), open_pack("latents", split)
        for given, stored in zip(pixels.batches(), latents.batches(), strict=True):
            with torch.inference_mode():
                expected = model(given) | {"sequence": given["sequence"], "start": given["start"]}
            # A GPU multiplies in TF32.
            assert_close(dict(stored), expected, **({} if device == "cpu" else {"atol": 1e-2, "rtol": 0}))
            values.append(stored["latents"].double().numpy().ravel())
    spread = {"mean": np.concatenate(values).mean(), "std": np.concatenate(values).std()}
    assert manifest("latents")["encoded"]["latents"] == pytest.approx(spread, rel=1e-9)


def test_the_command_casts_the_output_alone_and_inspect_and_preview_show_it():
    Path("pool.py").write_text(
        "def load(device):\n"
        "    print('loading')\n"
        "    return lambda batch: {'sum': batch['x'].sum(1), 'real': batch['x_mask'], 'map': batch['x'][:, None]}\n"
    )
    command = f"collate-tool pack {counting([3, 7], 'series')} --axes TC --window 4 --short pad --dtype bfloat16"
    planned = sh(f"{command} --encode pool.py:load --dry-run").stderr
    assert "loading" not in planned and "does not load it" in planned
    assert json.loads(sh(f"{command} --encode pool.py:load --json").stdout)["samples"] == 2
    stored = load()
    assert sorted(stored) == ["map", "real", "sequence", "start", "sum"]
    same(stored["sum"], torch.tensor([[3, -3], [406, -406]], dtype=torch.bfloat16))
    same(dict(next(open_pack("packed").batches())), stored)
    assert "real 0.875 0.330719" in " ".join(sh("collate-tool inspect packed").stdout.split())
    assert "weights are not checked" in sh(f"{command} --encode pool.py:load").stderr
    sh("echo '# edited' >> pool.py")
    with pytest.raises(CollateError, match=r"pool\.py has changed"):
        pack("series", axes="TC", window=4, short="pad", dtype="bfloat16", encode="pool.py:load")
    draw_preview("packed")
    colours = {colour for _, colour in Image.open("preview.png").getcolors(1 << 20)}
    assert colours >= set(map(tuple, Scale(0, 1).colours(np.array([0.0, 1.0])).tolist()))


@pytest.mark.parametrize("flags", [{}, {"shuffle": True, "on_error": "skip", "max_skipped": 1}], ids=str)
def test_workers_a_kill_and_parts_give_the_same_random_numbers(flags):
    run = partial(pack, arrays(spoiled=[2] * bool(flags)), **NOISY | flags)
    assert run("clean").shards > 2
    assert calls() == (1, 18) and len(set(load("clean")["noise"].tolist())) == (60 if flags else 72)
    killed_at("Encoding", 0.5, lambda progress: run("killed", progress=progress))
    assert run("killed", jobs=2).resumed and calls() == (2, 18)
    for part in (2, 0, 1):
        run("parts", part=(part, 3))
    calls()
    pack(out="parts", finish=True)
    assert calls() == (0, 0) and contents("killed") == contents("parts") == contents("clean")
    assert manifest("clean")["encoded"]["y"]["std"] == pytest.approx(load("clean")["y"].double().std(correction=0))
    run("other", seed=1)
    assert not set(load("other")["noise"].tolist()) & set(load("clean")["noise"].tolist())


def test_a_worker_that_dies_costs_no_batch_twice(monkeypatch):
    pack(arrays(), "clean", **NOISY)
    opened = sources.open_array

    def dying(source):
        if source.file.path.endswith("4.npy") and not os.path.exists("died"):
            Path("died").write_text(str(os.nice(0)))
            os.kill(os.getpid(), signal.SIGKILL)
        return opened(source)

    monkeypatch.setattr(sources, "open_array", dying)
    pack("arrays", "shaken", **NOISY | {"jobs": 2})
    assert calls() == (2, 36) and contents("shaken") == contents("clean")
    assert int(Path("died").read_text()) <= os.nice(0) + 5  # or other programs would starve the workers


def test_bad_data_is_named_as_without_a_model_and_a_fit_comes_first():
    with pytest.raises(DataError, match=r"^arrays/0\.npy"):
        pack(arrays(spoiled=[0]), **NOISY)
    flags = {"window": 50, "batch_size": 2, "on_error": "skip", "max_skipped": 1, "jobs": 1}
    for number, more in enumerate([{"normalize": "zscore"}, {"shard_size": "20KB"}]):
        pack("arrays", f"plain{number}", **flags | more)
        pack("arrays", f"unit{number}", **flags | more, encode=lambda device: lambda b: {"x": b["x"] / b["x"].max()})
        batches = load(f"plain{number}")["x"].split(2)
        same(load(f"unit{number}")["x"], torch.cat([batch / batch.max() for batch in batches]))


def test_the_calling_program_keeps_its_generators_and_threads():
    def state():
        return torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1].tolist()

    before, threads = state(), torch.get_num_threads()
    pack(arrays(), **NOISY | {"jobs": threads + 1})
    assert state() == before and torch.get_num_threads() == threads


def test_a_function_with_other_settings_is_another_job():
    def scaled(factor, device):
        return lambda batch: {"y": batch["x"] * factor}

    run = partial(pack, counting([4]), axes="TC", window=2, jobs=1)
    assert [run(encode=partial(scaled, 2)).status for _ in range(2)] == ["written", "unchanged"]
    with pytest.raises(CollateError, match="another job"):
        run(encode=partial(scaled, 3))


@dataclasses.dataclass
class _Settings:
    layer: int


@pytest.mark.parametrize(
    "settings", [([1, 2], [1, 3]), (torch.float16, torch.bfloat16), (_Settings(1), _Settings(2))], ids=str
)
def test_a_list_a_dtype_and_a_dataclass_are_settings_too(settings):
    def load(setting, device):
        return lambda batch: {"y": batch["x"]}

    run = partial(pack, counting([4]), axes="TC", window=2, jobs=1)
    assert [run(encode=partial(load, settings[0])).status for _ in range(2)] == ["written", "unchanged"]
    with pytest.raises(CollateError, match="another job"):
        run(encode=partial(load, settings[1]))


def _later(batch, usual, odd):
    return odd if batch["sequence"].any() else usual


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda b: {"y": 1 / (b["x"] - 102)}, "NaN or infinity in y, on series/s1.npy from step 2\n"),
        (lambda b: {"y": b["x"] * 645}, "overflow float16, on series/s1.npy from step 2\n"),
        (lambda b: {"y": b["x"][:, : _later(b, 2, 1)]}, r"float16 \(1, 2\) for each of series/s1.npy from step 0, "),
        (lambda b: {_later(b, "y", "z"): b["x"]}, "returned z as .* series/s1.npy from step 0, .* but y as"),
        (lambda b: {"y": b["x"].flatten(0, 1)}, r"shape \(4, 2\) for a batch of 2, on series/s0.npy from step 0"),
        (lambda b: {"y": b["x"].sum()}, r"shape \(\) for a batch of 2"),
        (lambda b: b["x"], "returned Tensor"),
        (lambda b: b, "named 'sequence'"),
        (lambda b: {"y": b["x"].tolist()}, "y as list"),
        (lambda b: {"y": b["x"] * 1j}, "complex64"),
        (lambda b: {"y": torch.empty(1 << 58)}, "ran out of memory on series/s0.npy from step 0, .*\n.*--batch-size"),
        (None, "returned NoneType"),
    ],
)
def test_a_models_fault_names_the_samples(function, words):
    with pytest.raises(CollateError, match=words):
        pack(counting([4, 4]), **returning(function), dtype="float16")
    assert not os.path.exists("packed/manifest.json")


def test_a_model_that_raises_shows_its_own_traceback():
    Path("helper.py").write_text("def encode(batch):\n    return {'y': batch['absent']}\n")
    Path("model.py").write_text("from helper import encode\ndef load(device):\n    return encode\n")
    command = ["collate-tool", "pack", counting([2]), "--axes", "TC", "--window", "2", "--encode", "model:load"]
    done = subprocess.run(command, env=os.environ | ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 1 and 'helper.py", line 2, in encode' in done.stderr and "collate_core" not in done.stderr
    assert "error: model:load raised KeyError on series/s0.npy from step 0: 'absent'" in done.stderr


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"encode": "absent.py:load"}, "absent.py, which is not a file"),
        ({"encode": "absent_module:load"}, "not installed"),
        ({"encode": tiny_models.__file__}, "FILE.py:NAME"),
        ({"encode": "tiny_models:absent"}, "has no function absent"),
        ({"store": "frames"}, "drop --store"),
        ({"dtype": "x=float16"}, "it returns y, noise"),
        ({"device": "abacus"}, "torch cannot use --device abacus"),
        ({"device": "mps", "encode": None}, "others need --encode"),
    ],
)
def test_refusals(flags, words):
    with pytest.raises(UsageError, match=words):
        pack(arrays(), **NOISY | flags)
