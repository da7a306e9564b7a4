"""Builds the wheel, installs it in a read-only folder outside the checkout, and runs the main job from there."""

import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
JOB = "find clips -name '*.mp4' | {tool} normalize --resize 32 --crop 32 | {tool} pack --window 16 && {tool} verify"

sys.path.insert(0, str(ROOT / "tests" / "helpers"))
from clips import id_clip  # noqa: E402

with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    site = Path("site").resolve()
    subprocess.run([sys.executable, "-m", "build", "--outdir", "dist", ROOT], check=True, stdout=subprocess.DEVNULL)
    (wheel,) = Path("dist").glob("*.whl")
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, wheel], check=True)
    packages = {path.parent.name for path in site.glob("*/py.typed")}
    assert packages == {"collate_cli", "collate_core"} and not (site / "cli").exists(), packages
    subprocess.run(["chmod", "-R", "a-w", site], check=True)
    installed = set(site.rglob("*"))

    Path("clips").mkdir()
    id_clip("clips/a.mp4", 40)
    # -S keeps the editable install out; the dependencies still come from this environment.
    tool = f"'{sys.executable}' -S site/bin/collate-tool"
    paths = {"PYTHONPATH": f"{site}{os.pathsep}{sysconfig.get_path('purelib')}", "COLLATE_CACHE": f"{scratch}/cache"}
    subprocess.run(JOB.format(tool=tool), shell=True, check=True, env=os.environ | paths)
    assert set(site.rglob("*")) == installed, "the job wrote into its install folder"
    print(f"{wheel.name} runs the main job")
