"""Learn a case's `CalibratedBasis` from its clearest voxels.

What is the same in every voxel is learned once, from many. Each voxel's fit then has fewer
unknowns, without resting on textbook values that this sequence or patient may not meet.
"""

from dataclasses import replace
from itertools import product

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.case import Case, Verdict
from napari_voxelwise.mrsi.fitting.band import Band, band_of, lines
from napari_voxelwise.mrsi.fitting.pipeline import Pipeline
from napari_voxelwise.mrsi.fitting.prior_knowledge import FITTERS, SHARED, CalibratedBasis, each
from napari_voxelwise.mrsi.fitting.solver import COUNT, Match, SpectralSolution, Templates, inner
from napari_voxelwise.mrsi.fitting.water_lipid import clean
from napari_voxelwise.mrsi.metabolites import CITRATE, COUPLING, SEPARATION, citrate_pair

# Citrate's shape in a case whose header gives the sequence's timing in part or not at all.

USUAL_SPLIT = 0.22  # of TE, for the first echo
LONGEST_ECHO = 0.2  # seconds
# Standard deviations in living tissue, where acidity and metal ions act on citrate.
COUPLING_SPREAD, SEPARATION_SPREAD = 0.25, 0.005
# An odd line shape can mimic other constants, so they must explain this much more chi squared.
CAUTION = 30


class CitrateLineShapes:
    """Every shape worth trying, each with a penalty (in chi squared) for being unlikely."""

    def __init__(self, case: Case) -> None:
        echo, first, stated = _timings(case)
        split = first / np.where(echo == 0, 1, echo)
        unusual = ((split - USUAL_SPLIT) / 0.2) ** 2
        if case.echo_time is not None:
            unusual += ((abs(echo) - case.echo_time) / 0.02) ** 2
        # Timings that contradict the case are tried with citrate's usual constants alone.
        steps = list(product((0, -0.6, 0.6, -1.2, 1.2, -2, 2, -3, 3), (0, -2, 2)))
        tried = [np.flatnonzero(stated | (step == (0, 0))) for step in steps]
        pairs = [
            citrate_pair(
                case.frequency,
                echo[timings],
                first[timings],
                COUPLING + COUPLING_SPREAD * coupling,
                SEPARATION + SEPARATION_SPREAD * separation,
            )
            for (coupling, separation), timings in zip(steps, tried, strict=True)
        ]
        step = np.repeat(np.arange(len(steps)), [len(timings) for timings in tried])
        timing = np.concatenate(tried)
        self.offsets = np.array([offsets for offsets, _ in pairs])[step]
        self.values = np.concatenate([amplitudes for _, amplitudes in pairs]).view(float)
        self.penalty = np.square(steps).sum(axis=1)[step] + CAUTION * (step > 0) + unusual[timing]
        self.echo, self.first, self.stated = echo[timing], first[timing], stated[timing]
        # A long first echo can mimic a short one, and scanners use short ones.
        self.usual = self.stated & ((split[timing] < 0.55) | (len(echo) == 1))

    def protocol(self, index: int) -> CalibratedBasis:
        return CalibratedBasis(
            self.values[index].tolist(),
            self.offsets[index].tolist(),
            abs(float(self.echo[index])),
            abs(float(self.first[index])),
            bool(self.stated[index]),
        )

    def distinct(self, among: Array) -> list[int]:
        """A few of the shapes `among` (boolean), such that each of the rest resembles one."""
        among = among & (self.offsets == self.offsets[0]).all(axis=1)
        order = np.flatnonzero(among)[np.argsort(self.penalty[among], kind="stable")]
        units = self.values[order] / np.linalg.norm(self.values[order], axis=1, keepdims=True)
        chosen = [0]
        while (likeness := (units @ units[chosen].T).max(axis=1)).min() < 0.75:
            chosen.append(int(likeness.argmin()))
        return order[chosen].tolist()

    def merits(self, pipeline: Pipeline, fit: SpectralSolution) -> Array:
        """For every shape, the chi squared that it would explain in `fit`, less its penalty.

        Citrate is linear in its amplitudes, so with the lines' offsets and the other parameters
        linearised about the fit, all shapes are scored in closed form.
        """
        model, band, protocol = pipeline.model, pipeline.band, pipeline.protocol
        beats = protocol.beats(band.clock)
        waves = np.concatenate([beats, 2 * np.pi * band.clock * beats])
        moved = 1j * (self.offsets - protocol.offsets) * self.values.view(complex)
        mixtures = np.concatenate([self.values, moved.view(float)], axis=1).T

        singlet = model.envelopes(fit.parameters, band.clock) * protocol.singlets(band.clock)
        parts = (singlet[:, CITRATE, None] * waves).astype(np.complex64) @ band.from_model
        citrate = fit.residual + fit.parameters[:, CITRATE, None] * fit.jacobian[:, CITRATE]
        others = np.delete(np.arange(len(model.mean)), CITRATE)
        ours = np.concatenate([parts, citrate[:, None]], axis=1, dtype=np.complex64)
        theirs = np.ascontiguousarray(fit.jacobian[:, others])
        weighted = theirs * fit.weights[:, None]
        shared = inner(weighted, ours)
        shared[..., -1] += ((model.mean - fit.parameters) * model.precision)[:, others]
        nuisance = inner(weighted, theirs) + np.diag(model.precision[others] + 1e-9)
        left = inner(ours * fit.weights[:, None], ours)
        left -= shared.mT @ np.linalg.solve(nuisance, shared)

        overlap = np.maximum(left[:, -1, :-1] @ mixtures, 0)
        squares = (mixtures[:, None] * mixtures).reshape(-1, mixtures.shape[1])
        norms = left[:, :-1, :-1].reshape(len(left), -1) @ squares
        return (overlap**2 / np.maximum(norms, 1e-12)).sum(axis=0) - self.penalty


