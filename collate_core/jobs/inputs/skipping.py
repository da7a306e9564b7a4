"""What bad data does to a job: it fails it or, within a cap, is left out."""

import math
from collections.abc import Collection, Iterable

import numpy as np

from collate_core.spec.errors import SKIP_HINT, CollateError, DataError
from collate_core.spec.listing import Listing
from collate_core.spec.options import RunOptions
from collate_core.spec.sequences import Skipped


class Skips:
    def __init__(self, options: RunOptions, inherited: str, sequences: int, earlier: Iterable[Skipped] = ()) -> None:
        self.allowed = (options.on_error or ("skip" if options.max_skipped is not None else inherited)) == "skip"
        self.items, self.sequences = list(earlier), sequences
        self._places: dict[str | int, int] = {}
        self._cap = 0.1 if options.max_skipped is None else options.max_skipped

    def add(self, item: Skipped, hint: str = SKIP_HINT) -> None:
        if not self.allowed:
            raise DataError(item.reason, hint)
        self.items.append(item)
        most = self._cap if isinstance(self._cap, int) else max(1, int(self._cap * self.sequences + 1e-9))
        if len(self.items) > most:
            raise CollateError(
                f"{len(self.items)} of {self.sequences} sequences have bad data, and --max-skipped allows {most}. "
                f"The latest: {item.reason}",
                "mend the inputs, or raise the cap, as in --max-skipped 50%",
            )

    def add_line(self, listing: Listing, line: int, item: Skipped) -> None:
        """Several units may report one line, and the time splits of a recording count as one sequence."""
        key = item.id if listing.options.split_time else line
        if key not in self._places:
            self._places[key] = len(self.items)
            self.add(item)
        else:
            self.items[self._places[key]] = earliest(item, self.items[self._places[key]])


def require_any(count: int, skips: Skips) -> None:
    if not count:
        raise CollateError(f"every input has bad data. The first: {skips.items[0].reason}", "mend or replace them")


def earliest(*items: Skipped) -> Skipped:
    """One reason, however the work was divided and whichever unit ended first."""
    return min(items, key=lambda item: (math.inf if item.step is None else item.step, item.reason))


def with_siblings(listing: Listing, bad: Collection[int]) -> list[int]:
    """These lines, and the other time splits of their recordings."""
    if not (bad and listing.options.split_time):
        return sorted(bad)
    return np.flatnonzero(np.isin(listing.lines.recording, listing.lines.recording[list(bad)])).tolist()
