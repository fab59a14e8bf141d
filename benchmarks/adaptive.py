"""The accuracy of `adaptive`: on real scans, beside the best peer, and on hard cases.

    python -m benchmarks.adaptive [added_lesions half_scans still_water ...]

Most tables need the reference phantoms and the public scans in ../shared.
"""

import importlib
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import hard_cases, ivim_peers, real_scans
from benchmarks.hard_cases import coverage, errors
from benchmarks.harness import print_table
from benchmarks.real_scans import (
    D_CHANGE,
    LIVER,
    NAMES,
    RADII,
    contrast_kept,
    fit_by,
    lesions,
    split_halves,
)
from napari_voxelwise import ivim
from napari_voxelwise.ivim.phantoms import Phantom

UNSEEN_SEEDS = range(500, 520)
LESIONS = 8


def slashed(values, digits=1):
    return " / ".join(f"{value:.{digits}f}" for value in values)


def _scans():
    """Each scan's name, series, organ and model."""
    for volunteer in (1, 2, 3):
        series, organs, _ = real_scans.abdomen(volunteer)
        yield f"Liver {volunteer}", series, organs == LIVER, "ivim"
    yield (
        "Liver 3, b = 0, 100, 300, 500",
        real_scans.averaged(series, real_scans.FEW_B),
        organs == LIVER,
        "ivim",
    )
    yield "Spinal cord", *real_scans.spinal_cord(), "ivim"
    for number in (1, 2):
        yield f"Prostate {number}, ADC", *real_scans.prostate(number), "adc"


def added_lesions():
    in_d, in_f = [], []
    for name, series, organ, model in _scans():
        fit = fit_by("adaptive", model=model)
        # Across the cord D is only 0.3, so its lesions raise D instead.
        change = -D_CHANGE if name == "Spinal cord" else D_CHANGE
        for slices in (1, 3) if series.shape[2] > 1 else (1,):
            for rows, parameter in ((in_d, "D"), (in_f, "f"))[: 1 + (model == "ivim")]:
                masks = (lesions(organ, radius, LESIONS, slices=slices) for radius in RADII)
                found = [contrast_kept(fit, series, some, parameter, change) for some in masks]
                kept, moved = 100 * np.transpose(found)
                rows.append((name, slices, slashed(kept, 0), slashed(moved, 0) * (model == "ivim")))
    print_table("Lesions in D", ["Scan", "Slices", "Contrast kept, %", "Change in f, %"], in_d)
    print_table("Lesions in f", ["Scan", "Slices", "Contrast kept, %", "Change in D, %"], in_f)


def half_scans():
    rows = []
    for volunteer in (1, 2, 3):
        series, organs, body = real_scans.abdomen(volunteer)
        regions = {"body": body, "organs": organs > 0, "liver": organs == LIVER}
        own, peer = (
            split_halves(fit_by(name), series, list(regions.values()))
            for name in ("adaptive", "lsq-seg")
        )
        rows += [
            (volunteer, region, slashed(apart[:3], 0), slashed(ratio[:3], 2), f"{ratio[3]:.3f}")
            for region, apart, ratio in zip(regions, own, own / peer, strict=True)
        ]
    columns = [
        "Volunteer",
        "Region",
        "Disagreement, %",
        "Ratio to lsq-seg",
        "Prediction error ratio",
    ]
    print_table("Half-scans: D / f / D*", columns, rows)


def still_water():
    rows = []
    for name, label, what in (
        ("static", 1, "Bottle"),
        ("static", 2, "Pipe"),
        ("flow", 1, "Bottle"),
    ):
        series, mask = real_scans.water(name, label)
        maps = ivim.fit(series, mask=mask)
        found = [f"{np.median(maps[each][mask]):.4f}" for each in ("f", "f_low", "f_high")]
        rows.append(
            (f"{what}, {name} scan", *found, f"{maps.undetermined('Dstar', mask).mean():.0%}")
        )
    print_table(
        "Still water: medians",
        ["Region", "f", "Lower limit", "Upper limit", "D* undetermined"],
        rows,
    )


