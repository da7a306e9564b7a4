"""How much of its time a device spends on the model under `pack --encode`. It needs no network and no weights.

    model_busy.py FOLDER OUT [--device DEVICE] [--width N] [--batch-size B]

The model is a stack of convolutions, as in a VAE's encoder. The share is the time that its batches take alone, over
the time from the first of them until the pack is finished. The exit code is 1 if that is under 90%.
"""

import argparse
import sys
import time

import torch

from collate_core import pack

LEAST_SHARE, WINDOW, SIDE, TRIALS = 0.9, 16, 224, 5
marks = {}


def load(device):
    def stage(given, made):
        convolutions = torch.nn.Conv2d(given, made, 3, padding=1), torch.nn.Conv2d(made, made, 3, 2, padding=1)
        return torch.nn.Sequential(convolutions[0], torch.nn.SiLU(), convolutions[1], torch.nn.SiLU())

    width = args.width
    stages = stage(3, width), stage(width, 2 * width), stage(2 * width, 4 * width), torch.nn.Conv2d(4 * width, 4, 1)
    model = torch.nn.Sequential(*stages).to(device)

    def encode(batch):
        return {"latents": model(batch["x"].flatten(0, 1)).unflatten(0, (-1, WINDOW))}

    batch = {"x": torch.randn(args.batch_size, WINDOW, 3, SIDE, SIDE, device=device)}
    with torch.inference_mode():
        for count in (1, TRIALS):  # the first warms up
            started = time.perf_counter()
            [encode(batch) for _ in range(count)][-1]["latents"].cpu()
    marks["loaded"] = time.perf_counter()
    marks["a sample"] = (marks["loaded"] - started) / TRIALS / args.batch_size
    return encode


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("out")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--width", type=int, default=256, help="the channels of the first layer")
    parser.add_argument("--batch-size", type=int, default=4)
    args = parser.parse_args()
    flags = {"resize": SIDE, "crop": SIDE, "normalize": "signed", "window": WINDOW, "batch_size": args.batch_size}
    report = pack(args.folder, args.out, **flags, encode=load, device=args.device)
    seconds = time.perf_counter() - marks["loaded"]
    share = report.samples * marks["a sample"] / seconds
    print(f"  {report.samples * WINDOW / seconds:,.0f} frames/s; the model was busy {share:.0%} of {seconds:.1f} s")
    sys.exit(share < LEAST_SHARE)
