"""Sampling a `Problem` with two Markov chains.

Chains advance in rounds. In a round, every slab of every chain takes a few sweeps, on any thread
and with random numbers of its own. Between rounds, each chain redraws the SDs that all voxels
share: the noise's, and each map's spatial scale.
"""

import math
from dataclasses import dataclass
from random import Random
from statistics import NormalDist

import numpy as np

from napari_voxelwise import simd
from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.engine import (
    anchored_kernel,
    car_prior,
    independence_kernel,
    mcmc_kernel,
)
from napari_voxelwise.ivim.engine import slab as shared
from napari_voxelwise.ivim.engine.car_prior import GraphLayout, lay_out
from napari_voxelwise.ivim.engine.problem import (
    NOISE_FLOOR,
    NOISE_SHAPE,
    RHAT_LIMIT,
    Posterior,
    Prior,
    Problem,
)
from napari_voxelwise.ivim.engine.slab import DRAWS, SUMMARY_ROWS, TAIL, Slab
from napari_voxelwise.parallel import Pool
from napari_voxelwise.progress import Progress, part

# The sampler's diffusivities are this many times larger, and its b-values smaller, than mm2/s.
UNIT = 1000.0
TO_ENGINE = np.array([UNIT, 1, UNIT], np.float32)
KERNELS = tuple(
    each.__name__ for each in (mcmc_kernel, anchored_kernel, independence_kernel, shared)
)
CHAINS = 2
# Sweeps in a round.
WARM_UP_SWEEPS = 6
KEPT_SWEEPS = 16
# So many voxels fix the noise SD closely, and half as many kept rounds will do.
MANY = 2000
# The quicker updates first learn from at least so many sweeps of the general one.
LEAST_GENERAL = 36
# They are used while the noise SD stays within this factor of what it was at that time. It keeps
# falling for long on nearly noise-free data.
NOISE_DRIFT = 1.4
CROWDED = 500_000  # voxels
RESULT_ROWS = [
    shared.MEAN,
    shared.SQUARES,
    shared.LOWEST + TAIL - 1,
    shared.HIGHEST + TAIL - 1,
]
START_NOISE = 0.03
# Spatial scales start at this many times their floors, where maps move faster.
START_SCALE = 3
HIGHEST_GAIN = 6


def sample(
    problem: Problem,
    warm_up: int,
    iterations: int,
    seed: np.random.SeedSequence,
    pool: Pool,
    progress: Progress,
) -> Posterior:
    """Run each chain for `warm_up` sweeps, and then for `iterations` or a few more."""
    data = pool.map(lambda slab: _pack(problem, slab), lay_out(problem), part(progress, 0, 0))
    chains = [_Chain(problem, child) for child in seed.spawn(CHAINS)]
    rounds = _rounds(problem, warm_up, iterations)
    # Chains are independent, so taking them in turn saves memory and changes no result.
    turns = [[chain] for chain in chains] if len(problem.curves) > CROWDED else [chains]
    for k, turn in enumerate(turns):
        _run(turn, data, rounds, pool, part(progress, k / len(turns), (k + 1) / len(turns)))
    slabs = [packed.slab for packed in data]
    del data
    return _summarise(problem, chains, slabs, pool, part(progress, 1, 1))


