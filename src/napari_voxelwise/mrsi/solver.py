"""Least squares for a batch of voxels at once, shared by the fitters and the preprocessing."""

from dataclasses import dataclass

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.band import Band, turn, weigh
from napari_voxelwise.mrsi.fitters import Fitter
from napari_voxelwise.mrsi.metabolites import METABOLITES

COUNT = len(METABOLITES)
PHASE, SHIFT, LORENTZ, GAUSS = range(COUNT, COUNT + 4)  # the shared parameters' columns
EFFECTS = ("phase", "shift", "lorentz", "gauss")
LONGEST_STEP = {"phase": 0.6, "shift": 0.02, "lorentz": 0.04, "gauss": 0.004}


class Model:
    """Metabolite signals as functions of parameters (v, p): the amplitudes, then the freedoms.

    signal = sum over metabolites of amplitude * basis(t)
             * exp(i phase - 2 pi i shift t - pi lorentz t - gauss (pi t)^2 / (4 ln 2))
    """

    def __init__(self, fitter: Fitter) -> None:
        freedoms = fitter.freedoms
        self.members = np.array(
            [[name in one.metabolites for name in METABOLITES] for one in freedoms], np.float32
        )
        self.effects = np.array([EFFECTS.index(one.effect) for one in freedoms])
        self.mean = np.array([0] * COUNT + [one.mean for one in freedoms])
        self.precision = np.array([0] * COUNT + [one.spread**-2 for one in freedoms])
        self.low = np.array([0] * COUNT + [one.low for one in freedoms])
        self.high = np.array([np.inf] * COUNT + [one.high for one in freedoms])
        self.step = np.array([np.inf] * COUNT + [LONGEST_STEP[one.effect] for one in freedoms])

    def totals(self, parameters: Array) -> Array:
        """(v, metabolite, effect): each metabolite's phase, shift and two widths."""
        ties = self.members[:, :, None] * np.eye(4)[self.effects][:, None]
        totals = (parameters[:, COUNT:] @ ties.reshape(len(ties), -1)).reshape(-1, COUNT, 4)
        totals[..., 2:] = np.maximum(totals[..., 2:], [-0.03, 0])
        return totals.astype(np.float32)

    def envelopes(self, parameters: Array, clock: Array) -> Array:
        """(v, metabolite, t): the exponential above."""
        totals, rates = self.totals(parameters).reshape(-1, 4), _rates(clock)
        # Below exp(-30), products become subnormal numbers, which are slow.
        decay = np.exp(np.maximum(totals[:, 2:] @ rates[2:].real, -30))
        return (turn(totals[:, :2] @ rates[:2].imag) * decay).reshape(-1, COUNT, len(clock))

    def jacobian(self, parameters: Array, basis: Array, band: Band) -> Array:
        """(v, p, k) in the band's coordinates. The first rows are the unit signals."""
        rows = np.empty((*parameters.shape, len(band.clock)), np.complex64)
        units = np.multiply(self.envelopes(parameters, band.clock), basis, out=rows[:, :COUNT])
        shares = self.members * parameters[:, None, :COUNT].astype(np.float32)
        moved = (shares @ units.view(np.float32)).view(np.complex64)
        np.multiply(moved, _rates(band.clock)[self.effects], out=rows[:, COUNT:])
        return (rows.reshape(-1, len(band.clock)) @ band.from_model).reshape(*parameters.shape, -1)


def _rates(clock: Array) -> Array:
    """(effect, t): the exponent's derivatives."""
    gauss = -((np.pi * clock) ** 2) / (4 * np.log(2))
    return np.array([1j + 0 * clock, -2j * np.pi * clock, -np.pi * clock, gauss], np.complex64)


@dataclass(frozen=True, eq=False)
class Solution:
    """A batch's fits, in units of each voxel's noise."""

    parameters: Array  # (v, p)
    jacobian: Array  # (v, p, k)
    residual: Array  # (v, k), baseline included
    weights: Array  # this and the next two: see `weigh`
    strength: Array
    misfit: Array


def solve(
    model: Model, basis: Array, band: Band, data: Array, start: Array, iterations: int
) -> Solution:
    """Gauss-Newton within bounds on `data` (v, k), with the baseline re-estimated at each step.

    The number of steps is fixed, so that a voxel's result does not depend on its batch.
    """
    parameters = start
    for iteration in range(iterations + 1):
        jacobian = model.jacobian(parameters, basis, band)
        amplitudes = parameters[:, None, :COUNT].astype(np.complex64)
        residual = data - (amplitudes @ jacobian[:, :COUNT])[:, 0]
        weights, strength, misfit = weigh(residual, band.baseline)
        if iteration == iterations:
            break
        weighted = jacobian * weights[:, None]
        curvature = inner(weighted, jacobian) + np.diag(model.precision)
        gradient = inner(weighted, residual[:, None])[..., 0]
        gradient -= model.precision * (parameters - model.mean)
        parameters = _step(model, parameters, curvature, gradient)
    return Solution(parameters, jacobian, residual, weights, strength, misfit)


def inner(left: Array, right: Array) -> Array:
    """(v, a, b) real inner products of complex64 rows (v, a, k) and (v, b, k)."""
    return (left.view(np.float32) @ right.view(np.float32).mT).astype(float)


def _step(model: Model, parameters: Array, curvature: Array, gradient: Array) -> Array:
    held = (parameters <= model.low) & (gradient < 0) | (parameters >= model.high) & (gradient > 0)
    diagonal = np.einsum("vpp->vp", curvature)
    diagonal *= np.where(held, 1e8, 1 + 1e-4)
    step: Array = np.linalg.solve(curvature, gradient[..., None])[..., 0]
    # A parameter that would cross its bound stops there, and the others make up for it.
    allowed = np.clip(step, model.low - parameters, model.high - parameters)
    stiffness = np.where(allowed != step, 1e6 * diagonal, 0)
    diagonal += stiffness
    step = np.linalg.solve(curvature, (gradient + stiffness * allowed)[..., None])[..., 0]
    step /= np.maximum((abs(step) / model.step).max(axis=1, keepdims=True), 1)
    return np.clip(parameters + step, model.low, model.high)
