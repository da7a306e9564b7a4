"""Models for the tests of --encode."""

import os

import torch


def convolution():
    generator = torch.Generator().manual_seed(0)
    weight = torch.randn(4, 3, 1, 8, 8, generator=generator) / 14
    return lambda x: torch.conv3d(x, weight.to(x.device), stride=(2, 8, 8))


def latents(device):
    """For CTHW clips with captions."""
    encode = convolution()

    def run(batch):
        assert torch.is_inference_mode_enabled() and batch["x"].device == device
        return {"latents": encode(batch["x"]), "text": torch.tensor([list(text.encode()) for text in batch["caption"]])}

    return run


def noisy(device):
    """Its weights and its answers are random. It notes each loading and each batch in `calls.log`."""
    weight, log = torch.randn(32, 48).to(device), os.path.abspath("calls.log")

    def note(event):
        with open(log, "a") as file:
            print(event, file=file)

    def run(batch):
        note("batch")
        noise = torch.randn(len(batch["x"]), 8, 48, device=device)
        return {"y": batch["x"] @ weight + noise, "noise": noise[:, 0, 0]}

    note("load")
    return run


def calls():
    """The loadings and the batches since the last call."""
    with open("calls.log", "a+") as file:
        file.seek(0)
        events = file.read().split()
    os.remove("calls.log")
    return events.count("load"), events.count("batch")


NOISY = {"window": 8, "batch_size": 4, "shard_size": "40KB", "encode": f"{__file__}:noisy", "jobs": 1}
