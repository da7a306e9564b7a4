import colorsys

import numpy as np
import pytest

from clips import flat_frame, write_clip
from collate_core.spec import tonemap
from collate_core.spec.pictures import Resize
from collate_core.spec.tonemap import tone_table
from watching import probed, rendered

PQ, HLG, BT2020 = 16, 18, 9


def pq_grey(level):
    """The curve of Report BT.2390 as it is printed, with 203 cd/m2 as SDR white."""
    top = tonemap.pq_signal(203)
    knee = 1.5 * top - 0.5
    if level >= knee:
        t = (level - knee) / (1 - knee)
        level = (2 * t**3 - 3 * t**2 + 1) * knee + (t**3 - 2 * t**2 + t) * (1 - knee) + (-2 * t**3 + 3 * t**2) * top
    return (tonemap.pq_light(level) / 203) ** (1 / 2.4)


def hlg_grey(level):
    """Method A of Report BT.2446, for a colour without chroma."""
    y = np.log(1 + 12.26 * tonemap.hlg_light(level) ** 0.5) / np.log(13.26)
    y = 1.077 * y if y <= 0.7399 else -1.151 * y**2 + 2.7811 * y - 0.6302 if y < 0.9909 else 0.5 * y + 0.5
    return (5.697**y - 1) / 4.697


def test_transfer_functions_give_the_published_levels():
    assert tonemap.pq_signal(np.array([100, 203, 1000, 10000])) == pytest.approx([0.508, 0.581, 0.752, 1], abs=1e-3)
    assert tonemap.hlg_light(np.array([0.5, 0.75, 1])) == pytest.approx([1 / 12, 0.265, 1], abs=1e-3)
    signal = np.linspace(0.01, 1, 50)
    assert tonemap.pq_signal(tonemap.pq_light(signal)) == pytest.approx(signal)
    assert tonemap.hlg_signal(tonemap.hlg_light(signal)) == pytest.approx(signal)


@pytest.mark.parametrize(("transfer", "curve"), [("pq", pq_grey), ("hlg", hlg_grey)])
def test_greys_stay_neutral_and_follow_the_published_curve(transfer, curve):
    greys = np.einsum("iiic->ic", tone_table(transfer, BT2020))
    expected = np.array([curve(level) for level in np.linspace(0, 1, len(greys))])
    assert abs(greys - expected[:, None]).max() < 1e-3


def test_the_greys_of_a_real_chart_stay_distinct_and_neutral(corpus):
    source = probed(corpus / "video/phone_android_hlg10.mp4")
    patches, stored = (
        rendered(source, [2], resize=Resize("short", 180, 180), tonemap=mapped)[0, 143, [50, 90, 130, 170, 212, 255]]
        for mapped in (True, False)
    )
    assert (np.diff(patches.mean(1)) < -10).all()
    # The scene's light is a little warm, and BT.709's narrower primaries need larger differences to show that.
    assert (np.ptp(patches, axis=1) <= 2.5 * np.ptp(stored, axis=1) + 1).all()


def test_a_real_gold_mirror_stays_gold(corpus):
    (picture,) = rendered(probed(corpus / "video/torchcodec_nasa_13013_hdr.mp4"), [200])
    hue, saturation, _ = colorsys.rgb_to_hsv(*picture[10:170, 190:250].mean((0, 1)) / 255)
    assert 35 < 360 * hue < 60
    assert saturation > 0.15


def test_wide_primaries_are_converted():
    # The matrix of Report BT.2407, for a colour dim enough to pass the curve unchanged.
    to_bt709 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]])
    table = tone_table("pq", BT2020)
    light = tonemap.pq_light(np.array([22, 20, 17]) / (len(table) - 1))
    assert 203 * table[22, 20, 17] ** 2.4 == pytest.approx(to_bt709 @ light, rel=2e-3)


@pytest.mark.parametrize(("transfer", "curve"), [(PQ, pq_grey), (HLG, hlg_grey)])
def test_hdr_video_is_tone_mapped_unless_it_is_kept(transfer, curve):
    frame = flat_frame((64 + 657, 512, 512), pix_fmt="yuv420p10le")
    tags = {"colorspace": BT2020, "color_primaries": BT2020, "color_trc": transfer}
    source = probed(write_clip("a.mkv", [frame], codec="ffv1", pix_fmt="yuv420p10le", tags=tags))
    assert source.look.hdr
    assert rendered(source) == pytest.approx(255 * curve(0.75), abs=1)
    assert rendered(source, tonemap=False) == pytest.approx(255 * 0.75, abs=1)
