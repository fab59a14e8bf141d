"""What the classifiers read in a case."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from napari_voxelwise.geometry import Array, voxel_size
from napari_voxelwise.mrsi.case import Spectra
from napari_voxelwise.mrsi.readers.logistic import sigmoid

PPM = np.linspace(1.9, 3.7, 61)
METABOLITES = (PPM > 2.28) & (PPM < 3.42)
SMOOTHING = 0.025  # ppm, the Gaussian's standard deviation: close to a matched filter
TALLEST = 1e4  # times the noise; keeps a spectrum without noise finite
# The variance of a voxel's own phase (rad^2) and shift (ppm^2) at a signal power of 1, as measured
# on simulations, and the least by which they truly differ from the neighbours'.
OWN_VARIANCE = np.array([0.33, 0.002])
LEAST_VARIANCE = np.array([0.05, 0.004]) ** 2
FAINTEST = 0.05
CENTRAL_GLAND = 2
BANDS = ((1.9, 2.3), (2.3, 2.5), (2.5, 2.75), (2.75, 2.95), (2.95, 3.3), (3.3, 3.7))  # ppm
# Signal powers, in units of the noise's.
FAINT, DETECTABLE, DETECTABLE_AROUND = 5.0, 0.5, 0.35


@dataclass(frozen=True, eq=False)
class Patterns:
    """The voxels to read in one case, in the order of `np.nonzero(mask)`.

    `values` (n, len(PPM)) are complex, in standard deviations of their noise. `shift` and `phase`
    (n,) are what preprocessing removed. `zone` (n,) holds the gland's labels, and `spacing` (3,)
    the voxel's size.
    """

    mask: Array
    values: Array
    shift: Array
    phase: Array
    zone: Array
    spacing: Array

    @cached_property
    def power(self) -> Array:
        """(n,): the mean power among the metabolites, of which noise alone gives 1."""
        return np.mean(abs(self.values[:, METABOLITES]) ** 2, axis=1) / 2

    def only(self, chosen: Array) -> "Patterns":
        """The voxels where `chosen` (n,) is true."""
        mask = self.mask.copy()
        mask[self.mask] = chosen
        rows = (one[chosen] for one in (self.values, self.shift, self.phase, self.zone))
        values, shift, phase, zone = rows
        return Patterns(mask, values, shift, phase, zone, self.spacing)


def patterns_of(spectra: Spectra, mask: Array, gland: Array | None, affine: Array) -> Patterns:
    near = (spectra.ppm > PPM[0] - 0.3) & (spectra.ppm < PPM[-1] + 0.3)
    width = max(SMOOTHING, abs(spectra.ppm[1] - spectra.ppm[0]))
    kernel = np.exp(-0.5 * ((spectra.ppm[near, None] - PPM) / width) ** 2)
    kernel /= np.sqrt((kernel**2).sum(0)).clip(1e-3)
    values = np.nan_to_num(spectra.values[mask][:, near], posinf=0, neginf=0) @ kernel
    noise = np.fmax(spectra.noise[mask], abs(values).max(1, initial=1e-300) / TALLEST)
    zone = np.zeros(len(values), int) if gland is None else gland[mask]
    values = (values / noise[:, None]).astype(np.complex64)
    shift, phase = (
        np.nan_to_num(one[mask].astype(float)) for one in (spectra.shift, spectra.phase)
    )
    return Patterns(mask, values, shift, phase, zone, voxel_size(affine))


class Neighbourhood:
    """Weighted sums over the neighbours that are being read. Distances are in voxel widths."""

    def __init__(self, patterns: Patterns, reach: int = 2) -> None:
        offsets = np.indices([2 * reach + 1] * 3).reshape(3, -1).T - reach
        offsets = offsets[offsets.any(1)]
        voxels = np.argwhere(patterns.mask) + reach
        # Voxels that are not read point at a zero after the last value.
        numbers = np.full(np.add(patterns.mask.shape, 2 * reach), len(voxels))
        numbers[tuple(voxels.T)] = np.arange(len(voxels))
        strides = np.array(numbers.strides) // numbers.itemsize
        self._numbers = numbers.ravel()[(voxels @ strides)[:, None] + offsets @ strides]
        self._weights: dict[float, Array] = {}
        self._steps = np.where(abs(offsets).max(1) == 1, abs(offsets).sum(1), 0)
        self._squared_distances = ((offsets * patterns.spacing / patterns.spacing.min()) ** 2).sum(
            1
        )

    def total(self, values: Array, width: float) -> Array:
        """(n,): the neighbours' `values` (n,), summed with Gaussian weights."""
        return np.append(values, 0).take(self._numbers) @ np.exp(
            -self._squared_distances / (2 * width**2)
        )

    def weight(self, width: float) -> Array:
        """(n,): the sum of those weights."""
        if width not in self._weights:
            self._weights[width] = self.total(np.ones(len(self._numbers)), width)
        return self._weights[width]

    def mean(self, values: Array, width: float) -> Array:
        """(n,): the Gaussian mean of the voxel and its neighbours."""
        return (values + self.total(values, width)) / (1 + self.weight(width))

    def others(self, values: Array, width: float) -> Array:
        """(n,): the Gaussian mean of the neighbours alone, or 0 where there are none."""
        return self.total(values, width) / self.weight(width).clip(1e-9)

    def highest(self, values: Array, floor: float) -> Array:
        """(n,): the largest value among the 26 neighbours, or `floor` if that is larger."""
        return np.append(values, floor)[self._numbers[:, self._steps > 0]].max(1, initial=floor)

    def shells(self, values: Array) -> Array:
        """(n, 3): the mean across faces, edges and corners. Thick slices count for less."""
        weights = np.stack(
            [(self._steps == step) * step / self._squared_distances for step in (1, 2, 3)], axis=1
        )
        near = self._steps > 0
        return np.append(values, 0)[self._numbers[:, near]] @ (weights[near] / [6, 12, 8])


