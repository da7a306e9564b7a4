"""Draws samples of a pack to a PNG, in their own units."""

import logging
import os
import re

from collate_core.disk.files import replace_file, require_replaceable
from collate_core.disk.manifest import pack_folder, read_manifest
from collate_core.spec import parsing
from collate_core.spec.errors import UsageError
from collate_core.spec.manifest import MANIFEST, Manifest
from collate_core.spec.sequences import shown

_MOST_SAMPLES = 64
# How the page's PNG begins: 1,280 pixels wide, RGBA, and 72 dots an inch.
_PREVIEW = re.compile(rb"\x89PNG.{8}IHDR\0\0\x05\0.{4}\x08\x06.{11}pHYs\0\0\x0b\x13", re.DOTALL)

# Without a handler, Matplotlib's remarks on its font cache and its folders would go to stderr as it is imported.
logging.getLogger("matplotlib").addHandler(logging.NullHandler())


def draw_preview(
    pack: str | os.PathLike[str],
    out: str | os.PathLike[str] = "preview.png",
    split: str | None = None,
    samples: str | int = 6,
) -> int:
    """Draw samples spread evenly over a split, by default the first, and return how many were drawn."""
    try:
        wanted = parsing.whole(1, _MOST_SAMPLES)(samples)
    except ValueError as expected:
        raise UsageError(f"--samples {samples} is not valid", f"expected {expected}") from None
    folder, path = pack_folder(pack), parsing.path(out)
    manifest = read_manifest(folder)
    _check_target(path, folder, manifest)
    split = next(iter(manifest.splits)) if split is None else split
    if split not in manifest.splits:
        raise UsageError(f"{shown(folder)} has no split {split!r}", "its splits are: " + ", ".join(manifest.splits))

    # Only now, so that a mistake is reported without the wait for torch and Matplotlib.
    from collate_core.preview.page import draw_page
    from collate_core.preview.tracks import evenly_spaced
    from collate_core.training.dataset import open_pack

    data = open_pack(folder, split)
    chosen = evenly_spaced(len(data), wanted).tolist()
    replace_file(path, draw_page(data, chosen))
    return len(chosen)


def _check_target(path: str, folder: str, manifest: Manifest) -> None:
    hint = "name a PNG file, as in -o preview.png"
    names = [MANIFEST, *(entry.file for entry in manifest.all_files)]
    if os.path.realpath(path) in (os.path.realpath(os.path.join(folder, name)) for name in names):
        raise UsageError(f"-o {shown(path)} would replace a file of the pack", hint)
    if not path.lower().endswith(".png") and not os.path.isdir(path):
        raise UsageError(f"-o {shown(path)} does not end in .png", hint)
    require_replaceable(path, "-o", "a preview", lambda start: bool(_PREVIEW.match(start)))
