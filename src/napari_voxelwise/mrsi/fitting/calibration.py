"""Learn a case's `CalibratedBasis` from its clearest voxels, and judge whether it is prostate.

What is the same in every voxel is learned once, from many. Each voxel's fit then has fewer
unknowns, without resting on textbook values that this sequence or patient may not meet.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.case import Case, Verdict
from napari_voxelwise.mrsi.fitting.band import band_of, lines, weigh
from napari_voxelwise.mrsi.fitting.citrate import (
    ITERATIONS,
    LOOSE,
    CitrateLineShapes,
    FirstGuess,
    common_differences,
)
from napari_voxelwise.mrsi.fitting.goodness import Goodness, goodness_of
from napari_voxelwise.mrsi.fitting.pipeline import (
    Fitted,
    Pipeline,
    load_kernels,
    realign,
)
from napari_voxelwise.mrsi.fitting.prior_knowledge import CalibratedBasis
from napari_voxelwise.mrsi.fitting.reference import NEAR, Reference, find_references, referenced
from napari_voxelwise.mrsi.fitting.solver import SHIFT, Match, Templates
from napari_voxelwise.mrsi.fitting.water_lipid import Cleaned, clean, peak_heights
from napari_voxelwise.mrsi.metabolites import CHOLINE, CITRATE, CREATINE, NAA_PPM, PPM
from napari_voxelwise.parallel import single_threaded_algebra
from napari_voxelwise.progress import Progress, silent

SAMPLED = 128
SEARCHED = 32  # of those, for a first guess at citrate's shape
TIMED = 24  # and for the final one
CLEAR = 26  # a fall in chi squared that noise alone hardly ever gives
OFF_CENTRE = 0.14  # ppm; a larger typical shift leaves the templates too little room
NAA_PROBES = np.linspace(1.85, 2.17, 9)  # ppm
EMPTY_BAND = 4.2  # ppm above the fitted band, where tissue gives no signal
# Heights in `mean_spectrum`, of peaks about 1,900, 500 and 10 times the noise.
UNSUPPRESSED_WATER, STRONG_WATER, STRONG_PEAK = 14.5, 12, 4
FARTHEST_FROM_WATER = 0.27  # ppm, by which water and a lone choline may disagree on the reference
CREATINE_CH2 = (3.92, 4.09)  # ppm, and where it appears if creatine was taken for choline
# The most that a prostate fit leaves unexplained, as a share of what it explains. Unsuppressed
# water has sidebands that can pass for metabolites, so its limit is lower.
LARGEST_REST, LARGEST_REST_IN_WATER = 0.6, 0.3
LARGE_STEP = 0.025  # ppm; near the most that one fit lets citrate move
FEWEST_CLEAR = 12
FEWEST_FOR_EMPTY = 20  # voxels; fewer may just be too noisy


@dataclass(frozen=True, eq=False)
class Sample:
    """A case's most promising voxels under one reference, matched as prostate and as brain."""

    reference: Reference
    case: Case
    cleaned: Cleaned
    guess: FirstGuess
    prostate: Match
    brain: Match

    @property
    def explained(self) -> Array:
        return np.maximum(self.prostate.explained, self.brain.explained)

    @property
    def clear(self) -> Array:
        return self.explained > CLEAR

    @cached_property
    def is_brain(self) -> bool:
        # Lipid has a peak at 2.05 ppm too, but a far taller one at 1.3.
        lean = self.cleaned.lipid_snr < 2.5 * _naa_snr(self.cleaned.fids, self.case)
        voters = self.clear & lean
        votes = self.brain.explained[voters] > 1.2 * self.prostate.explained[voters]
        return bool(votes.sum() > max(0.5 * len(votes), 0.2 * self.clear.sum()))

    @property
    def typical_shift(self) -> float:
        match = self.brain if self.is_brain else self.prostate
        clear = (match.explained > CLEAR) & ~self.cleaned.may_be_lipid(match.shift, snr=5)
        return float(np.median(match.shift[clear])) if clear.any() else 0


def assess(case: Case) -> Verdict:
    """Whether the case holds prostate spectra, and if not, why not."""
    return Verdict(calibrate(case).cause)


