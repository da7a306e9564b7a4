"""The loader over a pack with several shapes of sample."""

import json
from collections import Counter
from itertools import islice

import pytest
from torch.utils.data import DataLoader

from collate_core import UsageError, open_pack
from packs import counting, packed, same

LENGTHS = {2: 17, 3: 1, 5: 30, 6: 8}  # the sequences of each length


@pytest.fixture(params=["windows", "frames"])
def data(request):
    lengths = [length for turn in range(30) for length, count in LENGTHS.items() if turn < count]
    return open_pack(packed(counting(lengths), window=list(LENGTHS), store=request.param, batch_size=4))


def ranks(data, **settings):
    return [data.loader(2, True, rank=rank, world_size=3, threads=0, **settings) for rank in range(3)]


def numbers(batches):
    return [batch["sequence"].tolist() for batch in batches]


@pytest.mark.parametrize("drop_last", [False, True])
def test_three_ranks_get_as_many_batches_of_the_same_shapes(data, drop_last):
    epochs = [list(loader) for loader in ranks(data, drop_last=drop_last)]
    shapes = [[batch["x"].shape for batch in epoch] for epoch in epochs]
    assert shapes[0] == shapes[1] == shapes[2] and len(shapes[0]) == len(ranks(data, drop_last=drop_last)[0])
    windows = [shape[1] for shape in shapes[0]]
    assert windows != sorted(windows)
    seen = [(batch["x"].shape[1], n) for epoch in epochs for batch in epoch for n in batch["sequence"].tolist()]
    given, distinct = (Counter(window for window, _ in each) for each in (seen, set(seen)))
    if drop_last:
        assert given == distinct == {2: 12, 5: 30, 6: 6}
    else:
        assert distinct == LENGTHS and given == {2: 18, 3: 3, 5: 30, 6: 9}
    for batch in epochs[1]:
        named = [int(data.sequence(n)["id"].removeprefix("series/s").removesuffix(".npy")) for n in batch["sequence"]]
        assert batch["x"][:, -1, 0].tolist() == [100 * number + batch["x"].shape[1] - 1 for number in named]


def test_exact_gives_each_sample_once_and_each_epoch_has_another_order(data):
    loaders = ranks(data, exact=True)
    first, second = ([numbers(loader) for loader in loaders] for _ in range(2))
    for epoch in (first, second):
        assert sorted(n for rank in epoch for batch in rank for n in batch) == list(range(len(data)))
        assert list(map(len, epoch)) == list(map(len, loaders))
    assert first != second
    assert [len(batch["x"]) for batch in data.batches()] == [4, 4, 4, 4, 1, 1, *[4] * 7, 2, 4, 4]


@pytest.mark.parametrize(
    ("data", "settings"),
    [("windows", {}), ("frames", {"drop_last": True}), ("windows", {"exact": True})],
    indirect=["data"],
    ids=str,
)
def test_ranks_resume_from_the_state_of_rank_0(data, settings):
    whole = [[*loader, *loader] for loader in ranks(data, **settings)]
    last = len(ranks(data, **settings)[0])
    for taken in (0, 3, last - 1, last):
        saved = ranks(data, **settings)[0]
        list(islice(saved, taken))
        for loader, expected in zip(ranks(data, **settings), whole, strict=True):
            loader.load_state_dict(json.loads(json.dumps(saved.state_dict())))
            rest = [batch for _ in range(loader.epoch, 2) for batch in loader]
            same(rest, expected[min(taken, len(loader)) :])


def test_another_batch_size_or_number_of_ranks_is_refused_only_in_mid_epoch(data):
    loader = ranks(data)[0]
    batches = iter(loader)
    next(batches)
    for other in (data.loader(3, True, rank=0, world_size=3), data.loader(2, True)):
        with pytest.raises(UsageError, match="mid-epoch"):
            other.load_state_dict(loader.state_dict())
    list(batches)
    other.load_state_dict(loader.state_dict())
    assert other.epoch == 1 and sum(map(len, numbers(other))) == len(data)
    with pytest.raises(UsageError, match="no bucket fills"):
        data.loader(31, drop_last=True)


def test_a_plain_data_loader_and_an_absent_static_field_say_what_to_do(data):
    with pytest.warns(UserWarning, match=r"use data\.loader\(\)"), pytest.raises(RuntimeError):
        list(DataLoader(data, len(data)))
    with pytest.raises(AttributeError, match="no static fields; add one with --static land=FILE"):
        _ = data.static.land
