"""The manual's examples run, and its flag reference is the command's own."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from clips import moving_clip
from collate_cli import flags
from collate_core.spec.keywords import PARSERS
from command import sh
from recipes import write_features, write_frames, write_hours

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
GUIDES = sorted((ROOT / "docs/guides").glob("*.md"))
BLOCK = re.compile(r"(<!-- not run: [^\n]*-->\s*)?^```(sh|python)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def examples(page):
    return [(language, code) for excuse, language, code in BLOCK.findall(page.read_text()) if not excuse]


# The guides need inputs of their own, so each has its own test.
@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_a_page_runs_from_top_to_bottom(page):
    for number, name in enumerate(("cats/a", "cats/b", "dogs/c", "dogs/d")):
        Path("clips", name).parent.mkdir(parents=True, exist_ok=True)
        moving_clip(f"clips/{name}.mp4", 80, size=(48, 64), seed=number)
    dates = pd.date_range("2024-01-01", periods=2000, freq="h", name="date")
    pd.DataFrame(np.random.default_rng(0).normal(size=(2000, 7)), dates, list("abcdefg")).to_csv("series.csv")
    write_frames()
    write_features()
    write_hours()
    names = {"__name__": "__main__"}
    for language, code in examples(page):
        if language == "sh":
            sh(f"set -eo pipefail\n{code}")
        else:
            exec(code, names)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, *GUIDES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_links_to_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in (*PAGES[1:], *GUIDES) if f"({page.relative_to(ROOT)})" not in readme] == []


def test_the_flag_reference_is_current():
    printed = runpy.run_path(str(ROOT / "scripts/flag_reference.py"))["reference"]()
    assert (ROOT / "docs/flags.md").read_text() == printed, f"run {sys.executable} scripts/flag_reference.py"


@pytest.mark.parametrize(("command", "own"), [("scan", {}), ("normalize", flags.NORMALIZE), ("pack", flags.PACK)])
def test_every_keyword_is_a_flag_and_every_flag_a_keyword(command, own):
    panels = [*own.values(), *flags.INPUT.values(), *flags.RUN.values()]
    assert {flag.keyword for panel in panels for flag in panel} == set(PARSERS[command])
