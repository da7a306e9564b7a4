#!/usr/bin/env python3
"""The work of training_video.py, from a video store. It prints samples a second, start-up aside."""

import argparse
import time

from collate_core import Crop, open_pack

BATCH, LEAST_SAMPLES = 8, 1000

parser = argparse.ArgumentParser()
parser.add_argument("pack")
parser.add_argument("--seconds", type=float, default=10)
args = parser.parse_args()
# The peers never come to the end of an epoch, so a few clips are listed again and again.
packs = [args.pack] * -(-LEAST_SAMPLES // len(open_pack(args.pack, windows="random")))
data = open_pack(packs, windows="random", crop=Crop.random(224, scale=(0.5, 1), flip=True))
loader = data.loader(BATCH, shuffle=True, drop_last=True)
for number, batch in enumerate((batch for _ in iter(int, 1) for batch in loader), -4):
    if number == 0:
        assert batch.x.shape == (BATCH, 16, 3, 224, 224) and batch.x.element_size() == 4
        start = time.monotonic()
    elif number > 0 and (seconds := time.monotonic() - start) > args.seconds:
        print(f"{number * BATCH / seconds:.1f}")
        break
