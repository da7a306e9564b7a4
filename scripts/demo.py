"""Runs the main job on clips that it generates, in build/demo."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw

FOLDER = Path("build/demo")
WIDTH, HEIGHT, FRAMES, RATE = 320, 240, 48, 24
OVERSAMPLING = 2  # for smooth edges
PALETTES = (  # background, shape, trail
    ("#14213d", "#fca311", "#5b4a33"),
    ("#0b5351", "#b8f2e6", "#37807a"),
    ("#4a1c6b", "#ff7eb6", "#7c3a82"),
    ("#fdf0d5", "#c1121f", "#efb9a6"),
)
COMMANDS = (
    "find clips -name '*.mp4' \\\n"
    "  | collate-tool normalize --label-from parent --resize 224 --crop 224 \\\n"
    "  | collate-tool pack --window 16",
    "collate-tool inspect packed",
    "collate-tool verify packed",
    "collate-tool preview packed --samples 4",
)

Pose = tuple[float, float, float, float]  # x, y and radius in heights from the centre; the turn in degrees


def bounce(time: float) -> Pose:
    return 0.3 * np.sin(time * np.pi - 1), 0.3 - 0.6 * abs(np.sin(time * 2 * np.pi)), 0.12, 0


def orbit(time: float) -> Pose:
    return 0.28 * np.cos(time * 2 * np.pi), 0.28 * np.sin(time * 2 * np.pi), 0.13, 120 * time


def pulse(time: float) -> Pose:
    return 0, 0, 0.26 - 0.16 * np.cos(time * 2 * np.pi), 30 * time


def spin(time: float) -> Pose:
    return 0.2 * np.sin(time * np.pi), 0, 0.26, 150 * time


MOTIONS = ((bounce, 48), (orbit, 4), (pulse, 6), (spin, 3))  # each with the corners of its shape


def draw_frame(
    motion: Callable[[float], Pose], corners: int, palette: tuple[str, str, str], time: float
) -> Image.Image:
    background, shape, trail = palette
    width, height = WIDTH * OVERSAMPLING, HEIGHT * OVERSAMPLING
    picture = Image.new("RGB", (width, height), background)
    for lag, colour in ((0.08, trail), (0, shape)):
        x, y, radius, turn = motion(time - lag)
        circle = (width / 2 + x * height, height / 2 + y * height, radius * height)
        ImageDraw.Draw(picture).regular_polygon(circle, corners, turn, colour)
    return picture.reduce(OVERSAMPLING)


def write_clip(path: Path, pictures: list[Image.Image]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", RATE, {"crf": "12", "preset": "veryfast"})
        stream.width, stream.height, stream.pix_fmt = WIDTH, HEIGHT, "yuv420p"
        for picture in pictures:
            container.mux(stream.encode(av.VideoFrame.from_image(picture)))
        container.mux(stream.encode(None))


def write_clips(folder: Path) -> None:
    """Two clips of each motion, in a folder named after it."""
    for (motion, corners), palette in zip(MOTIONS, PALETTES, strict=True):
        for take in range(2):
            pictures = [draw_frame(motion, corners, palette, frame / RATE + take / 3) for frame in range(FRAMES)]
            write_clip(folder / motion.__name__ / f"take{take}.mp4", pictures)


def main() -> int:
    if FOLDER.exists():
        shutil.rmtree(FOLDER)
    write_clips(FOLDER / "clips")
    print(f"Generated {2 * len(MOTIONS)} clips in {FOLDER / 'clips'}\n\n$ cd {FOLDER}")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for command in COMMANDS:
        print(f"\n$ {command}", flush=True)
        if code := subprocess.run(command, shell=True, cwd=FOLDER, env=environment).returncode:
            return code
    print(f"\nThe pack is {FOLDER / 'packed'}. Open {FOLDER / 'preview.png'} to see its samples.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
