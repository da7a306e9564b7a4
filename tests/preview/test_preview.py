"""What a preview reads is held to NumPy; what it draws, to the pixels and words of the page."""

import os
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from matplotlib.colors import to_rgb
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from collate_core import CollateError, UsageError, normalize, open_pack, pack
from collate_core.preview import draw_preview, sheet
from collate_core.preview.scales import Scale
from collate_core.preview.tracks import read_track
from command import contents, sh
from packs import counting, packed, pictures, save
from robot_files import STATE, TOP, WRIST, write_dataset

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


@pytest.fixture
def words(monkeypatch):
    """Every line of text that gets drawn."""
    drawn, one_line = [], sheet._one_line
    monkeypatch.setattr(sheet, "_one_line", lambda *text: drawn.append(one_line(*text)) or drawn[-1])
    return drawn


def track(name="x", sample=0):
    data = open_pack("packed")
    return read_track(data, data.shape_of(sample), data[sample], name)


def page(samples=1, **flags):
    draw_preview("packed", "preview.png", samples=samples, **flags)
    with Image.open("preview.png") as image:
        return np.array(image.convert("RGB"), int)


def area(pixels, colour):
    """How many pixels have this colour, given as for Matplotlib."""
    return int((np.abs(pixels - 255 * np.array(to_rgb(colour))).max(-1) <= 2).sum())


@pytest.mark.parametrize(
    "flags",
    [
        {},
        {"dtype": "float16"},
        {"normalize": "zscore", "layout": "CTHW", "dtype": "bfloat16"},
        {"normalize": "minmax", "layout": "WHCT", "per": "CH"},
        {"normalize": "imagenet", "dtype": "source"},
        {"normalize": "zscore", "store": "frames", "layout": "THWC"},
    ],
)
def test_pictures_get_their_own_colours_back_from_any_store_layout_and_dtype(flags):
    packed(pictures([4]), axes="THWC", window=4, **flags)
    assert track().kind == "picture"
    assert_allclose(track().values * 255, np.load("clips/c0/v0.npy").transpose(0, 3, 1, 2), atol=0.5)


def test_pictures_that_came_normalized_are_still_pictures():
    pack(normalize(pictures([4]), "normalized", axes="THWC", jobs=1), window=4, jobs=1)
    assert track().kind == "picture"
    assert_allclose(track().values * 255, np.load("clips/c0/v0.npy").transpose(0, 3, 1, 2), atol=1e-3)


def test_a_contact_sheet_shows_upright_frames_in_order_with_id_label_and_steps(words):
    clip = np.zeros((7, 8, 8, 3), np.uint8)
    clip[:, :4] = [[[[40 * step, 200, 30]]] for step in range(7)]
    clip[:, 4:] = (10, 20, 250)
    save("clips", {"cats/a": clip})
    packed("clips", axes="THWC", label_from="parent", normalize="zscore", window=3, dilation=3)
    pixels = page()
    tops = [np.argwhere((pixels == (red, 200, 30)).all(-1)).mean(0) for red in (0, 120, 240)]
    assert tops[0][1] < tops[1][1] < tops[2][1]
    assert tops[0][0] < np.argwhere((pixels == (10, 20, 250)).all(-1))[:, 0].min()
    assert {"clips/cats/a.npy", "label 0 (cats)", "0", "3", "6"} <= set(words)


@pytest.mark.parametrize(("pad", "caption"), [(0, "padding"), ("loop", "pad loop"), ("edge", "pad edge")])
def test_a_long_window_is_thinned_to_its_real_steps_and_a_tile_of_padding(words, pad, caption):
    packed(pictures([13]), axes="THWC", window=100, short="pad", pad=pad)
    assert track().steps.tolist() == [0, 2, 4, 6, 8, 10, 12, 99]
    page()
    assert words.count(caption) == 1
    assert "8 of 100 steps  ·  sample 0" in words


@pytest.mark.parametrize(("length", "steps"), [(40, [5, 15, 25, 35]), (2, [0, 1, 2, 3])])
def test_segments_show_the_steps_that_they_hold(length, steps):
    packed(counting([length]), window=4, sample="segments", short="pad")
    assert track().steps.tolist() == steps
    assert_array_equal(track().values[:, 0], [step if step < length else np.nan for step in steps])


