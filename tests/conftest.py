import os
from pathlib import Path

import pytest
import torch

import gpu_video
import host_driver
from collate_core.sources.video import nvdec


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


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run the tests marked gpu on a real GPU, not on stand-ins")


@pytest.fixture
def real_gpu(request):
    if not request.config.getoption("--gpu"):
        pytest.skip("it needs --gpu")


@pytest.fixture
def device(request):
    """Torch's."""
    return "cuda" if request.config.getoption("--gpu") and torch.cuda.device_count() else "cpu"


@pytest.fixture
def driver(request, monkeypatch):
    return None if request.config.getoption("--gpu") else host_driver.install(monkeypatch)


@pytest.fixture
def decoder(request, monkeypatch):
    if not request.config.getoption("--gpu"):
        gpu_video.imitate_nvdec(monkeypatch)


@pytest.fixture
def made(decoder, monkeypatch):
    """The decoders that have been made, from none."""
    contexts, new_context = [], nvdec._new_context
    monkeypatch.setattr(nvdec, "_idle", [])
    monkeypatch.setattr(nvdec, "_LEAST_PIXELS", 0)
    monkeypatch.setattr(nvdec, "_new_context", lambda *given: contexts.append(new_context(*given)) or contexts[-1])
    return contexts
