"""The user's code: what tells it from other code, how it is imported, and how its failures are reported."""

import contextlib
import functools
import importlib.util
import inspect
import os
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, is_dataclass
from enum import Enum
from pathlib import Path
from typing import Any

from collate_core.jobs.inputs.identity import digest
from collate_core.spec.errors import CollateError, UsageError
from collate_core.spec.sequences import shown

_PACKAGE = str(Path(__file__).parents[2]) + os.sep
_MODULE = "collate_encoder"  # not the file's own name, which may be that of a library that it imports
_PLAIN = (str, bytes, int, float, os.PathLike, Enum, types.NoneType)


@dataclass(frozen=True)
class Code:
    """Made only from a flag or a keyword of the run at hand, never from anything that was stored."""

    name: str  # FILE.py:NAME or MODULE:NAME
    digest: str
    folder: str  # where its imports are looked for first
    source: bytes | None = None  # of a FILE.py, as it was when the job began
    function: Callable[..., Any] | None = None

    def __str__(self) -> str:
        return shown(self.name)

    def imported(self) -> Callable[..., Any]:
        if self.function is not None:
            return self.function
        where, _, name = self.name.rpartition(":")
        if self.folder not in sys.path:
            sys.path.insert(0, self.folder)
        with blaming(self, lambda: "as it was imported"):
            if self.source is None:
                module = importlib.import_module(where)
            else:
                module = sys.modules[_MODULE] = types.ModuleType(_MODULE)
                module.__file__ = where
                exec(compile(self.source, where, "exec", dont_inherit=True), vars(module))
        if not callable(found := getattr(module, name, None)):
            raise UsageError(f"{shown(where)} has no function {name}", f"define {name}(device), or name another")
        return found


def find_code(name: str, given: object) -> Code:
    """`given` is the keyword as it came. Nothing runs yet, but for the packages above a MODULE."""
    where, folder = name.rpartition(":")[0], os.getcwd()
    if callable(given):
        return Code(name, digest(_traits(given, 3)), folder, function=given)
    if where.endswith(".py"):
        if not os.path.isfile(where):
            raise UsageError(f"--encode names {shown(where)}, which is not a file", "check the path")
        source = Path(where).read_bytes()
        return Code(name, digest(source), os.path.dirname(where), source)
    if folder not in sys.path:
        sys.path.insert(0, folder)
    with blaming(name, lambda: "as it was imported"):
        spec = importlib.util.find_spec(where)
    if spec is None:
        raise UsageError(f"--encode names the module {where}, which is not installed", "for a file, write FILE.py:NAME")
    return Code(name, digest(_contents(spec.origin)), folder)


def _contents(path: str | None) -> bytes:
    return Path(path).read_bytes() if path and os.path.isfile(path) else b""


def _traits(value: Any, depth: int) -> Any:
    """Of a callable: its text, its file, and the plain settings that it holds, such as the name of a checkpoint."""
    # By name, since importing torch to recognise its types would take seconds.
    if isinstance(value, _PLAIN) or type(value).__name__ in ("dtype", "device"):
        return repr(value)
    if isinstance(value, types.SimpleNamespace) or type(value).__name__ == "Namespace":
        value = vars(value)
    if is_dataclass(value) and not callable(value):
        value = {field.name: getattr(value, field.name, None) for field in fields(value)}
    if isinstance(value, dict):
        return [[key, _traits(each, depth - 1)] for key, each in value.items() if depth and isinstance(key, str)]
    if isinstance(value, tuple | list):
        return [_traits(each, depth - 1) for each in value if depth]
    if isinstance(value, functools.partial):
        return [_traits(each, depth) for each in (value.func, value.args, value.keywords)]
    if isinstance(value, types.MethodType):
        return [_traits(value.__func__, depth), _traits(getattr(value.__self__, "__dict__", None), depth)]
    if not isinstance(value, types.FunctionType) or not depth:
        method = getattr(value, "__init__" if isinstance(value, type) else "__call__", None)
        return _traits(method, depth - 1) if depth and inspect.isroutine(method) else None
    held, code = inspect.getclosurevars(value), value.__code__
    try:
        text = inspect.getsource(code)
    except OSError:  # typed at a prompt
        text = repr([code.co_names, _traits(code.co_consts, 1)])
    settings = value.__defaults__, value.__kwdefaults__, dict(held.nonlocals), dict(sorted(held.globals.items()))
    return [text, code.co_code, _contents(code.co_filename), [_traits(each, depth) for each in settings]]


@contextlib.contextmanager
def blaming(code: Code | str, when: Callable[[], str]) -> Iterator[None]:
    """Whatever the user's code raises becomes one error, with the traceback from their first frame on."""
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename.startswith(_PACKAGE):
            frames = frames.tb_next
        trace = "".join(traceback.format_exception(type(error), error, frames))
        # Torch has a class for it on a GPU alone.
        if isinstance(error, MemoryError) or any(w in str(error) for w in ("out of memory", "can't allocate memory")):
            message, hint = f"{code} ran out of memory {when()}", "lower --batch-size, or make the samples smaller"
        else:
            first = str(error).strip().partition("\n")[0][:300]
            message, hint = f"{code} raised {type(error).__name__} {when()}: {first}", "see the traceback above"
        raise CollateError(message, hint).showing(trace) from error