def _timings(case: Case) -> tuple[Array, Array, Array]:
    """Echo times, first echoes, and whether each agrees with what the case states."""
    if case.echo_time is not None and case.first_echo is not None:
        return np.array([case.echo_time]), np.array([case.first_echo]), np.array([True])
    echo = np.repeat(np.arange(0.01, LONGEST_ECHO, 0.005), 7)
    first = echo * np.resize(np.linspace(0.1, 0.5, 7), len(echo))
    if case.echo_time is None:
        return echo, first, np.ones(len(echo), bool)
    echo, first = (times[abs(echo - case.echo_time) > 0.004] for times in (echo, first))
    # At 3 T, a millisecond of the split can change citrate's fitted amplitude by a tenth.
    stated = np.full(161, case.echo_time)
    splits = stated * np.linspace(0, 0.8, len(stated))
    # Negative times give the same modulation in the opposite sense, as in data that were
    # synthesised with the other sign convention.
    echo, first = np.concatenate([stated, -stated, echo]), np.concatenate([splits, -splits, first])
    return echo, first, np.arange(len(echo)) < len(stated)


SAMPLED = 128
TIMED = 16
CLEAR = 30  # a fall in chi squared that noise alone hardly ever gives
ITERATIONS = 4
DIFFERENCES = (
    *each("lorentz", 0.025, "polyamines", "citrate"),
    *each("lorentz", 0.008, "creatine"),
    *each("shift", 0.012, "polyamines", "citrate"),
    *each("phase", 0.15, "citrate"),
)
LOOSE = replace(FITTERS["time"], freedoms=SHARED + DIFFERENCES)


def assess(case: Case) -> Verdict:
    """Whether the case holds prostate spectra, and if not, why not."""
    return Verdict("brain" * calibrate(case).brain)


def calibrate(case: Case) -> CalibratedBasis:
    """The tissue, the metabolites' shapes and the typical shift that explain the case best."""
    shapes = CitrateLineShapes(case)
    starts = shapes.distinct(shapes.usual)
    protocol = shapes.protocol(starts[0])
    voxels = _promising_voxels(case)
    if not voxels.size:
        return protocol
    cleaned, band = clean(case, voxels), band_of(case)
    fids = cleaned.fids
    data = band.observe(fids)
    start, found = _best_match(shapes, starts, band, data)
    as_brain = Templates(replace(protocol, brain=True), band).match(data)
    clear = np.maximum(found.explained, as_brain.explained) > CLEAR
    if not clear.any():
        return protocol
    if np.mean(as_brain.explained[clear] > 1.2 * found.explained[clear]) > 0.6:
        protocol = replace(protocol, brain=True)
    else:
        clear &= ~cleaned.may_be_lipid(found.shift, snr=5)
        if not clear.any():
            return protocol
        richest = np.argsort(-found.amplitudes[clear, CITRATE], kind="stable")[:TIMED]
        protocol = shapes.protocol(_citrate_shape(case, shapes, fids[clear][richest], start))
        protocol = _learn_differences(case, protocol, fids[clear])
    shifts = Templates(protocol, band).match(data[clear]).shift
    typical = float(np.median(shifts))
    spread = np.hypot(1.5 * np.median(abs(shifts - typical)), 0.02 + 0.1 / np.sqrt(len(shifts)))
    return replace(protocol, typical_shift=typical, spread=float(spread))


