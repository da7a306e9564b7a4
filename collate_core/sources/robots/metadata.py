"""What the `meta` folder of a LeRobot dataset says, in versions 2.0 to 3.0."""

import codecs
import glob
import os
import re
from contextlib import suppress
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from collate_core.sources.foreign import LFS_HINT, LFS_MARK
from collate_core.sources.suffixes import DATASET_INFO
from collate_core.spec.errors import CollateError, DataError
from collate_core.spec.sequences import Count, DepthScale, Positive, shown

T = TypeVar("T")
TIMESTAMP = "timestamp"
_VERSIONS = ((2, 0), (2, 1), (3, 0))
_FIELD = re.compile(r"\{(\w+)(?::(0?[0-9]{1,2})?d)?\}")
_HINT = "download the dataset again, or mend that file"


class Feature(Struct, frozen=True):
    dtype: str
    names: Any = None  # of its values: a list, or a list under one key
    info: dict[str, Any] | None = None

    @property
    def channels(self) -> tuple[str, ...]:
        names = next(iter(self.names.values())) if isinstance(self.names, dict) and len(self.names) == 1 else self.names
        names = names[0] if isinstance(names, list) and len(names) == 1 and isinstance(names[0], list) else names
        return tuple(names) if isinstance(names, list) and all(isinstance(name, str) for name in names) else ()

    @property
    def is_depth(self) -> bool:
        """Whether its pictures hold measurements in one channel."""
        info = self.info or {}
        marked = info.get("is_depth_map") or info.get("video.is_depth_map")
        return bool(marked) and str(info.get("video.pix_fmt", "gray")).startswith("gray")

    def depth_scale(self, subject: str) -> DepthScale | None:
        """None unless its video holds codes for distances."""
        info = {name.removeprefix("video."): value for name, value in (self.info or {}).items()}
        coded = self.is_depth and self.dtype == "video" and "depth_min" in info
        return _checked(info, DepthScale, shown(subject)) if coded else None


class _Version(Struct):
    codebase_version: str


class Info(_Version):
    fps: Annotated[float, Meta(gt=0)]
    features: dict[str, Feature]
    data_path: str
    video_path: str | None = None
    chunks_size: Positive = 1000
    total_episodes: int = 0


class _Listed(Struct):
    episode_index: Annotated[int, Meta(ge=0, lt=2**31)]
    length: Count
    tasks: Any = None


class _Task(Struct):
    task_index: int
    task: str


class Place(Struct, frozen=True, gc=False):
    """Where an episode is in a file. The times are in seconds, for a video that several share."""

    path: str
    since: float = 0
    until: float | None = None


class Described(Struct, frozen=True, gc=False):
    number: int
    length: int
    tasks: list[str]
    data: str  # its Parquet file
    videos: dict[str, Place]  # by feature


def read_info(folder: str) -> Info:
    data = _bytes(path := os.path.join(folder, DATASET_INFO))
    written = _checked(data, _Version, shown(path)).codebase_version
    version = tuple(map(int, re.findall(r"[0-9]{1,9}", written)[:2]))
    if version not in _VERSIONS:
        newer = version > _VERSIONS[-1]
        raise CollateError(
            f"{shown(folder)} is a LeRobot dataset of version {written[:40]}, and this release reads v2.0 to v3.0",
            "upgrade collate-tool" if newer else "convert it with LeRobot's own script",
        )
    return _checked(data, Info, shown(path))


def read_tasks(folder: str) -> dict[int, str]:
    """By task_index; none if the dataset has no such table."""
    lines, table = (os.path.join(folder, "meta", name) for name in ("tasks.jsonl", "tasks.parquet"))
    if os.path.exists(table):
        # The texts are pandas' index, which need not have a name.
        rows = [{"task": row.get("__index_level_0__")} | row for row in _parquet_rows(table, None)]
        tasks = _checked(rows, list[_Task], shown(table))
    else:
        tasks = _json_lines(lines, _Task) if os.path.exists(lines) else []
    return {each.task_index: each.task for each in tasks}


def read_episodes(folder: str, info: Info, videos: list[str]) -> list[Described]:
    found = (_shared if "3" in info.codebase_version else _separate)(folder, info, videos)
    if (distinct := len({each.number for each in found})) < max(len(found), info.total_episodes, 1):
        raise CollateError(
            f"{shown(os.path.join(folder, 'meta'))} describes {distinct:,} distinct episodes in {len(found):,} rows, "
            f"but its info.json has total_episodes {info.total_episodes:,}",
            "download all of meta; if episodes were removed on purpose, correct that number",
        )
    return sorted(found, key=lambda each: each.number)


