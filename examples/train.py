"""Train a linear forecaster from a pack.

    python examples/train.py [PACK] [--device cuda]

PACK needs a `train` split with tensors `x` and `y` of axes TC, as `--window` and `--horizon` give for a table.
Without it, the script packs some noisy waves.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch

from collate_core import open_pack, pack


def make_pack(folder: Path) -> Path:
    steps = np.arange(3000)[:, None]
    waves = 50 + 10 * np.sin(steps / [3, 7, 11]) + np.random.default_rng(0).normal(0, 0.5, (len(steps), 3))
    np.save(folder / "waves.npy", waves.astype(np.float32))
    pack(
        folder / "waves.npy",
        folder / "waves",
        split_time="train=0.8,val=0.2",
        normalize="zscore",
        window=48,
        horizon=12,
        stride=1,
        store="frames",
    )
    return folder / "waves"


def train(path: Path, epochs: int = 5, device: str = "cpu") -> list[float]:
    """The mean loss of each epoch."""
    torch.manual_seed(0)
    data = open_pack(path, split="train")
    loader = data.loader(batch_size=64, shuffle=True, seed=0, device=device)
    model = torch.nn.Linear(len(data[0]["x"]), len(data[0]["y"])).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    losses = []
    for epoch in range(epochs):
        loader.set_epoch(epoch)
        total = torch.zeros((), device=device)
        for batch in loader:
            # Each channel's future is a weighted sum of its own past.
            loss = torch.nn.functional.mse_loss(model(batch.x.mT).mT, batch.y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.detach()
        losses.append(total.item() / len(loader))
        print(f"epoch {epoch}: loss {losses[-1]:.4f}")
    return losses


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pack", nargs="?", type=Path)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        train(arguments.pack or make_pack(Path(scratch)), device=arguments.device)
