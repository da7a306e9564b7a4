"""Which rows go in which shard."""

from typing import NamedTuple

from collate_core.plan.rows import Rows
from collate_core.spec import limits
from collate_core.spec.errors import UsageError


class Span(NamedTuple):
    file: str
    split: str
    rows: range  # of the data tensors
    samples: range  # of the index tensors; the same as `rows` in a windows store


def _spans(data: Rows, index: Rows, sizes: list[tuple[int, int]]) -> list[Span]:
    """`sizes` has, for each split, the most data rows and index rows in a shard."""
    counts = [
        max(-(-int(data.counts[split]) // rows), -(-int(index.counts[split]) // samples))
        for split, (rows, samples) in enumerate(sizes)
    ]
    limits.enforce("the pack", sum(counts), limits.SHARDS, "shards", "raise --shard-size", UsageError)
    spans = []
    for split, (name, (rows, samples)) in enumerate(zip(data.samples.splits, sizes, strict=True)):
        all_rows, all_samples = (range(*table.bounds[split : split + 2]) for table in (data, index))
        for n in range(counts[split]):
            mine = all_rows[n * rows : (n + 1) * rows], all_samples[n * samples : (n + 1) * samples]
            spans.append(Span(f"{name}-{n:05d}.safetensors", name, *mine))
    return spans


def batch_shards(rows: Rows, row_bytes: int, batch_size: int, budget: int) -> list[Span]:
    size = max(1, budget // (row_bytes * batch_size)) * batch_size
    return _spans(rows, rows, [(size, size)] * len(rows.counts))


def step_shards(steps: Rows, index: Rows, step_bytes: int, entry_bytes: int, budget: int) -> list[Span]:
    """Steps and index entries are both dealt out evenly, over as few shards as hold them."""
    sizes = []
    for rows, samples in zip(steps.counts.tolist(), index.counts.tolist(), strict=True):
        fewest, most = 1, max(rows, samples, 1)
        while fewest < most:
            middle = (fewest + most) // 2
            if -(-rows // middle) * step_bytes + -(-samples // middle) * entry_bytes <= budget:
                most = middle
            else:
                fewest = middle + 1
        sizes.append((max(1, -(-rows // fewest)), max(1, -(-samples // fewest))))
    return _spans(steps, index, sizes)
