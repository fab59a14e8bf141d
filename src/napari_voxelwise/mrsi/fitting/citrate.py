"""Citrate's shape and phase, learned from the spectra of a case.

The shapes of PRESS at the stated echo time are preferred. Any other train of refocusing pulses,
such as semi-LASER or MLEV, gives the same four lines with other amplitudes. Those are then fitted
freely, and their scale follows from their shape: see `citrate_states`.
"""

from dataclasses import dataclass, replace
from functools import cache
from itertools import product

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.case import Case
from napari_voxelwise.mrsi.fitting.band import Band, weigh
from napari_voxelwise.mrsi.fitting.pipeline import Pipeline
from napari_voxelwise.mrsi.fitting.prior_knowledge import (
    CITRATE_PHASE,
    FITTERS,
    SHARED,
    CalibratedBasis,
    each,
)
from napari_voxelwise.mrsi.fitting.solver import (
    COUNT,
    SpectralSolution,
    inner,
    shift_penalty,
    shifted_shapes,
)
from napari_voxelwise.mrsi.metabolites import (
    CITRATE,
    COUPLING,
    SEPARATION,
    citrate_pair,
    citrate_states,
)

USUAL_SPLIT = 0.22  # of TE, for the first echo
LONGEST_ECHO = 0.2  # seconds
# Acidity and metal ions change citrate's coupling (Hz) and separation (ppm). These are tried, in
# standard deviations. An odd line shape can mimic them, so they must explain more chi squared.
STEPS = np.array(list(product((0, -0.6, 0.6, -1.2, 1.2, -2, 2, -3, 3), (0, -2, 2))))
CONSTANTS = np.array([COUPLING, SEPARATION]) + STEPS * [0.25, 0.005]
CAUTION = 30
CONSTANTS_PENALTY = (STEPS**2).sum(axis=1) + CAUTION * STEPS.any(axis=1)
DELAY_PENALTY = 15  # in chi squared, for assuming a first-order phase from the start
SEARCHED_WIDTHS = np.array([0.045, 0.1])  # ppm
SEARCHED_MIXTURES = np.array([[1, 0.1, 0.25], [1, 1, 0.7]])  # choline, polyamines, creatine
ITERATIONS, MOST_ROUNDS = 4, 6
DIFFERENCES = (
    *each("lorentz", 0.025, "polyamines", "citrate"),
    *each("lorentz", 0.008, "creatine"),
    *each("shift", 0.012, "polyamines", "citrate"),
    *each("phase", 0.15, "citrate"),
)
LOOSE = replace(FITTERS["time"], priors=SHARED + DIFFERENCES)


@dataclass(frozen=True)
class FirstGuess:
    """The best PRESS shape and the best of any shape, each with its first-order phase."""

    press: CalibratedBasis
    free: CalibratedBasis
    gain: float
    """The chi squared that `free` explains beyond `press`."""

    @property
    def best(self) -> CalibratedBasis:
        return self.free if self.gain > CAUTION else self.press


