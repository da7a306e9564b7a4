"""Which rows go in which shard."""

from bisect import bisect_left
from collections import Counter
from typing import NamedTuple

from collate_core.plan.samples import Group
from collate_core.spec import limits
from collate_core.spec.errors import UsageError


class Span(NamedTuple):
    file: str
    group: int
    rows: range  # of the data tensors
    samples: range  # of the index tensors; the same as `rows` in a windows store


class Share(NamedTuple):
    """What one group has to store, and the most of each that a shard takes."""

    rows: range
    samples: range
    most_rows: int
    most_samples: int


def shard_name(split: str, numbers: Counter[str]) -> str:
    """The split's next, by the count of those that have been named."""
    numbers[split] += 1
    return f"{split}-{numbers[split] - 1:05d}.safetensors"


def spans_of(groups: tuple[Group, ...], shares: list[Share]) -> list[Span]:
    counts = [max(-(-len(rows) // most), -(-len(samples) // few)) for rows, samples, most, few in shares]
    limits.enforce("the pack", sum(counts), limits.SHARDS, "shards", "raise --shard-size", UsageError)
    spans, numbers = [], Counter[str]()
    for group, ((split, *_), (rows, samples, most, few)) in enumerate(zip(groups, shares, strict=True)):
        for n in range(counts[group]):
            mine = rows[n * most : (n + 1) * most], samples[n * few : (n + 1) * few]
            spans.append(Span(shard_name(split, numbers), group, *mine))
    return spans


def in_batches(rows: range, row_bytes: int, batch_size: int, budget: int) -> Share:
    size = max(1, budget // (row_bytes * batch_size)) * batch_size
    return Share(rows, rows, size, size)


def evenly(rows: range, samples: range, step_bytes: int, entry_bytes: int, budget: int) -> Share:
    """Steps and index entries are both dealt out evenly, over as few shards as hold them."""

    def fits(shards: int) -> bool:
        return -(-len(rows) // shards) * step_bytes + -(-len(samples) // shards) * entry_bytes <= budget

    fewest = bisect_left(range(max(len(rows), len(samples))), True, lo=1, key=fits)
    return Share(rows, samples, max(1, -(-len(rows) // fewest)), max(1, -(-len(samples) // fewest)))
