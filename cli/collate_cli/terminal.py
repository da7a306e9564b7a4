"""Text for people, on stderr. Users' names are never read as markup, and never reach the terminal as control codes."""

import contextlib
import re
import sys
from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\ud800-\udfff]")


@cache
def console(stderr: bool = True) -> "Console":
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def printable(text: object) -> str:
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))


def say(text: str, style: str = "", label: str = "") -> None:
    """One line, never wrapped, so that a path can be copied or searched for. With a label, only that is styled."""
    text = printable(text)
    if not sys.stderr.isatty():
        # A log has no use for Rich, which takes a while to import. One that cannot be written fails no job.
        with contextlib.suppress(OSError):
            print(label + text, file=sys.stderr, flush=True)
        return
    from rich.text import Text

    console().print(Text.assemble((label, style), text) if label else Text(text, style), soft_wrap=True)


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'s' * (count != 1)}"


def size(count: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.2f} TB"


def table(headers: list[str], rows: Iterable[Iterable[object]], title: str = "", caption: str = "") -> "Table":
    """Columns whose header starts with > hold numbers."""
    from rich import box
    from rich.table import Column, Table

    columns = [
        Column(name.lstrip(">"), justify="right" if name[0] == ">" else "left", overflow="fold") for name in headers
    ]
    drawn = Table(*columns, title=title, title_style="bold", title_justify="left", box=box.SIMPLE_HEAD, caption=caption)
    drawn.min_width = max(len(title), len(caption))
    for row in rows:
        drawn.add_row(*map(printable, row))
    return drawn
