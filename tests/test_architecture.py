"""Each layer imports only the layers below it."""

import ast
import doctest
from importlib import import_module
from pathlib import Path

import pytest

import collate_core

CORE = Path(collate_core.__file__).parent
MAY_IMPORT = {
    "system": {"__version__"},
    "spec": set(),
    "decoding": {"spec"},
    "engines": {"spec"},
    "sources": {"spec", "decoding", "engines"},
    "plan": {"spec"},
    "disk": {"spec"},
    "jobs": {"spec", "decoding", "sources", "plan", "engines", "disk"},
    "training": {"spec", "decoding", "plan", "engines", "disk"},
    "preview": {"spec", "plan", "disk", "training"},
}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_every_folder_is_a_layer():
    assert {path.parent.name for path in CORE.glob("*/__init__.py")} == set(MAY_IMPORT)


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_imports_point_downwards_and_never_at_the_terminal(layer):
    for path in (CORE / layer).rglob("*.py"):
        for name in imports_of(path):
            package, _, rest = name.partition(".")
            assert package not in ("typer", "rich", "collate_cli"), path
            if package == "collate_core":
                assert rest.partition(".")[0] in {layer, "system", *MAY_IMPORT[layer]}, f"{path} imports {name}"


def test_every_public_name_loads():
    assert all(callable(getattr(collate_core, name)) for name in collate_core.__all__)


@pytest.mark.parametrize(
    "path", [path for path in CORE.rglob("*.py") if ">>> " in path.read_text()], ids=lambda p: p.name
)
def test_the_examples_in_docstrings_run(path):
    module = import_module(".".join(path.relative_to(CORE.parent).with_suffix("").parts))
    failed, attempted = doctest.testmod(module)
    assert attempted and not failed
