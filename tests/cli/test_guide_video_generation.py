"""The guide to video generation runs as printed."""

import math

from test_docs import ROOT, examples

from clips import moving_clip
from command import manifest, sh

CLIPS = {"beach": ((72, 128), 24), "tower": ((128, 72), 12), "cat": ((96, 104), 22), "road": ((64, 96), 30)}


def test_mixed_clips_with_captions_become_latents_that_train():
    for seed, (name, (size, frames)) in enumerate(CLIPS.items()):
        moving_clip(f"clips/{name}.mp4", frames, size=size, seed=seed).with_suffix(".txt").write_text(
            f"a {name} at dawn"
        )
    names = {}
    for language, code in examples(ROOT / "docs/guides/video-generation.md"):
        sh(f"set -e\n{code}") if language == "sh" else exec(code, names)
    buckets = {tuple(b["tensors"]["latents"]["shape"]): b["splits"]["all"] for b in manifest("latents")["buckets"]}
    assert buckets == {(4, 9, 12, 20): 2, (4, 9, 16, 16): 1, (4, 5, 20, 12): 1}
    assert math.isfinite(names["loss"].item())
    for sample in names["data"]:
        assert bytes(sample["text"].tolist()).decode().strip() == sample["caption"]