def _rounds(problem: Problem, warm_up: int, iterations: int) -> list["_Round"]:
    """The general update begins the warm-up, and a quicker one learns from it.

    Independence proposals then take over, and go on learning; anchored ones wait for its end.
    Nothing is learnt from kept draws, which would thin the posterior's tails.
    """
    spatial = problem.neighbours is not None
    general = warm_up if spatial else max(warm_up // 3, LEAST_GENERAL)
    greedy, unlearnt = (0.1, 0.35) if spatial else (0.4, 0.4)
    rounds = [
        _Round(WARM_UP_SWEEPS, greedy=done < greedy * general, learn=done >= unlearnt * general)
        for done in range(0, general, WARM_UP_SWEEPS)
    ]
    if not spatial:
        rest = range(0, max(warm_up - general, LEAST_GENERAL), KEPT_SWEEPS)
        rounds += [_Round(KEPT_SWEEPS, quick=True, learn=True) for _ in rest]
    thin = math.ceil(iterations / DRAWS)
    settled = not spatial and len(problem.curves) > MANY
    per_round = max(1, KEPT_SWEEPS * (2 if settled else 1) // thin)
    return rounds + [
        _Round(thin * min(per_round, DRAWS - draw), thin, draw, quick=True)
        for draw in range(0, DRAWS, per_round)
    ]


def _run(
    chains: list["_Chain"],
    data: list["_PackedSlab"],
    rounds: list["_Round"],
    pool: Pool,
    progress: Progress,
) -> None:
    """Take these chains through the rounds together, and leave each its `results`."""
    starts = [(chain, packed, chain.seed.spawn(1)[0]) for packed in data for chain in chains]
    slab_chains = pool.map(lambda start: _SlabChain(*start), starts, part(progress, 0, 0))
    marks = np.cumsum([0, *(each.sweeps for each in rounds)]) / sum(each.sweeps for each in rounds)
    for each, start, stop in zip(rounds, marks, marks[1:], strict=False):
        totals = pool.map(each.advance, slab_chains, part(progress, start, stop))
        for index, chain in enumerate(chains):
            chain.redraw(np.concatenate(totals[index :: len(chains)]), keep=each.thin > 0)
    results = pool.map(_SlabChain.finish, slab_chains, part(progress, 1, 1))
    for index, chain in enumerate(chains):
        chain.results = results[index :: len(chains)]


@dataclass(frozen=True, eq=False)
class _PackedSlab:
    slab: GraphLayout
    curves: Array  # as `linearise_rss` takes them
    links: Array


def _pack(problem: Problem, slab: GraphLayout) -> _PackedSlab:
    curves, links = problem.curves, simd.empty(0, 0, np.uint8)
    if problem.neighbours is not None:
        links = slab.pack(problem.neighbours[slab.span] >= 0, np.uint8)
        links = np.concatenate([links, links.sum(axis=1, keepdims=True, dtype=np.uint8)], axis=1)
    rows = np.empty((len(slab.slots), len(curves.b_values), 2), np.float32)
    rows[..., 1] = np.sqrt(curves.count[slab.span], dtype=np.float32)
    rows[..., 0] = rows[..., 1] * curves.mean[slab.span]
    if isinstance(d := problem.parameters[0], np.ndarray):
        rows[..., 1] *= np.exp(-d[slab.span, None] * curves.b_values.astype(np.float32))
    return _PackedSlab(slab, slab.pack(rows.reshape(len(rows), -1)), links)


def _free(problem: Problem) -> dict[int, Prior]:
    return {j: prior for j, prior in enumerate(problem.parameters) if isinstance(prior, Prior)}


class _Chain:
    """What the slabs of one chain share: the noise SD and the priors, in the engine's units."""

    def __init__(self, problem: Problem, seed: np.random.SeedSequence) -> None:
        self.problem, self.seed, self.free = problem, seed, _free(problem)
        self.b_values = (problem.curves.b_values / UNIT).astype(np.float32)
        self.noise = START_NOISE
        self.history: list[list[float]] = []
        self.results: list[Array] = []
        self.priors = np.zeros((3, car_prior.COLUMNS), np.float32)
        self.priors[:, car_prior.HIGH] = np.inf
        self._scales, self._steps, self._gains = [0.0] * 3, [0.0] * 3, [1.0] * 3
        self._rng = Random(int(seed.generate_state(1, np.uint64)[0]))
        # Each voxel spends one measurement on S0.
        self._terms = int(problem.curves.count.sum()) - len(problem.curves)
        self._within_b = float(problem.curves.within_ss.sum(dtype=float))
        for j, prior in self.free.items():
            unit, row = TO_ENGINE[j], self.priors[j]
            row[car_prior.FREE], row[car_prior.PRECISION] = 1, (prior.sd * unit) ** -2
            row[car_prior.MEAN], row[car_prior.HIGH] = prior.mean * unit, prior.high * unit
            if problem.neighbours is not None:
                self._set_scale(j, START_SCALE * prior.scale_floor)

    def redraw(self, totals: Array, keep: bool) -> None:
        sums = totals.sum(axis=(0, 2), dtype=float).tolist()
        self.noise = self._draw(self._terms, sums[0] + self._within_b, NOISE_SHAPE, NOISE_FLOOR)
        drawn = [self.noise * self.problem.curves.scale]
        for j, prior in self.free.items() if self.problem.neighbours is not None else ():
            members, roughness = sums[shared.MEMBERS + j], sums[shared.ROUGHNESS + j]
            roughness /= float(TO_ENGINE[j]) ** 2
            drawn.append(self._draw(members, roughness, prior.scale_shape, prior.scale_floor))
            self._set_scale(j, drawn[-1] if keep else self._hasten(j, drawn[-1]))
        if keep:
            self.history.append(drawn)

    def _draw(self, terms: float, sum_of_squares: float, shape: float, floor: float) -> float:
        seed = self._rng.getrandbits(32)
        return float(shared.draw_scale(terms, sum_of_squares, shape, floor, seed))

    def _hasten(self, j: int, drawn: float) -> float:
        """In warm-up, lengthen a scale's steps for as long as they keep one direction.

        A scale and its map hold each other in place, so plain draws creep by 1 % a round.
        """
        step, before = math.log(drawn / self._scales[j]), self._steps[j]
        gain = self._gains[j] * (1.4 if step * before > 0 else 0.5)
        self._steps[j], self._gains[j] = step, min(max(gain, 1), HIGHEST_GAIN)
        extra = min(max((self._gains[j] - 1) * step, -0.2), 0.2)
        return max(drawn * math.exp(extra), self.free[j].scale_floor)

    def _set_scale(self, j: int, scale: float) -> None:
        self._scales[j] = scale
        prior, weight = self.free[j], self.problem.spatial_weight
        normal = NormalDist(prior.mean, prior.sd)
        mass = normal.cdf(prior.high) - normal.cdf(0)
        odds = weight / (1 - weight) * mass * prior.sd / scale
        self.priors[j, car_prior.ODDS] = math.log(odds)
        self.priors[j, car_prior.SCALE_PRECISION] = (scale * float(TO_ENGINE[j])) ** -2


class _SlabChain:
    """One chain's state on one slab. Like the paper's chains, it starts at the prior means."""

    def __init__(self, chain: _Chain, data: _PackedSlab, seed: np.random.SeedSequence) -> None:
        self.chain, self.data, slab = chain, data, data.slab
        self.generator = seed.generate_state(4 * simd.WIDTH).reshape(1, 4, simd.WIDTH)
        self.state = simd.empty(slab.length, shared.STATE_ROWS)
        self.state[:, :3] = chain.priors[:, car_prior.MEAN, None]
        self.state[:, shared.AMPLITUDE] = slab.pack(chain.problem.curves.mean[slab.span, :1])[:, 0]
        self.summary = simd.full(slab.length, len(chain.free) * SUMMARY_ROWS, np.inf)
        self.summary[:, shared.MEAN :: SUMMARY_ROWS] = 0
        self.summary[:, shared.SQUARES :: SUMMARY_ROWS] = 0
        rows = shared.STATE_ROWS if len(slab.reach) else independence_kernel.MOMENT_ROWS
        self.learnt, self.seen = simd.full(slab.length, rows, 0), 0
        self.noise = chain.noise  # when the learning began

    def arrays(self) -> Slab:
        chain, data, length = self.chain, self.data, self.data.slab.length
        return Slab(
            chain.b_values,
            data.curves,
            data.links,
            data.slab.reach,
            chain.priors,
            1 / chain.noise,
            self.state,
            self.generator,
            self.summary,
            self.learnt,
            simd.empty(length, shared.LINEARISATION_ROWS),
            simd.empty(data.slab.together, shared.MOVE_ROWS),
            simd.full(length if len(data.slab.reach) else 0, car_prior.FIELD_ROWS, 0),
        )

    def finish(self) -> Array:
        """(4, voxels, free parameters): the `RESULT_ROWS` of the summary, which is then freed."""
        rows = self.data.slab.unpack(self.summary).reshape(-1, len(self.chain.free), SUMMARY_ROWS)
        del self.summary, self.state, self.learnt
        return np.moveaxis(rows[..., RESULT_ROWS], -1, 0)


@dataclass(frozen=True)
class _Round:
    """Sweeps given the shared SDs: by the quicker update if `quick`, which learns if `learn`."""

    sweeps: int
    thin: int = 0
    draw: int = 0
    greedy: bool = False
    quick: bool = False
    learn: bool = False

    def advance(self, walker: _SlabChain) -> Array:
        slab = walker.arrays()
        if self.learn and not walker.seen:
            walker.noise = walker.chain.noise
        quick = self.quick and 1 / NOISE_DRIFT < walker.noise / walker.chain.noise < NOISE_DRIFT
        # One general sweep lets a chain leave a place that the quicker proposals seldom reach.
        sweeps, thin = (1, 0) if quick else (self.sweeps, self.thin)
        mcmc_kernel.advance(slab, sweeps, thin, self.draw, self.greedy)
        rest = (self.sweeps if quick else 0, self.thin, self.draw)
        if not len(slab.reach):
            if quick or self.learn:
                slab = slab._replace(moves=simd.empty(self.sweeps + 1, shared.MOVE_ROWS))
                independence_kernel.advance(slab, *rest, walker.seen, self.learn)
                walker.seen += self.learn * (independence_kernel.START_WEIGHT + rest[0])
        elif quick:
            anchored_kernel.advance(slab, *rest)
        elif self.learn:
            walker.seen += 1
            walker.learnt += (walker.state - walker.learnt) / walker.seen
        totals = simd.empty(1, shared.TOTAL_ROWS)
        shared.add_up(slab.linearisations, slab.links, slab.field, totals)
        return totals


def _summarise(
    problem: Problem,
    chains: list[_Chain],
    slabs: list[GraphLayout],
    pool: Pool,
    progress: Progress,
) -> Posterior:
    free = list(_free(problem))
    mean, sd, low, high = np.zeros((4, len(problem.curves), 3), np.float32)
    rhat = np.empty(len(problem.curves), np.float32)

    def summarise_slab(k: int) -> None:
        means, sum_of_squares, lows, minus_highs = np.stack(
            [chain.results[k] for chain in chains], 1
        )
        within, between = sum_of_squares.mean(axis=0) / DRAWS, means.var(axis=0)
        where, unit = (slabs[k].span, free), TO_ENGINE[free]
        mean[where], sd[where] = means.mean(axis=0) / unit, np.sqrt(within + between) / unit
        low[where], high[where] = lows.mean(axis=0) / unit, -minus_highs.mean(axis=0) / unit
        # A chain that never moved has no variance, and has not converged.
        ratio = (between * CHAINS / (CHAINS - 1) + 1e-14) / (within + 1e-16)
        rhat[slabs[k].span] = np.sqrt(1 + ratio.max(axis=1))

    pool.map(summarise_slab, range(len(slabs)), progress)
    noise, *scales = np.mean([chain.history for chain in chains], axis=(0, 1)).tolist()
    diagnostics = {
        "noise_sd": noise,
        "spatial_scales": scales,
        "median_rhat": float(np.median(rhat)),
        "not_converged": int((rhat > RHAT_LIMIT).sum()),
    }
    return Posterior(mean, sd, low, high, rhat <= RHAT_LIMIT, diagnostics)
