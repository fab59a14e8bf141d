"""The search for the constants in ivim/methods/adaptive/tuning.py.

    python -m benchmarks.tune_adaptive [GENERATIONS]

It starts from the present constants, and prints better ones as it finds them. It sees volunteers 1
and 2 and simulations with seeds below 100; everything else is kept for benchmarks/adaptive.py.
"""

import importlib
import sys
from dataclasses import asdict, replace
from functools import cache, partial
from unittest import mock

import numpy as np

from benchmarks import hard_cases, real_scans
from benchmarks.hard_cases import coverage, errors
from benchmarks.real_scans import FEW_B, LIVER, RADII, contrast_kept, fit_by, lesions, split_halves
from napari_voxelwise import ivim
from napari_voxelwise.ivim.methods.adaptive import method
from napari_voxelwise.ivim.methods.adaptive.tuning import TUNING, Tuning
from napari_voxelwise.ivim.phantoms import Phantom

# By SNR and seed: the best peer's errors in D, f and D*, in the body and in the lesions.
PEER = {
    (20, 0): [[5.6, 19.8, 45.4], [21.8, 15.1, 33.9]],
    (20, 1): [[5.3, 21.1, 41.3], [16.2, 14.2, 37.0]],
    (20, 2): [[5.8, 17.7, 35.7], [19.0, 13.4, 24.0]],
    (20, 3): [[5.4, 20.0, 40.9], [20.6, 19.7, 37.8]],
    (40, 5): [[3.1, 10.7, 25.8], [7.4, 8.8, 20.7]],
    (40, 6): [[3.1, 11.7, 29.2], [9.9, 13.3, 24.7]],
    (40, 7): [[2.9, 11.4, 25.4], [6.2, 10.7, 25.1]],
}
HARD_CASES = ("One-voxel lesions", "Every voxel differs by 20 %", "The same at SNR 200")
# Each figure's lowest and highest good value, and the excess that costs as much as the others'.
GOALS = {
    "body error": (0, 0.3, 0.06),
    "lesion error": (0, 0.45, 0.15),
    "coverage": (93, 97, 3),
    "lesion coverage": (88, 100, 30),
    "hard error": (0, 0.85, 0.3),
    "hard coverage": (90, 99, 15),
    "D kept": (0.87, 1.1, 0.06),
    "f moved": (-0.02, 0.02, 0.04),
    "D kept with fewer images": (0.85, 1.1, 0.1),
    "f kept": (0.8, 1.1, 0.6),
    "D apart": (0, 0.28, 0.06),
    "f apart": (0, 0.45, 0.5),
    "D* apart": (0, 0.35, 0.3),
    "prediction": (0, 0.995, 0.02),
}
OFFSPRING, PARENTS, STEP = 12, 4, 0.2


@cache
def _simulations():
    sys.path.append(str(real_scans.SHARED / "phantoms"))
    reference, made = importlib.import_module("phantoms"), []
    for (snr, seed), peer in PEER.items():
        one, middle = reference.make("anatomy", snr, seed), np.s_[20:108, 24:104]
        series = ivim.Series(one.signal[middle], one.b_values, np.eye(4))
        truth = {name: values[middle] for name, values in one.truth.items()}
        regions = [
            Phantom(series, one.labels[middle] >= k, [], truth) for k in (1, reference.LESION)
        ]
        made.append((regions, np.array(peer)))
    hard = [hard_cases.CASES[name](np.random.default_rng(0)) for name in HARD_CASES]
    return made, [(each, errors(ivim.fit(each.series, "lsq-seg"), each)) for each in hard]


@cache
def _scans():
    scans = []
    for series, organs, body in map(real_scans.abdomen, (1, 2)):
        masks = [body, organs == LIVER]
        scans.append((series, masks, split_halves(fit_by("lsq-seg"), series, masks)))
    return scans


def figures(tuning):
    """An array for each of `GOALS`."""
    tuned = replace(method.ADAPTIVE, fit=partial(method.estimate, tuning=tuning))
    fit, (made, hard) = fit_by("adaptive", threads=1), _simulations()
    # No image of these is corrupted, and looking for one would take a third of the time.
    with (
        mock.patch.dict(ivim.METHODS, adaptive=tuned),
        mock.patch.object(method, "valid_images", lambda _, volumes, __: volumes),
    ):
        error, held = [], []
        for regions, peer in made:
            maps = fit(regions[0].series, regions[0].labels)
            error.append(np.array([errors(maps, each) for each in regions]) / peer)
            held.append([coverage(maps, each) for each in regions])
        hard_fits = [(fit(each.series, each.labels), each, peer) for each, peer in hard]
        in_d, in_less, in_f, halves = [], [], [], []
        for series, masks, peer in _scans():
            in_d.append(contrast_kept(fit, series, lesions(masks[1], RADII[0], 5, seed=1)))
            for less in (real_scans.averaged(series, FEW_B), real_scans.halves(series)[0]):
                in_less.append(contrast_kept(fit, less, lesions(masks[1], RADII[0], 3, seed=1))[0])
            in_f.append(contrast_kept(fit, series, lesions(masks[1], RADII[1], 2, seed=1), "f"))
            halves.append(split_halves(fit, series, masks) / peer)
    error, held, in_d, in_f, halves = map(np.array, (error, held, in_d, in_f, halves))
    found = (
        *error.mean(axis=2).T,
        held[:, 0],
        held[:, 1].mean(axis=0),
        np.array([errors(maps, each) / peer for maps, each, peer in hard_fits[1:]]),
        np.array([coverage(maps, each) for maps, each, _ in hard_fits]),
        *in_d.T,
        np.array(in_less),
        in_f[:, 0],
        *np.moveaxis(halves, -1, 0),
    )
    return dict(zip(GOALS, found, strict=True))


def loss(tuning):
    return sum(
        np.mean(((values - values.clip(low, high)) / unit) ** 2)
        for values, (low, high, unit) in zip(figures(tuning).values(), GOALS.values(), strict=True)
    )


def search(generations):
    """An evolution strategy on the constants' logarithms, with mirrored samples."""
    rng, centre = np.random.default_rng(0), np.log(list(asdict(TUNING).values()))

    def tuning(point):
        return Tuning(*(float(f"{value:.2g}") for value in np.exp(point)))

    for generation in range(generations):
        step = STEP * (1 - 0.7 * generation / generations)
        moves = rng.normal(0, step, (OFFSPRING // 2, len(centre)))
        points = centre + np.concatenate([moves, -moves])
        losses = [loss(tuning(point)) for point in points]
        centre = points[np.argsort(losses)[:PARENTS]].mean(axis=0)
        print(f"{np.median(losses):.3f} {tuning(centre)}", flush=True)
    return tuning(centre)


if __name__ == "__main__":
    best = search(int(sys.argv[1]) if len(sys.argv) > 1 else 30)
    for name, values in figures(best).items():
        print(name, values.round(2).tolist())
