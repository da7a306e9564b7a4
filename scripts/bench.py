"""Races `collate-tool` against tuned scripts on other libraries, and against decoding alone. Prints Markdown tables.

    python scripts/bench.py --corpus DIR --peer-python PYTHON [WORKLOAD...]

docs/performance.md has the set-up and the method.
"""

import argparse
import compileall
import json
import math
import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import collate_cli
import collate_core
from bench_inputs import made
from race import PEER_ENVIRONMENT, Entrant, race

PEERS = Path(__file__).parent / "peers"
TOOL = shlex.join([sys.executable, "-m", "collate_cli"])
LEAST_SECONDS = 10  # in a shorter job, a peer's import of torch is much of our lead
DECODERS = ("pyav", "video_reader_rs", "torchcodec", "decord", "spdl", "opencv", "ffmpeg")
FRAME, WINDOW = "--resize 224 --crop 224", "--window 16 --dtype float16 -o {out}"
VIDEO, FITTED = f"pack {{in}} {FRAME} --normalize imagenet {WINDOW}", f"pack {{in}} --normalize zscore {WINDOW}"
SPARSE, PIPE = f"{VIDEO} --dilation 4", f"normalize {{in}} {FRAME} | {TOOL} pack {WINDOW}"
EACH = "pack {in} --normalize zscore --per SC --window 16 -o {out}"
SCRIPTS = {
    "series.py": ("polars",),
    "video.py": DECODERS,
    "video.py images": ("pillow", "opencv_images"),
    "arrays.py": ("numpy", "torch"),
    "tables.py": ("polars", "pyarrow", "pandas"),
}
NAMES = {"pyav": "PyAV", "video_reader_rs": "video-reader-rs", "torchcodec": "TorchCodec", "spdl": "SPDL"}
NAMES |= {"opencv": "OpenCV", "opencv_images": "OpenCV", "ffmpeg": "FFmpeg", "pillow": "Pillow", "numpy": "NumPy"}
NAMES |= {"polars": "Polars", "pyarrow": "PyArrow"}


class Workload(NamedTuple):
    title: str  # with a place for the count
    inputs: str
    count: int  # of sequences, for LEAST_SECONDS on two cores
    fastest: str | None = None  # the peer that won when all were tried; None races only decoding alone
    ours: str = VIDEO
    peer_flags: str = ""
    script: str = "video.py"


WORKLOADS = {
    "ucf": Workload("UCF-101, {} clips", "ucf", 270, "spdl"),
    "kinetics": Workload("Kinetics, {} clips, dilation 4", "kinetics", 180, "spdl", SPARSE, "--step 4"),
    "720p": Workload("720p, {} clips", "720p", 36, "video_reader_rs"),
    "720p-sparse": Workload("720p, {} clips, dilation 4", "720p", 60, "video_reader_rs", SPARSE, "--step 4"),
    "avi": Workload("1080p AVI with B-frames, {} clips", "avi", 70, "video_reader_rs"),
    "pipe": Workload("`normalize \\| pack`, 720p, {} clips", "720p", 32, "video_reader_rs", PIPE, "--fit first"),
    "jpeg": Workload("720p JPEG, {} folders", "jpeg", 24, "pillow", script="video.py images"),
    "grids": Workload("{} grids, fit and pack", "grids", 240, "torch", f"{FITTED} --axes THWC", script="arrays.py"),
    "csv": Workload("{} CSV files of 4M rows, fit and pack", "csv", 8, "polars", FITTED, script="tables.py"),
    "series": Workload("20,000 series, 6M rows, `--per SC`", "series", 1, "polars", EACH, script="series.py"),
    "series-10x": Workload("200,000 series, 60M rows, `--per SC`", "series-10x", 1, "polars", EACH, script="series.py"),
    "hevc": Workload("720p HEVC, {} clips", "hevc", 40),
    "10-bit": Workload("720p 10-bit HEVC, {} clips", "10-bit", 32),
    "av1": Workload("720p AV1, {} clips", "av1", 48),
    "4k": Workload("4K H.264, {} clips", "4k", 24),
    "rotated": Workload("720p rotated, {} clips", "rotated", 40),
}


