"""Learn a case's `Protocol` from its clearest voxels.

What is the same in every voxel is learned once, from many. Each voxel's fit then has fewer
unknowns, without resting on textbook values that this sequence or patient may not meet.
"""

from dataclasses import replace

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.band import Band, band_of, lines
from napari_voxelwise.mrsi.case import Case
from napari_voxelwise.mrsi.cleaning import clean
from napari_voxelwise.mrsi.fitters import FITTERS, SHARED, each
from napari_voxelwise.mrsi.matching import Match, Templates
from napari_voxelwise.mrsi.metabolites import CITRATE
from napari_voxelwise.mrsi.pipeline import Pipeline
from napari_voxelwise.mrsi.protocol import Protocol
from napari_voxelwise.mrsi.solver import COUNT, inner
from napari_voxelwise.mrsi.timing import Shapes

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


def calibrate(case: Case) -> Protocol:
    """The tissue, the metabolites' shapes and the typical shift that explain the case best."""
    shapes = Shapes(case)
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


def _best_match(shapes: Shapes, indices: list[int], band: Band, data: Array) -> tuple[int, Match]:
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


def _citrate_shape(case: Case, shapes: Shapes, fids: Array, start: int) -> int:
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


def _learn_differences(case: Case, protocol: Protocol, fids: Array) -> Protocol:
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
