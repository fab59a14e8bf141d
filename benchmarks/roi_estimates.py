"""The ROI's own estimate: `python -m benchmarks.roi_estimates [accuracy] [speed]`."""

from functools import partial

import numpy as np

from benchmarks import real_scans as scans
from benchmarks.harness import best_time, is_wanted, print_table
from napari_voxelwise import ivim
from napari_voxelwise.ivim.phantoms import ABDOMEN_B, add_noise

NAMES = ("D", "f", "Dstar", "fDstar")
DISCS = 12


def contrast_kept():
    cases = {}
    for number in (1, 2, 3):
        series, organs, _ = scans.abdomen(number)
        cases[f"liver {number}"] = series, organs == scans.LIVER
    cases["liver 1, b = 0, 100, 300, 500"] = (
        scans.averaged(cases["liver 1"][0], np.array([0, 100, 300, 500])),
        cases["liver 1"][1],
    )
    cases |= {f"prostate {number} (ADC)": scans.prostate(number) for number in (1, 2)}
    for name, (series, organ) in cases.items():
        shares = []
        for radius in scans.RADII:
            changes = [
                ivim.fit_roi(scans.with_lesion(series, mask), mask)["D"]
                - ivim.fit_roi(series, mask)["D"]
                for mask in scans.lesions(organ, radius, DISCS)
            ]
            shares.append(f"{np.mean(changes) / scans.D_CHANGE:.0%}")
        yield name, *shares


def shuffled(series, rng):
    order = rng.permutation(len(series.b_values))
    return ivim.Series(series.signal[..., order], series.b_values[order], series.affine)


def distance(one, other, name):
    """Their difference over its 95 % limit, from the two half-widths that face each other."""
    low, high = sorted((one, other), key=lambda each: each[name])
    limit = np.hypot(low[f"{name}_high"] - low[name], high[name] - high[f"{name}_low"])
    return (high[name] - low[name]) / limit


def held(distances):
    """The share within the limit, and how much wider that is than the 95 % of them need."""
    shares, needed = np.mean(np.less(distances, 1), axis=0), np.quantile(distances, 0.95, axis=0)
    return [f"{share:.0%} ({1 / need:.1f})" for share, need in zip(shares, needed, strict=True)]


def half_scans():
    every, rng = [], np.random.default_rng(0)
    for number in (1, 2, 3):
        series, organs, _ = scans.abdomen(number)
        distances = []
        for radius in scans.RADII:
            for index, mask in enumerate(scans.lesions(organs > 0, radius, 3 * DISCS, 5)):
                halves = scans.halves(shuffled(series, rng) if index % 2 else series)
                pair = [ivim.fit_roi(half, mask) for half in halves]
                distances.append([distance(*pair, name) for name in NAMES])
        every += distances
        yield f"volunteer {number}", len(distances), *held(distances)
    yield "all", len(every), *held(every)


def coverage():
    """Tissues drawn from the usual range, with errors that a whole image shares."""
    for b_values in (ABDOMEN_B, (0, 100, 400, 800)):
        for side, snr, shared in ((3, 20, 0), (7, 40, 0), (7, 40, 0.02), (30, 20, 0)):
            rng, hits = np.random.default_rng(side), []
            for _ in range(100):
                true = (
                    rng.uniform(0.7e-3, 2e-3),
                    rng.uniform(0.03, 0.3),
                    10 ** rng.uniform(-2.2, -1),
                )
                clean = ivim.MODELS["ivim"].decay(b_values, true)
                clean *= 1 + rng.normal(0, shared, len(b_values))
                signal = add_noise(np.tile(clean, (side, side, 1, 1)), 1 / snr, rng)
                found = ivim.fit_roi(ivim.Series(signal, b_values, np.eye(4)), signal[..., 0])
                low, high = np.transpose([found.interval(name) for name in NAMES[:3]])
                hits.append((low <= true) & (true <= high))
            shares = (f"{share:.0%}" for share in np.mean(hits, axis=0))
            yield len(b_values), side**2, snr, f"{shared:.0%}", *shares


def times():
    phantom = ivim.phantoms.make("abdomen", shape=(256, 256, 10))
    small = next(scans.lesions(phantom.rois[0].mask, 4, 1))
    for mask in (small, phantom.rois[1].mask, phantom.rois[0].mask):
        calls = (partial(ivim.fit_roi, phantom.series, mask, m) for m in ("adc", "ivim", "triexp"))
        yield f"{mask.sum():,}", *(1e3 * best_time(call, 5) for call in calls)


if __name__ == "__main__":
    if is_wanted("accuracy"):
        print_table(
            "Contrast kept", ["Scan", "9 voxels", "21 voxels", "49 voxels"], contrast_kept()
        )
        print_table("Half-scans: held (width over need)", ["Scan", "ROIs", *NAMES], half_scans())
        print_table(
            "Coverage", ["b-values", "Voxels", "SNR", "Shared error", *NAMES[:3]], coverage()
        )
    if is_wanted("speed"):
        print_table("CPU time, ms", ["Voxels", "ADC", "IVIM", "Tri-exponential"], times())
