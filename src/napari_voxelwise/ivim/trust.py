"""Maps of how far each voxel's estimate can be trusted. Larger is worse in all of them."""

from dataclasses import dataclass

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.maps import FLAG_WORDS, Flag, Maps


@dataclass(frozen=True)
class Measure:
    """`limit` is the threshold offered first, in `unit`."""

    label: str
    meaning: str
    unit: str
    limit: float


MEASURES = {
    "rmse": Measure("RMSE", "How far the signal lies from the fitted curve.", "% of S0", 5),
    "interval": Measure("Interval width", "How wide the 95 % interval is.", "% of value", 100),
    "flags": Measure("Flags", "Voxels that the fit itself marked as doubtful.", "", 0),
}


def has_interval(maps: Maps, parameter: str) -> bool:
    return f"{parameter}_low" in maps


def measure(maps: Maps, name: str, parameter: str) -> Array:
    """An (x, y, z) map of one of `MEASURES`. The interval is that of `parameter`."""
    if name == "flags":
        return maps["flags"]
    if name == "rmse":
        size, whole = maps["rmse"], maps["S0"]
    else:
        size, whole = maps[f"{parameter}_high"] - maps[f"{parameter}_low"], maps[parameter]
    return 100 * size / np.maximum(whole, np.float32(1e-20))


def unreliable(maps: Maps, limits: dict[str, float], parameter: str) -> Array:
    """The voxels with an estimate in which any of the named measures exceeds its limit."""
    worse = np.zeros_like(maps[parameter], bool)
    for name, limit in limits.items():
        worse |= measure(maps, name, parameter) > limit
    return worse & np.isfinite(maps[parameter])


def flag_shares(flags: Array) -> dict[Flag, float]:
    """The fraction of the fitted voxels that has each flag."""
    bits = flags[np.isfinite(flags)].astype(np.uint8)
    return {flag: np.count_nonzero(bits & flag.value) / max(bits.size, 1) for flag in Flag}


def flag_words(flags: Array) -> list[str]:
    """What the flags of some voxels say; for several voxels, those in 1 % or more."""
    return [
        FLAG_WORDS[flag] + (f" ({100 * share:.0f} %)" if flags.size > 1 else "")
        for flag, share in flag_shares(flags).items()
        if share >= 0.01
    ]
