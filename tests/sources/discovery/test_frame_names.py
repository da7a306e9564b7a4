"""Which numbered images make a sequence, and in what order."""

import os
import random

import pytest

from collate_core.spec.errors import CollateError
from finding import find, frames, suggested, touch


@pytest.mark.parametrize(
    "names",
    [
        [f"frame{n}.png" for n in range(1, 13)],
        ["f9999.png", "f10000.png"],
        ["v2_9_cam1.JPG", "v2_10_cam1.jpg"],
        ["9.jp2.png", "10.jp2.png"],
    ],
)
@pytest.mark.parametrize("how", ["folder", "glob", "files"])
def test_numbered_images_are_one_sequence_in_numeric_order(names, how):
    paths = [f"clip/{name}" for name in names]
    touch(*paths)
    [found] = find(*{"folder": ["clip"], "glob": ["clip/*"], "files": paths[::-1]}[how]).candidates
    assert (found.id, found.files["x"].names) == ("clip", tuple(names))


def order(numbers, pattern, **flags):
    """The numbers as their frames are ordered, or why they are not."""
    frames("clip", numbers, pattern)
    found, by_name = find("clip", **flags), {pattern.format(number): number for number in numbers}
    return (
        found.skipped[0].reason if found.skipped else [by_name[name] for name in found.candidates[0].files["x"].names]
    )


@pytest.mark.parametrize(
    "pattern, numbers",
    [
        ("t_{}.png", "0.05 0.1 0.15 0.2 0.25 0.3"),
        ("t_{}.png", "0.0 0.25 0.5 0.75 1.0 1.25"),
        ("t_{}.png", "0 0,5 1 1,5"),
        ("t{}s_cam2.png", "9.50 9.75 10.00 10.25"),
        ("{}.png", "0.2 0.30000000000000004 0.4"),
        ("{}.png", "0.933 0.967 1.000 1.033"),
        ("t_{}.png", "-1.0 -0.5 -0.0 0.5"),
        ("t{}.png", "-2 -1 0 1"),
        ("t_{}.png", "0.0 5e-05 0.0001 0.00015"),
        ("t{}.png", "9.0e-01 1.0e+00 1.1e+00"),
        ("v1.{}.png", "8 9 10 11"),
        ("shot010.{}.png", "0999 1000 1001"),
        ("frame-{}.png", "1 2 3"),
        ("-{}.png", "001 002"),
        ("s01e{}.png", "09 10"),
        ("9f3e-{}.png", "8 9 10"),
        ("frame{}.0.png", "8 9 10"),
        ("scene_1e-{}.png", "001 002 003"),
        ("cam_20240101120000.{}.png", "8 9 10 11"),
        ("day-{}.png", "2024-01-09 2024-01-10"),
    ],
)
def test_decimals_signs_and_exponents_are_told_from_counters(pattern, numbers):
    assert order(numbers.split(), pattern) == numbers.split()


@pytest.mark.parametrize(
    "numbers", ["1305031102.175304 1305031102.21121 1305031103.011267", "0.05 0.1 0.25", "0.1 0.2 0.5 1.0 2.0"]
)
def test_uneven_decimals_are_a_gap_and_keep_their_order_when_it_is_allowed(numbers):
    assert "has a gap" in order(numbers.split(), "{}.png")
    assert order(numbers.split(), "{}.png", allow_gaps=True) == numbers.split()


@pytest.mark.parametrize("pattern", ["cam1.{}.png", "cam_20240101120000.{}.png"])
@pytest.mark.parametrize("numbers", ["1 6 11 16 21", "1001 1003 1005"])
def test_a_counter_after_a_dot_has_its_gaps_and_its_order(pattern, numbers):
    assert "has a gap" in order(numbers.split(), pattern)
    assert order(numbers.split(), pattern, allow_gaps=True) == numbers.split()


def test_two_cameras_with_full_counters_are_not_one_run_of_decimals():
    for camera in (1, 2):
        frames("clip", range(10), f"cam{camera}.{{}}.png")
    with pytest.raises(CollateError, match="several name patterns"):
        find("clip", allow_gaps=True)


@pytest.mark.parametrize("seed", range(20))
def test_times_as_python_prints_them_are_never_out_of_order(seed):
    rng = random.Random(seed)
    scale = 10 ** rng.randint(1, 6)
    times = sorted(tick / scale for tick in rng.sample(range(-30, 300), rng.randint(2, 30)))
    found = order(times, "t_{}.png", allow_gaps=True)
    assert found == times or "is unclear" in found


@pytest.mark.parametrize("numbers", ["1.9 1.11 1.12", "1.3 1.12 1.21", "0.05 0.1 0.20", "-3 -2 -1"])
def test_numbers_that_can_be_read_in_two_orders_are_refused(numbers):
    assert "is unclear" in order(numbers.split(), "t_{}.png", allow_gaps=True)
    assert "rename" in find("clip").hints["clip"]


def test_a_gap_in_frames_names_the_flag_that_allows_it():
    frames("clip", [1, 2, 4])
    [gap] = find("clip").skipped
    assert gap.id == "clip" and "frame 3" in gap.reason and "--allow-gaps" in find("clip").hints["clip"]
    assert find("clip", allow_gaps=True).candidates[0].files["x"].names == ("1.png", "2.png", "4.png")


@pytest.mark.parametrize(
    "most, other",
    [
        ("img_{}.JPG", "x_{}.JPG"),
        ("c1_{}.png", "c2_{}.png"),
        ("c1.{:04}.png", "c2.{:04}.png"),
        ("{}.png", "depth_{}.png"),
        ("{}.png", "{}_m.png"),
    ],
)
def test_several_name_patterns_suggest_a_glob_that_works(most, other):
    frames("my [clip]", range(3), most)
    frames("my [clip]", range(2), other)
    with pytest.raises(CollateError, match="several name patterns") as error:
        find("my [clip]", allow_gaps=True)
    assert find(suggested(error)).candidates[0].files["x"].names == tuple(map(most.format, range(3)))


def test_a_lone_image_is_named_by_its_file():
    touch("d/stack.tif")
    [found] = find("d").candidates
    assert (found.id, found.files["x"].path, found.files["x"].names) == (
        "d/stack.tif",
        os.path.abspath("d"),
        ("stack.tif",),
    )