class Bench:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments, self.out = arguments, arguments.work / "out"
        where = "import site; print(site.getsitepackages()[0])"
        self.packages = subprocess.check_output([arguments.peer_python, "-c", where], text=True).strip()

    def inputs(self, name: str, count: int) -> Path:
        return made(name, count, self.arguments.corpus / "video", self.arguments.work)

    def ours(self, command: str, inputs: Path, name: str = "ours") -> Entrant:
        places = {"in": shlex.quote(str(inputs)), "out": shlex.quote(str(self.out))}
        return Entrant(name, f"{TOOL} {command.format(**places)}")

    def peer(self, script: str, name: str, inputs: Path, flags: str = "") -> Entrant:
        python, environment = self.arguments.peer_python, dict(PEER_ENVIRONMENT)
        if codec := self.arguments.codec_env:
            python = codec / "bin/python" if name == "torchcodec" else python
            environment["FFMPEG"] = str(codec / "bin/ffmpeg")
            if name == "spdl":
                environment["LD_LIBRARY_PATH"] = f"{self.packages}/torch/lib:{codec}/lib"
        if name == "video_reader_rs":
            environment["LD_LIBRARY_PATH"] = f"{self.packages}/video_reader_rs.libs"
        words = (python, PEERS / script.split()[0], name, inputs, self.out)
        return Entrant(name, f"{shlex.join(map(str, words))} {flags}", environment)

    def race(self, entrants: list[Entrant], runs: int, inputs: Path) -> None:
        race(entrants, self.out, runs, inputs, self.arguments.cpu_time)

    def compare(self, workload: Workload) -> dict:
        self.race([self.ours(workload.ours, inputs := self.inputs(workload.inputs, 1), "compiling")], 1, inputs)
        count = math.ceil(workload.count * self.arguments.scale)
        inputs, title = self.inputs(workload.inputs, count), workload.title.format(count)
        names = [workload.fastest] if self.arguments.fastest else SCRIPTS[workload.script]
        peers = [self.peer(workload.script, name, inputs, workload.peer_flags) for name in names if workload.fastest]
        step = " ".join(re.findall(r"--step \d+", workload.peer_flags))
        floors = [self.peer("video.py", "floor", inputs, step)] if workload.script.startswith("video.py") else []
        ours = self.ours(workload.ours, inputs)
        self.race(entrants := [ours, *floors, *peers], self.arguments.runs, inputs)
        results = (f"{each.name} {each.failure or format(each.median, '.2f')}" for each in entrants)
        print(f"{title}: {', '.join(results)}", file=sys.stderr)
        if any(each.failure for each in (ours, *floors)) or (peers and all(peer.failure for peer in peers)):
            sys.exit(f"{title} cannot be timed")
        if ours.median < LEAST_SECONDS:
            print(f"  under {LEAST_SECONDS} s, so start-up weighs too much: raise --scale", file=sys.stderr)
        row = {"title": title, "ours": ours.median, "floor": floors[0].median if floors else None}
        row["memory"] = [ours.peak_bytes]
        if best := min((peer for peer in peers if not peer.failure), key=lambda peer: peer.median, default=None):
            row |= {"peer": NAMES.get(best.name, best.name), "theirs": best.median}
            row["memory"].append(best.peak_bytes)
        return row

    def start_up(self) -> list[Entrant]:
        inputs = self.inputs("ucf", 1)
        with tempfile.TemporaryDirectory() as cache:
            first = self.ours(VIDEO, inputs, "The same as a first run, which compiles kernels")
            first.command = f"COLLATE_CACHE=$(mktemp -d -p {cache}) {first.command}"
            peer = self.peer("video.py", "pyav", inputs)
            peer.name = "The PyAV peer on that clip"
            entrants = [
                Entrant("`--help`", f"{TOOL} pack --help"),
                self.ours(VIDEO, inputs, "One UCF-101 clip"),
                first,
                peer,
            ]
            self.race(entrants, 3, inputs)
        return entrants


