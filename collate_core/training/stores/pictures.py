"""Stored pictures as a sample shows them: decoded if they are packets, and cropped. No Python runs for a frame."""

import threading
from typing import TYPE_CHECKING

import numpy as np

from collate_core.disk.tensorfile import REPACK_HINT, byte_count
from collate_core.engines.cpu.player import play_packets, play_raw
from collate_core.engines.kernels import tables as t
from collate_core.spec.errors import CollateError
from collate_core.spec.video import OFFSETS
from collate_core.training.crop import Cut
from collate_core.training.packs import Packs
from collate_core.training.shards import Selection
from collate_core.training.stores.index import Index

if TYPE_CHECKING:
    from collate_core.decoding.h264 import Decoder


class _Own(threading.local):
    levels = np.empty(0, np.uint8)
    decoder: "Decoder | None" = None

    def decoding(self) -> list[int]:
        from collate_core.decoding.h264 import Decoder

        self.decoder = self.decoder or Decoder()
        return self.decoder.addresses


_own = _Own()


class Pictures:
    def __init__(self, packs: Packs, index: Index) -> None:
        videos = [manifest.video for manifest in packs.manifests if manifest.video]
        self.coded, self._index, self._bounds = videos[0].streams if videos else [], index, packs.sequence_bounds
        self._chains = np.array([(video.phases, video.keyframe_interval) for video in videos])

    def render(self, name: str, lines: np.ndarray, steps: np.ndarray, cuts: list[Cut]) -> np.ndarray:
        """The addresses of a stream's (samples, T) steps. They are valid until this thread renders again."""
        index, entries = self._index, np.zeros((*steps.shape, t.ENTRY), np.int64)
        streams = [index.sizes[size][name] for size in index.size[lines].tolist()]
        shapes, passed = [stream.shape for stream in streams], steps - index.low[lines, None]
        size = byte_count(streams[0].dtype, (shapes[0][0], *(len(side.kept) for side in cuts[0])))
        if len(_own.levels) < size * steps.size:
            _own.levels = np.empty(size * steps.size, np.uint8)
        entries[..., t.VIEW] = np.arange(len(lines))[:, None]
        entries[..., t.OUT] = addresses = _own.levels.ctypes.data + size * np.arange(steps.size).reshape(steps.shape)
        if name not in self.coded:
            rows = Selection(index.steps, index.row[lines, None] + passed)
            entries[..., t.STORED] = rows.addresses(name)
            play_raw(entries.reshape(-1, t.ENTRY), shapes, cuts, streams[0].dtype)
            return addresses
        phases, interval = self._chains[self._bounds.searchsorted(lines, "right") - 1].T[..., None]
        depths = passed // phases % interval
        rows = Selection(index.steps, keyframes := index.row[lines, None] + passed - depths * phases)
        entries[..., t.STORED], entries[..., t.DEPTH] = rows.addresses(OFFSETS.format(name)), depths
        entries[..., t.PHASES], entries[..., t.PACKETS], entries[..., t.PACKET_BYTES] = phases, *rows.extent(name)
        # Each chain is decoded once, from its start, however a window loops or windows overlap.
        order = np.lexsort((depths.ravel(), keyframes.ravel()))
        done = play_packets(entries.reshape(-1, t.ENTRY)[order], shapes, cuts, _own.decoding())
        if done < len(order):
            _own.decoder = None
            shard = np.broadcast_to(rows.numbers, steps.shape).ravel()[order[done]]
            raise CollateError(
                f"{index.steps.shards.name(shard)} is damaged: a packet of {name} in sequence "
                f"{lines[order[done] // steps.shape[1]]} is not as it was written",
                REPACK_HINT,
            )
        return addresses
