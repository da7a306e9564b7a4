"""The `normalize` job: fit or adopt statistics, and attach them to the listing."""

import contextlib
import os
from typing import Unpack

from msgspec.structs import replace

from collate_core.disk.folder import Folder
from collate_core.disk.journal import Journal, cached_journal
from collate_core.jobs.fitting.fit import fit
from collate_core.jobs.fitting.methods import choose_methods
from collate_core.jobs.inputs.gathering import Inputs, check_files, gather
from collate_core.jobs.inputs.given import Given
from collate_core.jobs.inputs.identity import job_id
from collate_core.jobs.inputs.streams import require_one_size, settle_streams
from collate_core.jobs.reading.feed import Supply
from collate_core.jobs.reading.handover import borrow_scratch, hand_over
from collate_core.jobs.running.runner import Runner, open_runner
from collate_core.jobs.scan import list_sequences
from collate_core.jobs.side_files import write_side_files
from collate_core.jobs.writing.export import export
from collate_core.spec import parsing
from collate_core.spec.keywords import FitKeywords, NormalizeKeywords, Path, PerStream, parse_options
from collate_core.spec.listing import Listing
from collate_core.spec.options import Options
from collate_core.spec.progress import Progress, silent
from collate_core.spec.statistics import Statistics


def normalize(
    paths: Given = None,
    out: Path | None = None,
    *,
    progress: Progress = silent,
    pipe: int | None = None,
    **flags: Unpack[NormalizeKeywords],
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
            listing = _with_statistics(inputs, options, runner, None if folder else pipe, bool(folder))
            if folder:
                listing = export(listing, folder, job, runner, inputs.skips)
        if folder:
            folder.discard(job)
    write_side_files(options, listing)
    return listing


def fit_stats(paths: Given = None, method: PerStream[str] = None, **flags: Unpack[FitKeywords]) -> Statistics:
    """Fit statistics, by zscore unless `method` says otherwise: `fit_stats("series.csv").streams["x"].mean`."""
    statistics = normalize(paths, method=method, **flags).statistics
    assert statistics
    return statistics


def _with_statistics(inputs: Inputs, options: Options, runner: Runner, pipe: int | None, exports: bool) -> Listing:
    listing, to_fit = choose_methods(
        settle_streams(list_sequences(inputs, runner)), options.normalize, "zscore", inputs.skips
    )
    require_one_size(listing, listing.streams if exports else ())
    if not to_fit:
        return listing
    # NVDEC passes damage that the `pack` at the pipe's other end may have to refuse.
    size = sum(file.size for file in inputs.files())
    with contextlib.nullcontext() if pipe is None or options.run.decoder else borrow_scratch(pipe, size) as scratch:
        supply = Supply(listing, inputs.skips.allowed, bool(options.run.decoder))
        listing, bad, spill = fit(supply, to_fit, runner, inputs.skips, scratch)
        if spill:
            hand_over(spill, listing)
    check_files(listing)
    return replace(listing.without(bad), skipped=inputs.skips.items)
