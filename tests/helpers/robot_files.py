"""LeRobot datasets in each of its layouts, with values that show where they came from."""

import io
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from clips import id_clip

TOP, WRIST, STATE = "observation.images.top", "observation.images.wrist", "observation.state"
JOINTS, TASKS, FPS = ["pan", "lift"], ["pick it up", "put it down"], 30
PATHS = {
    "2": ("data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
          "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"),
    "3": ("data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
          "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"),
}  # fmt: skip


def encoded(level, format="PNG", size=(16, 16), **settings):
    Image.fromarray(np.full((*size, 3), level, np.uint8)).save(file := io.BytesIO(), format, **settings)
    return file.getvalue()


def states(episode, length):
    return np.array([[100 * episode + step, -step] for step in range(length)], np.float32)


def _rows(episode, length, first, images, states):
    vectors = pa.list_(pa.float32(), 2)
    columns = {
        STATE: pa.array(states(episode, length).tolist(), vectors),
        "action": pa.array((states(episode, length) + 0.5).tolist(), pa.list_(pa.float32())),
        "next.done": np.arange(length) == length - 1,
        "timestamp": np.arange(length, dtype=np.float32) / FPS,
        "frame_index": np.arange(length),
        "episode_index": [episode] * length,
        "index": first + np.arange(length),
        "task_index": [episode % 2] * length,
    }
    for key in images:
        frames = range(first + (key == WRIST), first + (key == WRIST) + length)
        columns[key] = [{"bytes": encoded(20 + 4 * (frame % 59)), "path": None} for frame in frames]
    return pa.table(columns)


def _write(table, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, row_group_size=6)


def _json_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_dataset(folder="so101", version="v3.0", lengths=(7, 4, 11), cameras="video", size=(16, 16), states=states):
    """Step n of the whole dataset shows frame n of an id clip on TOP, and frame n + 1 on WRIST.

    In version 3 a data file holds two episodes, a file of TOP all of them, and a file of WRIST two.
    """
    root, shared, firsts = Path(folder), version >= "v3", np.cumsum([0, *lengths]).tolist()
    (data_path, video_path), keys = PATHS["3" if shared else "2"], [TOP, WRIST] if cameras else []
    features = {key: {"dtype": cameras, "shape": [*size, 3], "names": ["height", "width", "channels"]} for key in keys}
    features[STATE] = {"dtype": "float32", "shape": [2], "names": JOINTS}
    features["action"] = {"dtype": "float32", "shape": [2], "names": {"motors": JOINTS}}
    features["next.done"] = {"dtype": "bool", "shape": [1], "names": None}
    for key in ("timestamp", "frame_index", "episode_index", "index", "task_index"):
        features[key] = {"dtype": "float32" if key == "timestamp" else "int64", "shape": [1], "names": None}
    info = {"codebase_version": version, "fps": FPS, "chunks_size": 2, "total_episodes": len(lengths)}
    info |= {"splits": {"train": "0:1"}, "data_path": data_path, "video_path": video_path, "features": features}
    (root / "meta").mkdir(parents=True)
    (root / "meta/info.json").write_text(json.dumps(info))
    episodes = [{"episode_index": n, "tasks": [TASKS[n % 2]], "length": length} for n, length in enumerate(lengths)]

    def files(per_file):
        for start in range(0, len(lengths), per_file if shared else 1):
            members = range(start, min(start + (per_file if shared else 1), len(lengths)))
            place = {"chunk_index": 0, "file_index": start // per_file}
            yield members, place, place | {"episode_chunk": start // 2, "episode_index": start}

    for members, place, fields in files(2):
        tables = [_rows(n, lengths[n], firsts[n], keys if cameras == "image" else [], states) for n in members]
        _write(pa.concat_tables(tables), root / data_path.format(**fields))
        for n in members if shared else ():
            episodes[n] |= {f"data/{name}": value for name, value in place.items()}
            episodes[n] |= {"dataset_from_index": firsts[n], "dataset_to_index": firsts[n + 1]}
    for key in keys if cameras == "video" else ():
        for members, place, fields in files(2 if key == WRIST else len(lengths)):
            origin, path = firsts[members[0]], root / video_path.format(video_key=key, **fields)
            id_clip(path, firsts[members[-1] + 1] - origin, size=size, first=origin + (key == WRIST), rate=FPS, gop=2)
            for n in members if shared else ():
                times = [round((at - origin) / FPS, 3) for at in firsts[n : n + 2]]
                own = place | dict(zip(("from_timestamp", "to_timestamp"), times, strict=True))
                episodes[n] |= {f"videos/{key}/{name}": value for name, value in own.items()}
    if shared:
        _write(pa.Table.from_pylist(episodes), root / "meta/episodes/chunk-000/file-000.parquet")
        _write(pa.table({"task_index": [0, 1], "__index_level_0__": TASKS}), root / "meta/tasks.parquet")
    else:
        _json_lines(root / "meta/episodes.jsonl", episodes)
        _json_lines(root / "meta/tasks.jsonl", [{"task_index": n, "task": task} for n, task in enumerate(TASKS)])
    return folder
