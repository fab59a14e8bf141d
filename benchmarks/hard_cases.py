"""Simulations on which a method that pools neighbours could lose."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from napari_voxelwise import ivim
from napari_voxelwise.ivim import models
from napari_voxelwise.ivim.phantoms import ABDOMEN_B, Phantom, add_noise, smooth_field

SHAPE = (96, 96, 1)
USUAL = np.array([1.2e-3, 0.15, 25e-3])


def _phantom(values, rng, snr=30, b=ABDOMEN_B, s0=1.0, scored=None, noise=add_noise):
    """`labels` marks the voxels on which the case is scored."""
    d, f, d_star = np.moveaxis(values, -1, 0)
    signal = noise(models.signal(b, s0, d, f, d_star), np.mean(s0) / snr, rng)
    labels = np.ones(SHAPE, bool) if scored is None else scored
    series = ivim.Series(signal, b, np.diag([2, 2, 5, 1]))
    return Phantom(series, labels, [], {"D": d, "f": f, "Dstar": d_star})


def _fields(width, rng):
    return np.stack([smooth_field(SHAPE, width, rng) for _ in range(3)], axis=-1)


def tissues(rng, **options):
    """Five irregular, textured tissues."""
    labels = np.argmax([smooth_field(SHAPE, 9, rng) for _ in range(5)], axis=0)
    values = (USUAL * np.exp(rng.uniform(-1, 1, (5, 3)) * [0.5, 0.7, 0.9]))[labels]
    s0 = rng.uniform(0.75, 1.25, 5)[labels]
    return _phantom(values * np.exp(0.08 * _fields(5, rng)), rng, s0=s0, **options)


def gradients(rng):
    return _phantom(USUAL * np.exp([0.25, 0.4, 0.5] * _fields(12, rng)), rng)


def heterogeneous(rng, depth=0.2, snr=30):
    return _phantom(USUAL * np.exp(depth * rng.normal(size=(*SHAPE, 3))), rng, snr)


def tiny_lesions(rng, voxels=1, snr=30):
    lesions = np.zeros(SHAPE, bool)
    for offset in range(voxels):
        lesions[4::8, 4 + offset :: 8] = True
    values = np.where(lesions[..., None], USUAL * [0.6, 1.5, 1], USUAL)
    return _phantom(values, rng, snr, scored=lesions)


def perfused_organ(rng):
    organ = np.hypot(*(np.indices(SHAPE)[:2] - 40)) < 10
    values = np.where(organ[..., None], [1.5e-3, 0.6, 0.15], USUAL)
    return _phantom(values * np.exp(0.05 * _fields(5, rng)), rng, scored=organ)


def _interpolated_noise(clean, sd, rng):
    """The noise of a half-size matrix, zero-filled."""
    spectrum = rng.normal(size=clean.shape) + 1j * rng.normal(size=clean.shape)
    spectrum[SHAPE[0] // 4 : -SHAPE[0] // 4] = spectrum[:, SHAPE[1] // 4 : -SHAPE[1] // 4] = 0
    noise = np.fft.ifft2(spectrum, axes=(0, 1))
    return abs(clean + noise * sd / noise.real.std())


def _uneven_noise(clean, sd, rng):
    """Three times as much in the middle as at the edge, as with parallel imaging."""
    bump = ndimage.gaussian_filter(np.pad([[1.0]], (48, 47)), 20)
    return add_noise(clean, sd * (0.7 + 1.4 * bump / bump.max())[..., None, None], rng)


def corrupted(rng, volume=5):
    phantom = tissues(rng)
    signal = phantom.series.signal.copy()
    signal[..., volume] *= 0.6
    return replace(phantom, series=replace(phantom.series, signal=signal))


CASES = {
    "Five tissues": tissues,
    "SNR 10": lambda rng: tissues(rng, snr=10),
    "SNR 200": lambda rng: tissues(rng, snr=200),
    "Smooth gradients, no edges": gradients,
    "Every voxel differs by 20 %": heterogeneous,
    "The same at SNR 200": lambda rng: heterogeneous(rng, snr=200),
    "One-voxel lesions": tiny_lesions,
    "Two-voxel lesions": lambda rng: tiny_lesions(rng, 2),
    "An organ with f 0.6 and D* 0.15": perfused_organ,
    "Interpolated noise": lambda rng: tissues(rng, noise=_interpolated_noise),
    "Noise that varies threefold": lambda rng: tissues(rng, noise=_uneven_noise),
    "One image 40 % too dark": corrupted,
    "Four b-values": lambda rng: tissues(rng, b=[0, 50, 200, 800]),
    "No b = 0": lambda rng: tissues(rng, b=[10, 20, 40, 80, 150, 400, 700, 1000]),
    "Five b-values, three times each": lambda rng: tissues(rng, b=[0, 30, 100, 300, 900] * 3),
}

TO_2000 = [0, 10, 20, 40, 70, 100, 200, 400, 700, 1000, 1500, 2000]
# Each model's b-values, its usual values, and by how much their logarithms differ between tissues.
MODEL_CASES = {
    "adc": ([50, 400, 800], [1.2e-3], [0.5]),
    "ivim": (ABDOMEN_B, USUAL, [0.5, 0.7, 0.9]),
    "kurtosis": ([200, 500, 800, 1200, 1600, 2000], [1.2e-3, 0.7], [0.35, 0.35]),
    "ivim-kurtosis": (TO_2000, [*USUAL, 0.7], [0.35, 0.7, 0.9, 0.35]),
    "triexp": (
        [0, 2, 5, 10, 15, 25, 40, 70, 100, 150, 250, 400, 600, 800],
        [1.2e-3, 0.3, 0.5, 0.25, 0.018],
        [0.4, 0.4, 0.3, 0.5, 0.4],
    ),
    "stretched": (TO_2000, [1.2e-3, 0.72], [0.5, 0.15]),
}


def of_model(name, rng, snr=60):
    """Five irregular, textured tissues that follow any model."""
    model, (b, usual, spread) = ivim.MODELS[name], MODEL_CASES[name]
    labels = np.argmax([smooth_field(SHAPE, 9, rng) for _ in range(5)], axis=0)
    texture = np.stack([smooth_field(SHAPE, 5, rng) for _ in usual], axis=-1)
    values = usual * np.exp((rng.uniform(-1, 1, (5, len(usual)))[labels] + 0.12 * texture) * spread)
    signal = add_noise(
        rng.uniform(0.75, 1.25, (5, 1))[labels] * model.decay(b, values), 1 / snr, rng
    )
    truth = dict(zip(model.names, np.moveaxis(values, -1, 0), strict=True))
    return Phantom(ivim.Series(signal, b, np.diag([2, 2, 5, 1])), labels >= 0, [], truth)


def errors(maps, phantom):
    """Mean absolute error of each parameter in percent, over the scored voxels."""
    where = phantom.labels > 0
    return np.array([100 * np.mean(abs(maps[p] / t - 1)[where]) for p, t in phantom.truth.items()])


def coverage(maps, phantom):
    """The percentage of the scored voxels whose 95 % interval holds the truth."""
    inside = [(maps[f"{p}_low"] <= t) & (t <= maps[f"{p}_high"]) for p, t in phantom.truth.items()]
    return np.array([100 * np.mean(each[phantom.labels > 0]) for each in inside])
