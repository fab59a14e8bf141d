"""Simulated series with known truth, for the samples, the tests and the benchmarks."""

from dataclasses import dataclass

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.geometry import Array, Roi, Shape
from napari_voxelwise.ivim import models
from napari_voxelwise.ivim.series import Series

# S0, D, f and D*; diffusivities in 0.001 mm2/s.
Tissue = tuple[float, float, float, float]

# Lanzarone et al.'s b-values and tissues, from the outer ring inwards.
RINGS: dict[str, tuple[tuple[int, ...], dict[str, Tissue]]] = {
    "head-neck": (
        (0, 25, 50, 75, 100, 150, 300, 500, 800),
        {
            "muscle": (1, 1.5, 0.066, 45.9),
            "parotid": (1, 0.72, 0.133, 36.3),
            "tumour": (1, 0.83, 0.121, 16.9),
        },
    ),
    "pelvis": (
        (0, 25, 50, 75, 100, 300, 600, 1000),
        {
            "muscle": (1, 1.2, 0.178, 25),
            "prostate": (1, 1.2, 0.167, 7),
            "tumour": (1, 1.1, 0.205, 257),
        },
    ),
}
ABDOMEN_B: tuple[int, ...] = (0, 10, 20, 40, 70, 100, 200, 400, 600, 800)
# Painted in this order. An ellipsoid is a centre and three half-axes, in a cube from -1 to 1 whose
# axes point right, to the front and up.
ABDOMEN: dict[str, tuple[Tissue, list[tuple[float, ...]]]] = {
    "body wall": ((520, 1.4, 0.08, 25), [(0, 0, 0, 0.93, 0.7, 9)]),
    "mesentery": ((640, 1.6, 0.16, 18), [(0, 0.03, 0, 0.8, 0.56, 9)]),
    "liver": (
        (820, 1.05, 0.24, 70),
        [(0.45, 0.1, 0.5, 0.33, 0.42, 1.9), (0.12, 0.36, 0.7, 0.4, 0.18, 1.4)],
    ),
    "spleen": ((1400, 0.8, 0.1, 30), [(-0.6, -0.05, 0.5, 0.15, 0.28, 1.3)]),
    "pancreas": ((900, 1.25, 0.22, 40), [(-0.17, 0.1, 0, 0.25, 0.075, 0.8)]),
    "kidneys": (
        (1300, 1.85, 0.2, 22),
        [(0.33, -0.32, -0.4, 0.14, 0.13, 1.3), (-0.34, -0.29, -0.3, 0.14, 0.14, 1.3)],
    ),
    "vertebra": ((400, 0.5, 0.1, 15), [(0, -0.3, 0, 0.12, 0.12, 9)]),
    "tumour": (
        (1100, 0.75, 0.11, 20),
        [(0.5, 0.15, 0.1, 0.11, 0.1, 0.65), (0.2, 0.38, 0.15, 0.04, 0.04, 0.4)],
    ),
}
ABDOMEN_ROIS: tuple[str, ...] = ("liver", "tumour", "spleen", "kidneys")
KINDS = (*RINGS, "abdomen")


@dataclass(frozen=True, eq=False)
class Phantom:
    """`labels` (x, y, z) numbers the tissues, 0 being air. `truth` has D, f and Dstar maps."""

    series: Series
    labels: Array
    rois: list[Roi]
    truth: dict[str, Array]


def make(kind: str, snr: float = 40, seed: int = 0, shape: Shape | None = None) -> Phantom:
    """One of `KINDS`, with Rician noise whose SD is the body's mean S0 over `snr`."""
    if kind not in KINDS:
        raise InputError(f"There is no phantom {kind!r}. Choose from {', '.join(KINDS)}.")
    rng = np.random.default_rng(seed)
    if kind == "abdomen":
        shape = shape or (128, 128, 12)
        labels, values = _abdomen(shape, rng)
        b_values, names = ABDOMEN_B, list(ABDOMEN)
        shown, size = ABDOMEN_ROIS, (360 / shape[0], 360 / shape[1], 6.0)
    else:
        b_values, tissues = RINGS[kind]
        x, y, _ = _cube(shape or (128, 128, 1))
        radius = np.maximum(abs(x), abs(y))
        labels = 1 + (radius < 2 / 3) + (radius < 1 / 3)
        values, names = np.array(list(tissues.values()))[labels - 1], list(tissues)
        shown, size = tuple(names), (1.094, 1.094, 4.0)
    s0, d, f, d_star = np.moveaxis(values * (1, 1e-3, 1, 1e-3), -1, 0).astype(np.float32)
    clean = models.signal(np.array(b_values, np.float32), s0, d, f, d_star)
    signal = add_noise(clean, s0[labels > 0].mean() / snr, rng)
    truth = {"D": d, "f": f, "Dstar": d_star}
    return Phantom(
        Series(signal, np.array(b_values), np.diag([*size, 1]), ("The series is simulated.",)),
        labels.astype(np.uint8),
        [Roi(name, labels == names.index(name) + 1) for name in shown],
        {name: np.where(labels > 0, value, np.nan) for name, value in truth.items()},
    )


def add_noise(clean: Array, sd: float | Array, rng: np.random.Generator) -> Array:
    """The magnitude of a signal with complex Gaussian noise."""
    real, imaginary = rng.standard_normal((2, *clean.shape), np.float32) * sd
    return np.hypot(clean + real, imaginary)


def smooth_field(shape: Shape, width: float, rng: np.random.Generator) -> Array:
    """Random values of SD 1 that vary over `width` voxels in plane, and faster across slices."""
    from scipy import ndimage

    field = ndimage.gaussian_filter(rng.normal(size=shape), (width, width, width / 4), mode="wrap")
    return field / np.sqrt(np.mean(field**2))


def _cube(shape: Shape) -> tuple[Array, ...]:
    axes = (np.linspace(-1, 1, n) if n > 1 else np.zeros(1) for n in shape)
    return tuple(np.meshgrid(*axes, indexing="ij"))


def _abdomen(shape: Shape, rng: np.random.Generator) -> tuple[Array, Array]:
    x, y, z = _cube(shape)
    x, y = (axis + 0.012 * smooth_field(shape, shape[0] / 16, rng) for axis in (x, y))
    labels = np.zeros(shape, int)
    for label, (_, ellipsoids) in enumerate(ABDOMEN.values(), 1):
        for x0, y0, z0, a, b, c in ellipsoids:
            labels[((x - x0) / a) ** 2 + ((y - y0) / b) ** 2 + ((z - z0) / c) ** 2 <= 1] = label
    values = np.array([(0, 1, 0, 1), *(tissue for tissue, _ in ABDOMEN.values())])[labels]
    for index, (width, depth) in enumerate([(1, 0.04), (5, 0.05), (5, 0.08), (5, 0.08)]):
        values[..., index] *= np.exp(depth * smooth_field(shape, width, rng))
    values[..., 0] *= 0.9 + 0.5 * y**2  # brighter near the coils
    return labels, values