def test_a_mask_of_small_class_numbers_is_coloured_beside_its_pictures(words):
    classes = np.zeros((2, 8, 8, 1), np.uint8)
    classes[:, 4:] = 3
    save(".", {"rgb/a": np.full((2, 8, 8, 3), (255, 0, 255), np.uint8), "classes/a": classes})
    packed(None, stream={"rgb": "rgb/{id}.npy", "classes": "classes/{id}.npy"}, axes="THWC", window=2)
    pixels, colours = page(), matplotlib.colormaps["viridis"]
    assert min(area(pixels, colour) for colour in ("magenta", colours(0.0), colours(1.0))) > 10_000
    assert {"rgb", "classes", "3"} <= set(words)


@pytest.mark.parametrize("store", ["windows", "frames"])
def test_a_series_is_in_its_own_units_with_gaps_for_missing_values_and_padding(store):
    values = 1e9 + np.array([0, 1, np.nan, 3, 4, 5])
    save("series", {"a": values[:, None]})
    flags = {"normalize": "zscore", "missing": "mask", "short": "pad", "pad": -100, "store": store}
    packed("series", window=4, horizon=3, **flags)
    x, y = track("x"), track("y")
    assert_allclose(np.concatenate([x.values, y.values])[:, 0], [*values, np.nan], rtol=0, atol=1e-5)
    assert (x.target, y.target) == (False, True)
    assert (y.steps.tolist(), y.real.tolist()) == ([4, 5, 6], [True, True, False])


def test_targets_and_padding_are_marked_where_they_are():
    packed(counting([30]), window=20, horizon=20, short="pad")
    parts = np.array_split(page()[150:200, sheet.LEFT + 4 : sheet.RIGHT - 4], [510, 520, 765, 775], 1)[::2]
    assert [area(part, sheet.INPUT) > 0 for part in parts] == [True, False, False]
    assert [area(part, sheet.TARGET) > 0 for part in parts] == [False, True, False]
    grey = [(np.ptp(part, axis=-1) < 24) & (part[..., 2] < 220) for part in parts]
    assert [hatching.mean() > 0.05 for hatching in grey] == [False, False, True]


def test_a_value_between_two_gaps_is_a_dot():
    values = np.full((100, 1), np.nan)
    values[50] = 1
    packed(save("series", {"a": values}), window=100, missing="mask")
    assert area(page()[140:], sheet.INPUT) > 0


def test_a_wide_table_shows_some_columns_by_name_with_the_last_among_them(words):
    np.savetxt(
        "a.csv", np.arange(280).reshape(10, 28), "%d", ",", header=",".join(f"c{n}" for n in range(28)), comments=""
    )
    packed("a.csv", window=10)
    page()
    assert {"c0", "c3", "c27", "27 to 279", "10 of 28 channels  ·  sample 0"} <= set(words)


@pytest.mark.parametrize(
    ("axes", "shape", "kind", "drawn"),
    [
        ("T", (4,), "lines", lambda a: a[:, None]),
        ("CT", (64, 4), "heat", lambda a: a.T),
        ("TJC", (4, 17, 3), "heat", lambda a: a.transpose(0, 2, 1).reshape(4, 51)),
        ("THW", (4, 5, 6), "grid", lambda a: a[:, None]),
        ("THWC", (4, 5, 6, 5), "grid", lambda a: a.transpose(0, 3, 1, 2)[:, [0, 2, 4]]),
        ("TCDHW", (4, 2, 3, 5, 6), "grid", lambda a: a[:, :, 1]),
        ("THW", (4, 2, 900), "grid", lambda a: a[:, None, ::3, ::3]),
    ],
)
def test_an_array_is_drawn_as_its_axes_suggest(axes, shape, kind, drawn):
    values = np.random.default_rng(0).normal(50, 3, shape)
    packed(save("arrays", {"a": values}), axes=axes, window=4, normalize="zscore")
    assert track().kind == kind
    assert_allclose(track().values, drawn(values), rtol=1e-6)
    coloured = np.ptp(page(), axis=-1) > 40
    assert (coloured.sum() > 10_000) == (kind != "lines")


