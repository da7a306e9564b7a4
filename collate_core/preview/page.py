"""The page: a title, then each sample's heading and its streams."""

import os
from functools import partial
from typing import Any

from collate_core.disk.manifest import read_times
from collate_core.preview.encoded import draw_encoded
from collate_core.preview.series import draw_series
from collate_core.preview.sheet import INK, MARGIN, RULE, WIDTH, Sheet, new_sheet
from collate_core.preview.tiles import draw_tiles
from collate_core.preview.tracks import Track, read_track
from collate_core.spec.manifest import NO_SPLIT, Manifest
from collate_core.training.dataset import PackDataset


def draw_page(data: PackDataset, chosen: list[int]) -> bytes:
    """The PNG of these samples."""
    with new_sheet() as sheet:
        _draw_title(sheet, data, len(chosen))
        times = read_times(data.folder, data.manifest)
        for number in chosen:
            sample, manifest = data[number], data.shape_of(number)
            tracks = [read_track(data, manifest, sample, name) for name in manifest.tensors if not manifest.encoded]
            _draw_heading(sheet, number, data.sequence(sample["sequence"]), tracks)
            for name in manifest.encoded:
                draw_encoded(sheet, name, sample[name])
            own = {name: [track for track in tracks if track.take.stream == name] for name in manifest.streams}
            streams = [(manifest.streams[name], each) for name, each in own.items() if each]
            draw_tiles(sheet, [(stream, each) for stream, each in streams if each[0].kind in ("picture", "grid")])
            for stream, each in streams:
                if each[0].kind in ("lines", "heat"):
                    draw_series(
                        sheet, stream, each, tracks, partial(times.spelled, int(sample["sequence"])) if times else None
                    )
        sheet.advance(MARGIN / 2)
        return sheet.png()


def _draw_title(sheet: Sheet, data: PackDataset, drawn: int) -> None:
    title = sheet.text(MARGIN, sheet.top + 6, os.path.basename(data.folder), INK, 50, size=20, weight="bold")
    split = "" if data.split == NO_SPLIT else f" in {data.split}"
    undone = ", un-normalized" if data.manifest.statistics and not data.manifest.encoded else ""
    count = f"{len(data):,} sample{'s' * (len(data) != 1)}"
    sheet.text_after(title, f"{drawn} of {count}{split}{undone}", size=13, most=80)
    sheet.text(MARGIN, sheet.top + 32, _shapes(data.manifest))
    sheet.advance(44)


def _shapes(manifest: Manifest) -> str:
    tensors = manifest.tensors.items()
    shapes = [f"{name}: {tensor.dtype} {tensor.axes} {tensor.shape}".replace("  ", " ") for name, tensor in tensors]
    return "     ".join(shapes + [f"in the first of {len(manifest.buckets)} buckets"] * bool(manifest.buckets))


def _draw_heading(sheet: Sheet, number: int, sequence: dict[str, Any], tracks: list[Track]) -> None:
    sheet.box(MARGIN, sheet.top + 6, WIDTH - 2 * MARGIN, 1, facecolor=RULE)
    y = sheet.top + 26
    name = sheet.text(MARGIN, y, sequence["id"], INK, 60, size=13, weight="bold")
    if "label" in sequence:
        words = f"label {sequence['label']}" + (f" ({sequence['class']})" if "class" in sequence else "")
        sheet.text_after(name, words, INK, 40, size=13)
    omitted = dict.fromkeys(note for track in tracks for note in track.omitted)
    sheet.text(WIDTH - MARGIN, y, "  ·  ".join([*omitted, f"sample {number:,}"]), most=70, size=11, ha="right")
    if task := sequence.get("task"):
        sheet.text(MARGIN, y + 20, str(task), INK, 150, size=13)
    sheet.advance(62 if task else 42)
