"""Reads saved statistics: this tool's own, a Hugging Face `preprocessor_config.json`, or LeRobot's `stats.json`."""

import codecs
import re
from typing import Any

import numpy as np
from msgspec import Struct

from collate_core.disk.documents import decode, decode_versioned
from collate_core.spec.errors import CollateError
from collate_core.spec.moments import Moments
from collate_core.spec.sequences import shown
from collate_core.spec.statistics import FORMAT, Statistics, StreamStatistics

_HINT = (
    "give a file written by --stats-out, a preprocessor_config.json with image_mean and image_std, "
    "or LeRobot's meta/stats.json; or type the numbers after --mean and --std"
)
_TEXT_OR_NOT_FINITE = re.compile(rb'("(?:[^"\\]|\\.)*+"?)|NaN|-?Infinity')
Figures = dict[str, dict[str, Any]]  # by feature: its mean, std, min, max, q01 and so on, with no method chosen


class _Config(Struct):
    streams: object = None
    statistics: Statistics | None = None  # a pack's manifest
    image_mean: float | list[float] | None = None
    image_std: float | list[float] | None = None
    # A null leaves it to the processor's class, which as a rule normalizes and rescales.
    do_normalize: bool | None = None
    do_rescale: bool | None = None
    rescale_factor: float | None = None
    do_flip_channel_order: bool | None = None
    image_processor: "_Config | None" = None  # in a processor_config.json
    video_processor: "_Config | None" = None
    offset: bool | None = None  # ViViT subtracts 1 after rescaling
    rescale_offset: bool | None = None  # and EfficientNet calls that so
    include_top: bool | None = None  # EfficientNet then divides by the std a second time


class _Episode(Struct):
    stats: Figures


def is_statistics_file(start: bytes) -> bool:
    return bool(re.match(rb'\s*\{\s*"format"\s*:\s*[0-9]+\s*,\s*"streams"\s*:', start))


def read_statistics(path: str) -> Statistics | StreamStatistics | Figures:
    """Statistics by stream; from a Hugging Face file, those of any picture; or LeRobot's figures."""
    with open(path, "rb") as file:
        data = file.read().removeprefix(codecs.BOM_UTF8)
    if b"NaN" in data or b"Infinity" in data:  # Python writes these, perhaps for a feature that is not read
        data = _TEXT_OR_NOT_FINITE.sub(lambda match: match[1] or b"null", data)
    if re.match(rb'\s*\{\s*"episode_index"', data):
        lines = enumerate(data.splitlines(), 1)
        return _pooled([decode(line, _Episode, f"{shown(path)} line {n}", _HINT) for n, line in lines if line], path)
    fields = decode(data, dict[str, Any], shown(path), _HINT)
    if fields and all(isinstance(each, dict) and each.keys() & {"mean", "min", "q01"} for each in fields.values()):
        return fields
    config = decode(data, _Config, shown(path), _HINT)
    if config.statistics:
        return config.statistics
    if config.streams is not None:
        return decode_versioned(data, Statistics, FORMAT, shown(path), _HINT)
    found = [_of_processor(each, path) for each in (config.video_processor, config.image_processor) if each]
    if found[1:] and found[0] != found[1]:
        raise CollateError(
            f"{shown(path)} normalizes images and videos differently", "give the right ones with --mean and --std"
        )
    return found[0] if found else _of_processor(config, path)


def _pooled(episodes: list[_Episode], path: str) -> Figures:
    """LeRobot 2.1 saves figures for each episode alone. Quantiles cannot be had from those."""
    pooled = {}
    for feature in episodes[0].stats:
        try:
            count, mean, std, low, high = (
                np.array([each.stats[feature][field] for each in episodes], np.float64)
                for field in ("count", "mean", "std", "min", "max")
            )
            count = np.broadcast_to(count.reshape(-1, *[1] * (mean.ndim - 1)), mean.shape)
            total = Moments(count, mean, std**2 * count, low, high).pooled((0,))
        except (KeyError, TypeError, ValueError):
            raise CollateError(f"{shown(path)} lacks like figures of {feature} for some episode", _HINT) from None
        pooled[feature] = {"mean": total.mean, "std": total.std, "min": total.low, "max": total.high}
    return pooled


def _of_processor(config: _Config, path: str) -> StreamStatistics:
    if config.do_flip_channel_order:
        raise CollateError(
            f"{shown(path)} has do_flip_channel_order, so its model takes BGR, and pictures here are RGB",
            "give --mean and --std yourself, and flip the channels of each batch",
        )
    mean, std = (0.0, 1.0) if config.do_normalize is False else (config.image_mean, config.image_std)
    factor = 1 / 255 if config.rescale_factor is None else config.rescale_factor
    rescales = config.do_rescale is not False
    if mean is None or std is None or np.size(mean) != np.size(std) or factor <= 0:
        raise CollateError(f"{shown(path)} holds no statistics that can be used", _HINT)
    # The model sees (level * factor - offset - mean) / std; ours are in units of level / 255.
    unit = round(255 * factor, 12) if rescales else 255
    centre = np.ravel(mean) + bool(rescales and (config.offset or config.rescale_offset))
    spread = np.ravel(std) * (np.ravel(config.image_std or 1.0) if config.include_top else 1)
    return StreamStatistics("given", mean=(centre / unit).tolist(), std=(spread / unit).tolist())
