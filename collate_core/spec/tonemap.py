"""HDR to SDR BT.709, as a table. HLG takes method A of Report ITU-R BT.2446, and PQ the EETF of Report BT.2390.

Method A keeps hues best, but is defined only up to HLG's 1000 cd/m2; PQ goes ten times as high.
"""

import math
from functools import lru_cache
from typing import Literal

import numpy as np

_POINTS = 65
_REFERENCE_WHITE = 203.0  # cd/m2, from Report BT.2408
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


def _from_hlg(levels: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """SDR light in 0..1 for each colour of the grid. `shares` are those of red, green and blue in luminance."""
    scene = _grid(hlg_light(levels))
    signal = (scene * np.tensordot(shares, scene, 1) ** (_HLG_GAMMA - 1)) ** (1 / _SDR_GAMMA)
    luma = np.maximum(np.tensordot(shares, signal, 1), 1e-6)
    hdr, sdr = (1 + 32 * (peak / 10000) ** (1 / _SDR_GAMMA) for peak in (1000, 100))
    even = np.log1p((hdr - 1) * luma) / math.log(hdr)
    knee = (-1.151 * even + 2.7811) * even - 0.6302
    even = np.select([even <= 0.7399, even < 0.9909], [1.077 * even, knee], 0.5 * even + 0.5)
    mapped = (sdr**even - 1) / (sdr - 1)
    differences = (signal - luma) * (mapped / (1.1 * luma))
    red = differences[0] / (2 * (1 - shares[0]))
    return (mapped - np.maximum(0.1 * red, 0) + differences).clip(0, 1) ** _SDR_GAMMA


def _from_pq(levels: np.ndarray) -> np.ndarray:
    """Each channel is kept up to a knee, and from there a Hermite spline brings the top of PQ down to SDR white."""
    white = float(pq_signal(np.array(_REFERENCE_WHITE)))
    knee = 1.5 * white - 0.5
    # With the knee placed so, the spline's four terms come to this cubic.
    spline = white - (white - knee) * ((1 - levels) / (1 - knee)) ** 3
    return _grid(pq_light(np.where(levels < knee, levels, spline)) / _REFERENCE_WHITE)


def _grid(levels: np.ndarray) -> np.ndarray:
    return np.stack(np.meshgrid(*[levels.astype(np.float32)] * 3, indexing="ij"))


@lru_cache(maxsize=8)
def tone_table(transfer: Literal["pq", "hlg"], primaries: int) -> np.ndarray:
    """SDR BT.709 R'G'B' in 0..1, of shape (n, n, n, 3), indexed [r][g][b] by HDR R'G'B' from 0 to 1 in even steps."""
    levels, to_xyz = np.linspace(0, 1, _POINTS), _to_xyz(primaries)
    light = _from_pq(levels) if transfer == "pq" else _from_hlg(levels, to_xyz[1])
    light = np.tensordot(light, np.linalg.solve(_to_xyz(_BT709), to_xyz), (0, 1))
    table = light.clip(0, 1) ** (1 / _SDR_GAMMA)
    table.flags.writeable = False
    return table