def _separate(folder: str, info: Info, videos: list[str]) -> list[Described]:
    """Version 2 has files for each episode."""
    found = []
    for each in _json_lines(os.path.join(folder, "meta", "episodes.jsonl"), _Listed):
        fields = {"episode_index": each.episode_index, "episode_chunk": each.episode_index // info.chunks_size}
        places = {key: Place(_path(folder, info.video_path, video_key=key, **fields)) for key in videos}
        found.append(_described(each, _path(folder, info.data_path, **fields), places))
    return found


def _shared(folder: str, info: Info, videos: list[str]) -> list[Described]:
    """Version 3 has many episodes in each file."""
    found, indices, times = [], ("chunk_index", "file_index"), ("from_timestamp", "to_timestamp")
    holders = _holders(folder)
    columns = [f"data/{name}" for name in indices] + [f"videos/{k}/{name}" for k in videos for name in indices + times]
    for path in sorted(glob.glob(os.path.join(glob.escape(folder), "meta", "episodes", "*", "*.parquet"))):
        for row in _parquet_rows(path, [*_Listed.__struct_fields__, *columns]):
            if absent := [name for name in columns if not isinstance(row.get(name), int | float)]:
                raise CollateError(f"{shown(path)} has no {absent[0]} for episode {row.get('episode_index')}", _HINT)
            places = {}
            for key in videos:
                fields = {name: row[f"videos/{key}/{name}"] for name in indices}
                file = _path(folder, info.video_path, video_key=key, **fields)
                places[key] = Place(file, *(row[f"videos/{key}/{name}"] for name in times))
            data = _path(folder, info.data_path, **{name: row[f"data/{name}"] for name in indices})
            own = holders.get((listed := _checked(row, _Listed, shown(path))).episode_index, [])
            found.append(_described(listed, own[0] if len(own) == 1 else data, places))
    return found


def _holders(folder: str) -> dict[int, list[str]]:
    """The files with each episode's rows. LeRobot finds them so too, and its converter has named wrong ones."""
    from collate_core.sources.parquet_columns import opened

    holders: dict[int, list[str]] = {}
    for path in filter(os.path.isfile, glob.glob(os.path.join(glob.escape(folder), "data", "*", "*.parquet"))):
        with suppress(DataError, OSError), opened(path) as file:  # probing says what is wrong with it
            for number in file.read(["episode_index"], use_threads=False).column(0).unique().to_pylist():
                holders.setdefault(number, []).append(path)
    return holders


def _described(listed: _Listed, data: str, videos: dict[str, Place]) -> Described:
    tasks = listed.tasks if isinstance(listed.tasks, list) else [listed.tasks]
    return Described(listed.episode_index, listed.length, [t for t in tasks if isinstance(t, str)], data, videos)


def _path(folder: str, template: str | None, **fields: Any) -> str:
    """The template is the dataset's, so `str.format` does not get it. Links may lead anywhere, as a cache's do."""

    def filled(match: re.Match[str]) -> str:
        value = fields.get(match[1], match[0])
        return value if isinstance(value, str) else format(value, f"{match[2] or ''}.0f")

    name, info = _FIELD.sub(filled, template or "{}"), os.path.join(folder, DATASET_INFO)
    if re.search(r"[{}\0]", name):
        raise CollateError(f"{shown(info)} has the path {template!r:.200}, which cannot be filled in", _HINT)
    if not (path := os.path.normpath(os.path.join(folder, name))).startswith(os.path.join(folder, "")):
        raise CollateError(
            f"{shown(info)} names {name[:200]}, which leads out of the dataset",
            "keep the files inside its folder, and correct data_path or video_path",
        )
    return path


def _bytes(path: str, count: int = -1) -> bytes:
    if not os.path.isfile(path):
        raise CollateError(f"{shown(path)} does not exist", "download all of the dataset's meta folder")
    with open(path, "rb") as file:
        data = file.read(count)
    if data.startswith(LFS_MARK):
        raise CollateError(f"{shown(path)} is a Git LFS pointer, not the file itself", LFS_HINT)
    return data.removeprefix(codecs.BOM_UTF8)


def _checked(value: Any, kind: type[T], subject: str) -> T:
    """From JSON, or from what was read of Parquet."""
    read: Any = msgspec.json.decode if isinstance(value, bytes) else msgspec.convert
    try:
        return read(value, type=kind, strict=False)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as problem:
        raise CollateError(f"{subject} is not valid for a LeRobot dataset: {problem}", _HINT) from None


def _json_lines(path: str, kind: type[T]) -> list[T]:
    lines, name = enumerate(_bytes(path).splitlines(), 1), shown(path)
    return [_checked(line, kind, f"{name} line {number}") for number, line in lines if line.strip()]


def _parquet_rows(path: str, columns: list[str] | None) -> list[dict[str, Any]]:
    from collate_core.sources.parquet_columns import opened

    _bytes(path, len(LFS_MARK))
    with opened(path) as file:
        return file.read(columns, use_threads=False).to_pylist()