def beside_the_peer():
    sys.path.append(str(real_scans.SHARED / "phantoms"))
    reference, rows = importlib.import_module("phantoms"), []
    for snr in (20, 40):
        made = [reference.make("anatomy", snr, seed) for seed in UNSEEN_SEEDS]
        affine = np.diag([1.094, 1.094, 4, 1])
        series = [ivim.Series(each.signal, each.b_values, affine) for each in made]
        with tempfile.TemporaryDirectory() as scratch:
            folders = [
                ivim_peers.write_case(Path(scratch) / str(k), series[k], each.labels > 0)
                for k, each in enumerate(made)
            ]
            ivim_peers.ivim_mri("mppca", *folders)
            peers = [dict(zip(NAMES, np.load(f / "mppca.npy"), strict=True)) for f in folders]
        ours = [ivim.fit(one, mask=each.labels) for one, each in zip(series, made, strict=True)]
        for region, label in (("body", 1), ("lesions", reference.LESION)):
            scored = [Phantom(None, each.labels >= label, [], each.truth) for each in made]
            own, peer = (np.array(list(map(errors, fits, scored))) for fits in (ours, peers))
            ratios, held = (own / peer).mean(axis=1), np.array(list(map(coverage, ours, scored)))
            ratio = f"{ratios.mean():.2f} ({ratios.max():.2f})"
            covered = f"{slashed(held.mean(axis=0), 0)} ({held.min():.1f} to {held.max():.1f})"
            rows.append((snr, region, slashed(own.mean(0)), slashed(peer.mean(0)), ratio, covered))
    columns = ["SNR", "Region", "Error, %", "Peer's error, %", "Ratio (worst seed)", "Coverage, %"]
    print_table("Anatomy phantoms: D / f / D*", columns, rows)


def where_it_could_lose():
    rows = []
    for name, make in hard_cases.CASES.items():
        case = make(np.random.default_rng(UNSEEN_SEEDS[0]))
        everywhere = np.ones(case.series.shape)
        fits = [ivim.fit(case.series, m, everywhere) for m in ("adaptive", "lsq-seg")]
        found = [slashed(errors(maps, case)) for maps in fits]
        rows.append((name, *found, slashed(coverage(fits[0], case), 0)))
    columns = ["Case", "adaptive", "lsq-seg", "Coverage, %"]
    print_table("Hard cases: error in % of D / f / D*", columns, rows)


def other_models():
    rows = []
    for model in hard_cases.MODEL_CASES:
        case = hard_cases.of_model(model, np.random.default_rng(UNSEEN_SEEDS[0]))
        fits = [
            ivim.fit(case.series, m, case.labels, model=model) for m in ("adaptive", "lsq-full")
        ]
        own, peer = (errors(maps, case) for maps in fits)
        fit = fit_by("adaptive", model=model)
        # An added lesion would take the other two models outside their equation or their bounds.
        kept = [
            100 * contrast_kept(fit, case.series, lesions(case.labels, radius, LESIONS))[0]
            for radius in RADII * (model not in ("kurtosis", "stretched"))
        ]
        found = slashed(own), slashed(own / peer, 2), slashed(coverage(fits[0], case), 0)
        rows.append((model, " / ".join(case.truth), *found, slashed(kept, 0)))
    columns = ["Error, %", "Ratio to lsq-full", "Coverage, %", "Contrast kept, %"]
    print_table("Every model at SNR 60", ["Model", "Parameters", *columns], rows)


TABLES = [
    added_lesions,
    half_scans,
    still_water,
    beside_the_peer,
    where_it_could_lose,
    other_models,
]

if __name__ == "__main__":
    for table in TABLES:
        if table.__name__ in sys.argv or len(sys.argv) == 1:
            table()
