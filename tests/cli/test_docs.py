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

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(<!-- not run: [^\n]*-->\s*)?^```(sh|python)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def examples(page):
    return [(language, code) for excuse, language, code in BLOCK.findall(page.read_text()) if not excuse]


# The recipes need inputs of their own: test_recipes.py runs them.
@pytest.mark.parametrize("page", [p for p in PAGES if examples(p) and p.name != "recipes.md"], ids=lambda p: p.name)
def test_a_page_runs_from_top_to_bottom(page):
    for number, name in enumerate(("cats/a", "cats/b", "dogs/c", "dogs/d")):
        Path("clips", name).parent.mkdir(parents=True, exist_ok=True)
        moving_clip(f"clips/{name}.mp4", 80, size=(48, 64), seed=number)
    dates = pd.date_range("2024-01-01", periods=2000, freq="h", name="date")
    pd.DataFrame(np.random.default_rng(0).normal(size=(2000, 7)), dates, list("abcdefg")).to_csv("series.csv")
    names = {"__name__": "__main__"}
    for language, code in examples(page):
        if language == "sh":
            sh(f"set -eo pipefail\n{code}")
        else:
            exec(code, names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_flag_reference_is_current():
    printed = runpy.run_path(str(ROOT / "scripts/flag_reference.py"))["reference"]()
    assert (ROOT / "docs/flags.md").read_text() == printed, f"run {sys.executable} scripts/flag_reference.py"


@pytest.mark.parametrize(("command", "own"), [("scan", {}), ("normalize", flags.NORMALIZE), ("pack", flags.PACK)])
def test_every_keyword_is_a_flag_and_every_flag_a_keyword(command, own):
    panels = [*own.values(), *flags.INPUT.values(), *flags.RUN.values()]
    assert {flag.keyword for panel in panels for flag in panel} == set(PARSERS[command])
