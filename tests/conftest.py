import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def corpus():
    """The folder of real files. They keep their owners' terms, so they are not part of the project."""
    if not os.environ.get("COLLATE_CORPUS"):
        pytest.skip("COLLATE_CORPUS is not set")
    return Path(os.environ["COLLATE_CORPUS"]).resolve()


@pytest.fixture(autouse=True)
def in_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Under `make test`, a test's own make would take itself for a sub-make.
    for name in ("MAKEFLAGS", "MAKELEVEL", "MFLAGS"):
        monkeypatch.delenv(name, raising=False)
