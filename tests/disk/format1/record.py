"""Wrote the files in this folder, with the release that had format 1 (commit 0e617a3). They are never written again.

`values/` has what that release's reader gave for each pack, and for a pack made from each listing.
"""

import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from PIL import Image
from safetensors.torch import save_file

from collate_core import open_pack, stack

HERE = Path(__file__).parent.absolute()
CLIPS = "inputs/clips --label-from parent --resize 6 --crop 6"
PACKS = {
    "windows": f"{CLIPS} --normalize zscore --window 3 --dilation 2 --layout CTHW --dtype float16 --shuffle",
    "raw": f"{CLIPS} --normalize imagenet --window 4 --tail pad --dtype source",
    "frames": "inputs/series.csv --split-time train=0.6,val=0.4 --normalize minmax --window 3 --horizon 2 --stride 1 "
    "--context past --store frames --batch-size 4 --shard-size 800 --static grid=inputs/grid.npy",
    "masked": "inputs/holes.npy --axes STC --missing mask --normalize zscore --window 3 --overhang 1:1 --pad -9",
    "masked-frames": "inputs/holes.npy --axes STC --missing mask --normalize zscore --window 3 --tail pad --pad edge "
    "--store frames --shuffle",
}
# The command that wrote each listing, and the flags that packed it.
LISTINGS = {
    "clips": (f"normalize {CLIPS} --fps 5 --stats-out clips.stats.json", "--window 2"),
    "series": (
        "normalize inputs/series.csv --split-time train=0.6,val=0.4 --stats-out series.stats.json",
        "--window 3 --horizon 1 --stride 2 --context past",
    ),
    "rows": ("scan inputs/holes.npy --axes STC --missing mask --list inputs/rows.csv", "--window 2"),
    "streams": (
        "normalize --stream 'image=inputs/frames/{id}' --stream 'action=inputs/robot.h5::{id}/action' "
        "--method image=unit --method action=minmax",
        "--window 2",
    ),
    "parquet": ("scan inputs/series.parquet", "--window 5"),
    "exported": ("normalize inputs/series.csv -o inputs/exported", "--window 5"),
}


def write_inputs():
    moving_clip = runpy.run_path(str(HERE.parents[1] / "helpers/clips.py"))["moving_clip"]
    random = np.random.default_rng(0)
    for seed, name in enumerate(("cats/a.mp4", "dogs/b.mkv")):
        moving_clip(f"inputs/clips/{name}", 9 + seed, size=(16, 24), seed=seed, b_frames=2, options={"qp": "30"})
    dates = pd.date_range("2024-01-01", periods=20, name="date")
    table = pd.DataFrame(random.normal(size=(20, 2)).round(3), dates, ["a", "b"])
    table.to_csv("inputs/series.csv")
    table.to_parquet("inputs/series.parquet", row_group_size=8)
    holes = random.normal(5, 2, (3, 7, 2)).astype(np.float32)
    holes[1, 2, 0] = holes[2, 6, 1] = np.nan
    np.save("inputs/holes.npy", holes)
    np.save("inputs/grid.npy", np.arange(6).reshape(2, 3))
    Path("inputs/rows.csv").write_text("path,label,begin,end,note\nholes.npy#2,up,1,5,x\nholes.npy#1,down,0,7,y\n")
    with h5py.File("inputs/robot.h5", "w") as file:
        for episode in ("e0", "e1"):
            file.create_dataset(f"{episode}/action", data=random.normal(size=(4, 2)), compression="gzip")
            Path("inputs/frames", episode).mkdir(parents=True)
            for n in range(4):
                Image.fromarray(random.integers(0, 256, (3, 4, 3), np.uint8)).save(f"inputs/frames/{episode}/{n}.png")


def run(arguments):
    command = [sys.executable, "-m", "collate_cli", *shlex.split(arguments), "-q"]
    return subprocess.run(command, check=True, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True).stdout


def record_values(folder, name):
    values = {}
    for split in re.findall(r'"split": "(\w+)"', Path(folder, "manifest.json").read_text()):
        values |= {f"{split}/{key}": each for key, each in stack(list(open_pack(folder, split))).items()}
    save_file(values, f"values/{name}.safetensors")


if __name__ == "__main__":
    os.chdir(HERE)
    write_inputs()
    for folder in ("values", "listings"):
        os.mkdir(folder)
    for name, flags in PACKS.items():
        run(f"pack {flags} -o packs/{name}")
        record_values(f"packs/{name}", name)
    for name, (command, flags) in LISTINGS.items():
        Path(listing := f"listings/{name}.jsonl").write_text(text := run(command))
        run(f"pack {listing} {flags} -o {(scratch := Path(sys.argv[1], name))}")
        record_values(scratch, f"listing-{name}")
        Path(listing).write_text(re.sub(r'"mtime":"\w+"', '"mtime":"{mtime}"', text.replace(str(HERE), "{root}")))
