"""Template matching and least squares for a batch of voxels at once."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.fitting.band import Band, turn, weigh
from napari_voxelwise.mrsi.fitting.prior_knowledge import CalibratedBasis, Fitter
from napari_voxelwise.mrsi.metabolites import METABOLITES

COUNT = len(METABOLITES)
PHASE, SHIFT, LORENTZ, GAUSS = range(COUNT, COUNT + 4)  # the shared parameters' columns
EFFECTS = ("phase", "shift", "lorentz", "gauss")
LONGEST_STEP = {"phase": 0.6, "shift": 0.02, "lorentz": 0.04, "gauss": 0.004}
# The templates from which a fit starts.
SHIFTS = np.linspace(-0.3, 0.3, 49)  # ppm
WIDTHS = np.array([0.035, 0.07, 0.13])  # ppm
# Choline, polyamines, creatine, and citrate or N-acetylaspartate.
PROSTATE = np.array(
    [
        [0.06, 0.04, 0.04, 1],
        [0.15, 0.15, 0.1, 1],
        [0.35, 0.08, 0.12, 1],
        [0.45, 0.4, 0.35, 1],
        [1, 0.1, 0.25, 1],
        [1, 0.05, 0.1, 0.1],
        [1, 0.35, 0.55, 0.3],
    ]
)
BRAIN = np.array([[0.5, 0, 0.6, 1], [1, 0, 0.7, 0.6], [0.2, 0, 0.3, 1]])


class SpectralModel:
    """Metabolite signals as functions of parameters (v, p): the amplitudes, then the priors.

    signal = sum over metabolites of amplitude * basis(t)
             * exp(i phase - 2 pi i shift t - pi lorentz t - gauss (pi t)^2 / (4 ln 2))
    """

    def __init__(self, fitter: Fitter) -> None:
        priors = fitter.priors
        self.members = np.array(
            [[name in one.metabolites for name in METABOLITES] for one in priors], np.float32
        )
        self.effects = np.array([EFFECTS.index(one.effect) for one in priors])
        self.mean = np.array([0] * COUNT + [one.mean for one in priors])
        self.precision = np.array([0] * COUNT + [one.sd**-2 for one in priors])
        self.low = np.array([0] * COUNT + [one.low for one in priors])
        self.high = np.array([np.inf] * COUNT + [one.high for one in priors])
        steps = [np.inf] * COUNT + [LONGEST_STEP[one.effect] for one in priors]
        self.priors = np.array([self.mean, self.precision, self.low, self.high, steps], np.float32)

    def totals(self, parameters: Array) -> Array:
        """(v, metabolite, effect): each metabolite's phase, shift and two widths."""
        ties = self.members[:, :, None] * np.eye(4)[self.effects][:, None]
        totals = (parameters[:, COUNT:] @ ties.reshape(len(ties), -1)).reshape(-1, COUNT, 4)
        totals[..., 2:] = np.maximum(totals[..., 2:], [-0.03, 0])
        return totals.astype(np.float32)

    def envelopes(self, parameters: Array, time_axis: Array) -> Array:
        """(v, metabolite, t): the exponential above."""
        totals, rates = self.totals(parameters).reshape(-1, 4), _rates(time_axis)
        # Below exp(-30), products become subnormal numbers, which are slow.
        decay = np.exp(np.maximum(totals[:, 2:] @ rates[2:].real, -30))
        return (turn(totals[:, :2] @ rates[:2].imag) * decay).reshape(-1, COUNT, len(time_axis))


def _rates(time_axis: Array) -> Array:
    """(effect, t): the exponent's derivatives."""
    gauss = -((np.pi * time_axis) ** 2) / (4 * np.log(2))
    return np.array(
        [1j + 0 * time_axis, -2j * np.pi * time_axis, -np.pi * time_axis, gauss], np.complex64
    )


@dataclass(frozen=True, eq=False)
class SpectralSolution:
    """A batch's fits, in units of each voxel's noise."""

    parameters: Array  # (v, p)
    blocks: Array  # the Jacobian and the residual, as the kernels hold them
    weights: Array  # this and the next two: see `weigh`
    strength: Array
    white_variance: Array

    @cached_property
    def jacobian(self) -> Array:
        """(v, p, k) in the band's coordinates."""
        return self._rows(slice(-1))

    @cached_property
    def units(self) -> Array:
        """(v, metabolite, k): the signals at unit amplitude, the Jacobian's first rows."""
        return self._rows(slice(COUNT))

    @cached_property
    def residual(self) -> Array:
        """(v, k), baseline included."""
        return self._rows(-1)

    @cached_property
    def signal(self) -> Array:
        """(v, k): all the metabolites."""
        return (self.parameters[:, None, :COUNT].astype(np.complex64) @ self.units)[:, 0]

    @property
    def explained(self) -> Array:
        """(v,) the chi squared of the fitted signal."""
        return (abs(self.signal) ** 2 * self.weights).sum(axis=1)

    def covariance(self, model: SpectralModel, resting: Array) -> Array:
        """(v, metabolite, metabolite): the noise, carried through the fit to the amplitudes.

        Without prior knowledge and baseline this is the inverse of the Fisher information. The
        baseline's strength is estimated from the same noise, and decides how much of a broad signal
        goes to the metabolites, so its logarithm counts as one more parameter. Amplitudes that are
        `resting` (v, metabolite) at zero take no part in the variance of the others.
        """
        from napari_voxelwise.mrsi.fitting import kernels

        return kernels.covariance(
            self.blocks, self.weights, self.white_variance, resting, model.priors
        )

    def _rows(self, chosen: slice | int) -> Array:
        from napari_voxelwise.mrsi.fitting import kernels

        return kernels.complex_rows(self.blocks[:, chosen], len(self.parameters))