def realigned(patterns: Patterns, around: Neighbourhood) -> Array:
    """`patterns.values`, with phase and shift drawn towards the neighbours'.

    Field and phase vary slowly, so a faint spectrum is aligned better by its neighbours than by
    its own noise. How well they predict a voxel is measured in each case: where they do not, the
    voxel keeps its own alignment.
    """
    signal = (patterns.power - 1).clip(FAINTEST)
    common = np.full(len(signal), np.median(patterns.shift))
    for tolerance in (0.08, 0.04, 0.03):  # ppm; voxels that locked onto noise lose their weight
        weight = signal.clip(max=3) / (1 + ((patterns.shift - common) / tolerance) ** 2) ** 2
        common = around.mean(weight * patterns.shift, 1.3) / around.mean(weight, 1.3)
    turn = np.angle(
        around.total(weight * np.exp(1j * patterns.phase), 1.3) / np.exp(1j * patterns.phase)
    )
    offsets = np.stack([turn, common - patterns.shift], axis=1)
    own = OWN_VARIANCE / signal[:, None]
    clear = signal >= np.quantile(signal, 0.7)
    variance = (1.48 * np.median(abs(offsets[clear]), axis=0)) ** 2 - np.median(own[clear], axis=0)
    trust = (own / (own + np.maximum(variance, LEAST_VARIANCE))).min(1, keepdims=True)
    turn, move = (trust * offsets).T[..., None]
    places = (np.arange(len(PPM)) + move / (PPM[1] - PPM[0])).clip(0, len(PPM) - 1.001)
    below, above = (np.take_along_axis(patterns.values, places.astype(int) + k, 1) for k in (0, 1))
    return (below + (above - below) * (places % 1)) * np.exp(-1j * turn)


