"""Runs the installed command as a user would."""

import json
import os
import subprocess
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file

ENVIRONMENT = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", "COLUMNS": "200"}


def sh(command, code=0):
    """Run a shell line in the current folder, and check its exit code and that no traceback was shown."""
    done = subprocess.run(
        ["bash", "-c", command],
        env=os.environ | ENVIRONMENT,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == code, done.stderr
    return done


def manifest(folder="packed"):
    return json.loads(Path(folder, "manifest.json").read_text())


def load(folder="packed", split=None):
    """Every tensor of a pack's shards, joined, as read by the safetensors library."""
    names = [shard["file"] for shard in manifest(folder)["shards"] if split in (None, shard["split"])]
    shards = [load_file(Path(folder, name)) for name in names]
    return {name: torch.cat([shard[name] for shard in shards]) for name in shards[0]}


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
