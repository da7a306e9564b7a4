"""Times `stack` and `Normalize` beside the torch idioms that they replace, and prints JSON. Needs collate_core."""

import json
import statistics
import sys
import time
from functools import partial

import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import default_collate

from collate_core import Normalize, stack

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def padded_with_mask(samples):
    clips = [sample["x"] for sample in samples]
    padded = pad_sequence(clips, batch_first=True)
    return padded, torch.arange(padded.shape[1]) < torch.tensor([len(clip) for clip in clips])[:, None]


def races():
    """Each race's name, our call, and the peers' calls by name."""
    for name, samples in {
        "8 clips of 16x3x224x224": [{"x": torch.rand(16, 3, 224, 224), "label": n} for n in range(8)],
        "256 tensors of 96x7": [{"x": torch.rand(96, 7), "label": n} for n in range(256)],
        "256 arrays of 96x7": [{"x": torch.rand(96, 7).numpy(), "label": n} for n in range(256)],
    }.items():
        yield f"stack, {name}", partial(stack, samples), {"default_collate": partial(default_collate, samples)}
    for name, samples in {
        "64 of 100..400x256": [{"x": torch.rand(100 + n * 300 // 63, 256)} for n in range(64)],
        "256 of 20..96x7": [{"x": torch.rand(20 + n % 77, 7)} for n in range(256)],
    }.items():
        peers = {"pad_sequence and a mask": partial(padded_with_mask, samples)}
        yield f"stack with padding, {name}", partial(stack, samples, pad=0), peers

    pictures = torch.rand(8, 16, 3, 224, 224)
    for name, clip, dim in [
        ("16x3x224x224", pictures[0], -3),
        ("16x3x224x224, float16", pictures[0].half(), -3),
        ("16x3x224x224, a view of THWC", torch.rand(16, 224, 224, 3).permute(0, 3, 1, 2), -3),
        ("8x16x3x224x224", pictures, -3),
        ("8x16x3x224x224, bfloat16", pictures.bfloat16(), -3),
        ("16x64x128x8, float16", torch.rand(16, 64, 128, 8).half(), -1),
        ("256x96x7", torch.rand(256, 96, 7), -1),
        ("96x7", torch.rand(96, 7), -1),
        ("3x32x32", torch.rand(3, 32, 32), -3),
    ]:
        mean, std = ((values * 3)[: clip.shape[dim]] for values in (MEAN, STD))
        terms = [torch.tensor(values, dtype=clip.dtype).view(-1, *[1] * (-1 - dim)) for values in (mean, std)]
        yield (
            f"Normalize, {name}",
            partial(Normalize(mean, std, dim), clip),
            {
                "(x - mean) / std": partial(lambda x, mean, std: (x - mean) / std, clip, *terms),
                "(x - mean).div_(std)": partial(lambda x, mean, std: (x - mean).div_(std), clip, *terms),
                "clone().sub_().div_()": partial(lambda x, mean, std: x.clone().sub_(mean).div_(std), clip, *terms),
            },
        )
    # A std of 1 keeps the values finite however often this runs.
    mean, ones = torch.tensor(MEAN)[:, None, None], torch.ones(3, 1, 1)
    ours = partial(Normalize(MEAN, [1, 1, 1], -3, inplace=True), pictures)
    yield "Normalize, 8x16x3x224x224, in place", ours, {"sub_().div_()": lambda: pictures.sub_(mean).div_(ones)}


def seconds_a_call(call, allowed):
    call()
    count, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < allowed:
        call()
        count += 1
    return elapsed / count


if __name__ == "__main__":
    runs, allowed, results = int(sys.argv[1]), float(sys.argv[2]), []
    for name, ours, peers in races():
        times = [[seconds_a_call(call, allowed) for call in (ours, *peers.values())] for _ in range(runs)]
        our_time, *their_times = map(statistics.median, zip(*times, strict=True))
        their_time, fastest = min(zip(their_times, peers, strict=True))
        results.append([name, fastest, our_time, their_time])
    print(json.dumps(results))
