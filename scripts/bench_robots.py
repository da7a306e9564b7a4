#!/usr/bin/env python3
"""Race the video store against LeRobotDataset, and print a Markdown table.

A sample is two frames of each of two cameras at 224x298, two states and 50 actions, all normalized float32, in shuffled
batches of 8. peers/robots_lerobot.py says how to install LeRobot, and makes the dataset.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from check_lerobot import PEER, takes
from collate_core import open_pack, pack
from race import PEER_ENVIRONMENT

BATCH, WARM_UP_BATCHES = 8, 12


def our_rate(folder, seconds):
    loader = open_pack(folder).loader(BATCH, shuffle=True, drop_last=True)
    for number, batch in enumerate((batch for _ in iter(int, 1) for batch in loader), -WARM_UP_BATCHES):
        if number == 0:
            cameras = [each for each in batch.values() if each.shape == (BATCH, 2, 3, 224, 298)]
            assert [each.element_size() for each in cameras] == [4, 4] and batch["action"].shape[1] == 50
            start = time.perf_counter()
        elif number > 0 and (elapsed := time.perf_counter() - start) >= seconds:
            return number * BATCH / elapsed


def their_rate(python, dataset, seconds):
    command = [python, PEER, "read", dataset, "--seconds", str(seconds)]
    return float(subprocess.check_output(command, env=os.environ | PEER_ENVIRONMENT).split()[-1])


def megabytes(folder):
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file()) / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--python", default=sys.executable, help="has lerobot")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=4, help="for each setting of each run")
    args = parser.parse_args()
    wanted = takes(args.dataset)
    methods = dict.fromkeys(wanted, "imagenet") | dict.fromkeys(("observation.state", "action"), "quantile")
    with tempfile.TemporaryDirectory() as scratch:
        started, windows = time.perf_counter(), {"take": wanted, "stride": 1, "overhang": "1:49", "pad": "edge"}
        pack(args.dataset, scratch, resize=224, store="video", normalize=methods, **windows)
        sizes = f"{megabytes(scratch):.0f} MB, from {megabytes(args.dataset):.0f} MB"
        print(f"Packing: {time.perf_counter() - started:.1f} s for {sizes}.\n", flush=True)
        runs = [
            (their_rate(args.python, args.dataset, args.seconds), our_rate(scratch, args.seconds))
            for _ in range(args.runs)
        ]
    theirs, ours = map(statistics.median, zip(*runs, strict=True))
    print("| Samples | Peer | Its samples a second | Ours | Times as fast |\n| --- | --- | ---: | ---: | ---: |")
    print(f"| 2 frames of 2 cameras, 50 actions | LeRobotDataset | {theirs:.0f} | {ours:.0f} | {ours / theirs:.1f}x |")


if __name__ == "__main__":
    main()
