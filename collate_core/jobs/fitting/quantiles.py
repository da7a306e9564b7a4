"""The further passes of a fit that find its 1st and 99th percentiles."""

import math
from dataclasses import replace
from functools import partial
from itertools import count

import numpy as np

from collate_core.jobs.fitting.narrowing import BINS, Histogram, Search
from collate_core.jobs.fitting.unit_moments import FitJob, Measured, ranges_of
from collate_core.jobs.reading.cursor import in_blocks
from collate_core.jobs.reading.feed import Feed, Supply
from collate_core.jobs.reading.missing import missing_in
from collate_core.jobs.running.runner import Runner
from collate_core.jobs.running.worker import Broken
from collate_core.plan.samples import Samples
from collate_core.plan.units import cut_units
from collate_core.spec.moments import Moments
from collate_core.spec.statistics import statistic_shape

SHARES = {"q01": 0.01, "q99": 0.99}
_BLOCK_VALUES = 1 << 16  # so that the work on a block stays in the cache
_COST_A_BIN = 0.4  # as for a cell of the moments


def find_quantiles(
    supply: Supply, steps: Samples, per: dict[str, str], moments: dict[str, Moments], runner: Runner, stage: str
) -> dict[str, dict[str, np.ndarray]]:
    """By stream, its `q01` and `q99`. `steps` must be the very ones that the moments counted."""
    searches = {name: Search.start(moments[name], tuple(SHARES.values())) for name in per}
    bins = sum(max(BINS, search.sought.sum() * search.bins) for search in searches.values())
    units = cut_units(steps, supply.listing, [0] * len(steps.groups), cheapest=bins * _COST_A_BIN)
    job = FitJob(replace(supply, skip=False), per, steps, units)
    for number in count(1):
        if not (sought := {name: search for name, search in searches.items() if search.sought.any()}):
            break
        totals = {name: Histogram(search) for name, search in sought.items()}
        this = job.stage(f"{stage} quantiles {number}", f"Quantiles, pass {number}")
        for _, result in runner.run(this, partial(_UnitHistograms, job, sought), Measured):
            for name, packed in result.packed.items():
                totals[name].merge(packed)
        searches |= {name: search.narrowed(totals[name]) for name, search in sought.items()}
    return {name: dict(zip(SHARES, search.quantiles(), strict=True)) for name, search in searches.items()}


class _UnitHistograms:
    def __init__(self, job: FitJob, searches: dict[str, Search]) -> None:
        self._job, self._searches, self._feed = job, searches, Feed(job.supply, "cpu")

    def __call__(self, task: int, broken: Broken) -> Measured:
        job, feed, histograms = self._job, self._feed, {}
        feed.begin(broken)
        ranges, listing = ranges_of(job.steps, job.units[task], ()), job.supply.listing
        for name, search in self._searches.items():
            stream, histogram, missing = job.group(task).streams[name], Histogram(search), missing_in(listing, name)
            cell = np.arange(math.prod(shape := statistic_shape(stream, job.per[name]))).reshape(shape)
            firsts = listing.lines.recording[ranges.line].repeat(ranges.length) * cell.size
            firsts, size = firsts.reshape(-1, *[1] * len(shape)), max(1, _BLOCK_VALUES // math.prod(stream.shape))
            for start, block in in_blocks(feed, name, stream, ranges, size):
                values = block.astype(np.float64)
                values[missing.find(values)] = np.nan
                histogram.add(values, cell + firsts[start : start + size] if "S" in job.per[name] else cell)
            histograms[name] = histogram.packed()
        return Measured(packed=histograms)