def _best_match(
    shapes: CitrateLineShapes, indices: list[int], band: Band, data: Array
) -> tuple[int, Match]:
    matches = [(index, Templates(shapes.protocol(index), band).match(data)) for index in indices]
    return max(matches, key=lambda pair: pair[1].explained.sum())


def _promising_voxels(case: Case) -> Array:
    """Flat indices of voxels with narrow lines among the metabolites and little lipid."""
    usable = case.data_mask().ravel()
    for region in (case.excited_mask(), case.gland):
        if region is not None and (usable & (region.ravel() > 0)).any():
            usable = usable & (region.ravel() > 0)
    voxels = np.flatnonzero(usable)
    if len(voxels) <= SAMPLED:
        return voxels
    clock = case.times[case.times < 0.16] * case.frequency
    ppm = np.linspace(1.0, 3.3, max(round(1.5 * clock[-1]), 5))
    probes = lines(ppm, 0, clock, case.centre).conj() * np.hanning(len(clock))
    heights = abs(case.flat_fids[voxels, : len(clock)] @ probes.T.astype(np.complex64))
    regions = np.digitize(ppm, (2.35, 2.88)) == np.arange(3)[:, None]
    lipid, citrate, choline = regions @ heights.T.astype(float) ** 2
    # Only a voxel that has both tells how citrate differs from choline.
    merit = np.sqrt(citrate * choline) + 0.02 * (citrate + choline - lipid)
    ranked = voxels[np.argsort(-merit, kind="stable")]
    # Not the very strongest alone, which may all be tumour, or all lie next to the coil.
    skipped = np.linspace(0, 1, SAMPLED) ** 2 * max(len(ranked) // 8 - SAMPLED, 0)
    return ranked[np.arange(SAMPLED) + skipped.astype(int)]


def _citrate_shape(case: Case, shapes: CitrateLineShapes, fids: Array, start: int) -> int:
    """The best of the usual shapes stands unless another shape is far better."""

    def settle(index: int, allowed: Array) -> tuple[int, float]:
        """Fit with one shape and choose among all, in turn. Also minus twice the likelihood."""
        for _ in range(6):
            pipeline = Pipeline(case, shapes.protocol(index), LOOSE)
            fit = pipeline.fit(fids, ITERATIONS).solution
            merits = np.where(allowed, shapes.merits(pipeline, fit), -np.inf)
            previous, index = index, int(merits.argmax())
            if np.linalg.norm(shapes.values[index] - shapes.values[previous]) < 0.01:
                break
        return index, float((abs(fit.residual) ** 2 * fit.weights - 2 * np.log(fit.weights)).sum())

    best, cost = settle(start, shapes.usual)
    if shapes.usual.all():
        return best
    band, everything = band_of(case), np.ones_like(shapes.stated)
    start, _ = _best_match(shapes, [best, *shapes.distinct(everything)], band, band.observe(fids))
    if start == best:
        return best
    other, other_cost = settle(start, everything)
    margin = 40 + 10 * len(fids)
    return other if other_cost < cost - margin else best


def _learn_differences(case: Case, protocol: CalibratedBasis, fids: Array) -> CalibratedBasis:
    """Move `DIFFERENCES` to the values that suit all of `fids` together."""
    pipeline = Pipeline(case, protocol, LOOSE)
    model, fit = pipeline.model, pipeline.fit(fids, ITERATIONS + 1).solution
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
        protocol,
        phases=phases.tolist(),
        shifts=shifts.tolist(),
        widths=(widths + protocol.widths).tolist(),
    )
