#!/usr/bin/env python3
"""Race the video store against loaders that decode clips, and print a Markdown table.

A sample is a random window of 16 frames with a random resized crop to 224 and a flip, as normalized float32. The peers
read the clips as they are, and clips that `ffmpeg` (which must be on the PATH) has encoded again to suit them.
"""

import argparse
import compileall
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import collate_cli
import collate_core
from race import PEER_ENVIRONMENT, Entrant, run_once

PROGRAMS = Path(__file__).resolve().parent / "peers"
PEERS = ("pyav", "decord", "video_reader_rs", "torchcodec")


def rate(command, environment):
    """Samples a second, or None for a reader that fails, which is reported."""
    done = subprocess.run(list(map(str, command)), env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        print(f"{command[2]} failed: {(done.stderr.strip() or 'no message').splitlines()[-1]}", file=sys.stderr)
        return None
    return float(done.stdout.split()[-1])


def best_peer(args, folder, dilation):
    rates = {}
    for peer in args.peers:
        python = args.torchcodec_python if peer == "torchcodec" else args.python
        environment = dict(PEER_ENVIRONMENT)
        if peer == "video_reader_rs":  # its wheel does not find its own libraries
            libraries = Path(python).parents[1].glob("lib/*/site-packages/video_reader_rs.libs")
            environment["LD_LIBRARY_PATH"] = os.pathsep.join(map(str, libraries))
        command = [python, PROGRAMS / "training_video.py", peer, folder, "--step", dilation, "--seconds", args.seconds]
        rates[peer] = rate(command, environment)
    return max(((found, peer) for peer, found in rates.items() if found), default=(float("nan"), "none"))


def seconds_of(command, out):
    seconds = run_once(entrant := Entrant("", shlex.join(map(str, [*command, out]))), out)
    if entrant.failure:
        sys.exit(entrant.failure)
    return seconds


def megabytes(folder):
    return sum(path.stat().st_size for path in folder.iterdir()) / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clips", type=Path, help="a folder of clips of at least 62 frames")
    parser.add_argument("--python", default=sys.executable, help="has torch, av, decord and video-reader-rs")
    parser.add_argument("--torchcodec-python", default=sys.executable)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--seconds", type=float, default=5)
    args = parser.parse_args()
    for package in (collate_cli, collate_core):  # as pip does for an installed one
        compileall.compile_dir(package.__path__[0], quiet=1)
    with tempfile.TemporaryDirectory() as scratch:
        prepared, packs = Path(scratch, "prepared"), {dilation: Path(scratch, f"{dilation}") for dilation in (1, 4)}
        theirs = seconds_of([sys.executable, PROGRAMS / "training_video.py", "prepare", args.clips], prepared)
        ours = {}
        for dilation, pack in packs.items():
            flags = f"--resize 256 --normalize imagenet --window 16 --dilation {dilation} --store video -o"
            packing = seconds_of([sys.executable, "-m", "collate_cli", "pack", args.clips, *flags.split()], pack)
            ours[dilation] = rate([sys.executable, PROGRAMS / "training_pack.py", pack, "--seconds", args.seconds], {})
        print(f"Packing: {packing:.1f} s for {megabytes(pack):.1f} MB.", end=" ")
        print(f"Preparing for the peers: {theirs:.1f} s for {megabytes(prepared):.1f} MB.\n")
        print("| Window | The peers read | Fastest peer | Its samples a second | Ours | Times as fast |")
        print("| --- | --- | --- | ---: | ---: | ---: |")
        for dilation, folder in ((4, args.clips), (4, prepared), (1, prepared)):
            found, peer = best_peer(args, folder, dilation)
            clips = "clips prepared for them" if folder == prepared else "the clips as they are"
            figures = f"{found:.0f} | {ours[dilation]:.0f} | {ours[dilation] / found:.1f}x"
            print(f"| 16 x {dilation} | {clips} | {peer} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
