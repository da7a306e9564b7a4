"""Train a small action classifier from a video store, and test it on 5 windows x 3 crops of each clip.

    python examples/train.py [PACK] [--size 112] [--device cuda]

PACK needs labels and the splits `train` and `val`, as docs/guides/video-classification.md makes them. Without it, the
script packs clips of stripes that move or stand still.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import nn

from collate_core import Crop, open_pack, pack


def make_pack(folder: Path) -> Path:
    random = np.random.default_rng(0)
    for name, speed in (("moving", 1), ("still", 0)):
        (folder / "clips" / name).mkdir(parents=True)
        for number in range(16):
            places = np.arange(random.choice([32, 44])) + speed * np.arange(24)[:, None] + random.integers(12)
            clip = 128 + np.sin(places / 2)[:, None, :, None] * np.ones((32, 1, 1)) * random.uniform(40, 120, 3)
            np.save(folder / "clips" / name / f"{number}.npy", clip.astype(np.uint8))
    flags = {"axes": "THWC", "label_from": "parent", "split": "train=0.75,val=0.25", "normalize": "kinetics"}
    pack(folder / "clips", folder / "stripes", window=4, dilation=4, store="video", **flags)
    return folder / "stripes"


def train(path: Path, size: int = 24, epochs: int = 20, device: str = "cpu") -> float:
    """The share of the `val` clips that the model gets right."""
    torch.manual_seed(0)
    data = open_pack(path, "train", windows="random", crop=Crop.random(size, scale=(0.5, 1.0), flip=True))
    classes = 1 + max(data.sequence(number)["label"] for number in range(data.manifest.sequences))
    layers = nn.Conv3d(3, 16, 3, (1, 2, 2)), nn.BatchNorm3d(16), nn.ReLU(), nn.AdaptiveAvgPool3d(1), nn.Flatten()
    model = nn.Sequential(*layers, nn.Linear(16, classes)).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    loader = data.loader(batch_size=8, shuffle=True, device=device)
    for epoch in range(epochs):
        total = torch.zeros((), device=device)
        for batch in loader:
            loss = nn.functional.cross_entropy(model(batch.x.transpose(1, 2)), batch.label)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.detach()
        print(f"epoch {epoch}: loss {total.item() / len(loader):.4f}")

    views = open_pack(path, "val", windows="spread:5", crop=Crop.three(size))
    scores = torch.zeros(views.manifest.sequences, classes, device=device)
    labels = torch.full((len(scores),), -1, device=device)
    with torch.no_grad():
        for batch in views.loader(batch_size=15, exact=True, device=device):
            scores.index_add_(0, batch.sequence, model.eval()(batch.x.transpose(1, 2)).softmax(1))
            labels[batch.sequence] = batch.label
    accuracy = (scores.argmax(1) == labels)[labels >= 0].float().mean().item()
    print(f"accuracy on {len(views) // 15} clips, from 15 views each: {accuracy:.0%}")
    return accuracy


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pack", nargs="?", type=Path)
    parser.add_argument("--size", type=int, default=24, help="of the crops")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        train(arguments.pack or make_pack(Path(scratch)), arguments.size, arguments.epochs, arguments.device)
