"""The signal models written out by hand, as an independent check. Diffusivities in 0.001 mm2/s."""

import numpy as np
from scipy.optimize import least_squares
from scipy.special import i0e, i1e

from napari_voxelwise import ivim
from napari_voxelwise.ivim.phantoms import add_noise

ABDOMEN_B = np.array([0, 10, 20, 40, 70, 100, 200, 400, 600, 800.0])
WIDE_B = np.array([*ABDOMEN_B, 1200, 1600, 2000])


def kurtosis(b, d, k):
    return np.exp(np.minimum(-b * d + (b * d) ** 2 * k / 6, 50))


def triexp(b, d, f, share, fast, slow):
    f1, f2 = f * share, f * (1 - share)
    return f1 * np.exp(-b * (d + fast)) + f2 * np.exp(-b * (d + slow)) + (1 - f) * np.exp(-b * d)


# The equation, and the values of a typical tissue.
EQUATIONS = {
    "adc": (lambda b, d: np.exp(-b * d), [1.1]),
    "kurtosis": (kurtosis, [1.2, 0.8]),
    "stretched": (lambda b, d, alpha: np.exp(-((b * d) ** alpha)), [1.1, 0.72]),
    "ivim": (
        lambda b, d, f, p: f * np.exp(-b * (d + p)) + (1 - f) * np.exp(-b * d),
        [1.1, 0.14, 25],
    ),
    "ivim-kurtosis": (
        lambda b, d, f, p, k: f * np.exp(-b * (d + p)) + (1 - f) * kurtosis(b, d, k),
        [1.2, 0.14, 25, 0.8],
    ),
    "triexp": (triexp, [1.1, 0.3, 0.45, 200, 15]),
}


def scale(name):
    """From mm2/s to the units here."""
    return np.array([parameter.display_scale for parameter in ivim.MODELS[name].estimated])


def b_values(name):
    return WIDE_B if ivim.MODELS[name].noise_floor else ABDOMEN_B


def tissues(name, count, rng, variation=0.12):
    typical = np.array(EQUATIONS[name][1])
    values = typical * np.exp(variation * rng.normal(size=(count, len(typical))))
    return np.minimum(values, ivim.MODELS[name].high * scale(name))


def curves(name, b, values):
    return EQUATIONS[name][0](b / 1000, *np.moveaxis(np.asarray(values), -1, 0)[..., None])


def scan(clean, b, snr, rng):
    """A series of (x, y, n) curves with Rician noise."""
    return ivim.Series(add_noise(1000 * clean[:, :, None], 1000 / snr, rng), b, np.eye(4))


def mean_magnitude(signal, sd):
    """Rice's exact mean."""
    x = (signal / sd) ** 2 / 4
    return sd * np.sqrt(np.pi / 2) * ((1 + 2 * x) * i0e(x) + 2 * x * i1e(x))


def scipy_rss(name, b, signal, start, floor=0):
    """Of one curve whose S0 is near 1, starting from the truth."""
    model = ivim.MODELS[name]
    bounds = np.r_[0, model.low * scale(name)], np.r_[np.inf, model.high * scale(name)]

    def residual(p):
        clean = p[0] * EQUATIONS[name][0](b / 1000, *p[1:])
        return (mean_magnitude(clean, floor) if floor else clean) - signal

    return 2 * least_squares(residual, [1, *start], bounds=bounds).cost


def rss_ratios(name, snr, count, rng, ignore_floor):
    """lsq-full's sum of squares divided by scipy's, both by the equations here, for each voxel."""
    model, truth = ivim.MODELS[name], tissues(name, count, rng, 0.3)
    b = b_values(name)[b_values(name) >= model.b_range[0]]
    series = scan(curves(name, b, truth)[None], b, snr, rng)
    settings = ivim.METHODS["lsq-full"].settings(ignore_floor=ignore_floor)
    maps = ivim.fit(series, "lsq-full", np.ones(series.shape), settings=settings, model=name)
    signal, floor = series.signal.reshape(count, -1) / 1e3, maps.record["noise_floor_sd"] / 1e3
    values = np.stack([maps[key].ravel() for key in model.names], axis=-1) * scale(name)
    fitted = maps["S0"].reshape(-1, 1) / 1e3 * curves(name, b, values)
    ours = (((mean_magnitude(fitted, floor) if floor else fitted) - signal) ** 2).sum(axis=1)
    return ours / [scipy_rss(name, b, *pair, floor) for pair in zip(signal, truth, strict=True)]


def roi(name, b, rng, snr=40, motion=0.0):
    """50 voxels of one tissue. `motion` is the SD of a factor that each image's voxels share."""
    curve = curves(name, b, tissues(name, 1, rng)) * (1 + motion * rng.normal(size=len(b)))
    return scan(np.tile(curve, (10, 5, 1)), b, snr, rng)
