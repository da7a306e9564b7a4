"""One or several packs, read as one: their shards and their sequences run on, and classes go by name."""

import os
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from collate_core.disk.files import all_there
from collate_core.disk.manifest import read_manifest, read_side_file, sequence_ids
from collate_core.disk.tensorfile import open_shard
from collate_core.spec.errors import UsageError
from collate_core.spec.manifest import SEQUENCES, STATIC, Manifest
from collate_core.spec.runs import bounds_of
from collate_core.spec.sequences import but_for_size, shown
from collate_core.spec.windows import Windows
from collate_core.training.shards import Shards, Table

SAME_FLAGS = "pack them with the same flags, and give the later one --stats with the first one's manifest.json"


class Packs:
    def __init__(self, folders: Sequence[str], split: str | None) -> None:
        self.folders, self.manifests = folders, [read_manifest(folder, checked=True) for folder in folders]
        self.name = " + ".join(map(shown, folders))
        self.splits = [_split_of(*pack, split, len(folders)) for pack in zip(folders, self.manifests, strict=True)]
        for number, manifest in enumerate(self.manifests[1:], 1):
            first, own = _traits(self.manifests[0]), _traits(manifest)
            for trait in (trait for trait in first if first[trait] != own[trait]):
                raise self.mismatch(number, trait, SAME_FLAGS)
        self.shards = Shards(
            [(folder, shard) for folder, pack in zip(folders, self.manifests, strict=True) for shard in pack.shards]
        )
        self.shard_bounds = bounds_of(np.array([len(each.shards) for each in self.manifests]))
        self.sequence_bounds = bounds_of(np.array([each.sequences for each in self.manifests]))
        for number in self.listed(range(len(folders))).numbers:
            folder, shard = self.shards.folders[number], self.shards.entries[number]
            # A missing or cut shard should stop training before it starts. Only such a one is opened, to say why.
            if not all_there(folder, [shard]):
                os.close(open_shard(folder, shard)[0])
        self.classes = dict(self.manifests[0].classes)
        for name in (name for manifest in self.manifests[1:] for name in manifest.classes):
            self.classes.setdefault(name, max(self.classes.values()) + 1)

    def mismatch(self, pack: int, trait: str, hint: str) -> UsageError:
        return UsageError(f"{shown(self.folders[pack])} and {shown(self.folders[0])} differ in their {trait}", hint)

    def share_windows(self, pack: int, own: Windows, first: Windows, one_length: bool) -> bool:
        """Whether a pack's windows go with the first pack's. Lengths that follow from the sequences may differ."""
        lengths = [self.manifests[number].options.get("window") for number in (0, pack)]
        if one_length or lengths[0] != lengths[1] or not isinstance(lengths[0], str | list):
            return own == first
        return _timeless(own) == _timeless(first)

    def listed(self, packs: Iterable[int]) -> Table:
        """The samples that the split's shards list, in these packs."""
        counts: dict[int, int] = {}
        for pack in packs:
            shards = enumerate(self.manifests[pack].shards, self.shard_bounds[pack])
            counts |= {number: shard.samples for number, shard in shards if shard.split == self.splits[pack]}
        return Table(self.shards, counts)

    def labels(self, pack: int, own: np.ndarray) -> np.ndarray:
        """A pack's labels, as those of the joined classes."""
        if not (pack and self.classes):
            return own
        old, new = np.array(sorted((n, self.classes[name]) for name, n in self.manifests[pack].classes.items())).T
        places = old.searchsorted(own).clip(0, len(old) - 1)
        return np.where(old[places] == own, new[places], own)

    def sequence(self, line: int) -> dict[str, Any]:
        text, starts = self._lines
        record = msgspec.json.decode(text[starts[line] : starts[line + 1]])
        if (pack := int(self.sequence_bounds.searchsorted(line, "right")) - 1) and "label" in record:
            record["label"] = self.labels(pack, np.array(record["label"])).item()
        return record

    def terms_by_sequence(self, stream: str) -> tuple[np.ndarray, np.ndarray]:
        """The shift and the scale of each sequence, where each has its own."""
        ids, terms = sequence_ids(self._lines[0]), []
        for manifest, first in zip(self.manifests, self.sequence_bounds.tolist(), strict=False):
            assert manifest.statistics
            own = ids[first : first + manifest.sequences]
            terms.append(manifest.statistics.streams[stream].terms_of(manifest.streams[stream], own))
        shift, scale = map(np.concatenate, zip(*terms, strict=True))
        return shift, scale

    def check_columns(self, names: Sequence[str]) -> None:
        for pack, first in enumerate(self.sequence_bounds[:-1].tolist() if names else ()):
            text, starts = self._lines
            for name in names:
                if text.find(msgspec.json.encode(name) + b":", *starts[self.sequence_bounds[pack : pack + 2]]) < 0:
                    known = ", ".join(self.sequence(first))
                    raise UsageError(f"{shown(self.folders[pack])} has no column {name!r}", f"its columns are {known}")

    @cached_property
    def _lines(self) -> tuple[bytes, np.ndarray]:
        packs = zip(self.folders, self.manifests, strict=True)
        text = b"".join(read_side_file(folder, manifest, SEQUENCES) or b"" for folder, manifest in packs)
        return text, np.append(0, np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n")) + 1)


def _timeless(windows: Windows) -> Windows:
    return replace(windows, takes={name: replace(take, offset=0, length=1) for name, take in windows.takes.items()})


def _split_of(folder: str, manifest: Manifest, split: str | None, packs: int) -> str:
    splits = list(manifest.splits)
    if split not in splits and (split is not None or len(splits) != 1):
        fault = "has several splits" if split is None else f"has no split {split!r}"
        hint = "pass " + " or ".join(f"split={name!r}" for name in splits)
        if split and packs > 1:
            hint = f"it has {', '.join(splits)}: leave it out, or pack it with that split, as in --list {split}=FILE"
        raise UsageError(f"{shown(folder)} {fault}", hint)
    return split or splits[0]


def _traits(manifest: Manifest) -> dict[str, object]:
    """What packs that are read as one must agree in, besides their windows. Pictures may keep sizes of their own."""
    streams = manifest.streams
    framings = [framing for name in sorted(streams) if (framing := streams[name].framing)]
    # Masks follow their pictures' sizes, unless those were cut.
    whole = framings and not any(each.cuts for each in framings)
    streams = {n: replace(s, shape=but_for_size(s)) if whole or s.framing else s for n, s in streams.items()}
    statistics = {name: manifest.statistics and manifest.statistics.of(name) for name in streams}
    terms = {
        name: [each.method, each.per]
        if each.sequences
        else [term.tolist() for term in each.shift_and_scale(manifest.streams[name])]
        for name, each in statistics.items()
        if each
    }
    return {
        "store": manifest.store,
        "streams' --resize or --crop": [(each.resize, each.crop) for each in framings if each.resize or each.crop],
        "streams' --bits or --color, whose defaults follow the inputs": {(f.bits, f.channels) for f in framings},
        "streams' --fps or --every": [manifest.options.get(name) for name in ("fps", "every")],
        "streams": (streams, manifest.video and manifest.video.streams),
        "statistics": (terms, manifest.prenormalized),
        "tensors": {name: replace(tensor, shape=()) for name, tensor in manifest.tensors.items()},
        "labels": (manifest.label, bool(manifest.classes)),
        "static arrays": [file.checksum for file in manifest.files if file.file == STATIC],
    }
