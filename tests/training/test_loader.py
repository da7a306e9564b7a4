import json
import os
import runpy
import sys
import threading
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import distributed

from collate_core import UsageError, open_pack
from collate_core.training.order import shuffled
from command import load
from packs import counting, packed, same, save

PINNED = [[6, 7, 5, 0, 9, 2, 10, 1, 3, 4, 8], [2, 7, 4, 0, 10, 3, 5, 9, 8, 1, 6]]  # seed 0, epochs 0 and 1


@pytest.fixture(scope="module")
def eleven(tmp_path_factory):
    """Sample i starts at step i."""
    folder = tmp_path_factory.mktemp("eleven")
    return open_pack(packed(counting([11], folder / "series"), folder / "packed", window=1))


def starts(batches):
    return [batch.start.tolist() for batch in batches]


def flat(batches):
    return [start for batch in starts(batches) for start in batch]


def test_the_order_depends_on_seed_and_epoch_alone(eleven):
    for threads, batch_size in (0, 11), (3, 2):
        loader = eleven.loader(batch_size, shuffle=True, seed=0, threads=threads)
        assert [flat(loader), flat(loader)] == PINNED
        loader.set_epoch(0)
        assert flat(loader) == PINNED[0]
    assert flat(eleven.loader(4, shuffle=True, seed=1)) not in PINNED
    assert starts(eleven.loader(4)) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10]]


@pytest.mark.parametrize("count", [1, 2, 255, 256, 257, 40_000])
def test_a_shuffle_is_a_permutation(count):
    assert sorted(shuffled(np.arange(count), count, 3, 5)) == list(range(count))


