"""Joins a Ray cluster, or starts one that talks to nothing but this machine."""

import contextlib
import logging
import os
import signal
import socket
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

from collate_core.spec.errors import CollateError, UsageError
from collate_core.spec.options import RunOptions

_PATIENCE = 5  # seconds, for the head node to answer. Ray itself would try for many minutes.
_ADDRESS_HINT = "give the HOST:PORT that `ray start --head` printed, auto on a node of the cluster, or local"
# Despite its name, the first works on Linux too: Ray listens on loopback, and does not ask the route to 8.8.8.8 for an
# address of its own.
_CONFINED = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_enable_metrics_collection": "0",
}


@contextlib.contextmanager
def ray_session(options: RunOptions) -> Iterator[bool]:
    """Gives whether the cluster ends with the session. A program that has already called `ray.init` keeps its own."""
    if ":" in options.device:
        raise UsageError(
            f"--device {options.device} names a GPU, but with --ray the cluster picks", "use --device cuda"
        )
    with contextlib.ExitStack() as stack:
        with warnings.catch_warnings(action="ignore"):
            if new := not _import_ray().is_initialized():
                _start(options, stack)
        yield new and options.ray == "local"


def _import_ray() -> Any:
    try:
        import ray
    except ImportError:
        raise CollateError(
            "--ray needs Ray, which is not installed", "pip install 'ray>=2.61', the extra named ray"
        ) from None
    return ray


def _start(options: RunOptions, cleanup: contextlib.ExitStack) -> None:
    import ray

    settings: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.CRITICAL}
    if options.ray == "local":
        settings |= {"num_cpus": options.cores, "num_gpus": 0 if options.device == "cpu" else None}
        # On a machine with a TPU, Ray would ask a metadata server about it.
        settings |= {"resources": {"TPU": 0}, "include_dashboard": False}
        # A secret for this cluster alone keeps other users out, and Ray from saving one in the home folder.
        token = os.environ.get("RAY_AUTH_TOKEN") or os.urandom(32).hex()
        cleanup.enter_context(patch.dict(os.environ, RAY_AUTH_TOKEN=token))
        settings["_temp_dir"] = cleanup.enter_context(
            tempfile.TemporaryDirectory("", "ray", ignore_cleanup_errors=True)
        )
        cleanup.enter_context(loopback_only())
    else:
        _require_answer(options.ray or "")
    # Whatever its logging settings, Ray prints the news of a lost worker or node on stdout, where the listing goes.
    cleanup.enter_context(contextlib.redirect_stdout(sys.stderr))
    cleanup.callback(_shut_down, settings.get("_temp_dir"))
    handler = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(options.ray, **settings)
    except SystemExit:  # Ray's answer to SIGTERM
        if callable(handler):
            handler(signal.SIGTERM, None)
        raise
    except Exception as error:
        raise CollateError(f"--ray {options.ray} could not be used: {error}", _ADDRESS_HINT) from None
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)  # Ray puts in its own


def _shut_down(folder: str | None) -> None:
    """Ray forgets the processes of a start that was cut short. Those of a local cluster all name its folder."""
    import psutil  # Ray brings it
    import ray

    started = []
    for process in psutil.Process().children(recursive=True) if folder else ():
        with contextlib.suppress(psutil.Error):
            if any(folder in word for word in process.cmdline()):
                started += [process, *process.children(recursive=True)]
    ray.shutdown()
    for process in started:
        with contextlib.suppress(psutil.Error):
            process.kill()


def _require_answer(address: str) -> None:
    if address == "auto":
        return
    try:
        url = urlsplit(address if "://" in address else f"//{address}")
        if not url.hostname or not url.port:
            raise ValueError
        socket.create_connection((url.hostname, url.port), _PATIENCE).close()
    except ValueError:
        raise UsageError(f"--ray {address} is not an address", _ADDRESS_HINT) from None
    except OSError as error:
        raise CollateError(f"no Ray cluster answers at {address}: {error.strerror or error}", _ADDRESS_HINT) from None


@contextlib.contextmanager
def loopback_only() -> Iterator[None]:
    """Nodes that are started or joined inside this use loopback alone, and report to no one."""
    from ray._private import ray_constants
    from ray._private.node import Node

    # Should a release of Ray rename any of these, patching it fails before anything has started.
    with (
        patch.dict(os.environ, _CONFINED),
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # With the dashboard and usage statistics both off, Ray's API server still asks three clouds' metadata servers
        # where it is. No option leaves it out.
        patch.object(Node, "start_api_server"),
        patch.object(Node, "start_monitor"),  # the autoscaler, with its metrics port
        patch.object(Node, "start_log_monitor"),
    ):
        yield
