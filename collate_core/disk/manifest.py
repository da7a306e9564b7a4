"""Reads and writes `manifest.json`, and reads the small files that it lists."""

import os
from collections import Counter

import msgspec

from collate_core.disk.checksums import checksum_of
from collate_core.disk.documents import decode, decode_versioned, encode_pretty, is_sound
from collate_core.disk.tensorfile import REPACK_HINT
from collate_core.spec import parsing
from collate_core.spec.dtypes import SAFETENSORS_CODES
from collate_core.spec.errors import CollateError
from collate_core.spec.manifest import FORMAT, MANIFEST, TIMES, Manifest, Times
from collate_core.spec.sequences import shown

_UNSEALED = b'"checksum": ""\n}\n'


def encode_manifest(manifest: Manifest) -> bytes:
    data = encode_pretty(msgspec.structs.replace(manifest, checksum=""))
    return _sealed(data.removesuffix(_UNSEALED))


def is_intact(data: bytes) -> bool:
    return data == _sealed(data.rpartition(b'"checksum"')[0])


def _sealed(body: bytes) -> bytes:
    return body + b'"checksum": "%s"\n}\n' % checksum_of(body).encode()


def pack_folder(path: str | os.PathLike[str]) -> str:
    """A pack may be named by its folder or, as in a Makefile, by its manifest."""
    path = parsing.path(path)
    return os.path.dirname(path) if os.path.basename(path) == MANIFEST and not os.path.isdir(path) else path


def read_manifest(folder: str, checked: bool = False) -> Manifest:
    """`checked` refuses one whose values have changed since it was written. Its layout may have."""
    path = os.path.join(folder, MANIFEST)
    if not os.path.isfile(path):
        raise CollateError(
            f"{shown(folder)} is not a finished pack: it has no {MANIFEST}",
            "check the path; if a job was stopped, run its command again to finish it",
        )
    with open(path, "rb") as file:
        manifest = decode_versioned(data := file.read(), Manifest, FORMAT, shown(path), REPACK_HINT)
    if fault := _contradiction(manifest):
        raise CollateError(f"{shown(path)} is not valid: {fault}", REPACK_HINT)
    if checked and not is_intact(data) and not is_intact(encode_pretty(manifest)):
        raise CollateError(f"{shown(path)} does not match its checksum", REPACK_HINT)
    return manifest


def read_side_file(folder: str, manifest: Manifest, name: str) -> bytes | None:
    """The checked bytes of one of the pack's other files, if it has that one."""
    entry = next((file for file in manifest.files if file.file == name), None)
    if entry is None:
        return None
    path = os.path.join(folder, name)
    if not os.path.isfile(path):
        raise CollateError(f"{shown(path)} is missing", REPACK_HINT)
    with open(path, "rb") as file:
        data = file.read(entry.bytes + 1)
    if checksum_of(data) != entry.checksum:
        raise CollateError(f"{shown(path)} is damaged, or belongs to another pack", REPACK_HINT)
    return data


def read_times(folder: str, manifest: Manifest) -> Times | None:
    data = read_side_file(folder, manifest, TIMES)
    return None if data is None else decode(data, Times, shown(os.path.join(folder, TIMES)), REPACK_HINT)


class _Named(msgspec.Struct, gc=False):
    id: str


def sequence_ids(lines: bytes) -> list[str]:
    """Those in `sequences.jsonl`."""
    return [line.id for line in msgspec.json.Decoder(_Named).decode_lines(lines)]


def _contradiction(manifest: Manifest) -> str | None:
    buckets, counted, total = manifest.by_bucket(), Counter[tuple[int, str]](), Counter[str]()
    for shard in manifest.shards:
        counted[shard.bucket, shard.split] += shard.samples
        total[shard.split] += shard.samples
    stated = {(number, split): n for number, bucket in enumerate(buckets) for split, n in bucket.splits.items()}
    listed = counted == Counter(stated) and total == Counter(manifest.splits)
    if counted.keys() - stated.keys() or not (listed or manifest.video):
        return "its shards do not add up to its splits"
    return next(filter(None, map(_misfit, [manifest, *buckets])), None)


def _misfit(manifest: Manifest) -> str | None:
    if not manifest.tensors or manifest.tensors.keys() != (manifest.encoded or manifest.windows.takes).keys():
        return "its tensors are not those of its windows"
    if manifest.encoded and any(each.dtype not in SAFETENSORS_CODES for each in manifest.tensors.values()):
        return "the dtype of a tensor is unknown"
    for name, take in () if manifest.encoded else manifest.windows.takes.items():
        tensor, stream = manifest.tensors[name], manifest.streams.get(take.stream)
        if stream is None or not is_sound(stream) or tensor.dtype not in SAFETENSORS_CODES:
            return f"the stream or the dtype of {name} is unknown"
        sizes = sorted(zip("T" + stream.axes, (take.length, *stream.shape), strict=False))
        if sizes != sorted(zip(tensor.axes, tensor.shape, strict=False)) or len(tensor.axes) != len(tensor.shape):
            return f"the axes of {name} are not those of its stream"
    if manifest.statistics:
        for name, statistics in manifest.statistics.streams.items():
            if name in manifest.streams and (fault := statistics.mismatch(manifest.streams[name])):
                return f"the statistics of {name} {fault}"
    return None
