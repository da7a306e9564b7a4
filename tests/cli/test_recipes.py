"""Runs the worked examples of the reference pages as they are printed, and holds what they say to plain NumPy."""

import json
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
from packs import same
from recipes import (
    FEATURES,
    FRAMES,
    noise,
    read_hours,
    write_features,
    write_frames,
    write_grid,
    write_hours,
    write_table,
)

DOCS = Path(__file__).parents[2] / "docs"
TIME = (DOCS / "time.md").read_text()
HOURS = {"train": (0, 8640), "val": (8640, 11520), "test": (11520, 14400)}


def printed(page, language, folder):
    """The page's one code block that packs into this folder."""
    blocks = re.findall(rf"```{language}\n(.*?)\n```", (DOCS / page).read_text(), re.DOTALL)
    (code,) = (code for code in blocks if code.endswith(f"-o {folder}") or code.startswith(f"{folder}/"))
    return code


COMMANDS = {
    "pairs": printed("inputs.md", "sh", "pairs"),
    "etth1": printed("time.md", "sh", "etth1"),
    "segments": printed("packing.md", "sh", "segments"),
    "flow": "collate-tool pack flow.npy --axes THWC --split-time train=0.8,val=0.2 --normalize zscore "
    "--window 4 --horizon 2 --stride 1 --static lattice=lattice.npy -o flow",
}
(TAKES,) = re.findall(r"`(--take x=[^`]*)`", TIME)
COMMANDS["etth1-overlap"] = COMMANDS["etth1"].replace("--window 96 --horizon 96", TAKES) + "-overlap"
RULES = {
    "pairs": printed("running.md", "make", "pairs"),
    "etth1": f"etth1/manifest.json: ETTh1.csv\n\t{COMMANDS['etth1']} --overwrite",
    "segments": f"segments/manifest.json: $(shell find features targets)\n\t{COMMANDS['segments']} --overwrite",
}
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
    assert "`train` gets 8,449 samples, and `val` and `test` 2,785 each" in TIME


def test_without_context_forecast_windows_stay_in_their_split():
    write_hours()
    sh(COMMANDS["etth1"].replace(" --context past", ""))
    check_forecasts("etth1", (8449, 2689, 2689), 0, 1)
    assert "without it, they get 2,689" in TIME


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