def solve(
    model: SpectralModel, basis: Array, band: Band, data: Array, start: Array, iterations: int
) -> SpectralSolution:
    """Gauss-Newton within bounds on `data` (v, k), with the baseline re-estimated at each step.

    Each voxel stops when it has converged, so that its result does not depend on its batch.
    """
    from napari_voxelwise.mrsi.fitting import kernels

    signals = model.members, model.effects, basis, band.time_axis, band.from_model.T.copy()
    parameters, blocks, weights = kernels.solve(
        data, start, signals, model.priors, band.baseline, iterations
    )
    return SpectralSolution(parameters, blocks, *weights)


def inner(left: Array, right: Array) -> Array:
    """(v, a, b) real inner products of complex64 rows (v, a, k) and (v, b, k)."""
    return (left.view(np.float32) @ right.view(np.float32).mT).astype(float)


@dataclass(frozen=True, eq=False)
class Match:
    """All (v, ...)."""

    shift: Array  # ppm
    phase: Array
    width: Array  # ppm
    amplitudes: Array
    explained: Array  # the fall in chi squared
    weights: Array  # (v, k); see `weigh`

    def __getitem__(self, chosen: Array) -> "Match":
        return Match(*(getattr(self, field.name)[chosen] for field in fields(self)))

    def start(self, model: SpectralModel) -> Array:
        """(v, p) parameters for FIDs from which `shift` has been removed."""
        parameters = np.tile(model.mean, (len(self.shift), 1))
        parameters[:, :COUNT] = self.amplitudes
        parameters[:, PHASE] = self.phase
        parameters[:, LORENTZ] = 0.6 * self.width
        parameters[:, GAUSS] = (0.6 * self.width) ** 2
        return parameters


def shift_penalty(basis: CalibratedBasis) -> Array:
    """In chi squared, for each of `SHIFTS`. Student's t lets a clear spectrum lie far off."""
    return 5 * np.log1p(((SHIFTS - basis.typical_shift) / basis.shift_sd) ** 2 / 4)


def shifted_shapes(signals: Array, widths: Array, band: Band) -> Array:
    """(signal, width, shift, k): `signals` (signal, t) as Voigt lines at each of `SHIFTS`."""
    decay = np.pi * 0.6 * widths[:, None] * band.time_axis
    voigt = np.exp(-np.minimum(decay + decay**2 / (4 * np.log(2)), 30))
    shapes = (signals[:, None] * voigt).astype(np.complex64)
    shifted = shapes[:, :, None] * turn(-2 * np.pi * np.outer(SHIFTS, band.time_axis))
    return (shifted.reshape(-1, shifted.shape[3]) @ band.from_model).reshape(*shifted.shape[:3], -1)


class Templates:
    """Every mixture at every width and shift.

    They hold citrate as the sequence shapes it, so a spectrum whose citrate is inverted or
    dispersive still comes out with its choline upright.
    """

    def __init__(self, basis: CalibratedBasis, band: Band) -> None:
        self._band = band
        self._mixtures = BRAIN if basis.cause == "brain" else PROSTATE
        signals = basis.signals(band.time_axis)
        shapes = shifted_shapes(self._mixtures @ signals, WIDTHS, band)
        self._shape = shapes.shape[:3]
        self._conjugates = shapes.reshape(-1, shapes.shape[3]).conj()
        self._powers = abs(self._conjugates) ** 2
        self._penalty = (
            np.broadcast_to(shift_penalty(basis), self._shape).astype(np.float32).ravel()
        )

    def match(self, data: Array) -> Match:
        """The best template for each of `data` (v, k), in the band's coordinates."""
        from napari_voxelwise.mrsi.fitting import kernels

        weights = weigh(data, self._band.baseline)[0]
        templates = self._conjugates, self._powers, self._penalty
        best, product, norm = kernels.match(data, weights, *templates)
        mixture, width, shift = np.unravel_index(best, self._shape)
        amplitudes = (abs(product) / norm)[:, None] * self._mixtures[mixture]
        explained = abs(product) ** 2 / norm
        found = SHIFTS[shift], np.angle(product), WIDTHS[width], amplitudes, explained
        return Match(*found, weights)
