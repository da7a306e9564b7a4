"""What the first release wrote still opens, verifies and packs to the same values. See format1/record.py."""

import hashlib
import json
import runpy
import shutil
from pathlib import Path

import pytest
from safetensors.torch import load_file
from torch.testing import assert_close

from collate_core import open_pack, stack, verify
from command import manifest, sh

STORED = Path(__file__).parent / "format1"
RECORD = runpy.run_path(str(STORED / "record.py"))


def assert_holds(folder, name, tolerance=0):
    found = {
        f"{split}/{key}": values
        for split in manifest(folder)["splits"]
        for key, values in stack(list(open_pack(folder, split))).items()
    }
    assert_close(found, load_file(STORED / "values" / f"{name}.safetensors"), rtol=tolerance, atol=tolerance)


def time_of(file):
    """As format 1 records it."""
    if "names" not in file:
        return str(Path(file["path"]).stat().st_mtime_ns)
    found = ((name, Path(file["path"], name).stat()) for name in file["names"])
    text = "".join(f"{name!a} {status.st_size} {status.st_mtime_ns}\n" for name, status in found)
    return hashlib.blake2b(text.encode(), digest_size=12).hexdigest()


def filled_in(name, edit=lambda line: None):
    shutil.copytree(STORED / "inputs", "inputs")
    text = (STORED / "listings" / f"{name}.jsonl").read_text().replace("{root}", str(Path.cwd()))
    lines = list(map(json.loads, text.splitlines()))
    for line in lines[1:-1]:
        for source in line["sources"].values():
            source["file"]["mtime"] = time_of(source["file"])
        edit(line)
    Path("old.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return "old.jsonl"


@pytest.mark.parametrize("name", RECORD["PACKS"])
def test_a_pack_verifies_and_holds_its_values(name):
    assert verify(STORED / "packs" / name).ok
    assert_holds(STORED / "packs" / name, name)


def test_a_pack_keeps_its_classes_sequences_and_static_arrays():
    clips, series = open_pack(STORED / "packs/windows"), open_pack(STORED / "packs/frames", "val")
    assert clips.classes == {"cats": 0, "dogs": 1} and clips.sequence(1)["id"] == "inputs/clips/dogs/b.mkv"
    assert series.static.grid.tolist() == [[0, 1, 2], [3, 4, 5]]
    assert open_pack(STORED / "packs/frames", "val", windows="random")[0]["start"] in range(9, 16)
    assert "frames store" in sh(f"collate-tool inspect {STORED}/packs/frames").stdout


@pytest.mark.parametrize("name", RECORD["LISTINGS"])
def test_a_listing_packs_to_its_values(name):
    sh(f"collate-tool pack {filled_in(name)} {RECORD['LISTINGS'][name][1]}")
    # A resize rounds differently on a processor without fused multiply-add.
    assert_holds("packed", f"listing-{name}", tolerance=1e-6)


@pytest.mark.parametrize("name", ["clips", "series"])
def test_statistics_give_the_values_that_their_listing_gave(name):
    shutil.copytree(STORED / "inputs", "inputs")
    command, flags = RECORD["LISTINGS"][name]
    inputs = command.removeprefix("normalize").partition("--stats-out")[0]
    sh(f"collate-tool pack {inputs} --stats {STORED}/{name}.stats.json {flags}")
    assert_holds("packed", f"listing-{name}", tolerance=1e-6)


@pytest.mark.parametrize(("field", "change"), [("steps", "another length"), ("shape", "another shape")])
def test_a_listing_whose_files_now_read_differently_asks_for_a_new_scan(field, change):
    def as_if_misread(line):
        source = line["sources"]["x"]
        if field == "shape":
            source["shape"][-1] += 2
        else:
            source["steps"] = line["steps"] = source["steps"] - 1

    errors = sh(f"collate-tool pack {filled_in('clips', as_if_misread)} --window 2", code=1).stderr
    assert f"finds {change} in inputs/clips/cats/a.mp4" in errors and "scan again" in errors
    assert not Path("packed").exists()
