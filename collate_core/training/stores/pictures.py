"""Stored pictures as a sample shows them: decoded if they are packets, and cropped. No Python runs for a frame."""

import threading
from functools import lru_cache

import numpy as np
import torch

from collate_core.disk.tensorfile import REPACK_HINT
from collate_core.engines.cpu.player import View, play
from collate_core.engines.kernels import tables as t
from collate_core.spec.errors import CollateError
from collate_core.spec.pictures import Form
from collate_core.spec.sequences import Stream
from collate_core.spec.video import OFFSETS, stored_form
from collate_core.training.crop import Cut
from collate_core.training.memory import new_tensor
from collate_core.training.packs import Packs
from collate_core.training.shards import Selection
from collate_core.training.stores.index import Index


def _view(stream: Stream, coded: bool, cut: Cut) -> View:
    channels, height, width = stream.shape
    if coded:
        return View(stored_form(channels, height, width), *cut)
    return View(Form(height, width, "bands", (1,) * channels, stream.peak.bit_length()), *cut)


def _new_decoder(shape: tuple[int, ...]) -> object:
    from collate_core.decoding.h264 import Decoder

    return Decoder()


class _Own(threading.local):
    def __init__(self) -> None:
        self.view, self.decoder = lru_cache(maxsize=64)(_view), lru_cache(maxsize=1)(_new_decoder)


_own = _Own()


class Pictures:
    def __init__(self, packs: Packs, index: Index) -> None:
        videos = [manifest.video for manifest in packs.manifests if manifest.video]
        self.coded, self._index, self._bounds = videos[0].streams if videos else [], index, packs.sequence_bounds
        self._chains = np.array([(video.phases, video.keyframe_interval) for video in videos])

    def render(self, name: str, lines: np.ndarray, steps: np.ndarray, cuts: list[Cut]) -> torch.Tensor:
        """The levels of a stream's (samples, T) steps, of which none is padding, as (samples, T, bytes)."""
        index, coded = self._index, name in self.coded
        streams = [index.sizes[size][name] for size in index.size[lines].tolist()]
        views = [_own.view(stream, coded, cut) for stream, cut in zip(streams, cuts, strict=True)]
        size = int(np.prod(views[0].renderer.shape)) * np.dtype(streams[0].dtype).itemsize
        out, entries = new_tensor((*steps.shape, size), torch.uint8), np.zeros((*steps.shape, t.ENTRY), np.int64)
        entries[..., t.VIEW] = np.array([view.address for view in views])[:, None]
        entries[..., t.OUT] = out.data_ptr() + size * np.arange(steps.size).reshape(steps.shape)
        passed = steps - index.low[lines, None]
        if coded:
            self._decode(name, lines, passed, entries, views[0])
        else:
            rows = Selection(index.steps, index.row[lines, None] + passed)
            entries[..., t.STORED] = rows.addresses(name)
            play(entries.reshape(-1, t.ENTRY), views[0])
        return out

    def _decode(self, name: str, lines: np.ndarray, passed: np.ndarray, entries: np.ndarray, like: View) -> None:
        phases, interval = self._chains[self._bounds.searchsorted(lines, "right") - 1].T[..., None]
        depths = passed // phases % interval
        keyframes = self._index.row[lines, None] + passed - depths * phases
        rows = Selection(self._index.steps, keyframes)
        entries[..., t.STORED], entries[..., t.DEPTH] = rows.addresses(OFFSETS.format(name)), depths
        entries[..., t.PHASES], entries[..., t.PACKETS], entries[..., t.PACKET_BYTES] = phases, *rows.extent(name)
        # Each chain is decoded once, from its start, however a window loops or windows overlap.
        order = np.lexsort((depths.ravel(), keyframes.ravel()))
        decoder = _own.decoder(())
        done = play(entries.reshape(-1, t.ENTRY)[order], like, decoder.addresses)  # type: ignore[attr-defined]
        if done < len(order):
            _own.decoder.cache_clear()
            shard = np.broadcast_to(rows.numbers, passed.shape).ravel()[order[done]]
            raise CollateError(
                f"{self._index.steps.shards.name(shard)} is damaged: a packet of {name} in sequence "
                f"{lines[order[done] // passed.shape[1]]} is not as it was written",
                REPACK_HINT,
            )