class CitrateLineShapes:
    """Every PRESS shape worth trying, each with a penalty (in chi squared) for being unlikely."""

    def __init__(self, case: Case) -> None:
        echo, first, stated = _timings(case)
        split = first / np.where(echo == 0, 1, echo)
        unusual = ((split - USUAL_SPLIT) / 0.2) ** 2
        if case.echo_time is not None:
            unusual += ((echo - case.echo_time) / 0.02) ** 2
        # A long first echo can mimic a short one, and scanners use short ones.
        usual = stated & ((split < 0.55) | (case.first_echo is not None))
        # Other timings only serve to name a shape, for which citrate's usual constants will do.
        tried = [np.flatnonzero(usual | (penalty == 0)) for penalty in CONSTANTS_PENALTY]
        pairs = [
            citrate_pair(case.frequency, echo[timings], first[timings], *constants)
            for constants, timings in zip(CONSTANTS, tried, strict=True)
        ]
        step = np.repeat(np.arange(len(tried)), [len(timings) for timings in tried])
        timing = np.concatenate(tried)
        self._line_offsets = np.array([offsets for offsets, _ in pairs])
        self._offsets = self._line_offsets[step]
        self._values = np.concatenate([amplitudes for _, amplitudes in pairs]).view(float)
        self._penalty = CONSTANTS_PENALTY[step] + unusual[timing]
        self._echo, self._first, self._stated = echo[timing], first[timing], stated[timing]
        self._usual, self._plain = np.flatnonzero(usual[timing]), step == 0
        self._timed = case.echo_time is not None
        states = np.array([citrate_states(case.frequency, *one)[1][0] for one in CONSTANTS])
        self._radii = np.repeat(abs(states) / 2, 2, axis=1)  # the largest that each value can be

    @property
    def likeliest(self) -> CalibratedBasis:
        """The shape to assume before any spectrum is seen."""
        return self._press(self._usual[self._penalty[self._usual].argmin()])

    def guess(self, band: Band, data: Array) -> FirstGuess:
        """From `data` (v, k) in the band's coordinates, of any shift and phase.

        Citrate and the peaks around choline are matched at one shift, but each with its own phase.
        The difference between those phases, if common to the voxels, is the first-order phase.
        """
        press = self._usual[self._plain[self._usual]]
        press = press[:: 4 if self._timed else 1]
        shapes = np.vstack([self._values[press], _unit_vectors() * self._radii[0]])
        explained, agreement = _search(self.likeliest, shapes.astype(np.float32), band, data)
        # A free shape may have either sign.
        signs = np.where((np.arange(len(shapes)) >= len(press)) & (agreement.real < 0), -1, 1)
        phases = np.angle(agreement * signs)
        in_phase = 2 * (abs(agreement) - agreement.real * signs)
        delayed = np.where(abs(phases) < np.pi / 2, DELAY_PENALTY * (1 + phases**2), np.inf)
        delays = np.where(delayed < in_phase, phases / CITRATE_PHASE, 0)
        explained -= np.minimum(in_phase, delayed)
        best = int((explained[: len(press)] - self._penalty[press]).argmax())
        free = int(explained.argmax())
        return FirstGuess(
            replace(self._press(press[best]), delay=float(delays[best])),
            replace(self._free(shapes[free] * signs[free]), delay=float(delays[free])),
            float(explained[free] - explained[best]),
        )

    def learn(self, case: Case, fids: Array, guess: FirstGuess) -> CalibratedBasis:
        """From `fids` (v, n) rich in citrate. PRESS stands unless another shape is far better."""
        press, press_cost, information = self._settle(case, fids, guess.press, free=False)
        margin = CAUTION / 2 + len(fids)
        start = self._best_free(press, information)
        values = np.array([start.citrate, press.citrate])
        gain = np.subtract(
            *_explained(
                values, np.array([start.offsets, press.offsets]) - press.offsets, information
            )
        )
        if max(gain, guess.gain) < margin:
            return press
        start = guess.free if guess.gain > min(gain, CAUTION) else replace(start, delay=press.delay)
        free, free_cost, _ = self._settle(case, fids, start, free=True)
        return free if free_cost < press_cost - margin else press

    def _settle(
        self, case: Case, fids: Array, basis: CalibratedBasis, free: bool
    ) -> tuple[CalibratedBasis, float, Array]:
        """Fit the voxels and improve the shape, in turn.

        Also returns minus twice the log likelihood, and the last `_shape_information`.
        """
        for _ in range(MOST_ROUNDS):
            pipeline = Pipeline(case, basis, LOOSE)
            fit = pipeline.fit(fids, pipeline.match(fids), ITERATIONS).solution
            information = _shape_information(pipeline, fit)
            better = (self._best_free if free else self._best_press)(basis, information)
            delay = common_differences(pipeline, fit).delay if basis.delay or free else 0
            change = np.linalg.norm(np.subtract(better.citrate, basis.citrate))
            settled = change < 0.01 and abs(delay - basis.delay) * CITRATE_PHASE < 0.03
            basis = replace(better, delay=delay)
            if settled:
                break
        departures = (fit.parameters - pipeline.model.mean) ** 2 * pipeline.model.precision
        cost = (abs(fit.residual) ** 2 * fit.weights - 2 * np.log(fit.weights)).sum()
        return basis, float(cost + departures.sum()), information

    def _best_press(self, basis: CalibratedBasis, information: Array) -> CalibratedBasis:
        moves = self._offsets[self._usual] - basis.offsets
        explained = _explained(self._values[self._usual], moves, information)
        return self._press(self._usual[(explained - self._penalty[self._usual]).argmax()])

    def _best_free(self, basis: CalibratedBasis, information: Array) -> CalibratedBasis:
        """Least squares for the voxels' amplitudes and their common shape, in turn.

        This is done for each of the `CONSTANTS` at once.
        """
        offsets, radii = self._line_offsets, self._radii
        moves = offsets - basis.offsets
        to_waves = _wave_weights(np.eye(4), moves[:, None])
        overlaps = information[:, -1, :-1] @ to_waves.mT
        norms = to_waves[:, None] @ information[:, :-1, :-1] @ to_waves.mT[:, None]
        prior = np.eye(4) / radii[:, None] ** 2  # holds what the data leave open
        values = np.tile(basis.citrate, (len(offsets), 1))
        for _ in range(8):
            sizes = np.einsum("sa,svab,sb->sv", values, norms, values) + 1e-12
            amplitudes = np.maximum(overlaps @ values[..., None], 0)[..., 0] / sizes
            curvature = np.einsum("sv,svab->sab", amplitudes**2, norms) + prior
            target = overlaps.mT @ amplitudes[..., None] + prior @ values[..., None]
            values = np.linalg.solve(curvature, target)[..., 0]
            values /= np.linalg.norm(values / radii, axis=1, keepdims=True)
        best = (_explained(values, moves, information) - CONSTANTS_PENALTY).argmax()
        return replace(self._free(values[best]), offsets=offsets[best].tolist())

    def _press(self, index: int) -> CalibratedBasis:
        timing = float(self._echo[index]), float(self._first[index])
        return CalibratedBasis(self._values[index].tolist(), self._offsets[index].tolist(), *timing)

    def _free(self, values: Array) -> CalibratedBasis:
        distances = np.square((self._values - values) / self._radii[0]).sum(axis=1)
        nearest = int(np.where(self._plain, 200 * distances + self._penalty, np.inf).argmin())
        stated = bool(self._stated[nearest] and distances[nearest] < 0.02)
        return replace(self._press(nearest), citrate=values.tolist(), as_stated=stated)


