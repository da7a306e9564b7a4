"""Runs docs/guides/robots.md as it is printed, and holds what it says to plain NumPy."""

from pathlib import Path

import h5py
import numpy as np
import torch
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageDraw
from test_docs import ROOT, examples

from clips import write_clip
from collate_core import open_pack
from command import load, sh
from robot_files import FPS, TASKS, TOP, WRIST, write_dataset

LEROBOT, TRAINING, ROBOMIMIC, PUSHT = (code for _, code in examples(ROOT / "docs/guides/robots.md"))
LENGTHS = (60, 20, 20, 20, 20, 40)


def angles(episode, length):
    """Of an arm's two joints, in degrees."""
    phase = np.arange(length) / 12 + episode
    return np.column_stack([70 + 35 * np.sin(phase), -60 + 30 * np.cos(1.7 * phase)]).astype(np.float32)


def view(joints, wrist):
    turns = np.radians(np.cumsum(joints))
    points = np.cumsum([[0, 0], *np.column_stack([np.cos(turns), -np.sin(turns)]) * 40], axis=0) + np.array([40, 88])
    points = (points - points[-1]) * 2 + np.array([64, 48]) if wrist else points
    image = Image.new("RGB", (128, 96), "#dfe7ee" if wrist else "#efe9dc")
    ImageDraw.Draw(image).line(points.ravel().tolist(), "#334155", 12 if wrist else 6, "curve")
    ImageDraw.Draw(image).circle(points[-1].tolist(), 12 if wrist else 6, "#ea580c")
    return np.asarray(image)


def write_arm():
    write_dataset(version="v2.1", lengths=LENGTHS, states=angles)
    for episode, length in enumerate(LENGTHS):
        for key in (TOP, WRIST):
            path = f"so101/videos/chunk-{episode // 2:03}/{key}/episode_{episode:06}.mp4"
            write_clip(path, (view(joints, key == WRIST) for joints in angles(episode, length)), rate=FPS)


def test_a_lerobot_folder_becomes_a_policy_whose_actions_return_to_the_robots_units():
    write_arm()
    sh(f"set -e\n{LEROBOT}")
    exec(TRAINING, names := {})
    train, batch = names["train"], names["batch"]
    assert names["commands"].shape == batch.action.shape and batch.top.shape[1:] == (2, 3, 224, 298)
    episodes = {line: int(train.sequence(line)["id"].partition("#")[2]) for line in range(len(LENGTHS))}
    trained = [episode for line, episode in episodes.items() if train.sequence(line)["split"] == "train"]
    assert len(train) == sum(LENGTHS[n] for n in trained) == sum(LENGTHS) - len(open_pack("policy", "val"))
    actions = [angles(episode, length) + 0.5 for episode, length in enumerate(LENGTHS)]
    low, high = np.percentile(np.concatenate([actions[n] for n in trained]).astype(np.float64), [1, 99], axis=0)
    for at, (line, start) in enumerate(zip(batch.sequence.tolist(), batch.start.tolist(), strict=True)):
        own, steps = actions[episodes[line]], start + 1 + np.arange(50)
        wanted = own[steps.clip(0, len(own) - 1)]
        assert_allclose(batch.action[at], 2 * (wanted - low) / (high - low) - 1, atol=1e-6)
        assert_allclose(train.denormalize("action", batch.action[at]), wanted, rtol=1e-6)
        assert_array_equal(batch.action_mask[at], steps < len(own))
        assert batch.task[at] == TASKS[episodes[line] % 2]
    assert Path("robots.png").exists()


def test_a_robomimic_episode_gives_seven_samples_fewer_than_its_steps_with_edges_repeated_and_masked():
    random, lengths = np.random.default_rng(0), {"demo_0": 20, "demo_10": 31, "demo_2": 9}
    images = [random.integers(0, 256, (length, 12, 16, 3), np.uint8) for length in lengths.values()]
    actions = [random.normal(size=(length, 7)) for length in lengths.values()]
    with h5py.File("lift.hdf5", "w") as file:
        for name, image, action in zip(lengths, images, actions, strict=True):
            file[f"data/{name}/obs/image"], file[f"data/{name}/actions"] = image, action
        file["mask/train"], file["mask/valid"] = np.array([*lengths][:2], "S"), np.array(["demo_2"], "S")
    sh(ROBOMIMIC)
    samples, low, high = load("lift"), np.concatenate(actions[:2]).min(0), np.concatenate(actions[:2]).max(0)
    for line, length in enumerate(lengths.values()):
        mine, now = samples["sequence"] == line, np.arange(length - 7)[:, None]
        for name, values, steps in (
            ("image", images[line].transpose(0, 3, 1, 2) / 255, now + np.arange(-1, 1)),
            ("action", 2 * (actions[line] - low) / (high - low) - 1, now + np.arange(-1, 15)),
        ):
            assert_allclose(samples[name][mine], values[steps.clip(0, length - 1)], atol=1e-6)
            assert_array_equal(samples[f"{name}_mask"][mine], (steps >= 0) & (steps < length))


def test_a_replay_buffer_is_cut_by_episode():
    store, steps = zarr.open_group("pusht.zarr", mode="w"), np.arange(35, dtype=np.float32)
    store["data/img"] = np.tile(steps[:, None, None, None], (1, 4, 4, 3))
    store["data/action"], store["meta/episode_ends"] = np.column_stack([steps, -steps]), np.array([17, 35])
    sh(PUSHT)
    (batch,) = open_pack("pusht").batches()
    wanted = torch.tensor([0.0, 1, 17, 18, 19])[:, None] + torch.arange(16)
    assert_allclose(batch.image[:, :, 0, 0, 0] * 255, wanted, atol=1e-4)
    assert_allclose(batch.action[..., 0], wanted / 17 - 1, atol=1e-6)
