"""Makes files, and finds them as a job does."""

import os
import shlex
from pathlib import Path

from collate_core.sources.discovery import discover
from collate_core.spec.keywords import parse_options


def touch(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(b"x")


def find(*paths, exclude=(), **flags):
    return discover(list(paths), parse_options("scan", flags).inputs, [os.path.abspath(path) for path in exclude])


def ids(*paths, **flags):
    found = find(*paths, **flags)
    assert not found.skipped
    return [candidate.id for candidate in found.candidates]


def frames(folder, numbers, pattern="{}.png"):
    touch(*(f"{folder}/{pattern.format(number)}" for number in numbers))


def suggested(error):
    return shlex.split(error.value.hint.partition("such as ")[2].partition(", or")[0])[0]
