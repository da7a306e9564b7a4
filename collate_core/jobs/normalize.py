"""The `normalize` job: fit or adopt statistics, and attach them to the listing."""

import contextlib
import os
from typing import Any

from msgspec.structs import replace

from collate_core.jobs.fitting.fit import fit, training_lines
from collate_core.jobs.fitting.methods import choose_methods
from collate_core.jobs.inputs.gathering import Given, Inputs, Path, gather
from collate_core.jobs.inputs.identity import check_inputs, job_id
from collate_core.jobs.inputs.streams import settle_streams
from collate_core.jobs.reading.feed import Supply
from collate_core.jobs.reading.handover import borrow_scratch
from collate_core.jobs.reading.kept import Spill
from collate_core.jobs.running.runner import Runner, open_runner
from collate_core.jobs.scan import list_sequences
from collate_core.jobs.side_files import write_side_files
from collate_core.jobs.writing.export import export
from collate_core.spec import parsing
from collate_core.spec.listing import Listing
from collate_core.spec.options import Options, parse_options
from collate_core.spec.progress import Progress, silent
from collate_core.spec.statistics import Statistics
from collate_core.store.folder import Folder
from collate_core.store.journal import Journal, cached_journal
from collate_core.store.scratch import NO_FILE


def normalize(
    paths: Given = None, out: Path | None = None, *, progress: Progress = silent, pipe: int = NO_FILE, **flags: Any
) -> Listing:
    """The listing with statistics attached, as `collate-tool normalize` prints it. Each flag is a keyword.

    With `out`, each sequence is also written there, normalized, and the listing names those files.
    `pipe` is the descriptor that the listing will be written to: a `pack` at its other end need not decode again.
    """
    options = parse_options("normalize", flags)
    folder = None if out is None else Folder(parsing.path(out))
    inputs = gather(paths, options, folder.path if folder else None)
    job = job_id(inputs, options)
    with contextlib.ExitStack() as stack:
        if folder:
            stack.enter_context(folder.locked())
            stack.enter_context(folder.tidied(job, alone=True))
            journal = Journal(os.path.join(folder.staging(job), "journal"))
        else:
            journal = stack.enter_context(cached_journal(job))
        with open_runner(options.run, journal, progress) as runner:
            listing = _with_statistics(inputs, options, runner, NO_FILE if folder else pipe)
            if folder:
                listing = export(listing, folder, job, runner, inputs.skips)
        if folder:
            folder.discard(job)
    write_side_files(listing, options)
    return listing


def fit_stats(paths: Given = None, method: Any = None, **flags: Any) -> Statistics:
    """Fit statistics, by zscore unless `method` says otherwise: `fit_stats("series.csv").streams["x"].mean`."""
    statistics = normalize(paths, method=method, **flags).statistics
    assert statistics
    return statistics


def _with_statistics(inputs: Inputs, options: Options, runner: Runner, pipe: int) -> Listing:
    listing, to_fit = choose_methods(settle_streams(list_sequences(inputs, runner)), options.normalize, "zscore")
    if not to_fit:
        return listing
    with contextlib.ExitStack() as opened:
        spill = _borrowed_spill(listing, to_fit, runner, pipe, opened)
        listing, bad = fit(
            Supply(listing, inputs.skips.allowed, bool(options.run.decoder)), to_fit, runner, inputs.skips, spill
        )
        if spill:
            spill.sign(listing)
    check_inputs(listing)
    return replace(listing.without(bad), skipped=inputs.skips.items)


def _borrowed_spill(
    listing: Listing, to_fit: list[str], runner: Runner, pipe: int, opened: contextlib.ExitStack
) -> Spill | None:
    # A resumed fit does not see every step, and NVDEC passes damage that the CPU's `pack` has to refuse.
    if pipe == NO_FILE or runner.cluster or runner.journal.has_earlier("fit") or runner.options.decoder:
        return None
    spill = Spill(listing, to_fit, training_lines(listing))
    if spill.size:
        spill.descriptor = opened.enter_context(borrow_scratch(pipe, spill.size))
    return spill if spill.descriptor != NO_FILE and spill.fits(spill.descriptor, 0) and spill.reserve() else None
