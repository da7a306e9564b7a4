import random
from collections import Counter
from pathlib import Path

import pytest

from collate_core.spec.errors import CollateError, UsageError
from listings import annotated, column, listing_of

IDS = [f"v_g{number // 4}_c{number % 4}.avi" for number in range(4000)]
SHARES = "train=0.7,val=0.2,test=0.1"


def splits(ids, **flags):
    return dict(column(annotated(listing_of(*ids), **flags), "id", "split"))


def listed(text):
    Path("list.csv").write_text(text)
    return "list.csv"


def test_a_hash_split_has_the_shares_asked_for():
    counts = Counter(splits(IDS, split=SHARES).values())
    assert counts == pytest.approx({"train": 2800, "val": 800, "test": 400}, abs=90)


def test_added_sequences_move_no_others():
    assert splits(IDS[::-7], split=SHARES).items() <= splits(IDS, split=SHARES).items()


def test_the_hash_is_pinned_and_follows_the_seed():
    # `printf 0:a | b2sum -l 64` starts below 8 for the first half.
    assert "".join(splits("abcdefghijkl", split="A=0.5,B=0.5").values()) == "BAABAABABBAA"
    assert "".join(splits("abcdefghijkl", split="A=0.5,B=0.5", split_seed=1).values()) == "BBBABABBAAAB"


@pytest.mark.parametrize("group_by", [r"_g\d+", r"g(\d+)_c\d", "person"])
def test_a_group_stays_in_one_split(group_by):
    file = listed("path,person\n" + "".join(f"{id},{number // 4}\n" for number, id in enumerate(IDS[:400])))
    assigned = list(splits(IDS[:400], list=file, split=SHARES, group_by=group_by).values())
    assert all(len(set(assigned[first : first + 4])) == 1 for first in range(0, 400, 4))


@pytest.mark.parametrize("group_by, cause", [("person", "does not match"), ("(", "neither a column nor")])
def test_a_sequence_without_a_group_is_an_error(group_by, cause):
    with pytest.raises(CollateError, match=cause):
        splits(IDS[:9], split=SHARES, group_by=group_by)


def test_time_splits_take_counts_and_count_the_rest():
    listing = annotated(listing_of("a", steps=17420), split_time="train=8640,val=2880,test=2880")
    assert column(listing, "split", "begin", "end") == [
        ("train", 0, 8640),
        ("val", 8640, 11520),
        ("test", 11520, 14400),
    ]
    assert listing.dropped == {"steps after the last split": 3020}


def test_time_shares_tile_a_sequence_exactly():
    rng = random.Random(0)
    for _ in range(200):
        steps, first = rng.randint(100, 10**7) // 10 * 10, rng.randint(1, 60)
        second = rng.randint(1, 39)
        shares = {"a": first / 100, "b": second / 100, "c": (100 - first - second) / 100}
        one, two = steps * first // 100, steps * (first + second) // 100
        listing = annotated(listing_of("x", steps=steps), split_time=shares)
        assert (column(listing, "begin", "end"), listing.dropped) == ([(0, one), (one, two), (two, steps)], {})


def test_time_splits_divide_the_steps_that_a_list_gives():
    listing = annotated(listing_of("a"), list=listed("id,begin,end\na,20,60\n"), split_time="train=0.5,val=0.25")
    assert column(listing, "begin", "end") == [(20, 40), (40, 50)]


def test_overlapping_steps_in_two_splits_are_always_found():
    rng = random.Random(2)
    for _ in range(300):
        spans = [(rng.choice("AB"), *sorted(rng.sample(range(12), 2))) for _ in range(rng.randint(2, 4))]
        file = listed("id,split,begin,end\n" + "".join("a,{},{},{}\n".format(*span) for span in spans))
        a, b = ({step for split, *span in spans if split == name for step in range(*span)} for name in "AB")
        if a & b:
            with pytest.raises(CollateError, match="of a are in both"):
                splits("a", list=file)
        else:
            assert column(annotated(listing_of("a"), list=file), "split", "begin", "end") == spans


@pytest.mark.parametrize(
    "rows, flags, cause",
    [
        ("a,\nb,", {"split": "train=0.999,val=0.001"}, "the split val is empty"),
        ("a,train\nb,train", {"rest": "val"}, "the split val is empty"),
        ("a,\nb,", {"split_time": "train=0.5,val=0.001,test=0.4"}, "the split val is empty"),
        ("a,\nb,", {"split_time": "train=90,val=20"}, "a has 100 steps, but --split-time asks for 110"),
        ("a,train\nb,", {}, "b has no split"),
        ("a,train\nb,../up", {}, "cannot be part of a file name"),
        ("a,train\nb,Train", {}, "differ only in case"),
        ("a,train\nb,val", {"split": SHARES}, "--list and --split both declare"),
        ("a,train\nb,val", {"list": "train=list.csv"}, "line 3 has split val"),
    ],
)
def test_a_bad_split_is_refused(rows, flags, cause):
    with pytest.raises(CollateError, match=cause):
        splits("ab", **{"list": listed("id,split\n" + rows)} | flags)


def test_splits_cannot_follow_other_splits_or_a_fit():
    with pytest.raises(UsageError, match="the incoming listing and --split-time both"):
        annotated(annotated(listing_of(*IDS[:50]), split=SHARES), split_time=SHARES)
    with pytest.raises(UsageError, match="seen the test data"):
        annotated(listing_of("a", fitted=True), list=listed("id,split\na,train\n"))
