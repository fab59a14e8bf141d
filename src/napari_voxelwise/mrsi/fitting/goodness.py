"""Judging a fit against its data."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.fitting.band import Band, lines
from napari_voxelwise.mrsi.fitting.pipeline import Pipeline
from napari_voxelwise.mrsi.fitting.solver import COUNT, SpectralSolution
from napari_voxelwise.mrsi.metabolites import CHOLINE, CITRATE

CHANCE_VARIANCE = 1.35  # of a residual over the noise's; chance and the noise's estimate give less
SINGLE_POSITIONS = np.linspace(2.5, 2.7, 11)  # ppm
SINGLE_WIDTHS = np.array([0.04, 0.07, 0.11, 0.16, 0.23, 0.33])  # ppm
BROAD = 0.1  # ppm


@dataclass(frozen=True, eq=False)
class Goodness:
    """How well a batch of fits matches its data. Arrays are (v,) in chi squared unless stated."""

    explained: Array
    """By all the metabolites."""
    unexplained: Array
    """Narrow signal beyond the noise that is left in the residual."""
    choline: Array
    """Explained by choline, polyamines and creatine, less what they find in noise."""
    citrate: Array
    single: Array
    """Explained by the best single line in citrate's place, less what its freedom gains."""
    widths: Array
    """(v, metabolite) ppm at half height."""

    def pooled(self) -> "Goodness":
        """One fit with the evidence of all, were they all like the median."""
        medians = {name: np.median(values, axis=0)[None] for name, values in vars(self).items()}
        totals = {name: len(self.explained) * median for name, median in medians.items()}
        return Goodness(**totals | {"widths": medians["widths"]})

    @property
    def hump(self) -> Array:
        """(v,) where the fitted citrate is some other signal.

        At 1.5 T citrate is nearly a single line. But it comes with choline, and the shim that
        broadens it broadens choline too.
        """
        width = self.widths[:, CITRATE]
        # A healthy gland's choline explains at least 3 % of what its citrate does.
        least = np.where(width > BROAD, 0.015, 0.003) * self.citrate
        alone = (self.choline < least) & (least > 4.5)
        featureless = self.single > 0.93 * self.citrate
        unlike = featureless & (alone | (width > self.widths[:, CHOLINE] + 0.05))
        # Beside a far taller choline it changes no diagnosis, and may be that line's own foot.
        matters = self.single > 0.15 * self.explained
        return matters & (unlike | (self.single > 1.1 * self.citrate + 16))


def goodness_of(pipeline: Pipeline, fit: SpectralSolution) -> Goodness:
    parts = fit.parameters[:, :COUNT, None].astype(np.float32) * fit.units

    def chi_squared(signal: Array) -> Array:
        return ((signal.real**2 + signal.imag**2) * fit.weights).sum(axis=1)

    by_chance = CHANCE_VARIANCE * pipeline.basis.noise_factor
    unexplained = 2 * parts.shape[2] * np.maximum(1 - by_chance / fit.white_variance, 0)
    singlets, rest = parts[:, :CITRATE].sum(axis=1), chi_squared(fit.residual)
    citrate, (conjugates, powers) = fit.residual + parts[:, CITRATE], _single_lines(pipeline.band)
    single = abs((citrate * fit.weights) @ conjugates) ** 2 / (fit.weights @ powers)
    totals = pipeline.model.totals(fit.parameters)
    lorentz, gauss = np.maximum(totals[..., 2] + pipeline.basis.widths, 0), totals[..., 3]
    return Goodness(
        fit.explained,
        unexplained,
        chi_squared(fit.residual + singlets) - rest - 1,
        chi_squared(citrate) - rest,
        single.max(axis=1) - 4,
        0.5346 * lorentz + np.sqrt(0.2166 * lorentz**2 + gauss),  # Olivero and Longbothum
    )


@lru_cache(maxsize=8)
def _single_lines(band: Band) -> tuple[Array, Array]:
    """(k, line) conjugates and powers of Lorentzian and Gaussian lines where citrate should be."""
    decay = np.pi * SINGLE_WIDTHS[:, None] * band.time_axis
    shapes = np.exp(-np.minimum(np.vstack([decay, decay**2 / (4 * np.log(2))]), 30))
    signals = (lines(SINGLE_POSITIONS, 0, band.time_axis)[:, None] * shapes).astype(np.complex64)
    conjugates = (signals.reshape(-1, shapes.shape[1]) @ band.from_model).conj().T
    return conjugates, abs(conjugates) ** 2
