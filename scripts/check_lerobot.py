#!/usr/bin/env python3
"""Check every sample of a LeRobot dataset's pack against LeRobotDataset, which runs in its own environment.

The pack is a frames store with no resize or normalization. peers/robots_lerobot.py says how to install LeRobot, and
can make a dataset with LeRobot's own writer.
"""

import argparse
import io
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from collate_core import open_pack, pack

PEER = Path(__file__).resolve().parent / "peers" / "robots_lerobot.py"
ROUNDING = 2  # levels, on average over a frame: FFmpeg's quick conversion to RGB is itself over a level too dark


def takes(dataset):
    """Those of the peer's delta_timestamps, each under its feature's name."""
    features = json.loads((dataset / "meta" / "info.json").read_text())["features"]
    past = [key for key, feature in features.items() if feature["dtype"] in ("video", "image")] + ["observation.state"]
    return {key: f"{key}@-1..0" for key in past} | {"action": "action@0..49"}


def their_samples(python, dataset):
    with subprocess.Popen([python, PEER, "dump", dataset], stdout=subprocess.PIPE) as peer:
        while size := int.from_bytes(peer.stdout.read(8)):
            yield np.load(io.BytesIO(peer.stdout.read(size)))
    if peer.returncode:
        sys.exit("LeRobot failed")


def distance(ours, theirs):
    return float(np.abs(ours.astype(np.int16) - theirs).mean())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--python", default=sys.executable, help="has lerobot")
    args = parser.parse_args()
    wanted, faults, distances, count = takes(args.dataset), [], [], 0
    with tempfile.TemporaryDirectory() as scratch:
        pack(args.dataset, scratch, take=wanted, stride=1, overhang="1:49", pad="edge", store="frames")
        data = open_pack(scratch, columns=["task"])
        for count, theirs in enumerate(their_samples(args.python, args.dataset), 1):
            ours = data[count - 1]
            agree = {"task": ours["task"] == theirs["task"]}
            for key in wanted:
                mine, other = ours[key].numpy(), theirs[key]
                agree[f"{key}_mask"] = np.array_equal(ours[f"{key}_mask"], ~theirs[f"{key}_is_pad"])
                if mine.ndim < 4:
                    agree[key] = np.array_equal(mine, other)
                    continue
                other = other if other.dtype == np.uint8 else np.rint(255 * other)  # as pictures in Parquet come
                own, swapped = (list(map(distance, mine, each)) for each in (other, other[::-1]))
                # In a still scene the neighbouring frame is within rounding too, but it must not be the nearer.
                agree[key] = mine.shape == other.shape and max(own) < ROUNDING and sum(own) <= sum(swapped)
                distances += own
            faults += [f"{key} of sample {count - 1}" for key, same in agree.items() if not same]
    print(
        f"{count:,} samples of LeRobot's and {len(data):,} of ours; {len(faults):,} differences", *faults[:10], sep="\n"
    )
    if distances:
        print(f"A frame's mean distance is {np.mean(distances):.2f} levels, and at most {max(distances):.2f}")
    sys.exit(bool(faults) or count != len(data))


if __name__ == "__main__":
    main()
