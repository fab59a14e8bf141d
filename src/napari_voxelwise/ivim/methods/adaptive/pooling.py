"""The decay shapes of whole slices, and their averages over neighbours that decay alike."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from napari_voxelwise import simd
from napari_voxelwise.geometry import Array, Shape
from napari_voxelwise.ivim.engine.adaptive_kernels import GUIDE_PLANES, VARIANCE, average_alike
from napari_voxelwise.ivim.engine.curves import Curves
from napari_voxelwise.ivim.methods.adaptive import noise
from napari_voxelwise.ivim.methods.adaptive.posterior import Pooled, Posterior, Prior
from napari_voxelwise.ivim.methods.adaptive.tuning import Tuning
from napari_voxelwise.ivim.models import IVIM
from napari_voxelwise.simd import WIDTH

REACH = 2.3  # of a window, in its SDs
BORDER_WIDTHS = (0.75, 1.1, 1.7, 2.5, 3.8)
ADJACENT = 0.7  # the width of a window of 3 x 3 voxels


@dataclass(frozen=True, eq=False)
class Blocks:
    """Runs of 16 columns at `places` (blocks, 2) in `slices`; voxels' `block` and `lane`."""

    places: Array
    slices: Array
    block: Array
    lane: Array

    def pack(self, values: Array) -> Array:
        """(n, rows) as (blocks, rows, 16)."""
        packed = simd.full(len(self.places), values.shape[1], 0)
        packed[self.block, :, self.lane] = values
        return packed

    def unpack(self, values: Array) -> Array:
        """(..., blocks, 16) as (..., n)."""
        return values.reshape(*values.shape[:-2], -1).take(self.block * WIDTH + self.lane, axis=-1)


