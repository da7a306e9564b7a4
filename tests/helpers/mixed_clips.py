"""Clips of mixed shapes and lengths, and the bucket that each belongs in."""

from clips import moving_clip

FLAGS = {"resize": "cover:16x32,32x16,24x24", "window": "3,5"}
# By name: the stored size, the frames, and the bucket's window, height and width. In a straight line, an aspect of
# 1.45 is nearer to 1 than to 2; in log space it is nearer to 2.
CLIPS = {
    "a": ((32, 64), 11, (5, 16, 32)),
    "b": ((64, 32), 4, (3, 32, 16)),
    "c": ((40, 58), 15, (5, 16, 32)),
    "d": ((48, 64), 5, (5, 24, 24)),
    "e": ((32, 48), 3, (3, 16, 32)),
    "f": ((48, 48), 21, (5, 24, 24)),
}


def mixed_clips(folder="clips"):
    for seed, (name, (size, frames, _)) in enumerate(CLIPS.items()):
        moving_clip(f"{folder}/{name}.mp4", frames, size=size, seed=seed).with_suffix(".txt").write_text(f"clip {name}")
    return folder