@pytest.mark.parametrize(
    ("value", "shown"),
    [(np.True_, "1"), (np.uint64(7), "7"), (np.uint16(60000), "60,000"), (-1e308, "-1e+308"), (np.nan, "missing")],
)
def test_one_step_of_any_dtype_is_drawn(words, value, shown):
    packed(save("arrays", {"a": np.full((1, 1), value)}), window=1, missing="mask")
    page()
    assert shown in words


def test_the_ends_of_a_scale_can_be_told_apart():
    assert Scale(1e6 + 1, 1e6 + 3).ends() == ("1,000,001", "1,000,003")
    assert Scale(-3e-8, 12.3456).ends() == ("0", "12.3")
    assert Scale(-1e308, 1e308).shares(np.array([-1e308, 0, 1e308])).tolist() == [0, 0.5, 1]


def test_samples_are_spread_over_the_first_split_or_the_one_named(words):
    packed(counting([24]), split_time="train=20,val=4", window=2)
    assert draw_preview("packed", "preview.png", None, "3") == 3
    assert draw_preview("packed/manifest.json", "preview.png", "val", 6) == 2
    assert [line for line in words if line.startswith("sample ")] == [f"sample {n}" for n in (0, 4, 9, 0, 1)]


def test_names_are_drawn_as_typed_whatever_the_settings_of_matplotlib(words):
    packed(save("series", {"$\\frac{a$ _x^\tb": np.zeros((4, 1))}), window=4)
    plain = page()
    with matplotlib.rc_context({"text.usetex": True, "savefig.dpi": 300, "figure.facecolor": "red"}):
        assert_array_equal(page(), plain)
        assert matplotlib.rcParams["text.usetex"]
    assert "series/$\\frac{a$ _x^\\tb.npy" in words


def test_the_command_says_one_line_even_with_no_glyphs_and_no_folder_for_matplotlib():
    packed(save("series", {"猫 हिन्दी 🦩": np.zeros((4, 1))}), window=4)
    Path("file").touch()
    done = sh('TMPDIR="$PWD" MPLCONFIGDIR=file/folder collate-tool preview -o pictures/look.png')
    assert (done.stdout, done.stderr) == ("", "Drew 1 sample to pictures/look.png\n")
    assert os.listdir("pictures") == ["look.png"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"out": "packed/manifest.json"}, "would replace a file of the pack"),
        ({"out": "link.png"}, "would replace a file of the pack"),
        ({"out": "series/s0.npy"}, "does not end in .png"),
        ({"out": "packed"}, "is a folder"),
        ({"split": "val"}, "no split 'val'\nhint: its splits are: all"),
        ({"samples": "0"}, "--samples 0 is not valid"),
        ({"samples": 65}, "from 1 to 64"),
    ],
)
def test_a_wrong_argument_is_refused_and_nothing_is_written(arguments, message):
    packed(counting([4]), window=4)
    Path("link.png").symlink_to("packed/all-00000.safetensors")
    before = contents(".")
    with pytest.raises(UsageError, match=message):
        draw_preview("packed", **arguments)
    assert contents(".") == before


def test_a_failure_leaves_the_earlier_preview_whole(monkeypatch):
    packed(counting([40]), window=4)
    before = page()
    monkeypatch.setattr(sheet, "_TALLEST", 500)
    with pytest.raises(UsageError, match="pixels tall"):
        page(10)
    os.truncate("packed/all-00000.safetensors", 100)
    with pytest.raises(CollateError, match=r"all-00000\.safetensors"):
        page()
    with Image.open("preview.png") as image:
        assert_array_equal(image.convert("RGB"), before)


def test_a_robots_cameras_stand_side_by_side_above_its_state_and_actions_with_the_task(words):
    write_dataset()
    takes = {"state": f"{STATE}@-1..0", "action": "action@0..3", "top": f"{TOP}@-1..0", "wrist": f"{WRIST}@-1..0"}
    pack("so101", take=takes, stride=1, short="skip", jobs=1)
    pixels = page()
    order = ["so101#0", "pick it up", "top", "wrist", "state", "pan", "action"]
    assert sorted(order, key=words.index) == order
    # Top shows frames 0 and 1, and wrist 1 and 2.
    levels = [np.argwhere((np.abs(pixels - level) <= 1).all(-1)).mean(0) for level in (20, 28)]
    assert abs(levels[0][0] - levels[1][0]) < 2 and levels[1][1] - levels[0][1] > 400