def common_differences(pipeline: Pipeline, fit: SpectralSolution) -> CalibratedBasis:
    """The pipeline's basis, with the `DIFFERENCES` that suit all voxels of a `LOOSE` fit."""
    model, basis = pipeline.model, pipeline.basis
    own = COUNT + len(SHARED)  # each voxel keeps the parameters before this one to itself
    information = inner(fit.jacobian * fit.weights[:, None], fit.jacobian)
    private = information[:, :own, :own] + np.diag(model.precision[:own] + 1e-9)
    coupled = information[:, :own, own:]
    evidence = information[:, own:, own:] - coupled.mT @ np.linalg.solve(private, coupled)
    # A voxel's estimate is its true value shrunk by the prior; this is the factor.
    prior = np.diag(model.precision[own:])
    shrinkage = np.linalg.solve(evidence + prior, evidence)
    common = np.linalg.solve(
        shrinkage.sum(axis=0) + np.eye(len(prior)), fit.parameters[:, own:].sum(axis=0)
    )
    common = np.clip(common, model.low[own:], model.high[own:])
    phases, shifts, widths, _ = model.totals(np.append(np.zeros(own), common)[None])[0].T
    return replace(
        basis,
        delay=basis.delay + float(phases[CITRATE]) / CITRATE_PHASE,
        shifts=(shifts + basis.shifts).tolist(),
        widths=(widths + basis.widths).tolist(),
    )


def _search(basis: CalibratedBasis, shapes: Array, band: Band, data: Array) -> tuple[Array, Array]:
    """For each of `shapes` (s, 4): the chi squared explained, and citrate's phase against choline.

    The latter is complex. Holding the phase at zero costs twice its modulus less its real part.
    """
    singlets, weights = basis.singlets(band.time_axis), weigh(data, band.baseline)[0]
    beats = singlets[CITRATE] * basis.beats(band.time_axis)
    signals = np.vstack([beats, SEARCHED_MIXTURES @ singlets[:CITRATE]])
    waves = shifted_shapes(signals, SEARCHED_WIDTHS, band).reshape(len(signals), -1, data.shape[1])
    overlaps = ((data * weights) @ waves.conj().mT).transpose(1, 0, 2)  # (v, signal, position)
    choline = overlaps[:, 4:] / np.sqrt(weights @ abs(waves[4:].mT) ** 2).swapaxes(0, 1)
    choline = np.take_along_axis(choline, abs(choline).argmax(axis=1)[:, None], axis=1)[:, 0]
    # Both the overlap's square and the norm are quadratic forms in a shape's four numbers.
    rows, columns = np.triu_indices(4)
    pairs = (
        shapes[:, rows] * shapes[:, columns] * np.where(rows == columns, 1, 2).astype(np.float32)
    )
    gram = (weights @ (waves[rows] * waves[columns].conj()).real.mT).swapaxes(0, 1)
    norms = pairs @ np.ascontiguousarray(gram)
    totals = pairs @ np.ascontiguousarray((overlaps[:, rows] * overlaps[:, columns].conj()).real)
    totals /= norms
    penalty = np.tile(shift_penalty(basis), len(SEARCHED_WIDTHS)).astype(np.float32)
    totals += (abs(choline) ** 2 - penalty)[:, None]
    best = totals.argmax(axis=2)
    voxels, chosen = np.arange(len(data))[:, None], np.arange(len(shapes))
    citrate = (overlaps[voxels, :4, best] * shapes).sum(axis=2) / np.sqrt(
        norms[voxels, chosen, best]
    )
    choline = choline[voxels, best]
    both = citrate * choline.conj()
    agreement = both * abs(both) / (abs(citrate) ** 2 + abs(choline) ** 2 + 1e-20)
    return totals[voxels, chosen, best].sum(axis=0), agreement.sum(axis=0)


