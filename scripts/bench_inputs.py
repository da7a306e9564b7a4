"""Makes the benchmark's inputs, from real clips and from seeded random numbers."""

import os
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from fractions import Fraction
from functools import partial
from itertools import chain, cycle, islice
from pathlib import Path

import av
import numpy as np

Maker = Callable[[Path, Path], None]  # (the folder of real videos, the folder to fill)


def real(pattern: str, videos: Path, out: Path) -> None:
    for path in videos.glob(pattern):
        shutil.copyfile(path, out / path.name)


def _frames(path: Path) -> Iterator[av.VideoFrame]:
    with av.open(str(path)) as container:
        yield from container.decode(video=0)


def encoded(pattern: str, name: str, codec: str, height: int, frames: int, videos: Path, out: Path, **settings) -> None:
    """Real clips, one after another, encoded anew."""
    pixels, rotation, width = settings.pop("pixels", "yuv420p"), settings.pop("rotation", 0), height * 16 // 9
    with av.open(str(out / name), "w") as container:
        stream = container.add_stream(codec, 30, {"g": "250", **settings}, height=height, width=width, pix_fmt=pixels)
        if rotation:
            stream.set_display_rotation(rotation)
        source = chain.from_iterable(map(_frames, sorted(videos.glob(pattern))))
        for index, frame in enumerate(islice(source, frames)):
            frame = frame.reformat(width, height, pixels)
            frame.pts, frame.time_base, frame.pict_type = index, Fraction(1, 30), 0
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def jpeg(videos: Path, out: Path) -> None:
    for path in videos.glob("sam2_*"):
        (out / path.stem).mkdir()
        for index, frame in enumerate(islice(_frames(path), 240)):
            frame.to_image().save(out / path.stem / f"{index:05d}.jpg", quality=90)


def grids(videos: Path, out: Path) -> None:
    """More than a processor's cache holds."""
    values = np.random.default_rng(0).standard_normal((512, 64, 128, 8), np.float32)
    for number in range(8):
        np.save(out / f"{number}.npy", values + number)


def table(videos: Path, out: Path) -> None:
    import pyarrow
    from pyarrow import csv

    random, rows = np.random.default_rng(0), 4_000_000
    columns = {"date": np.datetime64("2020-01-01T00:00:00") + 60 * np.arange(rows)}
    columns |= {f"sensor{n}": random.normal(10 * n, 3, rows).round(4) for n in range(16)}
    options = csv.WriteOptions(quoting_style="none", quoting_header="none")
    csv.write_csv(pyarrow.table(columns), out / "sensors.csv", options)


def stacked(series: int, videos: Path, out: Path) -> None:
    """300 days of each series, one after another."""
    import pyarrow
    from pyarrow import csv

    random, days, count = np.random.default_rng(0), np.datetime64("2024-01-01") + np.arange(300), 2000
    schema = pyarrow.schema({"unique_id": pyarrow.string(), "ds": pyarrow.date32(), "y": pyarrow.float64()})
    options = csv.WriteOptions(quoting_style="none", quoting_header="none")
    with csv.CSVWriter(out / "sales.csv", schema, write_options=options) as writer:
        for first in range(0, series, count):
            ids = np.array([f"item_{n}" for n in range(first, first + count)]).repeat(len(days))
            values = random.lognormal(3, 1, (count, 1)) * random.lognormal(0, 0.3, (count, len(days)))
            writer.write(pyarrow.table([ids, np.tile(days, count), values.ravel().round(2)], schema=schema))


_footage = partial(encoded, "sam2_*", "clip.mp4")
_X264, _X265 = {"preset": "veryfast"}, {"preset": "ultrafast", "x265-params": "log-level=error"}
MAKERS: dict[str, Maker] = {
    "ucf": partial(real, "ucf101_*"),
    "kinetics": partial(real, "kinetics_*"),
    "720p": partial(real, "sam2_*"),
    "avi": partial(encoded, "mmaction_demo_skeleton*", "clip.avi", "libx264", 1080, 72, preset="fast", crf="20"),
    "4k": partial(_footage, "libx264", 2160, 64, **_X264),
    "hevc": partial(_footage, "libx265", 720, 256, **_X265),
    "av1": partial(_footage, "libsvtav1", 720, 256, preset="10"),
    "rotated": partial(_footage, "libx264", 720, 256, rotation=90, **_X264),
    "10-bit": partial(_footage, "libx265", 720, 256, pixels="yuv420p10le", **_X265),
    "jpeg": jpeg,
    "grids": grids,
    "csv": table,
    "series": partial(stacked, 20_000),
    "series-10x": partial(stacked, 200_000),
}


def made(name: str, count: int, videos: Path, work: Path) -> Path:
    """A folder of `count` sequences: hard links to a few originals, which are made on first use."""
    originals, draft, folder = work / "originals" / name, work / "draft", work / "inputs"
    for stale in (draft, folder):
        shutil.rmtree(stale, ignore_errors=True)
    if not originals.exists():
        draft.mkdir(parents=True)
        # Apart, since the peak memory of a command never reads lower than that of the process that started it.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(MAKERS[name], videos, draft).result()
        os.renames(draft, originals)
    folder.mkdir()
    for number, path in zip(range(count), cycle(sorted(originals.iterdir()))):
        link = partial(shutil.copytree, copy_function=os.link) if path.is_dir() else os.link
        link(path, folder / f"{number:04d}_{path.name}")
    return folder
