#!/usr/bin/env python3
"""Run the GPU tests and the GPU benchmark. It needs no network, and the project need not be installed.

    gpu_check.py [VIDEO...] [--only tests,video,arrays,encode,scaling] [--work FOLDER] [--runs N] [--frames N]

The videos of each height are copied until they make one job. Without any, 720p and 1080p clips are generated.
A peer whose library is missing is reported, not timed.
"""

import argparse
import math
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from itertools import cycle
from pathlib import Path

import av
import numpy as np

from race import PEER_ENVIRONMENT, Entrant, race

ROOT = Path(__file__).resolve().parent.parent
PARTS = ("tests", "video", "arrays", "encode", "scaling")
DEVICES = {"cuda": "--device cuda --decoder nvdec", "cpu": "--device cpu"}
WINDOW = 16
VIDEO_FLAGS = "--resize 224 --crop 224 --normalize imagenet"
GRID = (512, 64, 128, 8)


def python(*words: object) -> str:
    return shlex.join([sys.executable, *map(str, words)])


def ours(name: str, folder: Path, out: Path, flags: str) -> Entrant:
    command = python("-m", "collate_cli", "pack", folder, "-o", out, "--window", WINDOW, "--dtype", "float16")
    return Entrant(name, f"{command} {flags}")


def peer(name: str, script: str, *words: object) -> Entrant:
    return Entrant(name, python(ROOT / "scripts/peers" / script, *words), PEER_ENVIRONMENT)


