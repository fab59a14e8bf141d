"""Yardsticks on real scans, which have no known truth: added lesions, and half-scans.

The scans are public and are read from ../shared/data. A `fit` is a function of a series and a mask.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from napari_voxelwise import ivim

SHARED = Path(__file__).resolve().parents[2] / "shared"
DATA = SHARED / "data"
NAMES = ("D", "f", "Dstar")
RADII = (1.5, 2.5, 4.0)  # discs of 9, 21 and 49 voxels
FEW_B = [0, 100, 300, 500]
PANCREAS, LIVER = 1, 2
D_CHANGE = -0.45e-3  # mm2/s
# A lesion in f gains a compartment with this share of S0 and this pseudo-diffusion coefficient.
ADDED_BLOOD, BLOOD_RATE = 0.2, 0.05


def abdomen(volunteer):
    """The series, its organ labels and its body mask."""
    folder = DATA / f"ivim/abdomen/volunteer{volunteer}"
    series = ivim.load_series(folder / "dwi.nii.gz")
    organs, body = (ivim.load_mask(folder / f"{n}.nii.gz", series) for n in ("organs", "body"))
    return series, organs, body > 0


def spinal_cord():
    """A series at 7 T without b = 0, and the cord."""
    folder = DATA / "ivim/spinal_cord"
    series = ivim.load_series(folder / "dwi_rl.nii.gz", folder / "bval_rl.txt")
    cord = ivim.load_mask(folder / "cord_seg_dilated.nii.gz", series) > 0
    last = series.signal[..., -1]  # the mask includes the fluid around the cord, which is dark here
    return series, cord & (last > 0.6 * last[cord].max())


def prostate(number):
    """A series with three b-values, and a box inside the gland."""
    name, box = [
        ("siemens_trace_skyra", np.s_[36:48, 58:70, 8:12]),
        ("siemens_one_series_per_b", np.s_[73:87, 58:72, 8:12]),
    ][number - 1]
    series = ivim.load_series(DATA / "dwi" / name)
    gland = np.zeros(series.shape, bool)
    gland[box] = True
    return series, gland


def water(name, label):
    """The flow phantom's scan of this name, and one of its regions."""
    folder = DATA / "ivim/flow_phantom"
    series = ivim.load_series(folder / f"{name}.nii.gz")
    return series, ivim.load_mask(folder / f"{name}_rois.nii.gz", series) == label


def averaged(series, b_values):
    """One image at each of `b_values`, as a scanner that averages its repeats would store it."""
    images = [series.signal[..., series.b_values == b].mean(axis=-1) for b in b_values]
    return ivim.Series(np.stack(images, axis=-1), b_values, series.affine)


def lesions(organ, radius, count, seed=0, slices=1):
    """Masks of discs on random voxels of `organ`, or of ellipsoids through several `slices`."""
    x, y, z = np.indices(organ.shape)
    for centre in np.random.default_rng(seed).choice(np.argwhere(organ), count):
        depth = 2 * radius * (z - centre[2]) / slices
        yield np.sqrt((x - centre[0]) ** 2 + (y - centre[1]) ** 2 + depth**2) <= radius


def with_lesion(series, lesion, parameter="D", d_change=D_CHANGE):
    """The change is computed from a smoothed copy, so the scan keeps its noise and texture."""
    b = series.b_values
    distinct, group = np.unique(b, return_inverse=True)
    smooth = ndimage.gaussian_filter(averaged(series, distinct).signal, 1, axes=(0, 1))
    change = np.expm1(-b * d_change) if parameter == "D" else ADDED_BLOOD * np.exp(-b * BLOOD_RATE)
    signal = series.signal.astype(np.float32)
    signal[lesion] += smooth[lesion][:, group] * change
    return replace(series, signal=signal)


def contrast_kept(fit, series, masks, parameter="D", d_change=D_CHANGE):
    """The share of the lesions' change in D or f that the maps report, and the relative change in
    the other of the two, if the model has it."""
    masks, other = list(masks), "f" if parameter == "D" else "D"
    before = fit(series, np.any(masks, axis=0))
    names, means = (parameter, other if other in before.parameters else parameter), []
    for mask in masks:
        fits = before, fit(with_lesion(series, mask, parameter, d_change), mask)
        means.append([[np.nanmean(maps[name][mask]) for name in names] for maps in fits])
    (old, old_other), (new, new_other) = np.mean(means, axis=0)
    true = d_change if parameter == "D" else (1 - old) * ADDED_BLOOD / (1 + ADDED_BLOOD)
    return (new - old) / true, new_other / old_other - 1


def halves(series):
    """Two series, of alternate repeats."""
    b = series.b_values
    odd = np.array([np.sum(b[:k] == b[k]) % 2 for k in range(len(b))], bool)
    return [ivim.Series(series.signal[..., half], b[half], series.affine) for half in (odd, ~odd)]


def split_halves(fit, series, masks):
    """Fit alternate repeats apart. For each of `masks`, gives the median disagreement of D, f and
    D* in percent, and the RMS error with which each half predicts the other: (masks, 4)."""
    both = halves(series)
    one, two = fits = [fit(half, np.any(masks, axis=0)) for half in both]
    rows = []
    for mask in masks:
        apart = [200 * np.median((abs(one[p] - two[p]) / (one[p] + two[p]))[mask]) for p in NAMES]
        misses = [
            maps.predict(other.b_values, mask) - other.signal[mask]
            for maps, other in zip(fits, both[::-1], strict=True)
        ]
        rows.append([*apart, np.sqrt(np.mean(np.hstack(misses) ** 2))])
    return np.array(rows)


def fit_by(method, **options):
    return lambda series, mask: ivim.fit(series, method, mask, **options)
