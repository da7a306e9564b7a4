"""Races the installed `collate-tool` against tuned scripts on other libraries, and prints a Markdown table.

    python scripts/bench.py --corpus DIR --peer-python PYTHON [WORKLOAD...]

docs/performance.md has the set-up and the method.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from shlex import quote
from typing import NamedTuple

from bench_inputs import made
from race import PEER_ENVIRONMENT, Entrant, race, run_once

PEERS = Path(__file__).parent / "peers"
TOOL = quote(str(Path(sys.executable).with_name("collate-tool")))
DECODERS = "video.py pyav video_reader_rs torchcodec decord spdl opencv ffmpeg"
FRAME, WINDOW = "--resize 224 --crop 224", "--window 16 --dtype float16 -o {out}"
VIDEO, FITTED = f"pack {{in}} {FRAME} --normalize imagenet {WINDOW}", f"pack {{in}} --normalize zscore {WINDOW}"


class Workload(NamedTuple):
    title: str
    inputs: str
    ours: str
    peers: str = DECODERS  # a script and the peers that it is run as
    peer_flags: str = ""

    @property
    def has_floor(self) -> bool:
        """Whether decoding alone, once, is the least that any tool must do."""
        return self.peers == DECODERS or self.inputs == "jpeg"


WORKLOADS = {
    "ucf": Workload("UCF-101, 60 clips", "ucf", VIDEO),
    "kinetics": Workload("Kinetics, 42 clips, dilation 4", "kinetics", f"{VIDEO} --dilation 4", DECODERS, "--step 4"),
    "720p": Workload("720p, 12 clips", "720p", VIDEO),
    "720p-sparse": Workload("720p, 12 clips, dilation 4", "720p", f"{VIDEO} --dilation 4", DECODERS, "--step 4"),
    "grids": Workload("32 grids, fit and pack", "grids", f"{FITTED} --axes THWC", "arrays.py numpy torch"),
    "features": Workload("12,000 feature files, fit and pack", "features", FITTED, "arrays.py numpy torch"),
    "hmdb": Workload(
        "HMDB-51, 120 clips, 112 crop, float32",
        "hmdb",
        VIDEO.replace("224", "112").replace("float16", "float32"),
        DECODERS,
        "--side 112 --dtype float32",
    ),
    "1080p": Workload(
        "1080p, 24 clips, 256 crop, bfloat16",
        "1080p",
        VIDEO.replace("224", "256").replace("float16", "bfloat16"),
        DECODERS,
        "--side 256 --dtype bfloat16",
    ),
    "fit-video": Workload("`normalize` alone, 720p", "720p", f"normalize {{in}} {FRAME}", DECODERS, "--fit only"),
    "fit-grids": Workload(
        "`normalize` alone, grids", "grids", "normalize {in} --axes THWC", "arrays.py numpy", "--fit-only"
    ),
    "pipe": Workload(
        "`normalize \\| pack`, 720p",
        "720p",
        f"normalize {{in}} {FRAME} | {TOOL} pack {WINDOW}",
        DECODERS,
        "--fit first",
    ),
    "fit-pack": Workload("`pack --normalize zscore`, 720p", "720p", f"{FITTED} {FRAME}", DECODERS, "--fit first"),
    "overlap": Workload("Stride 1, 4 UCF clips", "ucf-few", f"{VIDEO} --stride 1", DECODERS, "--stride 1"),
    "spread": Workload(
        "`spread:1`, 48 two-minute videos",
        "long",
        f"{VIDEO} --dilation 4 --sample spread:1",
        "video.py pyav_middle decord_middle",
        "--step 4",
    ),
    "no-resize": Workload("No resize, 30 UCF clips", "ucf-some", VIDEO.replace(FRAME, ""), "video.py pyav_whole"),
    "4k": Workload("4K H.264", "4k", VIDEO),
    "hevc": Workload("720p HEVC", "hevc", VIDEO),
    "av1": Workload("720p AV1", "av1", VIDEO),
    "rotated": Workload("720p rotated", "rotated", VIDEO),
    "10-bit": Workload("720p 10-bit HEVC", "10-bit", VIDEO),
    "jpeg": Workload("JPEG folders, 720p", "jpeg", VIDEO, "video.py pillow opencv_images"),
    "png": Workload("PNG folders, 340 x 256", "png", VIDEO, "video.py pillow opencv_images"),
    "hdf5": Workload("32 HDF5 files, fit and pack", "hdf5", f"{FITTED} --axes THWC", "arrays.py numpy torch"),
    "csv": Workload("One CSV of 4M rows, fit and pack", "csv", FITTED, "tables.py polars pyarrow pandas"),
    "csv-many": Workload("1,000 CSV files, fit and pack", "csv-many", FITTED, "tables.py polars pyarrow pandas"),
}


class Bench:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments, self.out = arguments, arguments.work / "out"
        where = "import site; print(site.getsitepackages()[0])"
        self.packages = subprocess.check_output([arguments.peer_python, "-c", where], text=True).strip()

    def inputs(self, name: str) -> Path:
        return made(name, self.arguments.corpus / "video", self.arguments.work)

    def ours(self, command: str, inputs: str, name: str = "ours") -> Entrant:
        return Entrant(
            name, f"{TOOL} " + command.format(out=quote(str(self.out)), **{"in": quote(str(self.inputs(inputs)))})
        )

    def peer(self, script: str, name: str, inputs: str, flags: str = "") -> Entrant:
        python, environment = self.arguments.peer_python, dict(PEER_ENVIRONMENT)
        if codec := self.arguments.codec_env:
            python = codec / "bin/python" if name == "torchcodec" else python
            environment["FFMPEG"] = str(codec / "bin/ffmpeg")
            if name == "spdl":
                environment["LD_LIBRARY_PATH"] = f"{self.packages}/torch/lib:{codec}/lib"
        if name == "video_reader_rs":
            environment["LD_LIBRARY_PATH"] = f"{self.packages}/video_reader_rs.libs"
        words = (python, PEERS / script, name, self.inputs(inputs), self.out)
        return Entrant(name, " ".join(quote(str(word)) for word in words) + f" {flags}", environment)

    def compare(self, workload: Workload) -> dict:
        """A heat of every peer picks the fastest two, which then race us."""
        script, *names = workload.peers.split()
        chosen = [name for name in names if name in self.arguments.peers] or names
        peers = [self.peer(script, name, workload.inputs, workload.peer_flags) for name in chosen]
        ours = self.ours(workload.ours, workload.inputs)
        inputs = self.inputs(workload.inputs)
        run_once(Entrant("compiling", ours.command), self.out)
        if len(peers) > 1:
            race(peers, self.out, 1, inputs)
            heat = (f"{p.name} " + (f"failed ({p.failure[:60]})" if p.failure else f"{p.median:.1f} s") for p in peers)
            print("  heat:", ", ".join(heat), file=sys.stderr)
            peers = sorted((peer for peer in peers if not peer.failure), key=lambda peer: peer.median)[:2]
            peers = [Entrant(p.name, p.command, p.environment) for p in peers if p.median < 1.15 * peers[0].median]
        step = " ".join(re.findall(r"--step \d+", workload.peer_flags))
        floors = [self.peer("video.py", "floor", workload.inputs, step)] if workload.has_floor else []
        race([ours, *peers, *floors], self.out, self.arguments.runs, inputs)
        if ours.failure or all(peer.failure for peer in peers):
            sys.exit(f"{workload.title}: {ours.failure or 'every peer failed'}")
        best = min((peer for peer in peers if not peer.failure), key=lambda peer: peer.median)
        return {
            "title": workload.title,
            "ours": ours.median,
            "peer": best.name,
            "theirs": best.median,
            "floor": floors[0].median if floors else None,
            "memory": [ours.peak_bytes, best.peak_bytes],
        }

    def floors(self) -> None:
        """What no peer stands for: start-up, and how near we are to the disk."""
        pack, cache = self.arguments.work / "pack", Path(tempfile.mkdtemp())
        subprocess.run(
            self.ours(f"{VIDEO} -q --overwrite".replace("{out}", str(pack)), "ucf").command, shell=True, check=True
        )
        blocks = sum(path.stat().st_size for path in pack.iterdir()) >> 22
        first = self.ours(VIDEO, "one-clip", "one clip, first run")
        first.command = f"rm -rf {cache}; COLLATE_CACHE={cache} {first.command}"
        write = f"dd if=/dev/zero of={self.out}/file bs=4M count={blocks} oflag=direct conv=fsync"
        entrants = [
            Entrant("`--help`", f"{TOOL} pack --help"),
            self.ours(VIDEO, "one-clip", "one clip"),
            first,
            self.ours(VIDEO, "720p", "720p"),
            self.ours(f"{VIDEO} --shuffle", "720p", "720p with `--shuffle`"),
            self.ours(VIDEO, "ucf", "UCF-101"),
            Entrant("writing as many bytes with `dd`", f"mkdir {self.out} && {write}"),
            Entrant("`verify` of that pack", f"{TOOL} verify {pack}"),
            Entrant("reading it with `dd`", f"for f in {pack}/*.safetensors; do dd if=$f bs=4M iflag=direct; done"),
        ]
        race(entrants, self.out, self.arguments.runs)
        shutil.rmtree(pack)
        shutil.rmtree(cache)
        print("\n| Command | Seconds |\n| --- | ---: |")
        for entrant in entrants:
            print(f"| {entrant.name} | {entrant.failure or format(entrant.median, '.2f')} |")


def draw_chart(rows: list[dict], path: Path) -> None:
    from matplotlib.figure import Figure

    rows = sorted(rows, key=lambda row: row["theirs"] / row["ours"])
    ratios = [row["theirs"] / row["ours"] for row in rows]
    figure = Figure((8, 0.9 + 0.27 * len(rows)), layout="constrained")
    axes = figure.subplots()
    names = [row["title"].replace("`", "").replace("\\", "") for row in rows]
    axes.bar_label(axes.barh(names, ratios, color=["#2a7ab0" if r >= 2 else "#a9bccb" for r in ratios]), fmt=" %.1fx")
    axes.axvline(1, color="#444", linewidth=1)
    axes.axvline(2, color="#444", linewidth=1, linestyle=":")
    axes.set(xlabel="times as fast as the fastest peer", ylim=(-0.6, len(rows) - 0.4))
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", help=f"default: all of {', '.join(WORKLOADS)}, floors")
    parser.add_argument(
        "--corpus", type=Path, default=os.environ.get("COLLATE_CORPUS"), help="its video/ has the clips"
    )
    parser.add_argument("--peer-python", type=Path, default=Path(".venv-peers/bin/python"))
    parser.add_argument("--codec-env", type=Path, help="a conda environment with torchcodec and ffmpeg")
    parser.add_argument(
        "--peers", type=lambda text: text.split(","), default=[], help="try only these, where they apply"
    )
    parser.add_argument("--work", type=Path, default=Path("build/bench"), help="on a real disk; takes about 20 GB")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--chart", type=Path, help="draw every result so far to this PNG")
    arguments = parser.parse_args()
    if arguments.corpus is None:
        parser.error("give --corpus, or set COLLATE_CORPUS")
    arguments.work = arguments.work.resolve()
    bench, names, saved = (
        Bench(arguments),
        arguments.workloads or [*WORKLOADS, "floors"],
        arguments.work / "results.json",
    )
    results = json.loads(saved.read_text()) if saved.exists() else {}
    print("| Workload | Ours | Fastest peer | Ratio | Decoding alone | Peak memory, ours and theirs |")
    print("| --- | ---: | --- | ---: | ---: | ---: |")
    for name in (name for name in names if name != "floors"):
        row = results[name] = bench.compare(WORKLOADS[name])
        saved.write_text(json.dumps(results, indent=1))
        memory = " / ".join(f"{count / 1e6:,.0f}" for count in row["memory"])
        times = f"{row['ours']:.2f} s | {row['peer']} {row['theirs']:.2f} s | {row['theirs'] / row['ours']:.1f}x"
        floor = f"{row['floor']:.2f} s" if row["floor"] else ""
        print(f"| {row['title']} | {times} | {floor} | {memory} MB |", flush=True)
    if "floors" in names:
        bench.floors()
    if arguments.chart:
        draw_chart(list(results.values()), arguments.chart)


if __name__ == "__main__":
    main()
