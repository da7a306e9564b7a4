"""From the blueprint of an ordinary pack to that of its encoding, which takes one batch of each bucket."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import msgspec
import numpy as np

from collate_core.jobs.encoding.batches import Batches, Task
from collate_core.jobs.encoding.code import Code
from collate_core.jobs.encoding.encoder import Encoded, Encoder
from collate_core.jobs.encoding.store import EncodedStore, spelled
from collate_core.jobs.fitting.fit import fit
from collate_core.jobs.running.runner import Stage
from collate_core.jobs.writing import parts
from collate_core.jobs.writing.blueprint import Blueprint
from collate_core.jobs.writing.staging import Job, plan_digest
from collate_core.plan.reading_order import in_reading_order
from collate_core.spec.errors import CollateError, UsageError
from collate_core.spec.manifest import Tensor
from collate_core.spec.parsing import EVERY

Outputs = dict[str, dict[str, Tensor]]


def with_model(inputs: Blueprint, to_fit: list[str], job: Job, code: Code) -> EncodedStore:
    if to_fit:
        # With no scratch file, since no pixels go to disk.
        listing, bad, _ = fit(job.supply(inputs, None), to_fit, job.runner, job.skips)
        inputs = replace(inputs, listing=listing).leaving_out(bad)
    inputs.spans  # noqa: B018 (an empty split is refused before the model is loaded)
    batches = Batches(
        inputs, in_reading_order(inputs.index, inputs.listing), job.supply(inputs, None), inputs.recipes(())
    )
    encoder, size = Encoder(code, batches, job.options.pack.dtype, job.options.run), inputs.options.batch_size
    groups, heads = inputs.samples.groups, dict[str, range]()
    for group in np.flatnonzero(inputs.index.counts).tolist():
        heads.setdefault(str(groups[group].shape), inputs.index.within(group)[:size])
    by_batch = {rows.start: rows for rows in heads.values()}

    def start(due: list[int]) -> Iterator[tuple[int, bytes]]:
        with closing(encoder.encode([Task(by_batch[batch], [batch]) for batch in due], job.runner)) as results:
            yield from ((result.batch, msgspec.msgpack.encode(result)) for result in results)

    sizes = {batch: float(len(rows)) for batch, rows in by_batch.items()}
    stage = Stage(f"first {plan_digest(inputs)}", "Trying the model", "samples", sizes)
    firsts = dict(job.runner.journalled(stage, start, Encoded))
    job.runner.journal.commit()
    outputs = {
        shape: {name: Tensor("", size, dtype, False, False) for name, (dtype, size) in firsts[rows[0]].shapes.items()}
        for shape, rows in heads.items()
    }
    _check(encoder, [firsts[batch] for batch in by_batch])
    return _store(inputs, outputs, encoder, list(firsts.values()))


def from_parts(inputs: Blueprint, job: Job) -> EncodedStore:
    """For --finish, which runs no code."""
    first, *others = (receipt.written.outputs for receipt in parts.collect(job.folder, job.id))
    for part in (part for part, outputs in enumerate(others, 1) if outputs != first):
        raise CollateError(
            f"the model gave other shapes in part {part} than in part 0",
            "give every part the same weights; then delete the output folder, and run them again",
        )
    return _store(inputs, first, None, [])


def _store(inputs: Blueprint, outputs: Outputs, encoder: Encoder | None, firsts: list[Encoded]) -> EncodedStore:
    plan = inputs.listing, inputs.options, inputs.samples, inputs.short, inputs.bad
    return EncodedStore(*plan, outputs=outputs, encoder=encoder, firsts=firsts)


def _check(encoder: Encoder, firsts: list[Encoded]) -> None:
    shapes = [each.shapes for each in firsts]
    kinds = [{name: (dtype, len(shape)) for name, (dtype, shape) in each.items()} for each in shapes]
    for at in (at for at, kind in enumerate(kinds) if kind != kinds[0]):
        samples = encoder.batches.named(np.frombuffer(firsts[at].rows, np.int64))
        raise CollateError(
            f"{encoder.code} returned {spelled(shapes[at])} for each of {samples}, but {spelled(shapes[0])} before",
            "only the sizes of the axes may differ between buckets",
        )
    for name in sorted(encoder.dtypes.keys() - {EVERY, *shapes[0]}):
        raise UsageError(
            f"--dtype names {name!r}, which the model does not return", "it returns " + ", ".join(shapes[0])
        )
