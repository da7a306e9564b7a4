"""Makes the benchmark's inputs, from real clips and from seeded random numbers."""

import shutil
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import partial
from itertools import chain, islice
from pathlib import Path

import av
import numpy as np

Maker = Callable[[Path, Path], None]  # (the folder of real videos, the folder to fill)


def copies(pattern: str, count: int, videos: Path, out: Path) -> None:
    for path in sorted(videos.glob(pattern)):
        for copy in range(count):
            shutil.copyfile(path, out / f"{copy:03d}_{path.name}")


def _frames(path: Path) -> Iterator[av.VideoFrame]:
    with av.open(str(path)) as container:
        yield from container.decode(video=0)


def encoded(codec: str, size: tuple[int, int], frames: int, count: int, videos: Path, out: Path, **settings) -> None:
    """The three 720p clips, one after another, encoded anew."""
    pixels, rotation = settings.pop("pixels", "yuv420p"), settings.pop("rotation", 0)
    first = out / "000.mp4"
    with av.open(str(first), "w") as container:
        stream = container.add_stream(codec, rate=30, options={"g": "250", **settings})
        stream.height, stream.width, stream.pix_fmt = *size, pixels
        if rotation:
            stream.set_display_rotation(rotation)
        source = chain.from_iterable(_frames(path) for path in sorted(videos.glob("sam2_*")) * 20)
        for index, frame in enumerate(islice(source, frames)):
            frame = frame.reformat(size[1], size[0], pixels)
            frame.pts, frame.time_base, frame.pict_type = index, Fraction(1, 30), 0
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    for copy in range(1, count):
        shutil.copyfile(first, out / f"{copy:03d}.mp4")


def frame_folders(pattern: str, suffix: str, count: int, videos: Path, out: Path) -> None:
    for path in sorted(videos.glob(pattern)):
        first = out / f"000_{path.stem}"
        first.mkdir()
        for index, frame in enumerate(islice(_frames(path), 240)):
            frame.to_image().save(first / f"{index:05d}{suffix}", quality=90)
        for copy in range(1, count):
            shutil.copytree(first, out / f"{copy:03d}_{path.stem}")


def grids(videos: Path, out: Path) -> None:
    values = np.random.default_rng(0).standard_normal((512, 64, 128, 8), np.float32)
    for number in range(32):
        np.save(out / f"{number:02d}.npy", values + number)


def features(videos: Path, out: Path) -> None:
    random = np.random.default_rng(0)
    for number in range(12_000):
        np.save(out / f"{number:05d}.npy", random.standard_normal((random.integers(100, 401), 256), np.float32))


def hdf5(videos: Path, out: Path) -> None:
    import h5py

    values = np.random.default_rng(0).standard_normal((256, 64, 128, 8), np.float32)
    for number in range(32):
        with h5py.File(out / f"{number:02d}.h5", "w") as file:
            file.create_dataset("values", data=values + number, chunks=(16, 64, 128, 8))


def tables(files: int, rows: int, videos: Path, out: Path) -> None:
    import pyarrow
    from pyarrow import csv

    random = np.random.default_rng(0)
    for number in range(files):
        columns = {"date": np.datetime64("2020-01-01T00:00:00") + 60 * np.arange(rows)}
        columns |= {f"sensor{n}": random.normal(10 * n, 3, rows).round(4) for n in range(16)}
        options = csv.WriteOptions(quoting_style="none", quoting_header="none")
        csv.write_csv(pyarrow.table(columns), out / f"{number:04d}.csv", options)


_X264, _X265 = {"preset": "veryfast"}, {"preset": "ultrafast", "x265-params": "log-level=error"}
MAKERS: dict[str, Maker] = {
    "ucf": partial(copies, "ucf101_*", 30),
    "ucf-few": partial(copies, "ucf101_*", 2),
    "ucf-some": partial(copies, "ucf101_*", 15),
    "kinetics": partial(copies, "kinetics_*", 14),
    "720p": partial(copies, "sam2_*", 4),
    "one-clip": partial(copies, "ucf101_*g23*", 1),
    "hmdb": partial(copies, "hmdb51_*", 60),
    "1080p": partial(copies, "mmaction_demo_skeleton*", 24),
    "long": partial(encoded, "libx264", (360, 640), 3600, 48, **_X264),
    "4k": partial(encoded, "libx264", (2160, 3840), 64, 8, **_X264),
    "hevc": partial(encoded, "libx265", (720, 1280), 256, 12, **_X265),
    "av1": partial(encoded, "libsvtav1", (720, 1280), 256, 12, preset="10"),
    "rotated": partial(encoded, "libx264", (720, 1280), 256, 12, rotation=90, **_X264),
    "10-bit": partial(encoded, "libx265", (720, 1280), 256, 12, pixels="yuv420p10le", **_X265),
    "jpeg": partial(frame_folders, "sam2_*", ".jpg", 4),
    "png": partial(frame_folders, "kinetics_*", ".png", 6),
    "grids": grids,
    "features": features,
    "hdf5": hdf5,
    "csv": partial(tables, 1, 4_000_000),
    "csv-many": partial(tables, 1000, 2000),
}


def made(name: str, videos: Path, work: Path) -> Path:
    """The folder of these inputs, made on first use."""
    folder, draft = work / name, work / f"{name}.draft"
    if not folder.exists():
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        MAKERS[name](videos, draft)
        draft.rename(folder)
    return folder
