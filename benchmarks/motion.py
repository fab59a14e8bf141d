"""The motion correction's accuracy and speed: `python -m benchmarks.motion [accuracy] [speed]`."""

import time
from functools import partial

import numpy as np
from scipy import ndimage
from skimage.registration import phase_cross_correlation

from benchmarks import real_scans as scans
from benchmarks.harness import best_time, is_wanted, print_table
from napari_voxelwise import ivim
from napari_voxelwise.ivim import motion
from tests.breathing import distorted

SEEDS = range(10)


def displaced(series, seed):
    """Every volume but the first moved by up to 3 voxels along each axis, and the shifts (n, 2)."""
    shifts = np.random.default_rng(seed).uniform(-3, 3, (len(series.b_values), 2))
    shifts[0] = 0
    signal = series.signal.copy()
    for z, volume in np.ndindex(signal.shape[2:]):
        image = signal[:, :, z, volume]
        image[:] = ndimage.shift(image, shifts[volume], mode="nearest")
    return ivim.Series(signal, series.b_values, series.affine), shifts


def plain_correlation(series):
    """What scikit-image finds by itself, each volume against the first."""
    images = np.moveaxis(series.signal[:, :, 0], -1, 0)
    find = partial(phase_cross_correlation, upsample_factor=20, normalization=None)
    return -np.array([find(images[0], image)[0] for image in images])


def motion_accuracy():
    cases = [("abdomen", snr) for snr in (10, 20, 40)]
    cases += [(kind, snr) for kind in ("head-neck", "pelvis") for snr in (40, 400)]
    for kind, snr in cases:
        errors, measured, changed = [], [], 0
        for seed in SEEDS:
            still = ivim.phantoms.make(kind, snr, seed, (128, 128, 1)).series
            changed += motion.estimate(still).shifts.any()
            moved, shifts = displaced(still, seed)
            found = motion.estimate(moved)
            left = np.array([found.shifts[0], plain_correlation(moved)]) - shifts
            if kind != "abdomen":  # the rings are blank at b = 0, which then fixes no frame
                left = left[:, 1:] - np.median(left[:, found.measured[0]], axis=1, keepdims=True)
            errors.append(np.linalg.norm(left, axis=2))
            measured.append(found.measured[0, 1:].mean())
        ours, plain = (f"{np.median(e):.2f} / {e.max():.2f}" for e in np.stack(errors, axis=1))
        yield kind, snr, ours, plain, f"{np.mean(measured):.0%}", f"{changed} of {len(SEEDS)}"


def eddy_currents():
    """Scaling and shear of up to 4 % along one axis; voxels left, 40 % of the image off centre."""
    cases = {
        f"abdomen, SNR {snr}": ivim.phantoms.make("abdomen", snr, 1, (128, 128, 3)).series
        for snr in (10, 40)
    }
    cases |= {f"prostate {number}": scans.prostate(number)[0] for number in (1, 2)}
    cases |= {f"volunteer {number}": scans.abdomen(number)[0] for number in (1, 2, 3)}
    for name, series in cases.items():
        b = series.b_values - series.b_values.min()
        strains = np.zeros((len(b), 2, 2))
        strains[:, 1] = np.random.default_rng(1).uniform(-0.04, 0.04, (len(b), 2))
        strains *= np.sqrt(b / b.max())[:, None, None]
        left = motion.estimate(distorted(series, strains)).strains - strains
        voxels = np.linalg.norm(0.4 * np.array([strains, left]) * series.shape[:2], axis=(2, 3))
        yield name, *(f"{np.median(each[b > 0]):.2f} / {each.max():.2f}" for each in voxels)


def times():
    phantom = ivim.phantoms.make("abdomen", 30, shape=(256, 256, 4)).series
    volumes = np.r_[:10, 4:10]
    still = ivim.Series(phantom.signal[..., volumes], phantom.b_values[volumes], phantom.affine)
    for name, few in (("still", still), ("every volume moved", displaced(still, 0)[0])):
        signal = np.asfortranarray(np.tile(few.signal, (1, 1, 10, 1)))
        correct = partial(motion.correct, ivim.Series(signal, few.b_values, few.affine))
        yield (
            name,
            best_time(partial(correct, 1), 2),
            best_time(partial(correct, 2), 2, time.perf_counter),
        )


if __name__ == "__main__":
    if is_wanted("accuracy"):
        columns = [
            "Phantom",
            "SNR",
            "Ours",
            "Plain correlation",
            "Measured",
            "Still, yet changed",
        ]
        print_table("Motion left, in voxels (median / worst)", columns, motion_accuracy())
        print_table("Eddy currents (median / worst)", ["Series", "Added", "Left"], eddy_currents())
    if is_wanted("speed"):
        print_table(
            "256 x 256 x 40 x 16, seconds", ["Series", "One thread, CPU", "Two threads"], times()
        )
