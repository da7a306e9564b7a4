"""Runs docs/recipes.md as it is printed, and holds what it says to plain NumPy."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from safetensors.numpy import load_file

from collate_core import open_pack
from command import contents, load, manifest, sh
from packs import same, save

PAGE = (Path(__file__).parents[2] / "docs" / "recipes.md").read_text()
REAL_HOURS = Path(os.environ.get("COLLATE_CORPUS", ""), "arrays", "ETTh1.csv").resolve()
FRAMES = {"000": 15, "001": 7}
FEATURES = {"a": 30, "b": 5, "c": 17}
HOURS = {"train": (0, 8640), "val": (8640, 11520), "test": (11520, 14400)}


def blocks(language):
    """The page's code blocks, by the folder that each packs into."""
    found = re.findall(rf"```{language}\n(.*?)\n```", PAGE, re.DOTALL)
    return {re.search(r"^(\S+)/manifest.json:|-o (\S+)$", code).expand(r"\1\2"): code for code in found}


COMMANDS, RULES = blocks("sh"), blocks("make")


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


INPUTS = {
    "pairs": write_frames,
    "etth1": write_hours,
    "etth1-overlap": write_hours,
    "flow": write_grid,
    "segments": write_features,
}


@pytest.fixture(scope="module")
def cooked():
    return {}


@pytest.fixture
def cook(cooked, tmp_path_factory, monkeypatch):
    """Go to the folder that has a recipe's inputs and its pack. Each recipe runs once."""

    def enter(name):
        monkeypatch.chdir(cooked.get(name) or tmp_path_factory.mktemp(name))
        if name not in cooked:
            INPUTS[name]()
            sh(COMMANDS[name])
            cooked[name] = Path.cwd()

    return enter


def zscore(values, train):
    """With a mean and a std for each position of the last axis."""
    pooled = train.reshape(-1, train.shape[-1]).astype(np.float64)
    return (values - pooled.mean(0)) / pooled.std(0)


def close(actual, expected):
    assert actual.shape == expected.shape
    assert np.abs(expected - np.asarray(actual)).max() < 1e-6


def test_every_command_on_the_page_is_run_and_every_job_has_a_make_rule():
    assert list(COMMANDS) == list(INPUTS)
    assert len(COMMANDS) == PAGE.count("```sh")
    assert len(RULES) == PAGE.count("\n## ")


def test_restoration_pairs_hold_the_same_frames_at_both_sizes(cook):
    cook("pairs")
    samples = load("pairs")
    for name, size in (("lq", (6, 8)), ("gt", (24, 32))):
        first, second = (noise(count, count, *size, 3).transpose(0, 3, 1, 2) / 255 for count in FRAMES.values())
        close(samples[name], np.stack([first[:7], first[7:14], second]))


@pytest.mark.parametrize("gone", ["X4/001/00000003.png", "sharp/001/00000006.png", "X4/001/00000000.png", "sharp/001"])
def test_a_missing_frame_or_partner_names_the_clip(gone):
    write_frames()
    error = sh(f"rm -r {gone} && {COMMANDS['pairs']}", code=1).stderr
    assert re.search(r"error: .*\b001\b", error)
    assert not Path("pairs/manifest.json").exists()


def check_forecasts(folder, counts, reach, first_target):
    """`reach` is how far a split's first sample starts before the split."""
    assert manifest(folder)["splits"] == dict(zip(HOURS, counts, strict=True))
    hours = read_hours()
    assert hours.shape == (17420, 7)
    values = zscore(hours, hours[:8640])
    for split, (begin, end) in HOURS.items():
        samples, now = load(folder, split), np.arange(max(begin - reach, 0) + 95, end - 96)[:, None]
        close(samples["x"], values[now + np.arange(-95, 1)])
        close(samples["y"], values[now + np.arange(first_target, 97)])


@pytest.mark.parametrize(("name", "first_target"), [("etth1", 1), ("etth1-overlap", -47)])
def test_forecast_inputs_reach_back_and_targets_stay_in_their_split(cook, name, first_target):
    cook(name)
    check_forecasts(name, (8449, 2785, 2785), 96, first_target)
    assert "| with `--context past` | 8,449 | 2,785 | 2,785 |" in PAGE