def test_every_sample_is_as_likely_in_every_place():
    orders = np.array([shuffled(np.arange(200), 200, 0, epoch) for epoch in range(500)])
    counts = np.bincount((orders // 20 * 200 + np.arange(200)).ravel())
    # Chi-squared with 9 * 199 degrees of freedom has a std of 60.
    assert abs(((counts - 50) ** 2 / 50).sum() - 9 * 199) < 240


def test_batches_mix_all_shards_to_the_end_of_an_epoch():
    save("classes", {f"c{label}/a": np.zeros((100, 1), np.float32) for label in range(10)})
    data = open_pack(packed("classes", window=1, label_from="parent", batch_size=100, shard_size=1))
    assert len(data.manifest.shards) == 10
    loader = data.loader(20, shuffle=True)
    classes = np.array([[len(batch.label.unique()) for batch in loader] for _ in range(10)])
    assert classes.mean() == pytest.approx(8.8, abs=0.15)
    assert classes[:, -5:].mean() == pytest.approx(8.8, abs=0.4)


@pytest.mark.parametrize("world_size", [1, 2, 3, 5, 13])
@pytest.mark.parametrize("batch_size", [1, 2, 4])
def test_ranks_get_equal_counts_or_each_sample_exactly_once(eleven, world_size, batch_size):
    def read(**mode):
        ranks = [{"rank": rank, "world_size": world_size} for rank in range(world_size)]
        loaders = [eleven.loader(batch_size, True, threads=0, **rank, **mode) for rank in ranks]
        taken = list(map(starts, loaders))
        assert list(map(len, taken)) == list(map(len, loaders))
        return {tuple(map(len, rank)) for rank in taken}, sorted(i for rank in taken for batch in rank for i in batch)

    sizes, seen = read()
    assert len(sizes) == 1 and set(seen) == set(range(11)) and len(seen) < 11 + world_size
    assert read(exact=True)[1] == list(range(11))
    if steps := 11 // (batch_size * world_size):
        sizes, seen = read(drop_last=True)
        assert sizes == {(batch_size,) * steps} and len(set(seen)) == len(seen)


def train_on_one_rank(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    distributed.init_process_group("gloo", Path("meeting").resolve().as_uri(), rank=rank, world_size=3)
    data, seen = open_pack(folder), []
    for batch in data.loader(2, shuffle=True):
        gathered = [torch.empty_like(batch.start) for _ in range(3)]
        distributed.all_gather(gathered, batch.start)
        seen.append(torch.stack(gathered, 1).ravel().tolist())
    total = torch.tensor(len(flat(data.loader(2, exact=True))))
    distributed.all_reduce(total)
    Path(f"{rank}.json").write_text(json.dumps([seen, total.item()]))
    distributed.destroy_process_group()


def test_real_ranks_stay_in_step(eleven):
    ranks = torch.multiprocessing.start_processes(train_on_one_rank, (eleven.folder,), 3, False, start_method="fork")
    try:
        assert any(ranks.join(timeout=30) for _ in range(3))
    finally:
        for process in ranks.processes:
            process.kill()
    for rank in range(3):
        assert json.loads(Path(f"{rank}.json").read_text()) == [[PINNED[0][:6], PINNED[0][6:] + PINNED[0][:1]], 11]


@pytest.mark.parametrize("mode", [{}, {"drop_last": True}, {"exact": True}])
@pytest.mark.parametrize("stop", [0, 2, "last batch", "after the loop"])
@pytest.mark.parametrize("sets_epoch", [False, True])
def test_a_restored_loader_gives_the_same_two_epochs(eleven, mode, stop, sets_epoch):
    def new():
        return eleven.loader(2, shuffle=True, seed=7, **mode)

    whole, first, second = new(), new(), new()
    expected = starts(whole) + starts(whole)
    taken = starts(islice(first, {"last batch": len(first), "after the loop": None}.get(stop, stop)))
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    for epoch in range(0 if sets_epoch else second.epoch, 2):
        if sets_epoch:
            second.set_epoch(epoch)
        taken += starts(second)
    assert taken == expected


def test_an_epoch_resumes_on_another_number_of_ranks(eleven):
    before = [eleven.loader(2, True, rank=rank, world_size=2) for rank in range(2)]
    seen = [start for loader in before for start in flat(islice(loader, 1))]
    assert before[0].state_dict() == before[1].state_dict()
    for rank in range(3):
        loader = eleven.loader(1, True, rank=rank, world_size=3, exact=True)
        loader.load_state_dict(before[0].state_dict())
        seen += flat(loader)
    assert sorted(seen) == list(range(11))


def test_a_state_from_another_order_is_refused(eleven):
    with pytest.raises(UsageError, match="seed=1, not seed=0"):
        eleven.loader(2, True).load_state_dict(eleven.loader(2, True, seed=1).state_dict())


def test_a_pass_that_is_cut_short_is_followed_by_the_next_epoch(eleven):
    loader = eleven.loader(4, shuffle=True)
    assert [flat(islice(loader, 1)) for _ in range(2)] == [order[:4] for order in PINNED]


def test_random_windows_depend_on_seed_and_epoch_alone():
    data = open_pack(packed(counting([90] * 6), window=2, store="frames"), windows="random")

    def windows(loader):
        return sorted(value for batch in loader for value in batch.x[:, 0, 0].tolist())

    loader = data.loader(4, shuffle=True)
    first, second = windows(loader), windows(loader)
    assert first == windows(data.loader(1)) != second
    assert [value // 100 for value in second] == list(range(6))


@pytest.mark.parametrize("store", ["windows", "frames"])
def test_trim_cuts_to_the_longest_sample(store):
    flags = {"window": "all", "layout": "CT", "missing": "mask", "normalize": "zscore", "pad": -1}
    expected = load(packed(counting([3, 5, 9, 2]), "whole", **flags))
    short, long = open_pack(packed("series", store=store, **flags)).loader(2, trim=True)
    for name in ("x", "x_mask", "x_observed"):
        same(short[name], expected[name][:2, ..., :5])
        same(long[name], expected[name][2:])
        assert short[name].is_contiguous()


def test_batches_that_are_held_are_never_written_to():
    values = np.arange(12, dtype=np.float32)[:, None].repeat(70_000, 1)
    data = open_pack(packed(save("wide", {"a": values}), window=1, store="frames"))
    held = [batch.x[0, 0, -5:] for batch in data.loader(1)]
    assert [part.tolist() for part in held] == values[:, :5].tolist()


def test_threads_stop_when_a_pass_is_abandoned_or_fails(eleven):
    before = threading.active_count()
    batches = iter(eleven.loader(1, threads=2))
    next(batches)
    assert threading.active_count() > before
    del batches
    assert threading.active_count() == before
    with pytest.raises(KeyError, match="absent"):
        list(open_pack(eleven.folder, transform=lambda sample: sample["absent"]).loader(1))
    assert threading.active_count() == before


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"batch_size": 0}, "batch_size=0"),
        ({"seed": 0.5}, "seed=0.5"),
        ({"rank": 1}, "together"),
        ({"rank": 2, "world_size": 2}, "from 0 to 1"),
        ({"batch_size": 2, "drop_last": True, "exact": True}, "keep one"),
        ({"batch_size": 12, "drop_last": True}, "do not fill one batch"),
        ({"device": "gpu"}, "device='gpu'"),
        ({"device": "cuda:99"}, "no device cuda:99"),
    ],
)
def test_wrong_arguments_say_the_way_out(eleven, arguments, words):
    with pytest.raises(UsageError, match=words):
        eleven.loader(**arguments)


def test_the_example_learns():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/train.py"))
    assert example["train"](example["make_pack"](Path.cwd())) == 1


def test_a_loader_made_before_the_process_group_takes_torchruns_rank(monkeypatch):
    data = open_pack(packed(counting([8]), window=1))
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(UsageError, match="RANK is not set"):
        data.loader(4)
    monkeypatch.setenv("RANK", "1")
    assert [batch.start.tolist() for batch in data.loader(4)] == [[1, 3, 5, 7]]


@pytest.mark.parametrize("threads", [0, 2])
def test_a_transform_that_raises_stop_iteration_does_not_end_the_epoch(threads):
    data = open_pack(packed(counting([8]), window=1), transform=lambda sample: next(iter(())))
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(data.loader(2, threads=threads))
