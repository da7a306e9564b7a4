"""What the readers in `bench_reader.py` share: the command line, the normalization, the tuning and the clock.

    reader_NAME.py write FOLDER SAMPLES.npy
    reader_NAME.py read FOLDER BATCH_SIZE SECONDS [SETTING]

`read` prints JSON. Without a setting it tries each, and reports the fastest. uint8 samples are pictures to normalize;
float samples are stored finished.
"""

import json
import os
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import default_collate

SHARD_BYTES = 128 << 20
SHIFT = torch.tensor([0.485, 0.456, 0.406])[:, None, None] * 255
SCALE = 1 / (torch.tensor([0.229, 0.224, 0.225])[:, None, None] * 255)
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def shards(samples):
    """Enough shards for every worker to have some."""
    return np.array_split(samples, max(2 * CORES, -(-samples.nbytes // SHARD_BYTES)))


def finish(samples, frames):
    """A batch from a list or a tensor of samples. Pictures go a few frames at a time, to stay in the cache."""
    if samples[0].dtype != torch.uint8:
        return default_collate(samples) if isinstance(samples, list) else samples
    batch = torch.empty(len(samples), *samples[0].shape)
    for sample, row in zip(samples, batch, strict=True):
        for part, out in zip(sample.split(frames), row.split(frames), strict=True):
            out.copy_(part).sub_(SHIFT).mul_(SCALE)
    return batch


def raw(samples):
    return default_collate(samples) if isinstance(samples, list) else samples


def settings(pictures):
    """Worker processes, torch's threads, whether `collate_fn` normalizes, and the frames that go at a time."""
    for workers in sorted({0, 1, 2, CORES // 2, CORES, 2 * CORES}):
        for threads in sorted({1, CORES}) if pictures else (1,):
            yield {"workers": workers, "threads": threads, "in_collate": not workers, "frames": threads}
        if pictures:
            threads = 1 if workers else CORES
            yield {"workers": workers, "threads": threads, "in_collate": True, "frames": 1 if workers else 16}


def peer_batches(make_loader, folder, batch_size, workers, threads, in_collate, frames):
    torch.set_num_threads(threads)
    collate = partial(finish, frames=frames) if in_collate else raw
    options = {"num_workers": workers, "persistent_workers": workers > 0, "collate_fn": collate}
    loader = make_loader(folder, batch_size, options)
    while True:
        for batch in loader:
            yield finish(batch, frames)


def measure(batches, seconds):
    """Samples a second over endless batches, after a third of that time to warm up; and a look at one batch."""
    first = next(batches)
    found = {"shape": list(first.shape), "dtype": str(first.dtype), "mean": first.mean().item()}
    del first
    for allowed in (seconds / 3, seconds):
        count, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < allowed:
            count += len(next(batches))
    batches.close()
    return found | {"rate": count / elapsed}


def main(write, make_loader):
    warnings.simplefilter("ignore")  # about worker counts and read-only buffers
    verb, folder, *rest = sys.argv[1:]
    folder = Path(folder)
    if verb == "write":
        samples = np.load(rest[0], mmap_mode="r")
        folder.mkdir(parents=True)
        (folder / "sample.json").write_text(json.dumps({"shape": samples.shape[1:], "dtype": samples.dtype.name}))
        write(samples, folder)
        return
    batch_size, seconds, *given = map(json.loads, rest)
    results = [
        measure(peer_batches(make_loader, folder, batch_size, **setting), seconds) | {"setting": setting}
        for setting in given or settings(sample_form(folder)["dtype"] == "uint8")
    ]
    print(json.dumps(max(results, key=lambda result: result["rate"])))


def sample_form(folder):
    return json.loads((folder / "sample.json").read_text())