def calibrate(case: Case, progress: Progress = silent) -> CalibratedBasis:
    """The reference, the tissue and the metabolites' shapes that explain the case best."""
    load_kernels(progress)
    with single_threaded_algebra():
        return _calibrate(case)


def _calibrate(case: Case) -> CalibratedBasis:
    shapes, voxels = CitrateLineShapes(case), _usable_voxels(case)
    if not voxels.size:
        return shapes.likeliest
    direct, best = _samples(case, voxels, shapes)
    if best.clear.sum() < FEWEST_CLEAR and len(voxels) >= 64:
        # Neighbours share phase and shift, so their sum can show what no voxel does by itself.
        binned = _binned(case, voxels)
        blocks = np.flatnonzero(binned.data_mask())
        again = _samples(binned, blocks, shapes) if blocks.size else (direct, best)
        if again[1].clear.sum() > 2 * best.clear.sum() + 1:
            case, voxels, (direct, best) = binned, blocks, again
    if best.reference.mirrored:
        if best.clear.any() and _learn(case, best, shapes).cause in ("", "brain"):
            return replace(shapes.likeliest, cause="mirrored")
        best = direct
    basis = _learn(case, _centred(case, voxels, best, shapes), shapes)
    if basis.cause in ("", "brain"):
        return basis
    # What the templates found means nothing here, so only water can give the reference.
    by_water = _rounded(direct.reference.offset) if direct.reference.water else 0
    return replace(shapes.likeliest, cause=basis.cause, reference=by_water)


def _samples(case: Case, voxels: Array, shapes: CitrateLineShapes) -> tuple[Sample, Sample]:
    """Under the best reference that is not mirrored, and under the one whose templates fit best."""
    direct, *others = (_sample(case, voxels, one, shapes) for one in find_references(case, voxels))
    for sample in direct, *others:
        # The brain's many peaks can mimic a prostate at some far offset.
        at = sample.reference
        if abs(at.offset) < NEAR and at.choline and not at.mirrored and sample.is_brain:
            return direct, sample
    best = max(others, key=lambda sample: sample.explained.sum(), default=direct)
    margin = 1.03 + 0.1 / np.sqrt(len(direct.explained))
    return direct, best if best.explained.sum() > margin * direct.explained.sum() else direct


def _centred(case: Case, voxels: Array, sample: Sample, shapes: CitrateLineShapes) -> Sample:
    """Sampled again if the templates move the reference. They may refine it, but not replace it."""
    used, first, shift = case.centre - sample.case.centre, sample.reference, sample.typical_shift
    offset = float(np.clip(used + shift, first.offset - OFF_CENTRE, first.offset + OFF_CENTRE))
    if abs(shift) <= OFF_CENTRE / 2 or np.isclose(_rounded(offset), used):
        return sample
    return _sample(case, voxels, replace(first, offset=offset), shapes)


def _rounded(offset: float) -> float:
    """In steps, because each new reference costs a set of matrices."""
    return round(offset, 1) if abs(offset) > OFF_CENTRE else 0


