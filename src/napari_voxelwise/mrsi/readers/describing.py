"""A reader's maps in words."""

from collections.abc import Mapping

import numpy as np

from napari_voxelwise.formats.scores import VALUES, describe
from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.metabolites import METABOLITES

TITLES = {
    "ratio": "CC/C",
    "probability": "Tumour probability",
    "score": "Scores",
    **{name: name.capitalize() for name in METABOLITES},
    "linewidth": "Linewidth (Hz)",
    "snr": "SNR",
    "quality": "Probability of a usable spectrum",
}
FIXED_LIMITS = {"ratio": (0.0, 2.0), "probability": (0.0, 1.0), "quality": (0.0, 1.0)}


def limits_of(name: str, values: Array) -> tuple[float, float]:
    """The range in which to colour a map."""
    positive = values[np.isfinite(values) & (values > 0)]
    return FIXED_LIMITS.get(name, (0.0, float(np.quantile(positive, 0.99)) if positive.size else 1))


def describe_voxel(maps: Mapping[str, Array], voxel: tuple[int, int, int]) -> str:
    """The score, and the numbers or the reason behind it."""
    at = {name: values[voxel].item() for name, values in maps.items()}
    if not at["score"]:
        return "not scored."
    parts = [describe(VALUES[at["score"]]) + (f" ({at['reason']})" if at.get("reason") else "")]
    known = {name for name, value in at.items() if isinstance(value, float) and np.isfinite(value)}
    if "probability" in known:
        parts.append(f"tumour probability {at['probability']:.2f}")
    if "ratio" in known:
        bounded = f"at least {at['ratio']:.2f}" if at["lower_bound"] else None
        parts.append("CC/C " + (bounded or f"{at['ratio']:.2f} ± {at['ratio_crb']:.2f}"))
    if {"linewidth", "snr"} <= known:
        parts.append(f"linewidth {at['linewidth']:.1f} Hz; SNR {at['snr']:.0f}")
    amplitudes = [
        f"{name} {at[name]:.3g} ± {at[f'{name}_crb']:.2g}" for name in METABOLITES if name in known
    ]
    return "; ".join(parts) + ".\n" * bool(amplitudes) + ", ".join(amplitudes).capitalize() + "."
