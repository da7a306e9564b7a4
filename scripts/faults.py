"""Puts the installed command through real faults, on inputs that it generates. Linux only.

python scripts/faults.py kills     # SIGKILL at 100 random moments, over the three stores and --encode
python scripts/faults.py resume    # the time of a rerun after a kill at 90%
python scripts/faults.py power     # power cuts, on an ext4 image of its own; needs root
python scripts/faults.py scale     # 100,000 files and a 10 GB array; needs 20 GB of disk
"""

import argparse
import contextlib
import fcntl
import hashlib
import os
import random
import resource
import shutil
import signal
import struct
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path

import av
import numpy as np

from collate_core import verify

COMMAND = Path(sys.executable).with_name("collate-tool")
SMALL = "--batch-size 4 --shard-size 8MB"
ENCODE = "--normalize signed --encode model.py:load --batch-size 4 --shard-size 256KB"
# Each kind gets an equal share of the faults.
JOBS = {
    "windows": [
        f"clips --resize 64 --window 8 --stride 4 {SMALL}",
        f"clips --resize 64 --normalize imagenet --dtype float16 --window 8 --stride 4 --shuffle {SMALL}",
        f"clips --resize 48 --normalize zscore --window 8 --shuffle --split train=0.7,val=0.3 {SMALL}",
        f"arrays --window 16 --stride 8 --shuffle --on-error skip {SMALL}",
    ],
    "frames": [
        f"clips --resize 64 --normalize zscore --window 8 --stride 1 --store frames {SMALL}",
        f"arrays --normalize quantile --window 16 --store frames --on-error skip {SMALL}",
    ],
    "video": [
        "clips --resize 64 --normalize imagenet --window 8 --store video --shard-size 64KB",
        "clips tall --resize 48 --normalize zscore --window 8 --split train=0.7,val=0.3 --store video",
    ],
    "encode": [
        f"clips tall --resize cover:48x64,64x48 --window 8,48 --stride 4 --shuffle {ENCODE}",
        f"arrays --window 16 --stride 128 --on-error skip {ENCODE.replace('signed', 'zscore')}",
    ],
}
MODEL = """import time, torch

def load(device):
    def encode(batch):
        time.sleep(0.1)  # or most faults would come while torch is imported
        return {"z": batch["x"].flatten(1)[:, ::37] + torch.rand(len(batch["x"]), 1)}

    return encode
"""
OLD_JOB = "clips --resize 32 --window 4 --batch-size 4 --shard-size 256KB"  # more shards than any of those
SHUT_DOWN, WITHOUT_FLUSHING = 0x8004587D, struct.pack("I", 2)  # EXT4_IOC_SHUTDOWN, EXT4_GOING_FLAGS_NOLOGFLUSH
MOST_BYTES, MOST_FILES = 10**9, 256


class Job:
    """One run of `collate-tool pack`, in a session of its own."""

    def __init__(self, flags: str, out: str, open_files: int | None = None) -> None:
        def limit() -> None:
            if open_files:
                resource.setrlimit(resource.RLIMIT_NOFILE, (open_files, open_files))

        command = [COMMAND, "pack", *flags.split(), "-o", out, "--quiet"]
        self.started = time.monotonic()
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, start_new_session=True, preexec_fn=limit)

    def finish(self) -> float:
        errors = self.process.communicate()[1]
        require(not self.process.returncode, f"{self.process.args} failed: {errors.decode()}")
        return time.monotonic() - self.started

    def wait_for(self, condition: Callable[[], object]) -> None:
        while self.process.poll() is None and not condition():
            time.sleep(0.002)

    def kill(self, workers_too: bool = True) -> bool:
        """Whether it was still running."""
        if self.process.poll() is None:
            (os.killpg if workers_too else os.kill)(self.process.pid, signal.SIGKILL)
        self.process.communicate(timeout=30)  # its stderr closes only when every worker has gone
        return self.process.returncode == -signal.SIGKILL

    def read_all(self, name: str) -> Iterator[str]:
        """A file of /proc, for the command and for each of its workers."""
        pid = self.process.pid
        with contextlib.suppress(OSError):
            for each in (pid, *Path(f"/proc/{pid}/task/{pid}/children").read_text().split()):
                with contextlib.suppress(OSError):
                    yield Path(f"/proc/{each}/{name}").read_text()

    def cpu_seconds(self) -> float:
        ticks = sum(int(field) for text in self.read_all("stat") for field in text.rpartition(")")[2].split()[11:15])
        return ticks / os.sysconf("SC_CLK_TCK")

    def memory(self) -> int:
        """Of all its processes together, without the pages of mapped files."""
        lines = (line.split() for text in self.read_all("smaps_rollup") for line in text.splitlines())
        return 1024 * sum(int(line[1]) for line in lines if line[0] in ("Pss_Anon:", "Pss_Shmem:"))


