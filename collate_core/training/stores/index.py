"""Where the steps of each sequence are, in a frames or a video store."""

import numpy as np
import safetensors.numpy

from collate_core.disk.manifest import read_side_file
from collate_core.disk.tensorfile import REPACK_HINT
from collate_core.spec.errors import CollateError
from collate_core.spec.manifest import INDEX, Manifest
from collate_core.spec.sequences import Stream, shown
from collate_core.training.packs import Packs
from collate_core.training.shards import Table

Arrays = dict[str, np.ndarray]


class Index:
    """`own` has each pack's `index.safetensors`. The other arrays have an entry for each sequence of all packs."""

    def __init__(self, packs: Packs) -> None:
        self.own = [_read(*pack) for pack in zip(packs.folders, packs.manifests, strict=True)]
        self.steps = Table(packs.shards, {number: shard.rows for number, shard in enumerate(packs.shards.entries)})
        self.sizes: list[dict[str, Stream]] = []  # the streams of each bucket of each pack
        rows, sizes = self.steps.bounds[packs.shard_bounds[:-1]], []
        for own, manifest in zip(self.own, packs.manifests, strict=True):
            sizes.append(own["bucket"] + len(self.sizes))
            self.sizes += [bucket.streams for bucket in manifest.buckets] or [manifest.streams]
        self.size = np.concatenate(sizes)
        self.low = np.concatenate([own["low"] for own in self.own])
        self.row = np.concatenate([own["row"] + first for own, first in zip(self.own, rows, strict=True)])
        labels = [packs.labels(pack, own["label"]) for pack, own in enumerate(self.own) if "label" in own]
        self.label = np.concatenate(labels) if labels else None


def _read(folder: str, manifest: Manifest) -> Arrays:
    if (data := read_side_file(folder, manifest, INDEX)) is None:
        raise CollateError(f"{shown(folder)} is a {manifest.store} store, but its manifest has no {INDEX}", REPACK_HINT)
    return {"bucket": np.zeros(manifest.sequences, np.int64)} | safetensors.numpy.load(data)
