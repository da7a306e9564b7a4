"""The plan and the fill, held to a naive loop. Step t of sequence s holds 1000 * s + t, so a wrong step shows."""

import json
import random
from itertools import count
from pathlib import Path

import numpy as np
import pytest

from collate_core import CollateError, UsageError, pack, verify, windows
from collate_core.jobs.writing import unit_writer
from collate_core.plan import units
from command import load, manifest


def series(*lengths):
    Path("in").mkdir()
    for number, length in enumerate(lengths):
        np.save(f"in/{number}.npy", 1000.0 * number + np.arange(length, dtype=np.float32))


def naive_starts(begin, end, span, flags, reach):
    before, after = flags.get("overhang", (0, 0))
    first = max(-before, begin - reach) if flags.get("context") == "past" else begin - before
    if flags.get("sample"):
        n, room = int(flags["sample"][7:]), end - begin - span
        if room < 0 and flags["short"] == "skip":
            return []
        room = max(room, 0)
        return [begin + round(i * room / (n - 1) if n > 1 else room / 2) for i in range(n)]
    starts = []
    for start in count(first, flags["stride"]):
        if start + span > end + after:
            break
        starts.append(start)
    if not starts:
        if flags["short"] == "skip":
            return []
        starts = [first]
    if flags["tail"] == "pad" and starts[-1] + span < end and starts[-1] + flags["stride"] < end:
        starts.append(starts[-1] + flags["stride"])
    return starts


def naive_samples(lengths, takes, flags):
    """For each split, each sample's id, start, and the values and mask of each take."""
    dilation, earliest = flags["dilation"], min(a for a, _ in takes.values())
    span = (max(b for _, b in takes.values()) - earliest) * dilation + 1
    targets = [offset for a, b in takes.values() for offset in range(a, b + 1) if offset > 0]
    reach, result = (min(targets, default=0) - earliest) * dilation, {}
    for number, length in enumerate(lengths):
        parts = {"train": (0, 9), "val": (9, 16)} if "split_time" in flags else {"all": (0, length)}
        for split, (begin, end) in parts.items():
            low = 0 if flags.get("context") == "past" else begin
            samples = result.setdefault(split, [])
            for start in naive_starts(begin, end, span, flags, reach):
                sample = {"id": f"in/{number}.npy", "start": start}
                for name, (a, b) in takes.items():
                    steps = [start + (offset - earliest) * dilation for offset in range(a, b + 1)]
                    fill = {
                        "edge": [1000 * number + min(max(step, low), end - 1) for step in steps],
                        "loop": [1000 * number + begin + (step - begin) % (end - begin) for step in steps],
                        -7: [-7] * len(steps),
                    }[flags["pad"]]
                    sample[f"{name}_mask"] = [low <= step < end for step in steps]
                    sample[name] = [
                        1000 * number + step if low <= step < end else filler
                        for step, filler in zip(steps, fill, strict=True)
                    ]
                samples.append(sample)
    return result


def stored_samples(split):
    ids = [json.loads(line)["id"] for line in Path("packed/sequences.jsonl").read_text().splitlines()]
    tensors = {name: values.tolist() for name, values in load(split=split).items()}
    tensors["id"] = [ids[line] for line in tensors.pop("sequence")]
    return [dict(zip(tensors, row, strict=True)) for row in zip(*tensors.values(), strict=True)]


