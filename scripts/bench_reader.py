#!/usr/bin/env python3
"""Race the loader against its peers, and print Markdown tables.

The peers' interpreter needs torch, numpy, safetensors, webdataset and litdata. Data is generated, and read from a warm
page cache. Each peer is first tuned over its worker and thread counts; then all readers run in turn, each in a process
of its own, and the medians are reported.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from collate_core import pack
from race import PEER_ENVIRONMENT

PROGRAMS = Path(__file__).resolve().parent / "peers"
PEERS = {
    "safe_open": "safe_open under a DataLoader",
    "litdata": "LitData",
    "webdataset": "WebDataset",
    "indexed": "one mapped tensor, indexed by batch",
}
# With these, glibc keeps freed memory, and a peer pays no page faults for its batches.
TUNED_MALLOC = {name: value for name, value in PEER_ENVIRONMENT.items() if name.startswith("MALLOC")}


class Workload(NamedTuple):
    title: str
    samples: int
    shape: tuple[int, ...]
    batch_size: int
    flags: dict
    mean: float  # of a finished batch, to check each reader by


WORKLOADS = {
    "large": Workload(
        "Shuffled batches of 8 samples of 16x3x224x224, from uint8 to normalized float32",
        512,
        (16, 3, 224, 224),
        8,
        {"axes": "TCHW", "normalize": "imagenet", "dtype": "source"},
        0.225,
    ),
    "small": Workload("Shuffled batches of 256 samples of 96x7 float32", 102_400, (96, 7), 256, {"axes": "TC"}, 0.5),
}


class Reader(NamedTuple):
    python: str
    program: str
    folder: Path
    environment: dict


def run(python, program, environment, *arguments):
    command = [python, PROGRAMS / f"reader_{program}.py", *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError((done.stderr.strip() or f"exit code {done.returncode}").splitlines()[-1])
    return done.stdout


def read(reader, workload, seconds, *setting):
    output = run(*reader[:2], reader.environment, "read", reader.folder, workload.batch_size, seconds, *setting)
    found = json.loads(output.splitlines()[-1])
    expected = [workload.batch_size, *workload.shape], "torch.float32"
    if (found["shape"], found["dtype"]) != expected or abs(found["mean"] - workload.mean) > 0.01:
        raise RuntimeError(f"{reader.program} gave a wrong batch: {found}")
    return found


def prepare(workload, folder, arguments):
    """Our readers and the peers that work, by name, each with its data written and its best setting."""
    random, shape = np.random.default_rng(0), (workload.samples, *workload.shape)
    values = random.integers(0, 256, shape, np.uint8) if len(shape) > 3 else random.random(shape, np.float32)
    np.save(folder / "samples.npy", values)
    np.save(folder / "steps.npy", values.reshape(-1, *shape[2:]))
    del values
    ours, peers = {}, {}
    for store in ("windows", "frames"):
        pack(folder / "steps.npy", folder / store, window=shape[1], store=store, **workload.flags)
        ours[f"collate-tool, {store} store"] = Reader(sys.executable, "pack", folder / store, {}), {}
        # A pack is written around the page cache; the peers' files are in it from the start.
        for path in (folder / store).glob("*.safetensors"):
            path.read_bytes()
    for program in arguments.peers:
        reader = Reader(arguments.peer_python, program, folder / program, TUNED_MALLOC)
        try:
            run(reader.python, program, {}, "write", reader.folder, folder / "samples.npy")
            os.sync()
            peers[PEERS[program]] = reader, read(reader, workload, arguments.seconds / 3)["setting"]
        except RuntimeError as problem:
            print(f"{PEERS[program]} failed, and is not timed: {problem}\n")
    return ours, peers


def race_readers(workload, arguments):
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch:
        ours, peers = prepare(workload, Path(scratch), arguments)
        readers = ours | peers
        rates = {name: [] for name in readers}
        for _ in range(arguments.runs):
            for name, (reader, setting) in readers.items():
                rates[name].append(read(reader, workload, arguments.seconds, json.dumps(setting))["rate"])
    medians = {name: statistics.median(found) for name, found in rates.items()}
    rows = [
        (
            name,
            "{workers} workers, {threads} threads".format(**setting) if setting else "default",
            f"{medians[name]:,.0f}",
            *(f"{medians[own] / medians[name]:.1f}x" if name in peers else "" for own in ours),
        )
        for name, (_, setting) in readers.items()
    ]
    print_table(workload.title, ("Reader", "Setting", "Samples a second", "Ratio, windows", "Ratio, frames"), rows)


def print_table(title, heads, rows):
    lines = [f"| {' | '.join(row)} |" for row in (heads, ["---"] * len(heads), *rows)]
    print(f"### {title}\n", *lines, "", sep="\n", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2, help="the length of one run")
    parser.add_argument("--scratch", help="a folder with 11 GB free")
    arguments = parser.parse_args()
    for name in arguments.only:
        race_readers(WORKLOADS[name], arguments)


if __name__ == "__main__":
    main()