class Features:
    """Features are (n, k), and are computed when first needed."""

    def __init__(self, patterns: Patterns) -> None:
        self.patterns = patterns
        self._signal = (patterns.power - 1).clip(FAINTEST)
        self._central = patterns.zone == CENTRAL_GLAND

    @cached_property
    def around(self) -> Neighbourhood:
        return Neighbourhood(self.patterns)

    @cached_property
    def quality(self) -> Array:
        """The signal's strength, then the height of each band against the tallest metabolite."""
        magnitude = abs(self.patterns.values)
        peak = magnitude[:, METABOLITES].max(1).clip(1)
        bands = [magnitude[:, (low <= PPM) & (high >= PPM)].mean(1) / peak for low, high in BANDS]
        # Beyond twenty times the noise, more signal makes no spectrum more usable.
        strength = np.log(np.stack([peak, np.sqrt(self.patterns.power)], 1).clip(0.5, [20, 6]))
        return np.column_stack([2 * strength, 3 * np.log1p(np.transpose(bands))])

    @cached_property
    def pattern(self) -> Array:
        """The magnitude spectrum at unit power, and again weighted by how much of it is signal."""
        power = self.patterns.power.clip(1e-6)[:, None]
        shape = abs(self.patterns.values[:, METABOLITES]) / np.sqrt(2 * power)
        share = (1 - 1 / power).clip(0)
        return np.column_stack([shape, shape * share, share, np.ones(len(shape))])

    @cached_property
    def level(self) -> Array:
        """(n,): the signal power to expect here, which the coil and the shim set."""
        return np.exp(self.around.mean(np.log1p(self._signal), 1.5)) - 1

    @cached_property
    def faint(self) -> Array:
        """(n,): where there is neither much signal nor a strong artefact."""
        return np.mean(abs(self.patterns.values) ** 2, axis=1) / 2 < 1 + FAINT

    @cached_property
    def faint_tissue(self) -> Array:
        """(n,): faint voxels whose surroundings show tissue that is about as faint.

        Noise lacks citrate as a tumour does. So a voxel that no mask places in the gland needs
        some signal of its own and no bright neighbour, or a gland's empty rim would be scored.
        """
        dim = self.around.mean(self._signal, 1.5) < FAINT
        tissue = (self.patterns.zone > 0) | (dim & (self._signal > 2 * DETECTABLE))
        alike = self._signal + 0.6 > 0.3 * self.level
        return self.faint & tissue & alike & (self.level > DETECTABLE_AROUND)

    @cached_property
    def evidence(self) -> Array:
        """The realigned absorption spectrum, weighted as in a likelihood ratio.

        That grows with the expected signal until tissue varies more than noise does. A spectrum
        that lacks the citrate of its surroundings is thus evidence too.
        """
        spectrum = realigned(self.patterns, self.around)[:, METABOLITES].real
        amplitude = np.sqrt(self.level)[:, None]
        # A voxel far above its surroundings must not outshout them.
        spectrum /= np.sqrt(self._signal / (4 * self.level + 4)).clip(1)[:, None]
        gains = amplitude / (1 + np.array([0.1, 1]) * amplitude**2)
        expected = gains * amplitude
        spectra = [spectrum * gain[:, None] for gain in gains.T]
        central = expected[:, 0] * self._central
        return np.column_stack([*spectra, expected, central, np.ones(len(spectrum))])

    def context(self, log_odds: Array) -> Array:
        """A voxel's `log_odds` (n,) beside its neighbours' and its place in the gland.

        Its own evidence has a second weight where no neighbour is suspicious, so that a small
        lesion is not outvoted; and each weight has one value for faint and one for clear signal.
        A lesion's edge lies at half its height, so the height nearby counts too.
        """
        probability = self.around.shells(sigmoid(log_odds))
        alone = np.exp(-8 * probability[:, :2] @ [1 / 3, 2 / 3])
        depth = self.around.shells(np.ones(len(log_odds)))[:, 0]
        # Probabilities saturate; bounded log odds still tell how far neighbours lie from the edge.
        nearby = [self.around.others(6 * np.tanh(log_odds / 6), width) for width in (0.7, 1.2)]
        height = self.around.highest(self.around.mean(log_odds, 0.7), -2)
        own = [log_odds, log_odds * alone, depth, self._central, np.ones(len(depth))]
        terms = np.column_stack([*own, alone, probability, *nearby, height])
        clear = (self.level / (self.level + 10))[:, None]
        return np.hstack([terms * clear, terms * (1 - clear)])
