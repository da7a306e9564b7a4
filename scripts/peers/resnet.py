"""The model that every entrant of the encoding benchmark runs."""

import timm
import torch


def load(device):
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0)
    model = model.to(device, memory_format=torch.channels_last).eval()

    def encode(batch):
        clips = batch["x"]
        frames = clips.flatten(0, 1).contiguous(memory_format=torch.channels_last)
        return {"features": model(frames).unflatten(0, clips.shape[:2])}

    return encode
