"""Real files, against FFmpeg's count and its upright, accurately converted picture."""

import csv
from itertools import islice

import numpy as np
import pytest
import torch

from clips import accurate_rgb, decoded
from collate_core.spec.pictures import Resize
from watching import checksums, probed, rendered

# How the ffmpeg command shows the two clips that are stored on their side.
UPRIGHT = {
    "decord_rot90.mov": lambda rgb: np.rot90(rgb, -1),
    "media3_rotate_and_reflect.mp4": lambda rgb: rgb.swapaxes(0, 1),
}
# Colour is clipped after the resize and not before it, which shows at the edges of saturated synthetic bars.
PATTERNS = ("torchcodec_discard_first_keyframe.mp4",)


@pytest.fixture(scope="module")
def videos(corpus):
    with open(corpus / "SOURCES.tsv", newline="") as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if row["file"].startswith("video/")]
    return [(corpus / row["file"], row, probed(corpus / row["file"])) for row in rows]


def assert_close(found, expected, name):
    error = found.astype(np.float64) - expected
    assert 10 * np.log10(255**2 / max((error**2).mean(), 1e-9)) >= 45, name
    assert abs(error.mean()) <= 0.25, name


def test_every_length_is_the_decoded_one(videos):
    assert {path.name: source.steps for path, _, source in videos} == {
        path.name: int(row["decoded_frames"]) for path, row, _ in videos
    }


def test_sparse_reads_are_picks_from_a_full_decode(videos):
    for path, _, source in videos:
        count = min(source.steps, 30_000_000 // (source.shape[1] * source.shape[2]))  # keeps the test quick
        full = checksums(source, range(count))
        for steps, threads in ((range(1, count // 3, 4), 1), (range(count - 1, count), 2)):
            assert checksums(source, steps, threads) == [full[step] for step in steps], path.name


def test_sdr_pictures_match_ffmpegs_and_so_does_resized_footage(videos):
    for path, row, source in videos:
        if source.look.hdr:
            continue
        frame = next(islice(decoded(path, int(row["stream"])), 2, None))
        expected = UPRIGHT.get(path.name, lambda rgb: rgb)(accurate_rgb(frame))
        assert_close(rendered(source, [2])[0], expected, path.name)
        if path.name in PATTERNS:
            continue
        height, width = expected.shape[0] * source.look.aspect[1], expected.shape[1] * source.look.aspect[0]
        size = [224 * side // min(height, width) for side in (height, width)]
        tensor = torch.from_numpy(expected.copy()).permute(2, 0, 1)[None].float()
        resized = torch.nn.functional.interpolate(tensor, size, mode="bilinear", antialias=True)[0].permute(1, 2, 0)
        top, left = (round((side - 224) / 2) for side in size)
        found = rendered(source, [2], resize=Resize("short", 224, 224), crop=(224, 224))[0]
        assert_close(found, resized[top : top + 224, left : left + 224].round().numpy(), f"{path.name}, resized")