def test_without_context_forecast_windows_stay_in_their_split():
    write_hours()
    sh(COMMANDS["etth1"].replace(" --context past", ""))
    check_forecasts("etth1", (8449, 2689, 2689), 0, 1)
    assert "| without | 8,449 | 2,689 | 2,689 |" in PAGE


def test_changing_values_after_the_train_split_leaves_the_statistics_identical(cook, tmp_path, monkeypatch):
    cook("etth1")
    before, hours = Path("stats.json").read_bytes(), read_hours()
    assert_allclose(json.loads(before)["streams"]["x"]["std"], hours[:8640].std(0), rtol=1e-12)
    monkeypatch.chdir(tmp_path)
    hours[8640:] += 1000
    write_table(hours)
    sh(COMMANDS["etth1"].partition("\\\n")[0])
    assert Path("stats.json").read_bytes() == before


def test_the_lattice_of_a_grid_is_stored_once(cook):
    cook("flow")
    flow, lattice = np.load("flow.npy"), np.load("lattice.npy")
    holders = [path.name for path in Path("flow").glob("*.safetensors") if "lattice" in load_file(path)]
    assert holders == ["static.safetensors"]
    assert_array_equal(open_pack("flow", "val").static.lattice.numpy(), lattice, strict=True)
    for split, starts in (("train", np.arange(27)), ("val", np.arange(32, 35))):
        samples, expected = load("flow", split), zscore(flow, flow[:32])[starts[:, None] + np.arange(6)]
        close(samples["x"], expected[:, :4])
        close(samples["y"], expected[:, 4:])


def test_features_are_padded_with_0_and_their_targets_with_minus_100(cook):
    cook("segments")
    samples = load("segments")
    features = [np.load(f"features/{name}.npy").T for name in FEATURES]
    for line, (name, steps) in enumerate(FEATURES.items()):
        padding = (0, 30 - steps)
        close(samples["x"][line], np.pad(zscore(features[line], np.concatenate(features)).T, ((0, 0), padding)))
        target = np.pad(np.load(f"targets/{name}.npy"), padding, constant_values=-100)
        assert_array_equal(samples["target"][line].numpy(), target, strict=True)
        for mask in ("x_mask", "target_mask"):
            assert_array_equal(samples[mask][line], np.arange(30) < steps)
    assert [batch.x.shape[2] for batch in open_pack("segments").loader(1, trim=True)] == list(FEATURES.values())


@pytest.mark.parametrize("name", COMMANDS)
def test_the_frames_store_returns_the_same_samples(cook, name):
    cook(name)
    sh(COMMANDS[name].replace(f"-o {name}", "--store frames -o once"))
    assert manifest("once")["store"] == "frames"
    assert manifest("once")["splits"] == manifest(name)["splits"]
    for split in manifest(name)["splits"]:
        frames, windows = (open_pack(folder, split) for folder in ("once", name))
        for ours, theirs in zip(frames.loader(512), windows.loader(512), strict=True):
            same(dict(ours), dict(theirs))
        same(dict(frames.static), dict(windows.static))


def shards(folder):
    return {name: data for name, data in contents(folder).items() if name != "manifest.json"}


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("pairs", "sharp/001/00000002.png"),
        ("etth1", "ETTh1.csv"),
        ("segments", "targets/b.npy"),
    ],
)
def test_a_make_rule_replaces_the_pack_with_the_commands_bytes_after_a_change_and_then_rests(
    cook, tmp_path, monkeypatch, name, source
):
    cook(name)
    expected, target = shards(name), Path(name, "manifest.json")
    monkeypatch.chdir(shutil.copytree(".", tmp_path / "copy"))
    Path("Makefile").write_text(RULES[name] + "\n")
    job = manifest(name)["job"]
    Path(source).touch()
    sh("make")
    assert manifest(name)["job"] != job
    assert shards(name) == expected
    made = target.stat().st_mtime_ns
    assert "collate-tool pack" not in sh("make").stdout
    assert target.stat().st_mtime_ns == made


def test_frame_folders_that_start_at_different_numbers_are_not_paired():
    for folder, first in (("lq/a", 1), ("gt/a", 0)):
        Path(folder).mkdir(parents=True)
        for number in range(first, first + 3):
            Image.new("RGB", (8, 8)).save(f"{folder}/{number}.png")
    errors = sh("collate-tool scan --stream 'lq=lq/{id}' --stream 'gt=gt/{id}'", 1).stderr
    assert "start at different frames: gt/a/0.png and lq/a/1.png" in errors
