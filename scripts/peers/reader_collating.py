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
    """Each race's name, its peer's name, and the two calls."""
    for name, samples in {
        "8 clips of 16x3x224x224": [{"x": torch.rand(16, 3, 224, 224), "label": n} for n in range(8)],
        "256 tensors of 96x7": [{"x": torch.rand(96, 7), "label": n} for n in range(256)],
        "256 arrays of 96x7": [{"x": torch.rand(96, 7).numpy(), "label": n} for n in range(256)],
    }.items():
        yield f"stack, {name}", "default_collate", partial(stack, samples), partial(default_collate, samples)
    for name, samples in {
        "64 of 100..400x256": [{"x": torch.rand(100 + n * 300 // 63, 256)} for n in range(64)],
        "256 of 20..96x7": [{"x": torch.rand(20 + n % 77, 7)} for n in range(256)],
    }.items():
        ours = partial(stack, samples, pad=0)
        yield f"stack with padding, {name}", "pad_sequence and a mask", ours, partial(padded_with_mask, samples)

    mean, std = torch.tensor(MEAN)[:, None, None], torch.tensor(STD)[:, None, None]
    idioms = {
        "(x - mean) / std": lambda x: (x - mean) / std,
        "clone().sub_().div_(), as torchvision": lambda x: x.clone().sub_(mean).div_(std),
    }
    for shape in (3, 32, 32), (16, 3, 224, 224), (8, 16, 3, 224, 224):
        clip, name = torch.rand(shape), "Normalize, " + "x".join(map(str, shape))
        for peer, idiom in idioms.items():
            yield name, peer, partial(Normalize(MEAN, STD, -3), clip), partial(idiom, clip)
    # A std of 1 keeps the values finite however often this runs.
    ones, inplace = torch.ones_like(std), Normalize(MEAN, [1, 1, 1], -3, inplace=True)
    yield f"{name}, in place", "sub_().div_()", partial(inplace, clip), lambda: clip.sub_(mean).div_(ones)


def seconds_a_call(call, allowed):
    call()
    count, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < allowed:
        call()
        count += 1
    return elapsed / count


if __name__ == "__main__":
    runs, allowed, results = int(sys.argv[1]), float(sys.argv[2]), []
    for name, peer, *calls in races():
        times = [[seconds_a_call(call, allowed) for call in calls] for _ in range(runs)]
        results.append([name, peer, *map(statistics.median, zip(*times, strict=True))])
    print(json.dumps(results))
