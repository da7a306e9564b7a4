"""Reads saved statistics: this tool's own, or a Hugging Face `preprocessor_config.json`."""

import codecs

import numpy as np
from msgspec import Struct

from collate_core.spec.errors import CollateError
from collate_core.spec.sequences import shown
from collate_core.spec.statistics import FORMAT, Statistics, StreamStatistics
from collate_core.store.documents import decode, decode_versioned

_HINT = "give a file written by --stats-out, or a preprocessor_config.json with image_mean and image_std"


class _Config(Struct):
    streams: object = None
    statistics: Statistics | None = None  # a pack's manifest
    image_mean: float | list[float] | None = None
    image_std: float | list[float] | None = None
    do_normalize: bool = True
    do_rescale: bool = True
    rescale_factor: float = 1 / 255
    offset: bool = False  # ViViT subtracts 1 after rescaling
    rescale_offset: bool = False  # and EfficientNet calls that so
    include_top: bool = False  # EfficientNet then divides by the std a second time


def read_statistics(path: str) -> Statistics | StreamStatistics:
    """Statistics by stream or, from a Hugging Face file, those of any picture."""
    with open(path, "rb") as file:
        data = file.read().removeprefix(codecs.BOM_UTF8)
    config = decode(data, _Config, shown(path), _HINT)
    if config.statistics:
        return config.statistics
    if config.streams is not None:
        return decode_versioned(data, Statistics, FORMAT, shown(path), _HINT)
    mean, std = (config.image_mean, config.image_std) if config.do_normalize else (0.0, 1.0)
    if mean is None or std is None or np.size(mean) != np.size(std) or config.rescale_factor <= 0:
        raise CollateError(f"{shown(path)} holds no statistics that can be used", _HINT)
    # The model sees (level * factor - offset - mean) / std; ours are in units of level / 255.
    unit = round(255 * config.rescale_factor, 12) if config.do_rescale else 255
    centre = np.ravel(mean) + (config.do_rescale and (config.offset or config.rescale_offset))
    spread = np.ravel(std) * (np.ravel(config.image_std or 1.0) if config.include_top else 1)
    return StreamStatistics("given", mean=(centre / unit).tolist(), std=(spread / unit).tolist())