class Shapes:
    """The shapes of whole slices of a grid of `shape` and `spacing`, with margins for the windows.

    A voxel's shape is its curve divided by its length. Images are (rows, planes, columns), and the
    slices follow each other down the rows. `count` (m,) is the number of volumes at each b-value.
    A slice takes up memory only once it is added.
    """

    def __init__(
        self,
        shape: Shape,
        spacing: Array,
        b_values: Array,
        count: Array,
        prior: Prior,
        tuning: Tuning,
    ) -> None:
        self._shape, self._spacing = shape, tuple(spacing)
        self._count, self._prior, self._tuning = count, prior, tuning
        self._basis = _basis(tuple(b_values), tuple(count))
        depth, rows, columns = shape
        reach = int(REACH * max(tuning.wide, *BORDER_WIDTHS))
        self._margin = (min(depth - 1, 1), min(rows - 1, reach), min(columns - 1, reach))
        across, down, along = self._margin
        self._height, self._width = rows + down, -(-columns // WIDTH) * WIDTH
        self._top = (np.arange(depth) + across) * self._height + down
        size = (depth + 2 * across) * self._height + down, self._width + 2 * along

        def blank(planes: int) -> Array:
            return np.zeros((size[0], planes, size[1]), np.float32)

        # The last plane of the shapes is their variance.
        self._shapes, self._guide = blank(len(count) + 1), blank(GUIDE_PLANES)
        self._precision, self._magnitudes = blank(1), np.ones(depth, bool)
        self.sharing = np.ones(depth, np.float32)
        self.roughness = np.ones((depth, len(count) - 1), np.float32)
        self.noise_sd = np.full(depth, np.nan)

    def add_slice(self, curves: Curves, k: int) -> None:
        """Measure the shapes, noise and borders of slice `k`, from all its `curves` alone."""
        _, rows, columns = self._shape
        if not len(curves):
            return
        place = curves.voxels - k * rows * columns

        def image(values: Array) -> Array:
            if len(place) < rows * columns:
                values, some = np.zeros((rows * columns, *values.shape[1:]), values.dtype), values
                values[place] = some
            return values.T.reshape(*values.shape[1:], rows, columns).copy()

        shapes, scatter, repeats = image(self._completed(curves)), *map(image, _repeats(curves))
        length = np.sqrt(np.einsum("mij,mij,m->ij", shapes, shapes, self._count)) + 1e-12
        shapes /= length
        components = np.einsum("km,mij->kij", self._basis, shapes)
        found = noise.measure(shapes, components, scatter / length**2, repeats)
        self.sharing[k], self.roughness[k] = found.sharing, found.roughness
        self._magnitudes[k] = found.magnitudes
        self.noise_sd[k] = (
            np.median((np.sqrt(found.variance) * length)[found.tissue]) * curves.scale
        )

        top, left = self._top[k], self._margin[2]
        here = np.s_[top : top + rows, :, left : left + columns]
        self._shapes[here][:, :-1] = shapes.swapaxes(0, 1)
        self._shapes[here][:, -1] = found.variance
        self._precision[here][:, 0] = shapes.any(axis=0) / found.variance
        self._guide[here][:, : len(components[:VARIANCE])] = components[:VARIANCE].swapaxes(0, 1)
        self._guide[here][:, VARIANCE] = found.variance
        self._find_borders(k)

    def blocks(self, voxels: Array) -> Blocks:
        """Those that hold the `voxels`, which are ascending flat indices."""
        k, row, column = np.unravel_index(voxels, self._shape)
        row, lane = self._top[k] + row, column % WIDTH
        column = column - lane + self._margin[2]
        first = np.concatenate([[True], (np.diff(row) != 0) | (np.diff(column) != 0)])
        places = np.column_stack([row[first], column[first]]).astype(np.int64)
        return Blocks(places, k[first], np.cumsum(first) - 1, lane)

    def pool(self, blocks: Blocks, width: float) -> Pooled:
        """The mean shapes in a window of this `width`, or the voxels' own for a width of 0."""
        images, tuning = (self._guide, self._guide, self._shapes, self._precision), self._tuning
        tolerance = tuning.own_tolerance, tuning.neighbour_tolerance
        found = self._average(images, blocks.places, width, tolerance, across=True)
        single, k = found[:, -2], blocks.slices[:, None]
        variance = noise.variance_of_mean(found[:, -1], single, self.sharing[k])
        # Noise that neighbours share is in part pulsation and breathing, which raise no floor.
        floor = np.sqrt(single / np.sqrt(self.sharing[k])) * self._magnitudes[k]
        return Pooled(found[:, :-2], variance + 1e-14, single, floor)

    def _find_borders(self, k: int) -> None:
        """Make the guide smooth within tissues and sharp between them.

        This is adaptive weights smoothing (Polzehl and Spokoiny): each round averages the data over
        a wider window, of the voxels that have been alike so far. Texture counts as noise.
        """
        (_, down, along), rows = self._margin, self._shape[1]
        band = slice(self._top[k] - down, self._top[k] + rows + down)
        guide, inflation = self._guide[band], max(self.roughness[k, 0], 1)
        guide[:, VARIANCE] *= inflation
        data, precision, tuning = guide.copy(), self._precision[band], self._tuning
        places = np.mgrid[down : down + rows, along : along + self._width : WIDTH]
        places = np.ascontiguousarray(places.reshape(2, -1).T, np.int64)
        inside = guide[down : down + rows, :, along : along + self._width]

        def renew(found: Array) -> None:
            found = found[:, :-1].reshape(rows, -1, GUIDE_PLANES, WIDTH).swapaxes(1, 2)
            inside[:] = found.reshape(inside.shape)

        alike = tuning.border_tolerance
        for width in BORDER_WIDTHS:
            found = self._average((guide, guide, data, precision), places, width, (alike, alike))
            independent, single = inflation * found[:, -1], found[:, VARIANCE]
            found[:, VARIANCE] = noise.variance_of_mean(independent, single, self.sharing[k])
            renew(found)
            # A voxel then sides with the adjacent ones that best explain its own data.
            found = self._average((data, guide, guide, precision), places, ADJACENT, (1, alike))
            found[:, VARIANCE] /= 2
            renew(found)

    def _average(
        self,
        images: tuple[Array, ...],
        places: Array,
        width: float,
        tolerance: tuple[float, float],
        across: bool = False,
    ) -> Array:
        margin = (self._margin[0] * across, *self._margin[1:])
        steps, nearness = _window(width, margin, self._spacing)
        offsets = np.column_stack([steps[:, 0] * self._height + steps[:, 1], steps[:, 2]])
        scales, scratch = (self._tuning.shape_tolerance**2, *tolerance), simd.empty(1, len(offsets))
        result = simd.empty(len(places), images[2].shape[1] + 1)
        average_alike(*images, places, offsets, nearness, scales, scratch, result)
        return result

    def _completed(self, curves: Curves) -> Array:
        """The mean curves (n, m), with each missing value taken from a cautious fit of the rest."""
        if curves.count.all():
            return curves.mean
        gaps = np.flatnonzero((curves.count == 0).any(axis=1))
        mean, some = curves.mean.copy(), curves.of(gaps)
        peak = abs(some.mean).max(axis=1, keepdims=True) + 1e-12
        known, count = simd.pack(some.mean / peak), simd.pack(some.count)
        variance = np.full_like(known[:, 0], 0.03**2)
        given = curves.b_values, count, Pooled(known, variance, variance, 0 * variance)
        fitted = simd.unpack(Posterior(self._prior, self._tuning, *given).fitted)[: len(gaps)]
        mean[gaps] = np.where(some.count > 0, some.mean, fitted * peak)
        return mean


def _repeats(curves: Curves) -> tuple[Array, Array]:
    """The sum of squares within the higher b-values, which pulsation disturbs least, and what the
    numbers of images add to the noise's degrees of freedom."""
    half = len(curves.b_values) // 2
    repeats = (
        np.einsum("nm->n", curves.count[:, half:], dtype=np.int32) - curves.count[0, half:].size
    )
    if not curves.count.all():
        repeats -= np.count_nonzero(curves.count[:, :half] == 0, axis=1)
    return np.einsum("nm->n", curves.within_ss[:, half:]), repeats


@cache
def _basis(b_values: tuple[float, ...], count: tuple[float, ...]) -> Array:
    """(m - 1, m): takes a shape to its principal components among the decays of soft tissues.

    The components have the noise variance of one image. They depend on the protocol alone.
    """
    tissues = np.meshgrid(np.geomspace(0.6e-3, 2e-3, 7), [0, 0.15, 0.3], np.geomspace(6e-3, 0.1, 7))
    root = np.sqrt(count)
    white = IVIM.decay(b_values, np.reshape(tissues, (3, -1)).T) * root
    white /= np.linalg.norm(white, axis=1, keepdims=True)
    return (np.linalg.svd(white)[2][1:] * root).astype(np.float32)


@cache
def _window(
    width: float, margin: tuple[int, ...], spacing: tuple[float, ...]
) -> tuple[Array, Array]:
    """The steps (n, 3) to a voxel's neighbours, and the logarithms of their Gaussian weights.

    The SD is `width` pixels in one slice. Adjacent slices count by real distance; where they offer
    nearer voxels, the window narrows to keep its number of voxels.
    """
    steps = np.indices(2 * np.array(margin) + 1).reshape(3, -1).T - margin
    distance = np.linalg.norm(steps * spacing, axis=1) / min(spacing[1:]) / max(width, 1e-3)
    size = np.count_nonzero((distance <= REACH) & (steps[:, 0] == 0))
    if size < np.count_nonzero(distance <= REACH):
        distance *= REACH / np.sort(distance)[size]
    near = distance <= REACH * 1.0001
    return steps[near].astype(np.int64), (-(distance[near] ** 2) / 2).astype(np.float32)
