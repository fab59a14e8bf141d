"""A reader's maps in words."""

from collections.abc import Mapping

import numpy as np

from napari_voxelwise.formats.scores import VALUES, describe
from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.metabolites import METABOLITES

TITLES = {
    "ratio": "CC/C",
    "probability": "P(tumour)",
    "score": "Scores",
    **{name: name.capitalize() for name in METABOLITES},
    "linewidth": "Linewidth (Hz)",
    "snr": "SNR",
    "quality": "P(usable)",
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

    def measured(name: str) -> str:
        bound = f"\u00a0±\u00a0{at[f'{name}_crb']:.2g}" if f"{name}_crb" in known else ""
        return f"{at[name]:.3g}{bound}"

    if "ratio" in known:
        at_least = f"at least {at['ratio']:.3g}"
        parts.append(f"CC/C {at_least if at.get('lower_bound') else measured('ratio')}")
    if {"linewidth", "snr"} <= known:
        parts.append(f"linewidth {at['linewidth']:.1f} Hz; SNR {at['snr']:.0f}")
    amplitudes = ", ".join(f"{name} {measured(name)}" for name in METABOLITES if name in known)
    return "\n".join(f"{line}." for line in ("; ".join(parts), amplitudes.capitalize()) if line)
