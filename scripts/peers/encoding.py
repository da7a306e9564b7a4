#!/usr/bin/env python3
"""Store a model's features of a folder of videos, the way a careful engineer would with a DataLoader.

    encoding.py PEER FOLDER OUT [--batch-size B] [--device DEVICE]

Workers decode each video once with one of video.py's readers, and hand over bytes. The device normalizes them, and
the model has every core. PEER `model` runs the model alone, as often, on one batch that is already there.
"""

import argparse
import os
from pathlib import Path

import av
import resnet
import torch
import video
from safetensors.torch import save_file
from torch.utils.data import DataLoader, Dataset

WINDOW, CORES = 16, len(os.sched_getaffinity(0))


class Videos(Dataset):
    def __len__(self):
        return len(paths)

    def __getitem__(self, index):
        frames = getattr(video, f"read_{args.peer}")(str(paths[index]), 1)
        return frames[: len(frames) // WINDOW * WINDOW].unflatten(0, (-1, WINDOW))


def windows_in(path):
    with av.open(str(path)) as container:
        return container.streams.video[0].frames // WINDOW


def model_alone():
    model, clips = resnet.load(args.device), torch.randn(args.batch_size, WINDOW, 3, video.SIDE, video.SIDE)
    clips = clips.to(args.device)
    with torch.inference_mode():
        for left in range(sum(map(windows_in, paths)), 0, -args.batch_size):
            features = model({"x": clips[:left]})["features"]
    features.cpu()


def with_loader():
    gpu = args.device != "cpu"
    # Started first, so that the workers decode while the model loads.
    loader = iter(DataLoader(Videos(), None, num_workers=CORES, pin_memory=gpu, worker_init_fn=lambda _: os.nice(15)))
    model = resnet.load(args.device)
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], device=args.device)[..., None, None]
    scale, shift = 1 / 255 / std, -mean / std
    with torch.inference_mode():
        for path, windows in zip(paths, loader, strict=True):
            batches = windows.to(args.device, non_blocking=True).split(args.batch_size)
            features = [model({"x": torch.addcmul(shift, batch, scale)})["features"] for batch in batches]
            save_file({"features": torch.cat(features).cpu()}, args.out / f"{path.name}.safetensors")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("peer")
    parser.add_argument("folder", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--batch-size", type=int, default=1)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    paths, video.torch = sorted(args.folder.iterdir()), torch
    torch.set_num_threads(CORES)
    model_alone() if args.peer == "model" else with_loader()