@pytest.mark.parametrize("seed", range(150))
def test_samples_are_those_of_a_naive_loop(seed, monkeypatch):
    draw = random.Random(seed)
    # Small blocks and units, so that steps are carried from block to block and sequences are divided.
    monkeypatch.setattr(unit_writer, "BLOCK_BYTES", draw.choice([1, 40, 1 << 20]))
    monkeypatch.setattr(units, "_MOST_INDEXED_STEPS", draw.choice([8, 50, 1 << 19]))
    takes = {name: (a := draw.randint(-4, 3), a + draw.randint(0, 4)) for name in "abc"[: draw.randint(1, 3)]}
    flags = {"dilation": draw.randint(1, 3), "short": draw.choice(["skip", "pad"])}
    flags |= {"pad": draw.choice(["edge", "loop", -7]), "batch_size": 3, "shard_size": draw.choice([1, 2000, "1GB"])}
    if draw.random() < 0.2:
        flags["sample"] = f"spread:{draw.randint(1, 4)}"
    else:
        flags |= {"stride": draw.randint(1, 7), "tail": draw.choice(["drop", "pad"])}
        if draw.random() < 0.4:
            flags["overhang"] = draw.randint(0, 5), draw.randint(0, 5)
        if draw.random() < 0.4:
            flags |= {"split_time": "train=9,val=7", "context": draw.choice(["split", "past"])}
    lengths = [draw.randint(16 if "split_time" in flags else 1, 40) for _ in range(draw.randint(1, 4))]
    series(*lengths)
    expected, shuffle = naive_samples(lengths, takes, flags), draw.random() < 0.3
    flags |= {"take": [f"{name}=x@{a}..{b}" for name, (a, b) in takes.items()], "shuffle": shuffle, "jobs": 2}
    if not all(expected.values()):
        with pytest.raises(CollateError, match="no sample"):
            pack("in", **flags)
        return
    pack("in", **flags)
    for split, samples in expected.items():
        stored = stored_samples(split)
        assert (sorted(stored, key=lambda s: (s["id"], s["start"])) if shuffle else stored) == samples
    assert verify("packed").ok


def test_a_span_is_from_the_first_step_to_the_last():
    series(31)
    pack("in", window=16, dilation=2)
    assert load()["x"].tolist() == [list(range(0, 31, 2))]


def test_the_horizon_follows_the_window():
    series(20)
    pack("in", window=4, horizon=2, stride=1)
    tensors = load()
    assert (len(tensors["x"]), tensors["x"][-1].tolist(), tensors["y"][-1].tolist()) == (15, [14, 15, 16, 17], [18, 19])


def test_padding_is_written_after_normalizing_and_masks_come_from_lengths():
    np.save("a.npy", np.array([0, 5, 0], np.float32))
    pack("a.npy", window=4, short="pad", mean=1, std=2)
    assert load()["x"].tolist() == [[-0.5, 2, -0.5, 0]]
    assert load()["x_mask"].tolist() == [[True, True, True, False]]


def test_segments_take_the_middle_of_equal_parts():
    series(10, 17)
    pack("in", window=4, sample="segments")
    assert load()["x"].tolist() == [[1, 3, 6, 8], [1002, 1006, 1010, 1014]]
    assert load()["start"].tolist() == [1, 2]


def test_whole_sequences_are_padded_to_the_longest():
    series(2, 5)
    pack("in", window="all", dilation=2, pad=-1)
    assert load()["x"].tolist() == [[0, -1, -1], [1000, 1002, 1004]]


def test_shards_hold_whole_batches_within_their_size():
    series(1000)
    report = pack("in", window=4, stride=1, batch_size=10, shard_size="3kB", drop_last=True)
    shards = manifest()["shards"]
    assert len(shards) > 5
    assert all(shard["samples"] % 10 == 0 and shard["bytes"] <= 3000 for shard in shards)
    assert (report.samples, report.dropped) == (990, {"samples in short last batches": 7})


def test_a_shuffle_is_a_fixed_function_of_its_seed():
    series(8)
    pack("in", window=1, shuffle=True, seed=1)
    pack("in", "other", window=1, shuffle=True, seed=2)
    assert load()["start"].tolist() == [6, 5, 0, 1, 7, 2, 4, 3]
    assert load("other")["start"].tolist() != load()["start"].tolist()


def test_a_shuffle_mixes_across_shards():
    series(*[100] * 10)
    pack("in", window=1, shuffle=True, batch_size=100, shard_size=1)
    assert all(len(set(shard.tolist())) == 10 for shard in load()["sequence"].split(100))


def test_fifty_million_windows_are_planned_without_being_listed():
    np.lib.format.open_memmap("long.npy", "w+", np.uint8, (50_000_095,))
    report = pack("long.npy", window=96, stride=1, shuffle=True, dry_run=True)
    assert (report.samples, report.status) == (50_000_000, "planned")
    assert "--store frames" in report.notes[-1]
    assert not Path("packed").exists()


def test_windows_gives_lazy_ranges():
    assert list(windows(9, 2, dilation=2)) == [range(0, 3, 2), range(4, 7, 2)]
    assert windows(20, 4, stride=1, horizon=2)[-1] == range(14, 20)
    assert len(windows(10**15, 4, stride=1)[1:]) == 10**15 - 4
    assert not windows(3, 4)
    with pytest.raises(UsageError, match="--window 0"):
        windows(3, 0)
