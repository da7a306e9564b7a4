"""Races `pack --encode` against a DataLoader script, and against the model alone plus decoding alone.

    python scripts/bench_encode.py --corpus DIR

Run it in an environment that also has timm and video-reader-rs. It prints a Markdown table.
"""

import argparse
import os
import shlex
import site
import sys
from pathlib import Path

from bench import FRAME, NAMES, PEERS, TOOL
from bench_inputs import made
from race import PEER_ENVIRONMENT, Entrant, race


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--corpus", type=Path, default=os.environ.get("COLLATE_CORPUS"), help="its video/ has the clips")
    add("--clips", type=int, default=6)
    add("--batch-size", type=int, default=1, help="in windows of 16 frames")
    add("--device", default="cpu")
    add("--peers", default="video_reader_rs,pyav", help="the DataLoader's decoders, from peers/video.py")
    add("--cpu-time", action="store_true", help="count CPU time, for a machine that is busy")
    add("--work", type=Path, default=Path("build/bench"))
    add("--runs", type=int, default=3)
    arguments = parser.parse_args()
    if arguments.corpus is None:
        parser.error("give --corpus, or set COLLATE_CORPUS")
    out, inputs = arguments.work / "out", made("720p", arguments.clips, arguments.corpus / "video", arguments.work)
    flags = f"--batch-size {arguments.batch_size} --device {arguments.device}"
    libraries = {"LD_LIBRARY_PATH": f"{site.getsitepackages()[0]}/video_reader_rs.libs"}

    def peer(script: str, name: str, flags: str = "") -> Entrant:
        command = shlex.join(map(str, (sys.executable, PEERS / script, name, inputs, out)))
        return Entrant(name, f"{command} {flags}", PEER_ENVIRONMENT | (libraries if name == "video_reader_rs" else {}))

    words = shlex.join(map(str, (inputs, "--encode", f"{PEERS}/resnet.py:load", "-o", out)))
    ours = Entrant("ours", f"{TOOL} pack {words} {FRAME} --normalize imagenet --window 16 {flags}")
    floors = [peer("encoding.py", "model", flags), peer("video.py", "floor")]
    peers = [peer("encoding.py", name, flags) for name in arguments.peers.split(",")]
    # Off the clock: the kernels compile, and the weights are fetched.
    race([Entrant("first", f"{ours.command} --sample first")], out, 1)
    os.environ["HF_HUB_OFFLINE"] = "1"
    race([ours, *floors, *peers], out, arguments.runs, inputs, arguments.cpu_time)
    for entrant in (entrant for entrant in (ours, *floors, *peers) if entrant.failure):
        sys.exit(f"{entrant.name} failed: {entrant.failure}")
    best, (model, decoding) = min(peers, key=lambda each: each.median), (each.median for each in floors)
    print("| Workload | Ours | DataLoader script | Ratio | Model alone + decoding alone | Ours over that |")
    print("| --- | ---: | --- | ---: | ---: | ---: |")
    print(
        f"| ResNet-18 features, 720p, {arguments.clips} clips | {ours.median:.1f} s "
        f"| {NAMES.get(best.name, best.name)}, {best.median:.1f} s | {best.median / ours.median:.2f}x "
        f"| {model:.1f} + {decoding:.1f} s | {ours.median / (model + decoding):.2f} |"
    )


if __name__ == "__main__":
    main()
