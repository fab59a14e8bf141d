"""Learn a case's `Protocol` from its clearest voxels."""

from dataclasses import replace

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.band import band_of, lines
from napari_voxelwise.mrsi.case import Case
from napari_voxelwise.mrsi.fitters import FITTERS
from napari_voxelwise.mrsi.matching import Templates
from napari_voxelwise.mrsi.metabolites import citrate_pair
from napari_voxelwise.mrsi.pipeline import Pipeline, clean, flat_fids, voxels_with_data
from napari_voxelwise.mrsi.protocol import Protocol, citrate_parts
from napari_voxelwise.mrsi.solver import inner

SAMPLED, FITTED = 48, 20
CLEAR = 30  # the fall in chi squared that noise alone hardly ever gives
USUAL_SPLIT = 0.22
LONGEST_ECHO = 0.2  # seconds
CITRATE = 3


class _Shapes:
    """Citrate's shape for every timing worth trying, with a penalty for the unlikely ones."""

    def __init__(self, case: Case) -> None:
        if case.first_echo is not None:
            timings = [(case.echo_time, case.first_echo, 0)]
        else:
            others = [
                (echo, echo * split, 1)
                for echo in np.arange(0.01, LONGEST_ECHO, 0.005)
                for split in np.linspace(0.1, 0.5, 9)
            ]
            timings = others
            if case.echo_time is not None:
                stated = [(case.echo_time, case.echo_time * k / 50, 0) for k in range(45)]
                # Negative times stand for the same modulation with the opposite sense.
                timings = stated + [(-echo, -first, 1) for echo, first, _ in stated] + others
        self.echo, self.first, unstated = np.array(timings, float).T
        self.stated = (unstated == 0) | (case.echo_time is None)
        self.values = citrate_pair(case.frequency, self.echo, self.first).view(float)
        split = self.first / np.where(self.echo == 0, 1, self.echo)
        self.penalty = ((split - USUAL_SPLIT) / 0.2) ** 2

    def protocol(self, index: int) -> Protocol:
        return Protocol(
            tuple(self.values[index].tolist()),
            abs(float(self.echo[index])),
            abs(float(self.first[index])),
            bool(self.stated[index]),
        )

    def distinct(self, among: Array) -> list[int]:
        """A few of the shapes `among` (boolean), such that each of the rest resembles one."""
        order = np.flatnonzero(among)[np.argsort(self.penalty[among], kind="stable")]
        units = self.values[order] / np.linalg.norm(self.values[order], axis=1, keepdims=True)
        chosen = [0]
        while (likeness := (units @ units[chosen].T).max(axis=1)).min() < 0.8:
            chosen.append(int(likeness.argmin()))
        return order[chosen].tolist()


def calibrate(case: Case) -> Protocol:
    """The tissue, the citrate shape and the typical shift that explain the case best."""
    shapes = _Shapes(case)
    starts = shapes.distinct(shapes.stated)
    protocol = shapes.protocol(starts[0])
    voxels = _promising_voxels(case)
    if not voxels.size:
        return protocol
    fids, band = clean(case, voxels)[0], band_of(case)
    data = band.observe(fids)
    weights = band.weigh(data)[0]

    def explained(candidate: Protocol) -> Array:
        return Templates(candidate, case.frequency, band).match(data, weights).explained

    scores = np.array([explained(shapes.protocol(start)) for start in starts])
    as_brain = explained(replace(protocol, brain=True))
    clear = np.maximum(scores.max(axis=0), as_brain) > CLEAR
    if not clear.any():
        return protocol
    brain = bool(np.mean(as_brain[clear] > 1.2 * scores.max(axis=0)[clear]) > 0.6)
    if len(shapes.values) > 1 and not brain:
        protocol = _citrate_timing(case, shapes, fids[clear], starts[scores.sum(axis=1).argmax()])
    protocol = replace(protocol, brain=brain)
    shifts = Templates(protocol, case.frequency, band).match(data[clear], weights[clear]).shift
    typical = float(np.median(shifts))
    spread = np.hypot(1.5 * np.median(abs(shifts - typical)), 0.02 + 0.1 / np.sqrt(len(shifts)))
    return replace(protocol, shift=typical, spread=float(spread))


