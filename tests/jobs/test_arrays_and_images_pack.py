"""Array and image files from end to end, with no flags but those that the errors suggest."""

import re
import shlex
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

from collate_core import pack
from collate_core.spec.errors import CollateError, DataError
from command import load, sh

_FLAG = re.compile(r"--(key|axes|missing) ('[^']+'|\w+)")


def pack_as_advised(path):
    """The options that it took."""
    options = {}
    for _ in range(4):
        try:
            pack(str(path), window=1, jobs=1, **options)
        except CollateError as refusal:
            if advice := _FLAG.search(refusal.hint):
                options[advice[1]] = shlex.split(advice[2])[0]
            else:
                path = shlex.split(refusal.hint.partition("such as ")[2])[0]
        else:
            return options
    raise AssertionError(f"{path} does not pack with {options}")


@pytest.mark.parametrize(
    ("name", "flags", "shape"),
    [
        ("arrays/era5_daily_cancities_1990-1993.nc", {"key"}, (1461, 1, 5)),
        ("arrays/humanml3d_012314_vecs.npy", {"axes"}, (170, 1, 263)),
        ("arrays/humanml3d_Mean.npy", set(), (263, 1)),
        ("arrays/humanml3d_Std.npy", set(), (263, 1)),
        ("arrays/mmpose_h36m_body3d.npz", {"key"}, (4, 1, 2)),
        ("arrays/torchcodec_ref", {"axes"}, (1, 1, 3, 270, 480)),
        ("arrays/transdim_NGSIM_80missing.npy", {"axes", "missing"}, (200, 1, 500)),
        ("arrays/xarray_basin_mask.nc", {"axes", "missing"}, (33, 1, 180, 360)),
        ("arrays/xarray_tiny.nc", set(), (5, 1)),
        ("frames/mmaction_rawframes", set(), (10, 1, 3, 240, 320)),
        ("frames/sam2_bedroom", set(), (8, 1, 3, 540, 960)),
        ("frames/skimage_chessboard_GRAY_U16B.tif", set(), (1, 1, 1, 200, 200)),
        ("frames/skimage_multipage.tif", set(), (2, 1, 1, 15, 10)),
        ("frames/skimage_multipage_rgb.tif", set(), (2, 1, 3, 10, 10)),
    ],
)
def test_real_files_pack_with_the_flags_that_their_errors_suggest(corpus, name, flags, shape):
    assert set(pack_as_advised(corpus / name)) == flags
    assert load()["x"].shape == shape


def test_the_real_pickled_array_is_refused(corpus):
    with pytest.raises(DataError, match="never unpickled"):
        pack(str(corpus / "arrays/numpy_py3-objarr.npy"), window=1, jobs=1)


@pytest.mark.parametrize("numbers", [range(1, 13), range(9998, 10002)])
def test_frames_are_packed_in_numeric_order(numbers, tmp_path):
    (tmp_path / "clip").mkdir()
    for level, number in enumerate(numbers):
        Image.new("L", (2, 2), level).save(f"clip/frame{number}.png")
    pack("clip", window=1, jobs=1)
    assert load()["x"][:, 0, 0, 0, 0].tolist() == list(range(len(numbers)))


def test_16_bit_grey_keeps_its_levels_in_unit_range():
    Image.fromarray(np.array([[0, 256, 40000, 65535]], np.uint16)).save("a.png")
    pack("a.png", window=1, normalize="unit", jobs=1)
    assert np.allclose(load()["x"].ravel(), [0, 0.003906, 0.610361, 1], atol=1e-6)


def test_numbered_stacks_pack_as_their_error_suggests(tmp_path):
    (tmp_path / "stacks").mkdir()
    for number in (1, 2):
        first, *rest = (Image.new("L", (2, 2), 10 * number + page) for page in range(3))
        first.save(f"stacks/cell{number}.tif", save_all=True, append_images=rest)
    with pytest.raises(DataError, match=re.escape("--stream 'x=stacks/{id}.tif'")):
        pack("stacks", window=3, jobs=1)
    pack(stream="x=stacks/{id}.tif", window=3, jobs=1)
    assert load()["x"][:, :, 0, 0, 0].tolist() == [[10, 11, 12], [20, 21, 22]]


def test_images_read_as_arrays_pass_through_a_pipe_with_every_band():
    Image.new("RGBA", (2, 2), (10, 20, 30, 0)).save("bands.png")
    sh("collate-tool scan bands.png --kind array | collate-tool pack --window 1")
    assert load()["x"][0, 0, :, 0, 0].tolist() == [10, 20, 30, 0]


def test_ranges_of_a_stack_may_overlap():
    first, *rest = (Image.new("L", (2, 2), page) for page in range(80))
    for name in ("stack.tif", "stack.png", "stack.webp"):
        first.save(name, save_all=True, append_images=rest, lossless=True)
        Path("list.csv").write_text(f"path,begin,end\n{name},30,70\n{name},0,40\n{name},10,50\n")
        pack(list="list.csv", kind="array", window=40, jobs=1, overwrite=True)
        assert load()["x"][:, :, 0, 0, 0].tolist() == [list(range(at, at + 40)) for at in (30, 0, 10)]


def test_forked_workers_read_one_compressed_hdf5_file():
    values = np.random.default_rng(0).normal(size=(40, 8, 3))
    with h5py.File("a.h5", "w") as file:
        for number, episode in enumerate(values):
            file.create_dataset(f"data/demo_{number}/actions", data=episode, compression="gzip")
    sh("collate-tool pack --stream 'x=a.h5::data/{id}/actions' --window 8 --jobs 2")
    assert np.array_equal(load()["x"], values)