def generated_clips(folder: Path) -> list[Path]:
    sys.path.insert(0, str(ROOT / "tests/helpers"))
    from clips import moving_clip

    settings = {"rate": 30, "b_frames": 3, "options": {"qp": "30"}}
    return [moving_clip(folder / f"{h}.mp4", 160, size=(h, h * 16 // 9), **settings) for h in (720, 1080)]


def by_height(videos: list[Path]) -> dict[int, list[tuple[Path, int]]]:
    """Each video with the number of its frames that fill whole windows."""
    groups = defaultdict(list)
    for path in videos:
        with av.open(str(path)) as container:
            frames = sum(packet.size > 0 for packet in container.demux(video=0))
            groups[container.streams.video[0].codec_context.height].append((path, frames // WINDOW * WINDOW))
    return dict(sorted(groups.items()))


def copy_clips(clips: list[tuple[Path, int]], folder: Path, wanted: float) -> int:
    folder.mkdir()
    total = 0
    for number, (path, frames) in enumerate(cycle(clips)):
        if total >= wanted:
            break
        shutil.copyfile(path, folder / f"{number}{path.suffix}")
        total += frames
    return total


def report(title: str, entrants: list[Entrant], amount: float, unit: str) -> None:
    """The ratio is each one's time over the first one's."""
    print(f"\n{title}")
    for entrant in entrants:
        if entrant.failure or entrants[0].failure:
            print(f"  {entrant.name:<22} {entrant.failure or f'{entrant.median:.1f} s'}")
            continue
        runs = " ".join(f"{seconds:.1f}" for seconds in entrant.seconds)
        rate, ratio = amount / entrant.median, entrant.median / entrants[0].median
        print(f"  {entrant.name:<22} {entrant.median:5.1f} s {rate:8,.0f} {unit}/s {ratio:5.2f}x  ({runs})")


def race_videos(groups: dict[int, list[tuple[Path, int]]], inputs: Path, out: Path) -> list[Entrant]:
    """Every frame tests the disk as much as the decoder; every fourth tests the decoder."""
    cuda = []
    for height, clips in groups.items():
        folder = inputs / f"{height}p"
        frames = copy_clips(clips, folder, args.frames * 720 / height)
        for step in (1, 4):
            flags = f"{VIDEO_FLAGS} --dilation {step}"
            entrants = [ours(f"ours, {device}", folder, out, f"{flags} {own}") for device, own in DEVICES.items()]
            entrants.append(peer("PyNvVideoCodec", "gpu_video.py", folder, out, "--step", step))
            # The CPU peers are the slowest by far, so they get one workload.
            entrants += [
                peer(name, "video.py", name, folder, out) for name in args.peers.split(",") if name and step == 1
            ]
            race(entrants, out, args.runs)
            title = f"{height}p, dilation {step}: {len(os.listdir(folder))} clips, {frames:,} frames"
            report(title, entrants, frames, "frames")
            cuda.append(entrants[0])
    return cuda


def race_arrays(inputs: Path, out: Path) -> list[Entrant]:
    folder = inputs / "grids"
    folder.mkdir()
    grid = np.random.default_rng(0).standard_normal(GRID, np.float32)
    for number in range(args.grids):
        np.save(folder / f"{number}.npy", grid + number)
    flags = "--axes THWC --normalize zscore"
    entrants = [ours(f"ours, {device}", folder, out, f"{flags} --device {device}") for device in DEVICES]
    entrants.append(peer("NumPy", "arrays.py", "numpy", folder, out))
    np.save(inputs / "small.npy", grid[:WINDOW])
    race([ours("compiling", inputs / "small.npy", out, flags)], out, 1)
    race(entrants, out, args.runs)
    size = args.grids * grid.nbytes / 1e6
    report(f"{args.grids} float32 grids {GRID}, fit and pack", entrants, size, "MB")
    return entrants[:1]


def keeps_a_model_busy(clips: list[tuple[Path, int]], inputs: Path) -> bool:
    print(f"\n--encode, {copy_clips(clips, inputs / 'encode', args.frames):,} frames")
    command = [sys.executable, ROOT / "scripts/model_busy.py", inputs / "encode", inputs / "encoded"]
    return subprocess.run(command).returncode == 0


def measure_scaling(clips: list[tuple[Path, int]], inputs: Path, out: Path) -> None:
    """The work grows with the cores, so that start-up weighs the same on each count."""
    print("\n--device cpu by cores, beside decoding alone")
    cores, first = sorted(os.sched_getaffinity(0)), None
    for count in (2**power for power in range(int(math.log2(len(cores))) + 1)):
        folder = inputs / f"cores{count}"
        frames = copy_clips(clips, folder, count * args.frames / 40)
        entrants = [ours("ours", folder, out, VIDEO_FLAGS), peer("floor", "video.py", "floor", folder, out)]
        for entrant in entrants:
            entrant.command = f"taskset -c {','.join(map(str, cores[:count]))} {entrant.command}"
        race(entrants, out, 1)
        rates = [math.nan if entrant.failure else frames / entrant.median for entrant in entrants]
        first = first or rates
        cells = (f"{rate:6,.0f} frames/s {rate / base:5.1f}x" for rate, base in zip(rates, first, strict=True))
        print(f"  {count:3}  {'    '.join(cells)}")


def main() -> int:
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [f"{ROOT}", f"{ROOT}/cli", os.environ.get("PYTHONPATH")]))
    if not shutil.which("nvidia-smi"):
        sys.exit("no NVIDIA driver was found")
    subprocess.run(["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"], check=True)
    parts, failed = args.only.split(","), False
    if "tests" in parts:
        tests = ["--gpu", "-m", "gpu"]
        failed = subprocess.run([sys.executable, "-m", "pytest", "-q", "--tb=short", *tests], cwd=ROOT).returncode != 0
    with tempfile.TemporaryDirectory(dir=args.work) as scratch:
        inputs, out = Path(scratch), Path(scratch, "out")
        groups = by_height(args.videos or generated_clips(inputs))
        # Compile the kernels and load the libraries once, off the clock.
        clip = next(iter(groups.values()))[0][0]
        race([ours("", clip, out, f"{VIDEO_FLAGS} {own}") for own in DEVICES.values()], out, 1)
        timed = race_videos(groups, inputs, out) if "video" in parts else []
        timed += race_arrays(inputs, out) if "arrays" in parts else []
        if "encode" in parts:
            failed |= not keeps_a_model_busy(next(iter(groups.values())), inputs)
        if "scaling" in parts:
            measure_scaling(next(iter(groups.values())), inputs, out)
    return int(failed or any(entrant.failure for entrant in timed))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("videos", nargs="*", type=Path)
    parser.add_argument("--only", default=",".join(PARTS))
    parser.add_argument("--work", help="a folder on the disk to measure, with 30 GB free")
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--frames", type=int, default=32_000, help="at 720p; fewer of a larger size")
    parser.add_argument("--grids", type=int, default=32, help="arrays of 134 MB")
    parser.add_argument("--peers", default="pyav", help="CPU peers, from peers/video.py")
    args = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    sys.exit(main())
