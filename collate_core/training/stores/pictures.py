"""Stored pictures as a sample shows them: decoded if they are packets, and cropped. No Python runs for a frame."""

import threading
from functools import cache, lru_cache
from typing import TYPE_CHECKING

import numpy as np
import torch

from collate_core.disk.tensorfile import REPACK_HINT, byte_count
from collate_core.engines.cpu.player import play_packets, play_raw
from collate_core.engines.cpu.values import copy_from
from collate_core.engines.kernels import tables as t
from collate_core.spec.errors import CollateError
from collate_core.spec.sequences import Stream
from collate_core.spec.video import OFFSETS
from collate_core.training.crop import Cut
from collate_core.training.memory import new_tensor
from collate_core.training.packs import Packs
from collate_core.training.shards import Selection
from collate_core.training.stores.index import Index

if TYPE_CHECKING:
    from collate_core.decoding.h264 import Decoder

_SIZES_KEPT = 16


def _new_decoder(shape: tuple[int, ...], quality: int) -> "Decoder":
    from collate_core.decoding.h264 import Decoder

    return Decoder()


class _Own(threading.local):
    def __init__(self) -> None:
        # One for each size, since at every change of size a decoder gives up its memory. And one for each quality:
        # after a lossy stream, FFmpeg decodes a lossless one of the same size wrongly, and does not say so.
        self.decoder = lru_cache(_SIZES_KEPT)(_new_decoder)


_own = _Own()


class Pictures:
    def __init__(self, packs: Packs, index: Index) -> None:
        videos = [manifest.video for manifest in packs.manifests if manifest.video]
        self.coded, self._index, self._bounds = videos[0].streams if videos else [], index, packs.sequence_bounds
        self._settings = np.array([(video.phases, video.keyframe_interval, video.quality) for video in videos])

    def render(self, name: str, lines: np.ndarray, steps: np.ndarray, cuts: list[Cut]) -> tuple[np.ndarray, object]:
        """The addresses of a stream's (samples, T) steps, and what keeps them valid."""
        index, entries = self._index, np.zeros((*steps.shape, t.ENTRY), np.int64)
        streams = [index.sizes[size][name] for size in index.size[lines].tolist()]
        shapes, passed = [stream.shape for stream in streams], steps - index.low[lines, None]
        if not streams[0].framing:
            return _nearest(Selection(index.steps, index.row[lines, None] + passed).addresses(name), streams, cuts)
        size = byte_count(streams[0].dtype, (shapes[0][0], *(len(side.kept) for side in cuts[0])))
        levels = new_tensor((size * steps.size,), torch.uint8)
        entries[..., t.VIEW] = np.arange(len(lines))[:, None]
        entries[..., t.OUT] = addresses = levels.data_ptr() + size * np.arange(steps.size).reshape(steps.shape)
        if name not in self.coded:
            rows = Selection(index.steps, index.row[lines, None] + passed)
            entries[..., t.STORED] = rows.addresses(name)
            play_raw(entries.reshape(-1, t.ENTRY), shapes, cuts, streams[0].dtype)
            return addresses, levels
        phases, interval, quality = self._settings[self._bounds.searchsorted(lines, "right") - 1].T[..., None]
        depths = passed // phases % interval
        rows = Selection(index.steps, keyframes := index.row[lines, None] + passed - depths * phases)
        entries[..., t.STORED], entries[..., t.DEPTH] = rows.addresses(OFFSETS.format(name)), depths
        entries[..., t.PHASES], entries[..., t.PACKETS], entries[..., t.PACKET_BYTES] = phases, *rows.extent(name)
        # Each chain is decoded once, from its start, however a window loops or windows overlap.
        order = np.lexsort((depths.ravel(), keyframes.ravel()))
        # Samples that share a chain must share a decoder, even if the batch has more sizes than are kept.
        decoders = list(map(cache(_own.decoder), shapes, quality.ravel().tolist()))
        done = play_packets(entries.reshape(-1, t.ENTRY)[order], shapes, cuts, [each.address for each in decoders])
        if done < len(order):
            _own.decoder.cache_clear()
            shard = np.broadcast_to(rows.numbers, steps.shape).ravel()[order[done]]
            raise CollateError(
                f"{index.steps.shards.name(shard)} is damaged: a packet of {name} in sequence "
                f"{lines[order[done] // steps.shape[1]]} is not as it was written",
                REPACK_HINT,
            )
        return addresses, levels


def _nearest(addresses: np.ndarray, streams: list[Stream], cuts: list[Cut]) -> tuple[np.ndarray, object]:
    """An array's values are never mixed, since they may be classes."""
    samples = []
    for own, stream, cut in zip(addresses, streams, cuts, strict=True):
        copy_from(own, values := np.empty((len(own), *stream.shape), f"u{byte_count(stream.dtype, ())}"))
        for axis, (shown, resized, kept) in zip("HW", cut, strict=True):
            places = shown.start + (2 * np.array(kept) + 1) * len(shown) // (2 * resized)
            values = values.take(places, 1 + stream.axes.index(axis))
        samples.append(values)
    steps = np.concatenate(samples)
    return steps.ctypes.data + steps[0].nbytes * np.arange(len(steps)).reshape(addresses.shape), steps