def _promising_voxels(case: Case) -> Array:
    """Flat indices of voxels with narrow lines among the metabolites and little lipid."""
    usable = voxels_with_data(case)
    for region in (case.excited_mask(), case.gland):
        if region is not None and (usable & (region.ravel() > 0)).any():
            usable = usable & (region.ravel() > 0)
    voxels = np.flatnonzero(usable)
    if len(voxels) <= SAMPLED:
        return voxels
    clock = case.times[case.times < 0.16] * case.frequency
    ppm = np.arange(1.0, 3.4, 1.5 / clock[-1])
    probes = (lines(ppm, 0, clock, case.centre).conj() * np.hanning(len(clock))).astype(
        np.complex64
    )
    power = abs(flat_fids(case)[:, : len(clock)] @ probes.T)[voxels].astype(float) ** 2
    around = np.cumsum(power[:, ::-1], axis=1)[:, ::-1]
    metabolites = around[:, np.searchsorted(ppm, 2.4).clip(max=len(ppm) - 1)]
    lipid = around[:, 0] - metabolites
    merit = metabolites - 0.03 * lipid
    # Not the very strongest alone, which may all be tumour, or all lie next to the coil.
    ranked = voxels[np.argsort(-merit, kind="stable")]
    reach = max(SAMPLED, len(ranked) // 8)
    return ranked[
        (np.linspace(0, 1, SAMPLED) ** 2 * (reach - SAMPLED)).astype(int) + np.arange(SAMPLED)
    ]


def _citrate_timing(case: Case, shapes: _Shapes, fids: Array, start: int) -> Protocol:
    """The stated echo time stands unless another shape is far better."""
    band = band_of(case)
    match = Templates(shapes.protocol(start), case.frequency, band).match(band.observe(fids))
    fids = fids[np.argsort(-match.amplitudes[:, CITRATE], kind="stable")[:FITTED]]
    best, cost, gains = _refine(case, shapes, fids, start, shapes.stated)
    if shapes.stated.all():
        return shapes.protocol(best)
    margin = 40 + 10 * len(fids)
    if gains.max() - gains[best] > margin / 4:
        everything = np.ones_like(shapes.stated)
        other, other_cost, _ = _refine(case, shapes, fids, int(gains.argmax()), everything)
        if other_cost < cost - margin:
            best = other
    return shapes.protocol(best)


def _refine(
    case: Case, shapes: _Shapes, fids: Array, index: int, allowed: Array
) -> tuple[int, float, Array]:
    """Fit with one shape and score them all, until the choice settles."""
    for _ in range(4):
        cost, gains = _score_shapes(case, shapes, fids, index)
        previous, index = index, int(np.where(allowed, gains, -np.inf).argmax())
        if np.linalg.norm(shapes.values[index] - shapes.values[previous]) < 0.04:
            break
    return index, cost, gains


def _score_shapes(case: Case, shapes: _Shapes, fids: Array, index: int) -> tuple[float, Array]:
    """Minus twice the log likelihood with one shape, and how much of it every shape explains.

    Citrate is linear in the four numbers of its shape, so with the other parameters linearised
    about this fit, all shapes are scored in closed form.
    """
    pipeline = Pipeline(case, shapes.protocol(index), FITTERS["time"])
    model, band = pipeline.model, pipeline.band
    fit = pipeline.fit(fids, 4).solution
    envelope = model.envelopes(fit.parameters, band.clock)[:, CITRATE, None]
    parts = envelope * citrate_parts(case.frequency, band.clock) @ band.from_model
    citrate = fit.residual + fit.parameters[:, CITRATE, None] * fit.jacobian[:, CITRATE]
    others = np.delete(np.arange(len(model.mean)), CITRATE)
    rows = np.concatenate(
        [parts, citrate[:, None], fit.jacobian[:, others]], axis=1, dtype=np.complex64
    )
    products = inner(rows * fit.weights[:, None], rows)
    # The priors are further observations, of zero for the parts.
    offsets = (model.mean - fit.parameters)[:, others] * model.precision[others]
    products[:, 5:, 4] += offsets
    products[:, 4, 5:] += offsets
    nuisance = products[:, 5:, 5:] + np.diag(model.precision[others] + 1e-9)
    left = products[:, :5, :5] - products[:, :5, 5:] @ np.linalg.solve(
        nuisance, products[:, 5:, :5]
    )
    overlap = np.maximum(left[:, 4, :4] @ shapes.values.T, 0)
    norms = ((left[:, :4, :4] @ shapes.values.T) * shapes.values.T).sum(axis=1)
    gains = (overlap**2 / np.maximum(norms, 1e-12)).sum(axis=0) - shapes.penalty
    cost = (abs(fit.residual) ** 2 * fit.weights - 2 * np.log(fit.weights)).sum()
    return float(cost), gains
