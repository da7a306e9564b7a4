"""Writes a table in many ways, and reads it back through the sources."""

from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from collate_core import sources
from collate_core.sources.discovery import locate
from collate_core.sources.tables import blocks
from collate_core.spec.sequences import Reading

VALUES = np.random.default_rng(0).normal(size=(120, 3)).round(6)


TIMES = [datetime(2023, 12, 20) + timedelta(hours=7 * step) for step in range(len(VALUES))]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 500)


def table(dates="%Y-%m-%d %H:%M:%S"):
    frame = pd.DataFrame(VALUES, columns=list("abc"))
    if dates:
        frame.insert(0, "date", [time.strftime(dates) for time in TIMES])
    return frame


def csv(dates="%Y-%m-%d %H:%M:%S", **how):
    return table(dates).to_csv(**{"index": False} | how)


def with_line(text, number, line):
    lines = text.splitlines(keepends=True)
    return "".join([*lines[: number - 1], line, "\n", *lines[number - 1 :]])


def load(path, **reading):
    source = sources.probe(locate(str(path)), Reading(**reading))
    out = np.empty((source.steps, *source.shape), source.dtype)
    sources.open_array(source).read(0, out)
    return source, out


def read(text, **reading):
    Path("t.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return load("t.csv", **reading)
