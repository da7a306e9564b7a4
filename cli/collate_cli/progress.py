"""A progress bar on a terminal; an occasional plain line in a log."""

import contextlib
import sys
import time
from collections.abc import Iterator
from datetime import timedelta
from typing import TYPE_CHECKING

from collate_cli.terminal import console, say, size
from collate_core.spec.progress import COMPILING, Progress, silent

if TYPE_CHECKING:
    from rich.live import Live

_BAR_EVERY, _LINE_EVERY = 0.1, 10.0  # seconds


class _Meter:
    def __init__(self) -> None:
        self.live: Live | None = None
        self._stage, self._shown = "", time.monotonic()
        self._interval = _BAR_EVERY if sys.stderr.isatty() else _LINE_EVERY

    def __call__(self, stage: str, done: float, total: float, unit: str) -> None:
        now = time.monotonic()
        if stage != self._stage:
            self._stage, self._since, self._from = stage, now, done
            if stage == COMPILING:
                say(stage, "dim")
        if now - self._shown < self._interval or stage == COMPILING:
            return
        self._shown = now
        amount = size if unit == "bytes" else lambda count: f"{count:,.{0 if count >= 10 or count % 1 == 0 else 1}f}"
        noun, rate = "" if unit == "bytes" else f" {unit}", (done - self._from) / max(now - self._since, 1e-9)
        text = f"{amount(done)} of {amount(total)}{noun}"
        if rate:
            text += f", {amount(rate)}{noun}/s, {timedelta(seconds=round((total - done) / rate))} left"
        if self._interval == _LINE_EVERY:
            say(f"{stage}: {done / total:.0%}, {text}")
        else:
            self._draw(stage, done, total, text)

    def _draw(self, stage: str, done: float, total: float, text: str) -> None:
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Table

        row = Table.grid(padding=(0, 1))
        row.add_row(stage, ProgressBar(total, done, width=24), text)
        if self.live is None:
            # Started late, so that `pack` draws nothing while the command before it in the pipe does.
            self.live = Live(console=console(), auto_refresh=False, transient=True, redirect_stdout=False)
            self.live.start()
        self.live.update(row, refresh=True)


@contextlib.contextmanager
def showing_progress(quiet: bool) -> Iterator[Progress]:
    meter = _Meter()
    try:
        yield silent if quiet else meter
    finally:
        if meter.live:
            meter.live.stop()
