"""HDR to SDR as a table: ITU-R BT.2100 signals to light, the EETF of Report BT.2390, then BT.709 under BT.1886."""

from functools import lru_cache
from typing import Literal

import numpy as np

_POINTS = 65
# Peaks in cd/m2. HDR is taken as graded for the reference HLG display, and SDR white is BT.2408's HDR reference white.
_HDR_PEAK, _SDR_PEAK = 1000.0, 203.0
_HLG_GAMMA, _SDR_GAMMA = 1.2, 2.4
_M1, _M2, _C1, _C2, _C3 = 2610 / 16384, 2523 / 32, 3424 / 4096, 2413 / 128, 2392 / 128
_A, _B, _C = 0.17883277, 0.28466892, 0.55991073
# The x, y of red, green and blue, by ITU-T H.273 code. HDR with any other tag is taken as BT.2020.
_BT709, _BT2020, _DISPLAY_P3 = 1, 9, 12
_PRIMARIES = {
    _BT709: ((0.64, 0.33), (0.30, 0.60), (0.15, 0.06)),
    _BT2020: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046)),
    _DISPLAY_P3: ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060)),
}
_D65 = (0.3127, 0.3290)


def pq_light(signal: np.ndarray) -> np.ndarray:
    """In cd/m2."""
    root = signal ** (1 / _M2)
    return 10000 * (np.maximum(root - _C1, 0) / (_C2 - _C3 * root)) ** (1 / _M1)


def pq_signal(light: np.ndarray) -> np.ndarray:
    power = (light / 10000) ** _M1
    return ((_C1 + _C2 * power) / (1 + _C3 * power)) ** _M2


def hlg_light(signal: np.ndarray) -> np.ndarray:
    """Scene light, in 0..1."""
    return np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - _C) / _A) + _B) / 12)


def hlg_signal(light: np.ndarray) -> np.ndarray:
    return np.where(light <= 1 / 12, np.sqrt(3 * light), _A * np.log(np.maximum(12 * light, 1) - _B) + _C)


def _to_xyz(primaries: int) -> np.ndarray:
    x, y = np.array([*_PRIMARIES.get(primaries, _PRIMARIES[_BT2020]), _D65]).T
    xyz = np.array([x, y, 1 - x - y]) / y
    return (xyz[:, :3] * np.linalg.solve(xyz[:, :3], xyz[:, 3])).astype(np.float32)


def _roll_off(light: np.ndarray) -> np.ndarray:
    """The EETF: light is kept up to a knee, and from there a Hermite spline in PQ takes one peak to the other."""
    hdr, sdr = pq_signal(np.array([_HDR_PEAK, _SDR_PEAK])).tolist()
    knee = 1.5 * sdr - 0.5 * hdr
    t = ((pq_signal(light) - knee) / (hdr - knee)).clip(0, 1)
    # With the knee placed so, the spline's four terms come to this cubic.
    return np.minimum(light, pq_light(sdr - (sdr - knee) * (1 - t) ** 3))


@lru_cache(maxsize=8)
def tone_table(transfer: Literal["pq", "hlg"], primaries: int) -> np.ndarray:
    """SDR BT.709 R'G'B' in 0..1, of shape (n, n, n, 3), indexed [r][g][b] by HDR R'G'B' from 0 to 1 in even steps."""
    levels = (pq_light if transfer == "pq" else hlg_light)(np.linspace(0, 1, _POINTS)).astype(np.float32)
    light = np.stack(np.meshgrid(levels, levels, levels, indexing="ij"))
    to_xyz = _to_xyz(primaries)
    if transfer == "hlg":
        light *= _HDR_PEAK * np.einsum("c,crgb->rgb", to_xyz[1], light) ** (_HLG_GAMMA - 1)
    light = np.einsum("dc,crgb->drgb", np.linalg.solve(_to_xyz(_BT709), to_xyz), light).clip(0)
    # One gain for all three channels, set by the brightest, keeps the hue and lets no channel clip.
    brightest = np.maximum(light.max(0), 1e-9)
    light *= _roll_off(brightest) / brightest / _SDR_PEAK
    table = np.ascontiguousarray(np.moveaxis(light.clip(0, 1) ** (1 / _SDR_GAMMA), 0, -1))
    table.flags.writeable = False
    return table