def table_line(row: dict) -> str:
    peer = f"{row['peer']}, {row['theirs']:.1f} s | {row['theirs'] / row['ours']:.1f}x" if "peer" in row else " | "
    floor = f"{row['floor']:.1f} s | {row['ours'] / row['floor']:.2f}" if row["floor"] else " | "
    memory = " / ".join(f"{count / 1e6:,.0f}" for count in row["memory"])
    return f"| {row['title']} | {row['ours']:.1f} s | {peer} | {floor} | {memory} MB |"


def draw_chart(rows: list[dict], path: Path) -> None:
    from matplotlib.figure import Figure

    rows = sorted((row for row in rows if "peer" in row), key=lambda row: row["theirs"] / row["ours"])
    ratios = [row["theirs"] / row["ours"] for row in rows]
    figure = Figure((8, 0.9 + 0.3 * len(rows)), layout="constrained")
    axes = figure.subplots()
    names = [row["title"].replace("`", "").replace("\\", "") for row in rows]
    axes.bar_label(axes.barh(names, ratios, color=["#2a7ab0" if r >= 2 else "#a9bccb" for r in ratios]), fmt=" %.1fx")
    axes.axvline(1, color="#444", linewidth=1)
    axes.axvline(2, color="#444", linewidth=1, linestyle=":")
    axes.set(xlabel="times as fast as the fastest peer", ylim=(-0.6, len(rows) - 0.4))
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("workloads", nargs="*", help=f"default: all of {', '.join(WORKLOADS)}, start-up")
    add("--corpus", type=Path, default=os.environ.get("COLLATE_CORPUS"), help="its video/ has the clips")
    add("--peer-python", type=Path, default=Path(".venv-peers/bin/python"))
    add("--codec-env", type=Path, help="a conda environment with torchcodec and ffmpeg")
    add("--fastest", action="store_true", help="race only the peer that is known to be each row's fastest")
    add("--scale", type=float, default=1, help="multiplies the size of every job")
    add("--cpu-time", action="store_true", help="count CPU time, for a machine that is busy")
    add("--work", type=Path, default=Path("build/bench"), help="on a real disk, with 25 GB free")
    add("--runs", type=int, default=3)
    add("--chart", type=Path, help="draw the latest result of every row to this PNG")
    arguments = parser.parse_args()
    if arguments.corpus is None:
        parser.error("give --corpus, or set COLLATE_CORPUS")
    if unknown := set(arguments.workloads) - {*WORKLOADS, "start-up"}:
        parser.error(f"there is no workload {unknown.pop()}")
    arguments.work = arguments.work.resolve()
    return arguments


def main() -> None:
    arguments = parse_arguments()
    for package in (collate_cli, collate_core):  # as pip does for an installed one, and has done for the peers
        compileall.compile_dir(package.__path__[0], quiet=1)
    bench, names = Bench(arguments), arguments.workloads or [*WORKLOADS, "start-up"]
    saved = arguments.work / "results.json"
    results = json.loads(saved.read_text()) if saved.exists() else {}
    print("| Workload | Ours | Fastest peer | Ratio | Decoding alone | Ours over that | Peak memory, ours / theirs |")
    print("| --- | ---: | --- | ---: | ---: | ---: | ---: |")
    for name in (name for name in names if name in WORKLOADS):
        results[name] = bench.compare(WORKLOADS[name])
        saved.write_text(json.dumps(results, indent=1))
        print(table_line(results[name]), flush=True)
    if "start-up" in names:
        print("\n| Start-up | Seconds |\n| --- | ---: |")
        for entrant in bench.start_up():
            print(f"| {entrant.name} | {entrant.failure or format(entrant.median, '.2f')} |")
    if arguments.chart:
        draw_chart(list(results.values()), arguments.chart)


if __name__ == "__main__":
    main()
