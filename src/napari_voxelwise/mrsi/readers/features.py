"""What the classifiers read in a case."""

from functools import cached_property

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.readers.logistic import sigmoid
from napari_voxelwise.mrsi.readers.neighbours import FAINTEST, Neighbourhood, realigned
from napari_voxelwise.mrsi.readers.patterns import METABOLITES, PPM, Patterns

CENTRAL_GLAND = 2
BANDS = ((1.9, 2.3), (2.3, 2.5), (2.5, 2.75), (2.75, 2.95), (2.95, 3.3), (3.3, 3.7))  # ppm
# Signal powers, in units of the noise's.
FAINT, DETECTABLE, DETECTABLE_AROUND = 5.0, 0.5, 0.35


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
    def vouched_for(self) -> Array:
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
        """A voxel's `log_odds` (n,) beside its neighbours' belief and its place in the gland.

        Its own evidence has a second weight where no neighbour is suspicious, so that a small
        lesion is not outvoted; and each weight has one value for faint and one for clear signal.
        A lesion's edge lies at half its height, so the height nearby counts too.
        """
        belief = self.around.shells(sigmoid(log_odds))
        alone = np.exp(-8 * belief[:, :2] @ [1 / 3, 2 / 3])
        depth = self.around.shells(np.ones(len(log_odds)))[:, 0]
        # Beliefs saturate; bounded log odds still tell how far from the edge the neighbours lie.
        nearby = [self.around.others(6 * np.tanh(log_odds / 6), width) for width in (0.7, 1.2)]
        height = self.around.highest(self.around.mean(log_odds, 0.7), -2)
        own = [log_odds, log_odds * alone, depth, self._central, np.ones(len(depth))]
        terms = np.column_stack([*own, alone, belief, *nearby, height])
        clear = (self.level / (self.level + 10))[:, None]
        return np.hstack([terms * clear, terms * (1 - clear)])
