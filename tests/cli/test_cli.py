"""The command, as a shell runs it."""

import json
import os
import pty
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch

from clips import id_clip, ids
from command import ENVIRONMENT, contents, load, manifest, sh


@pytest.fixture
def clips():
    for name, first in (("cats/a.mp4", 0), ("dogs/b [1].mp4", 20)):
        Path("clips", name).parent.mkdir(parents=True)
        id_clip(f"clips/{name}", 20, first=first)


def test_the_main_job_runs_as_a_pipeline(clips):
    done = sh("find clips -name '*.mp4' | collate-tool normalize --resize 24 --crop 24 | collate-tool pack --window 16")
    x, statistics = load()["x"], manifest()["statistics"]["streams"]["x"]
    assert (x.shape, x.dtype, done.stdout) == ((2, 16, 3, 24, 24), torch.float32, "")
    levels = (x[:, :, 0, 0, 0] * statistics["std"][0] + statistics["mean"][0]) * 255
    assert ids(levels) == [list(range(16)), list(range(20, 36))]
    assert "steps after the last window: 8" in done.stderr


def test_the_main_job_runs_on_real_clips(corpus):
    Path("clips").mkdir()
    for name in ("kinetics_SOX5yA1l24A.mp4", "ucf101_v_SoccerJuggling_g23_c01.avi", "sam2_juggle_720p.mp4"):
        shutil.copy(corpus / "video" / name, "clips")
    sh("find clips -type f | collate-tool normalize --resize 64 --crop 64 | collate-tool pack --window 16")
    x = load()["x"]
    assert x.shape == (332 // 16 + 240 // 16 + 247 // 16, 16, 3, 64, 64)
    assert (x.mean().item(), x.std().item()) == (pytest.approx(0, abs=0.02), pytest.approx(1, abs=0.02))


def test_lines_of_a_listing_can_be_dropped(clips):
    sh("collate-tool scan clips --label-from parent | grep -v cats | collate-tool pack --window 4")
    assert (manifest()["classes"], load()["label"].tolist()) == ({"cats": 0, "dogs": 1}, [1] * 5)


def test_paths_come_from_arguments_globs_and_stdin_alike(clips):
    expected = sh("collate-tool scan clips").stdout
    assert [line.get("id") for line in map(json.loads, expected.splitlines())][1:-1] == [
        "clips/cats/a.mp4",
        "clips/dogs/b [1].mp4",
    ]
    assert sh("collate-tool scan 'clips/*/*.mp4'").stdout == expected
    assert sh("find clips -type f -print0 | collate-tool scan -0").stdout == expected
    assert sh("find clips -type f | sed 's/$/\\r/' | collate-tool scan - | collate-tool scan").stdout == expected


@pytest.mark.parametrize(
    ("command", "code", "words"),
    [
        ("collate-tool pack nowhere.mp4 --window 4", 1, "nowhere.mp4"),
        ("touch e.mp4; collate-tool pack e.mp4 --window 4", 1, "e.mp4"),
        ("echo words > t.mp4; collate-tool pack t.mp4 --window 4", 1, "t.mp4"),
        ("collate-tool pack clips --window 21", 1, "a.mp4 has 20 steps, but a window spans 21"),
        ("collate-tool pack clips --window 4 --mean 0 --std 0", 2, "--std"),
        ("collate-tool pack clips --window 4 --device cuda:99", 1, "--device cuda:99"),
        ("collate-tool pack clips --window four", 2, "--window four"),
        ("collate-tool pack clips", 2, "--window"),
        ("collate-tool scan nowhere 2>/dev/null | collate-tool pack --window 4", None, "no inputs"),
        ("collate-tool scan -q clips | head -2 | collate-tool pack --window 4", 1, "no end line"),
        ("collate-tool scan -q clips --resize 8 | collate-tool pack --window 4 --resize 9", 2, "--resize contradicts"),
        ("collate-tool normalize -q clips | collate-tool pack --window 4 --crop 9", 2, "fitted without it"),
        ("collate-tool normalize -q clips | collate-tool pack --window 4 --split-time train=0.5,val=0.5", 2, "fit"),
        ("collate-tool normalize -q clips | collate-tool normalize", 2, "already normalized"),
        ("collate-tool scan -q clips > l; touch clips/cats/a.mp4; collate-tool pack l --window 4", 1, "changed"),
        ("collate-tool scan -q clips | tail -n +2 | collate-tool pack --window 4", 1, "select(.id == null or"),
        ("printf '{\\n\"id\": 1\\n}' | collate-tool pack --window 4", 1, "jq -c"),
        ("collate-tool inspect clips", 1, "manifest.json"),
    ],
)
def test_an_error_names_its_cause_and_a_way_out(clips, command, code, words):
    errors = sh(command + " || exit 2" * (code is None), code or 2).stderr
    assert words in errors
    assert "error: " in errors and "hint: " in errors
    assert not Path("packed").exists()


def test_mixed_sizes_name_both_files_and_the_flags():
    id_clip("a.mp4", 4)
    id_clip("[bold]b.mp4", 4, size=(32, 32))
    errors = sh("collate-tool pack a.mp4 '[bold]b.mp4' --window 4", 1).stderr
    assert all(words in errors for words in ("a.mp4 is 48x64", "[bold]b.mp4 is 32x32", "--resize 224 --crop 224"))


def test_two_runs_give_the_same_readable_bytes(clips):
    sh("umask 022; for n in 1 3; do collate-tool pack clips --window 4 --normalize zscore --jobs $n -o $n; done")
    assert contents("1") == contents("3")
    assert {path.stat().st_mode & 0o777 for path in Path("1").iterdir()} == {0o644}


def test_checksums_are_those_of_zlib_and_verify_names_each_bad_file():
    np.save("a.npy", np.random.default_rng(0).random((900, 1001), np.float32))
    sh("collate-tool pack a.npy --axes TC --window 50 --batch-size 6 --shard-size 1.3MB --shuffle")
    sh("collate-tool verify packed")
    for file in manifest()["shards"] + manifest()["files"]:
        assert file["checksum"] == f"crc32:{zlib.crc32(Path('packed', file['file']).read_bytes()):08x}"
    shard, text = Path("packed/all-00001.safetensors"), Path("packed/manifest.json")
    data = bytearray(shard.read_bytes())
    data[700_000] ^= 1
    shard.write_bytes(data)
    Path("packed/sequences.jsonl").unlink()
    text.write_text(text.read_text().replace('"batch_size": 6', '"batch_size": 3'))
    done = sh("collate-tool verify packed --json", 1)
    bad = ["all-00001.safetensors", "manifest.json", "sequences.jsonl"]
    assert [problem["file"] for problem in json.loads(done.stdout)["problems"]] == bad
    assert all(name in done.stderr for name in bad)


def test_a_dry_run_predicts_the_real_one(clips):
    planned = json.loads(sh("collate-tool pack clips --window 4 --json --dry-run").stdout)
    assert not Path("packed").exists()
    done = sh("collate-tool pack clips --window 4 --json")
    written = json.loads(done.stdout)
    assert (planned["samples"], planned["tensors"]) == (written["samples"], written["tensors"])
    assert planned["bytes"] == manifest()["shards"][0]["bytes"]
    assert "not normalized" in done.stderr


def test_inspect_reports_the_pack_and_code_that_loads_it(clips):
    assert sh("collate-tool pack clips --window 4 --label-from parent --normalize zscore -q").stderr == ""
    report = sh("collate-tool inspect packed").stdout
    assert all(words in report for words in ("4 x 3 x 48 x 64 (TCHW)", "zscore", "dogs"))
    loaded = {}
    exec(report[report.index("from collate_core") :], loaded)
    assert loaded["batch"]["x"].shape == (10, 4, 3, 48, 64)
    assert json.loads(sh("collate-tool inspect packed --json").stdout)["splits"] == {"all": 10}


def on_a_terminal(command, **environment):
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    environment = os.environ | ENVIRONMENT | {"TERM": "xterm"} | environment
    subprocess.run(command, shell=True, env=environment, timeout=60, check=True, **streams)
    os.close(theirs)
    with open(ours, "rb", buffering=0) as screen:
        return screen.read(1 << 16).decode()


def test_a_terminal_gets_a_table_with_names_as_typed():
    id_clip("[red]é:smile:\x1b.mp4", 4)
    screen = on_a_terminal("collate-tool scan .")
    assert "[red]é:smile:\\x1b.mp4" in screen and "collate_listing" not in screen
    assert "\x1b[32m" in screen
    assert "\x1b[32m" not in on_a_terminal("collate-tool scan .", NO_COLOR="1")


def imported_by(arguments):
    log = sh(f"{sys.executable} -X importtime -m collate_cli {arguments}").stderr
    return {line.split("|")[-1].strip().split(".")[0] for line in log.splitlines()}


def test_heavy_libraries_load_only_when_needed(clips):
    assert not imported_by("pack --help") & {"numpy", "torch", "av"}
    job = "pack clips --window 4 --normalize unit --dtype bfloat16"
    sh(f"collate-tool {job} -o first")  # compiles the kernels
    assert not imported_by(job) & {"torch", "numba", "pyarrow", "h5py", "ml_dtypes"}


def test_the_first_run_says_that_it_compiles_and_a_damaged_cache_is_rebuilt():
    np.save("a.npy", np.arange(4.0))
    command = "COLLATE_CACHE=cache collate-tool pack a.npy --window 4 --mean 1 --std 2 -o "
    assert "Compiling" in sh(command + "1").stderr
    assert "Compiling" not in sh(command + "2").stderr
    (kernel,) = Path("cache").rglob("*-convert-*")
    kernel.write_bytes(kernel.read_bytes()[:100])
    assert "Compiling" in sh(command + "3").stderr
    assert load("3")["x"].tolist() == [[-0.5, 0, 0.5, 1]]


def test_the_shell_can_complete_flags():
    words = "COMP_WORDS='collate-tool pack --wind' COMP_CWORD=2 _COLLATE_TOOL_COMPLETE=complete_bash"
    assert sh(f"{words} collate-tool").stdout.split() == ["--window"]


def test_the_help_of_pack_opens_with_three_examples_and_the_common_flags():
    opening, _, rest = sh("collate-tool pack --help").stdout.partition("─ Windows ─")
    assert opening.count("$ collate-tool pack") == 3 and "--window" in opening and "--overhang" in rest
    assert opening.count("│ --") == 14  # with --out and --help