def _binned(case: Case, voxels: Array) -> Case:
    """The sums of `voxels` (flat indices) in blocks of 2 x 2 x 2."""
    fids = np.zeros((*(np.add(case.shape, 1) // 2), case.fids.shape[3]), np.complex64)
    indices = np.array(np.unravel_index(voxels, case.shape))
    corners = np.ravel_multi_index(tuple(indices % 2), (2, 2, 2))
    for corner in range(8):
        chosen = corners == corner
        fids[tuple(indices[:, chosen] // 2)] += case.flat_fids[voxels[chosen]]
    return replace(case, fids=fids, gland=None, excited=None)


def _usable_voxels(case: Case) -> Array:
    """Flat indices of the voxels with data, within the excited volume and the gland if possible."""
    usable = case.data_mask().ravel()
    for region in (case.excited_mask(), case.gland):
        if region is not None and (usable & (region.ravel() > 0)).any():
            usable = usable & (region.ravel() > 0)
    return np.flatnonzero(usable)


def _sample(case: Case, voxels: Array, reference: Reference, shapes: CitrateLineShapes) -> Sample:
    moved = referenced(case, _rounded(reference.offset))
    fids = case.flat_fids[_promising_voxels(moved, voxels, reference.mirrored), None, None]
    few = replace(moved, fids=fids.conj() if reference.mirrored else fids, gland=None)
    cleaned, band = clean(few, np.arange(len(fids))), band_of(few)
    data = band.observe(cleaned.fids)
    guess = shapes.guess(band, data[: 2 * SEARCHED : 1 + (len(data) > SEARCHED)])
    bases = guess.best, replace(shapes.likeliest, cause="brain")
    return Sample(reference, few, cleaned, guess, *(Templates(b, band).match(data) for b in bases))


def _promising_voxels(case: Case, voxels: Array, mirrored: bool) -> Array:
    """Those of `voxels` with narrow lines among the metabolites and little lipid, best first."""
    time_axis = case.times[case.times < 0.16] * case.frequency
    ppm = np.linspace(1.0, 3.3, max(round(1.5 * time_axis[-1]), 5))
    probes = lines(ppm, 0, time_axis, case.centre) * np.hanning(len(time_axis))
    probes = (probes if mirrored else probes.conj()).T.astype(np.complex64)
    heights = abs(case.flat_fids[voxels, : len(time_axis)] @ probes)
    regions = np.digitize(ppm, (2.35, 2.88)) == np.arange(3)[:, None]
    lipid, citrate, choline = regions @ heights.T.astype(float) ** 2
    # Only a voxel that has both tells how citrate differs from choline.
    merit = np.sqrt(citrate * choline) + 0.02 * (citrate + choline - lipid)
    ranked = voxels[np.argsort(-merit, kind="stable")]
    # Not the very strongest alone, which may all be tumour, or all lie next to the coil.
    skipped = np.linspace(0, 1, SAMPLED) ** 2 * max(len(ranked) // 8 - SAMPLED, 0)
    return ranked[(np.arange(SAMPLED) + skipped.astype(int))[: len(ranked)]]


def _learn(case: Case, sample: Sample, shapes: CitrateLineShapes) -> CalibratedBasis:
    few, fids, reference = sample.case, sample.cleaned.fids, sample.reference
    band, offset = band_of(few), round(case.centre - few.centre, 1)
    empty = band.observe(realign(fids, few, np.full(len(fids), EMPTY_BAND)))
    noise_factor = float(np.median(weigh(empty, band.baseline)[2]))
    unsuppressed = reference.water - np.log(noise_factor) > UNSUPPRESSED_WATER
    # Beside such water, that band holds its sidebands.
    known: dict[str, Any] = {
        "reference": offset,
        "noise_factor": 1.0 if unsuppressed else noise_factor,
    }
    lipid = sample.cleaned.may_be_lipid(sample.prostate.shift, snr=5)
    clear = (sample.prostate.explained > CLEAR) & ~lipid
    unknown = replace(shapes.likeliest, **known, assumed=case.first_echo is None)
    if sample.is_brain and not reference.choline:
        return replace(unknown, cause="other")
    if sample.is_brain:
        return _with_shifts(replace(unknown, cause="brain"), sample.brain.shift[sample.clear])
    if clear.sum() <= len(clear) // 50:
        typical = reference.offset - offset
        return replace(unknown, cause=_cause_if_faint(sample, unsuppressed), typical_shift=typical)

    richest = np.argsort(-sample.prostate.amplitudes[clear, CITRATE], kind="stable")[:TIMED]
    basis = replace(shapes.learn(few, fids[clear][richest], sample.guess), **known)
    for _ in range(3):
        pipeline = Pipeline(few, basis, LOOSE)
        fitted = pipeline.fit(fids[clear], pipeline.match(fids[clear]), ITERATIONS + 1)
        basis = common_differences(pipeline, fitted.solution)
        if abs(basis.shifts[CITRATE] - pipeline.basis.shifts[CITRATE]) < LARGE_STEP:
            break
        # Acidity moves citrate. Its width is learned only once it has been found.
        basis = replace(basis, widths=pipeline.basis.widths)
    goodness = goodness_of(pipeline, fitted.solution)
    lipid_snr = sample.cleaned.lipid_snr[clear]
    cause = _cause_if_poor(goodness, lipid_snr, reference, unsuppressed)
    citrate_seen = np.mean(goodness.citrate > CLEAR)
    if not cause and citrate_seen < 0.1:
        cause = _cause_without_citrate(sample, fitted, lipid_snr, offset)
    if cause not in ("", "brain") and _mostly_water(reference, unsuppressed):
        cause = "water"
    assumed = bool(unknown.assumed and not citrate_seen)
    basis = replace(basis, cause=cause, assumed=assumed)
    return _with_shifts(basis, fitted.shift)


def _with_shifts(basis: CalibratedBasis, shifts: Array) -> CalibratedBasis:
    typical = float(np.median(shifts))
    sd = np.hypot(1.5 * np.median(abs(shifts - typical)), 0.02 + 0.1 / np.sqrt(len(shifts)))
    return replace(basis, typical_shift=typical, shift_sd=float(sd))


def _mostly_water(reference: Reference, unsuppressed: bool) -> bool:
    """Whether water is at least 150 times as tall as any other peak."""
    return unsuppressed and not reference.fatty and reference.water > reference.others + 10


def _cause_if_faint(sample: Sample, unsuppressed: bool) -> str:
    """For a case in which hardly any voxel shows choline or citrate by itself."""
    reference, many = sample.reference, len(sample.explained) >= FEWEST_FOR_EMPTY
    if _mostly_water(reference, unsuppressed):
        return "water"
    if many and 0 < max(reference.choline, reference.citrate) < STRONG_PEAK:
        return ""
    if reference.others > STRONG_PEAK and not reference.fatty:
        return "other"
    if not many:
        return ""
    return "water" if reference.water > STRONG_WATER and not reference.fatty else "empty"


def _cause_if_poor(
    goodness: Goodness, lipid_snr: Array, reference: Reference, unsuppressed: bool
) -> str:
    """From the fits of the clear voxels. A quarter of them suffices to show a prostate."""
    limit = LARGEST_REST_IN_WATER if unsuppressed else LARGEST_REST
    # Strong lipid has side peaks, which are no fault of the case.
    excused = (lipid_snr**2 > goodness.explained) & (reference.fatty or not unsuppressed)
    if np.mean((goodness.unexplained < limit * goodness.explained) | excused) < 0.25:
        return "other"
    shaped = goodness.single < 0.8 * goodness.citrate - CLEAR
    hump = goodness.pooled().hump[0] and np.median(goodness.citrate) > CLEAR
    return "hump" if hump and shaped.mean() < 0.25 else ""


def _cause_without_citrate(sample: Sample, fitted: Fitted, lipid_snr: Array, offset: float) -> str:
    """Any tall peak can pass for the choline of an all-tumour case, so look for other peaks."""
    case, reference = sample.case, sample.reference
    time_axis = case.times * case.frequency
    window = np.exp(-np.pi * 0.05 * time_axis) * (1 - np.exp(-np.pi * 0.1 * time_axis)) ** 2
    probes = lines(np.array([PPM["choline"], NAA_PPM, *CREATINE_CH2]), 0, time_axis, case.centre)
    aligned = realign(fitted.fids, case, fitted.solution.parameters[:, SHIFT])
    heights = abs(aligned @ (probes.conj() * window / np.linalg.norm(window)).T)
    choline, naa, *creatine = np.median(heights, axis=0)
    noise = 1.2 + 2.5 / np.sqrt(len(heights))
    if naa > 0.2 * choline + noise and np.mean(lipid_snr < 2.5 * _naa_snr(fitted.fids, case)) > 0.5:
        return "brain"
    from_water = (offset + np.median(fitted.shift) - reference.water_offset) * bool(reference.water)
    amplitudes = np.median(fitted.solution.parameters, axis=0)
    share = amplitudes[CREATINE] / (amplitudes[CHOLINE] + 1e-9)
    # Muscle and many phantoms have creatine above all, which may have been taken for choline.
    mostly_creatine = share > 1.3 or (share < 0.03 and from_water < -0.12)
    other = mostly_creatine or max(creatine) > 0.35 * choline + noise
    return "other" if other or abs(from_water) > FARTHEST_FROM_WATER else ""


def _naa_snr(fids: Array, case: Case) -> Array:
    """(v,) the height near 2 ppm, on the scale of `Cleaned.lipid_snr`."""
    return peak_heights(fids, NAA_PROBES, 0.1, case).max(axis=1) / np.sqrt(fids.shape[1])