def require(condition: object, complaint: str) -> None:
    if not condition:
        sys.exit(f"FAILED: {complaint}")


def digests(folder: str) -> dict[str, str]:
    """Of what is in the folder itself; a leftover subfolder shows as an empty digest."""
    paths = Path(folder).iterdir()
    return {path.name: hashlib.sha1(path.read_bytes()).hexdigest() if path.is_file() else "" for path in paths}


def write_clips(folder: str, count: int, frames: int, size: tuple[int, int]) -> None:
    Path(folder).mkdir()
    coarse = np.random.default_rng(0).integers(0, 256, (size[0] // 8, size[1] // 8, 3), np.uint8)
    texture = coarse.repeat(8, 0).repeat(8, 1)
    for clip in range(count):
        with av.open(f"{folder}/{clip}.mp4", "w") as container:
            stream = container.add_stream("libx264", 25, {"preset": "ultrafast", "g": "16"})
            stream.codec_context.height, stream.codec_context.width = size
            for frame in range(frames):
                picture = np.roll(texture, (frame + 7 * clip, 3 * frame), (0, 1))
                container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
            container.mux(stream.encode(None))


def write_small_inputs() -> None:
    write_clips("clips", 12, 96, (240, 320))
    write_clips("tall", 4, 40, (320, 240))
    Path("model.py").write_text(MODEL)
    Path("arrays").mkdir()
    for number in range(24):
        values = np.random.default_rng(number).standard_normal((1500, 256), np.float32)
        if number in (3, 17):
            values[700 + number, 5] = np.nan  # probing cannot see it
        np.save(f"arrays/{number}.npy", values)


def begin(flags: str, out: str) -> Job:
    """A job that has got past Python's start-up."""
    job = Job(flags, out)
    job.wait_for(Path(out, ".collate").exists)
    return job


def interrupt_often(arguments: argparse.Namespace, out: str, strike: Callable[[Job], bool]) -> None:
    kinds, count = arguments.kinds, arguments.count
    write_small_inputs()
    Job(OLD_JOB, "old").finish()
    clean, seconds, old = {}, {}, digests("old")
    for name in chain(*map(JOBS.__getitem__, kinds)):
        Job(name, "clean").finish()  # it may compile kernels
        clean[name] = digests("clean")
        shutil.rmtree("clean")
        job = begin(name, out)
        started = time.monotonic()
        job.finish()
        seconds[name] = time.monotonic() - started
        shutil.rmtree(out)
    chance, seen = random.Random(arguments.seed), Counter[str]()
    while (number := seen.total()) < count:
        kind = kinds[number % len(kinds)]
        name, overwrite = chance.choice(JOBS[kind]), chance.random() < 0.5
        flags = name + " --overwrite" * overwrite
        if overwrite:
            shutil.copytree("old", out)
        subprocess.run(["sync", "--file-system", Path(out).absolute().parent], check=True)
        job = begin(flags, out)
        time.sleep(moment := chance.uniform(0, seconds[name]))
        which = f"`{flags}`, stopped after {moment:.3f} s"
        if struck := strike(job):
            state = "no manifest"
            if Path(out, "manifest.json").exists():
                require(verify(out), f"{which}, left a pack that does not verify")
                state = "the old pack" if digests(out)["manifest.json"] == old["manifest.json"] else "the new pack"
            Job(flags, out).finish()
            seen[f"{kind}, {state}:"] += 1
        else:
            seconds[name] *= 0.95  # too late: it had finished
        differing = {file for file, _ in digests(out).items() ^ clean[name].items()}
        # A power cut just after a job may bring back its work folder, which the next run clears.
        require(differing <= (set() if struck else {".collate"}), f"{which}, ended with other {sorted(differing)}")
        shutil.rmtree(out)
    print(f"{count} reruns gave the bytes of a clean run. The faults left:")
    print(*(f"  {state} {times}" for state, times in sorted(seen.items())), sep="\n")


def kills(arguments: argparse.Namespace) -> None:
    chance = random.Random(arguments.seed)
    interrupt_often(arguments, "out", lambda job: job.kill(workers_too=chance.random() < 0.5))


def power(arguments: argparse.Namespace) -> None:
    """The file system stops at once and drops whatever is not yet on its disk, as in a power cut."""

    def cut(job: Job) -> bool:
        require(os.path.ismount("disk"), "the image is not mounted")
        descriptor = os.open("disk", os.O_RDONLY)
        fcntl.ioctl(descriptor, SHUT_DOWN, WITHOUT_FLUSHING)
        os.close(descriptor)
        job.kill()
        subprocess.run(["umount", "disk"], check=True)
        subprocess.run(mount, check=True)
        return job.process.returncode != 0  # a job that said it was done is not run again: its pack must be there

    mount = ["mount", "-o", "loop", "image", "disk"]
    Path("disk").mkdir()
    subprocess.run(["mkfs.ext4", "-q", "image", "1G"], check=True, stdout=subprocess.DEVNULL)
    subprocess.run(mount, check=True)
    try:
        interrupt_often(arguments, "disk/out", cut)
    finally:
        subprocess.run(["umount", "disk"], check=False)


def timed(flags: str, out: str) -> np.ndarray:
    """Seconds on the clock and of CPU."""
    before = sum(os.times()[2:4])
    return np.array([Job(flags, out).finish(), sum(os.times()[2:4]) - before])


def resume(arguments: argparse.Namespace) -> None:
    write_clips("long", 1, 128, (720, 1280))
    for copy in range(1, 64):
        shutil.copy("long/0.mp4", f"long/{copy}.mp4")
    for extra in ("--normalize imagenet", "--normalize imagenet --shuffle", "--normalize zscore"):
        flags = f"--resize 160 --crop 160 --window 16 --dtype float16 {extra}"
        Job(f"long/0.mp4 {flags}", "warm").finish()
        start_up = timed(f"long/0.mp4 {flags} --dry-run", "none")
        whole = timed(f"long {flags}", "clean") - start_up
        job = Job(f"long {flags}", "out")
        # By CPU time, which other programs on the machine disturb less.
        job.wait_for(lambda job=job, due=start_up[1] + 0.9 * whole[1]: job.cpu_seconds() >= due)
        landed = job.kill()
        rerun = timed(f"long {flags}", "out") - start_up
        print(f"{extra}: {whole[0]:.1f} s whole, {rerun[0]:.1f} s again ({rerun[0] / whole[0]:.0%};", end=" ")
        print(f"{rerun[1] / whole[1]:.0%} of the CPU time)" + ", but it had finished before the kill" * (not landed))
        require(digests("out") == digests("clean"), "the rerun gave other bytes")
        require(rerun[0] < whole[0] / 4, "the rerun took over a quarter of the time")
        for folder in ("warm", "clean", "out"):
            shutil.rmtree(folder)


def measure(title: str, flags: str) -> None:
    job, peak = Job(flags, "out", MOST_FILES), 0
    while job.process.poll() is None:
        peak = max(peak, job.memory())
        time.sleep(0.05)
    print(f"{title}: {job.finish():.0f} s, {peak / 1e6:.0f} MB at the peak, under a limit of {MOST_FILES} open files")
    require(peak < MOST_BYTES and verify("out"), "it took over 1 GB, or its pack does not verify")
    shutil.rmtree("out")


def scale(arguments: argparse.Namespace) -> None:
    values = np.random.default_rng(0).standard_normal((1 << 16, 256), np.float32)
    for number in range(100_000):
        os.makedirs(folder := f"small/{number % 100}", exist_ok=True)
        np.save(f"{folder}/{number}.npy", values[number % 60_000 :][:32, :8])
    measure("100,000 files", "small --normalize zscore --window 16 --shuffle --shard-size 100KB")
    shutil.rmtree("small")
    with open("large.npy", "wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (150 * len(values), 256)}
        np.lib.format.write_array_header_1_0(file, header)
        for _ in range(150):
            file.write(values)
    measure("a 10 GB array", "large.npy --normalize zscore --window 64 --dtype float16 --shuffle")


def main() -> None:
    trials = {trial.__name__: trial for trial in (kills, resume, power, scale)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("trial", nargs="?", default="kills", choices=trials)
    parser.add_argument("--count", type=int, default=100, help="kills or power cuts")
    parser.add_argument("--kinds", nargs="+", choices=JOBS, default=list(JOBS), help="of job, for those")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="collate-faults-") as folder, contextlib.chdir(folder):
        trials[arguments.trial](arguments)


if __name__ == "__main__":
    main()
