"""Prints docs/flags.md from the command's own definition: `python scripts/flag_reference.py > docs/flags.md`."""

from collections import defaultdict

import typer.main

from collate_cli import flags
from collate_cli.commands import app

INTRODUCTION = """\
# Commands and flags

In Python, a flag is a keyword with underscores: `--batch-size 8` is `batch_size=8`. A flag whose value is marked `*`
may be repeated as `STREAM=VALUE`, to set one stream; in Python that is a dict.

Stdout carries data alone: a listing, the report of `inspect`, or JSON. Progress and summaries go to stderr. The exit
code is 0 when done, 1 for bad data or a failed job, 2 for wrong usage and 130 when interrupted.

`collate-tool --version` shows the version, and `collate-tool --install-completion` sets up your shell. `NO_COLOR` turns
colour off, `COLLATE_CACHE` moves the cache folder, and `COLLATE_DEBUG=1` shows the traceback of a bug.
"""


def reference() -> str:
    commands = typer.main.get_command(app).commands
    lines = [INTRODUCTION, "| Command | Does |", "| --- | --- |"]
    panels = defaultdict(lambda: defaultdict(list))
    groups = (flags.INPUT, flags.NORMALIZE, flags.PACK, flags.RUN)
    topics = {flag.keyword: topic for group in groups for topic, own in group.items() for flag in own}
    for name, command in commands.items():
        lines.append(f"| `{name}` | {command.help.splitlines()[0]} |")
        for parameter in command.params:
            spelling = ", ".join(parameter.opts) if parameter.param_type_name == "option" else ""
            usage = " ".join(filter(None, [spelling, parameter.metavar]))
            row = f"`{usage}` | {parameter.help}"
            panels[topics.get(parameter.name, "General")][row].append(name)
    for panel, rows in panels.items():
        lines += ["", f"## {panel}", "", "| Flag | Meaning | Commands |", "| --- | --- | --- |"]
        lines += [f"| {row} | {', '.join(names)} |" for row, names in rows.items()]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(reference(), end="")