@cache
def _unit_vectors(count: int = 200) -> Array:
    """(count, 4), spread evenly over the sphere if each also stands for its negative."""
    steps = np.arange(count) + 0.5
    # The two numbers make a Fibonacci-like spiral, whose points do not line up.
    outer = np.sqrt(steps / count) * np.exp(2j * np.pi * steps / 2**0.5)
    rest = np.sqrt(1 - steps / count) * np.exp(1j * np.pi * (steps / 1.533751168755204 % 1))
    return np.stack([outer, rest], axis=1).view(float)


def _shape_information(pipeline: Pipeline, fit: SpectralSolution) -> Array:
    """(v, 9, 9) inner products of citrate's four waves, their slopes in offset, and its data.

    Citrate is linear in those waves. The other parameters are linearised about `fit` and projected
    out, so that any shape can be scored in closed form.
    """
    model, band, basis = pipeline.model, pipeline.band, pipeline.basis
    beats = basis.beats(band.time_axis)
    waves = np.concatenate([beats, 2 * np.pi * band.time_axis * beats])
    singlet = model.envelopes(fit.parameters, band.time_axis) * basis.singlets(band.time_axis)
    parts = (singlet[:, CITRATE, None] * waves).astype(np.complex64) @ band.from_model
    citrate = fit.residual + fit.parameters[:, CITRATE, None] * fit.jacobian[:, CITRATE]
    others = np.delete(np.arange(len(model.mean)), CITRATE)
    ours = np.concatenate([parts, citrate[:, None]], axis=1, dtype=np.complex64)
    theirs = np.ascontiguousarray(fit.jacobian[:, others])
    weighted = theirs * fit.weights[:, None]
    shared = inner(weighted, ours)
    shared[..., -1] += ((model.mean - fit.parameters) * model.precision)[:, others]
    curvature = inner(weighted, theirs) + np.diag(model.precision[others] + 1e-9)
    return inner(ours * fit.weights[:, None], ours) - shared.mT @ np.linalg.solve(curvature, shared)


def _wave_weights(values: Array, moves: Array) -> Array:
    """(..., 8) for `_shape_information`, of shapes (..., 4) whose offsets move by (..., 2) ppm."""
    slopes = (1j * moves * np.ascontiguousarray(values).view(complex)).view(float)
    return np.concatenate([np.broadcast_to(values, slopes.shape), slopes], axis=-1)


def _explained(values: Array, moves: Array, information: Array) -> Array:
    """(s,) chi squared, for shapes (s, 4) whose offsets move by (s, 2) ppm."""
    mixtures = _wave_weights(values, moves)
    overlaps = np.maximum(information[:, -1, :-1] @ mixtures.T, 0)
    pairs = (mixtures[:, :, None] * mixtures[:, None]).reshape(len(mixtures), -1)
    norms = information[:, :-1, :-1].reshape(len(information), -1) @ pairs.T
    return (overlaps**2 / np.maximum(norms, 1e-12)).sum(axis=0)


def _timings(case: Case) -> tuple[Array, Array, Array]:
    """Echo times, first echoes, and whether each agrees with what the case states."""
    echo = np.repeat(np.arange(0.01, LONGEST_ECHO, 0.005), 7)
    first = echo * np.resize(np.linspace(0.1, 0.5, 7), len(echo))
    if case.echo_time is None:
        return echo, first, np.ones(len(echo), bool)
    # At 3 T, a millisecond of the split can change citrate's fitted amplitude by a tenth.
    splits = case.echo_time * np.linspace(0, 0.8, 161)
    if case.first_echo is not None:
        splits = np.array([case.first_echo])
    echo, first = np.append(np.full(len(splits), case.echo_time), echo), np.append(splits, first)
    return echo, first, np.arange(len(echo)) < len(splits)
