"""How far the images of a slice lie from each other, although their contrast changes with b.

Images are compared by their edges, whose places do not depend on b. Working outwards from the
clearest image, each is matched with the mixture of its placed neighbours in b that explains it
best, so that a boundary may fade, appear or change sign on the way.

Several slices take each step together. For one alone, most of the time would be spent between
numpy's calls, where threads wait for each other.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import fft, ndimage

from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.motion.resampling import resample

SMOOTHING = 1.0  # voxels
MARGIN = 5  # voxels: anatomy enters and leaves at the border, and padding draws false edges there
REACH = 0.1  # of the image's width
PARTNERS = 8  # neighbours in b
CONTRASTS = 3  # principal components of the partners
SECOND_PEAK = 0.5  # a second match that explains this share of the best one makes it ambiguous
MATCH = 5.0  # standard errors by which a likeness must exceed none
BLOCK = 4  # half-resolution pixels across which errors are taken to be correlated
NEWTON_STEPS, STRAIN_STEPS = 4, 3
# In voxels at the image's border: a strain less certain than the first is not applied, and a
# step smaller than the second is the last.
VAGUE_STRAIN, SETTLED_STRAIN = 1.0, 0.3

Picked = tuple[Array, Array]  # the slices (m,) and volumes (m,) of some images


class Alignment(NamedTuple):
    """What lies at p from the centre of a common frame is imaged at (1 + strain) (p + shift).

    `shifts` (s, n, 2) and their standard `errors` (s, n) are in voxels. `strains` are (s, n, 2, 2),
    and so are their standard errors. An error is infinite where there was no clear match.
    """

    shifts: Array
    errors: Array
    strains: Array
    strain_errors: Array


def align(images: Array, settled: float, strained: bool = False) -> Alignment:
    """Of s slices' images (s, n, u, v) in order of b. Strains are measured only if `strained`.

    Each is matched twice, unless the first match is within `settled` voxels of its slice's median.
    """
    stack = _Stack(images, strained)
    slices, volumes = map(np.arange, images.shape[:2])
    errors = np.full(images.shape[:2], np.inf)
    placed = volumes == stack.clearest[:, None]
    outwards = np.argsort(np.abs(volumes - stack.clearest[:, None]), kind="stable")

    def match(wanted: Array) -> None:
        for turn in outwards.T:
            if len(rows := np.flatnonzero(wanted[slices, turn])):
                at = rows, turn[rows]
                apart = np.abs(volumes - at[1][:, None])
                usable = placed[rows] & (apart > 0)
                nearest = np.argsort(np.where(usable, apart, np.inf), kind="stable")
                nearest = nearest[:, : min(PARTNERS, usable.sum(axis=1).max())]
                errors[at] = stack.place(at, nearest, np.take_along_axis(usable, nearest, 1))
                placed[at] |= np.isfinite(errors[at])

    match(~placed)
    middles = [np.median(each[known], 0) for each, known in zip(stack.shifts, placed, strict=True)]
    centred = stack.shifts - np.array(middles)[:, None]
    stack.follow_anatomy(centred, placed)
    unsettled = np.linalg.norm(centred, axis=2) + errors >= settled
    match(unsettled & (placed.sum(axis=1, keepdims=True) > 1))
    return Alignment(stack.shifts, errors, stack.strains, stack.strain_errors)


class _Stack:
    """The edges of each image as the lower half of their spectrum, which is all smoothing left."""

    def __init__(self, images: Array, strained: bool) -> None:
        self.images, self.strained, self.shape = images, strained, images.shape[2:]
        self.padded = [2 * BLOCK * fft.next_fast_len(-(-n // (2 * BLOCK))) for n in self.shape]
        self.kept = [np.r_[: size // 4, -size // 4 : 0] for size in self.padded]
        self.waves = [2 * np.pi * k / size for k, size in zip(self.kept, self.padded, strict=True)]
        # Multiplying a spectrum by these takes the derivatives of order 0, 1 and 2 along an axis,
        self.derivatives = [((1j * w) ** np.c_[:3]).astype("c8") for w in self.waves]
        # and by these, it gives the image itself and its slope along each axis.
        along, across = self.derivatives
        self.slopes = along[[0, 1, 0], :, None] * across[[0, 0, 1], None]
        self.gains = np.abs(self.slopes.reshape(3, -1).T.repeat(2, axis=0)) ** 2
        self.shifts, self.windows = np.zeros((2, *images.shape[:2], 2))
        self.strains = np.zeros((*images.shape[:2], 2, 2))
        self.strain_errors = np.full_like(self.strains, np.inf)
        self.edges = np.empty(images.shape, np.complex64)
        self.spectra = np.empty((*images.shape[:2], *self.slopes.shape[1:]), np.complex64)
        self.clearest = np.empty(len(images), int)
        for row, each in enumerate(images):
            self.edges[row] = _edges(each / (np.abs(each).max() or 1))
            self._transform(row)
            # Few strong edges have a heavier tail than noise has.
            power = np.abs(fft.ifft2(self.spectra[row])) ** 2
            self.clearest[row] = (power**2).sum(axis=(1, 2)).argmax()
        self.aligned = self.spectra.copy()
        reach = max(8, round(REACH * max(self.shape)))
        self.offsets = np.arange(-reach, reach + 1.0)
        self.trials = self._ramps(np.c_[self.offsets, self.offsets])

    def follow_anatomy(self, centred: Array, placed: Array) -> None:
        """Cut the same anatomy from every image: a window fixed to the grid pulls towards zero."""
        for row in np.flatnonzero((np.abs(centred).max(axis=2) * placed).max(axis=1) > 0.5):
            at = row, np.flatnonzero(placed[row])
            self.windows[at] = centred[at]
            self._transform(at)
            self._move(at, self.shifts[at])

    def place(self, at: Picked, partners: Array, usable: Array) -> Array:
        """Align images with their `usable` partners (m, k) if possible. Returns standard errors."""
        basis = _contrasts(self.aligned[at[0][:, None], partners], usable)
        errors, going = np.empty(len(basis)), np.arange(len(basis))
        for _ in range(STRAIN_STEPS):
            errors[going] = np.inf
            matched, aligned, templates = self._match((at[0][going], at[1][going]), basis)
            if not len(going := going[matched]):
                break
            errors[going], scores, slopes = self._blocks(aligned, templates)
            if not self.strained or not (again := np.isfinite(errors[going])).any():
                break
            going = going[again]
            further = self._strain((at[0][going], at[1][going]), scores[again], slopes[again])
            going, basis = going[further], basis[matched][again][further]
            if not len(going):
                break
        return errors

    def _match(self, at: Picked, basis: Array) -> tuple[Array, Array, Array]:
        """Move images onto the mixtures of their `basis` (m, c, u, v) that explain them best.

        Returns which were matched (m,), and of those the moved spectra and the mixtures.
        """
        spectra, each = self.spectra[at], np.arange(len(basis))
        products = basis * spectra.conj()[:, None]
        likeness = (self.trials[0].conj() @ products @ self.trials[1].conj().T).real
        explained = (likeness**2).sum(axis=1)
        best = np.unravel_index(explained.reshape(len(each), -1).argmax(1), explained.shape[1:])
        matched = (explained[each, *best] > 0) & ~_is_ambiguous(explained, best)
        mixed = likeness[each, :, *best][:, None] @ _flat(basis)
        templates = mixed.view(np.complex64).reshape(spectra.shape)
        product = templates.conj() * spectra
        start = self.offsets[np.transpose(best)]
        shifts, going = start.copy(), matched.copy()
        for _ in range(NEWTON_STEPS):
            ramps = zip(self.derivatives, self._ramps(shifts), strict=True)
            along, across = (derivatives * ramp[:, None] for derivatives, ramp in ramps)
            d = np.moveaxis((along @ product @ across.mT).real.astype(float), 0, 2)
            determinant = d[2, 0] * d[0, 2] - d[1, 1] ** 2
            matched &= ~going | ((determinant > 0) & (d[2, 0] < 0))
            going &= matched
            steps = d[1, 1] * d[[0, 1], [1, 0]] - d[[0, 2], [2, 0]] * d[[1, 0], [0, 1]]
            steps /= np.where(going, determinant, np.inf)
            shifts += steps.T
            going &= np.abs(steps).max(axis=0) >= 0.05
            if not going.any():
                break
        matched &= np.abs(shifts - start).max(axis=1) <= 1
        aligned = self._move((at[0][matched], at[1][matched]), shifts[matched])
        return matched, aligned, templates[matched]

    def _blocks(self, spectra: Array, templates: Array) -> tuple[Array, Array, Array]:
        """Regress aligned images on their templates' slopes, and see how much the blocks disagree.

        Returns the shifts' standard errors, each block's score (m, 2, blocks), and the slopes.
        """
        # Of the images themselves and of their two slopes.
        shared, own = (_flat(templates) * _flat(each) @ self.gains for each in (spectra, templates))
        fields = np.empty((len(spectra), 4, *spectra.shape[1:]), np.complex64)
        np.subtract(spectra, (shared / own)[:, :1, None] * templates, fields[:, 0])
        np.multiply(templates[:, None], self.slopes, fields[:, 1:])
        fields = fft.ifft2(fields, norm="ortho", overwrite_x=True)
        scores = _block_products(fields[:, :1], fields[:, 1:])
        sd = np.linalg.norm(scores, axis=2)
        clear = (shared[:, 0] > MATCH * sd[:, 0]) & (shared[:, 1:] > 0).all(axis=1)
        curvature = np.where(clear[:, None], shared[:, 1:], 1)
        errors = np.where(clear, np.linalg.norm(sd[:, 1:] / curvature, axis=1), np.inf)
        if self.strained:
            # The template's own noise has slopes too, which the image does not share.
            fields[:, 2:] *= np.sqrt(curvature / (own[:, 1:] + 1e-30))[..., None, None]
        return errors, scores[:, 1:], fields[:, 2:]

    def _strain(self, at: Picked, scores: Array, slopes: Array) -> Array:
        """One Gauss-Newton step of shift and strain. Returns where another is needed (m,)."""
        half, count = np.divide(self.shape, 2), len(scores)
        centres = np.indices(np.array(self.padded) // (2 * BLOCK)).reshape(2, -1) + 0.5
        place = np.r_[np.ones((1, centres.shape[1])), centres * 2 * BLOCK / half[:, None] - 1]
        local = _block_products(slopes[:, :, None], slopes[:, None])
        normal = ((local[..., None, :] * place) @ place.T).swapaxes(2, 3)
        inverse = np.linalg.pinv(normal.reshape(count, 6, 6))
        steps = -(inverse @ (scores @ place.T).reshape(count, 6, 1)).reshape(count, 2, 3)
        left = scores + np.einsum("mijb,mjb->mib", local, steps @ place)
        errors = np.linalg.norm(inverse @ (left[:, :, None] * place).reshape(count, 6, -1), axis=2)
        errors = errors.reshape(count, 2, 3)[..., 1:]
        if (clear := errors.max(axis=(1, 2)) <= VAGUE_STRAIN).any():
            at, change = (at[0][clear], at[1][clear]), np.eye(2) + steps[clear, :, 1:] / half
            self.strain_errors[at] = errors[clear] / half
            self.strains[at] = (np.eye(2) + self.strains[at]) @ change - np.eye(2)
            images = np.array([*map(resample, self.images[at], self.strains[at])])
            self.edges[at] = _edges(images / np.abs(images).max(axis=(1, 2), keepdims=True))
            self._transform(at)
            shifts = self.shifts[at][..., None] + steps[clear, :, :1]
            self._move(at, np.linalg.solve(change, shifts)[..., 0])
        return clear & (np.abs(steps[..., 1:]).max(axis=(1, 2)) > SETTLED_STRAIN)

    def _ramps(self, shifts: Array) -> list[Array]:
        """Along each axis, the factors (m, frequencies) that move spectra by `shifts` (m, 2)."""
        pairs = zip(shifts.T, self.waves, strict=True)
        return [np.exp(1j * np.outer(*pair)).astype("c8") for pair in pairs]

    def _move(self, at: Any, shifts: Array) -> Array:
        along, across = self._ramps(shifts)
        moved = self.spectra[at]
        moved *= along[:, :, None]
        moved *= across[:, None]
        self.shifts[at], self.aligned[at] = shifts, moved
        return moved

    def _transform(self, at: Any) -> None:
        """Make the spectra of some images from their edges."""
        tapers = []
        for length, offsets in zip(self.shape, self.windows[at].T, strict=True):
            place, width = np.arange(length) - offsets[:, None], min(MARGIN, length / 20)
            inwards = np.minimum(place, length - 1 - place)
            tapers.append(np.clip(inwards / width - 1, 0, 1).astype(np.float32))
        spectra = self.edges[at]
        for axis in (1, 0):
            spectra = spectra * np.expand_dims(tapers[axis], 2 - axis)
            spectra = fft.fft(spectra, self.padded[axis], axis + 1, overwrite_x=True)
            spectra = spectra.take(self.kept[axis], axis + 1)
        flat = _flat(spectra)
        flat /= np.maximum(np.sqrt(np.vecdot(flat, flat)), 1e-20)[:, None]
        self.spectra[at] = spectra


def _edges(images: Array) -> Array:
    """Of images (m, u, v) that peak near 1: gradients as complex numbers.

    They are capped, so that a few bright voxels cannot dominate.
    """
    smooth = ndimage.gaussian_filter(images, SMOOTHING, mode="nearest", axes=(1, 2))
    edges = np.empty(images.shape, np.complex64)
    edges.real, edges.imag = np.gradient(smooth, axis=(1, 2))
    strength = np.abs(edges)
    ceiling = np.percentile(strength[:, ::2, ::2], 98, axis=(1, 2), keepdims=True)
    ceiling = np.maximum(ceiling, 0.1 * strength.max(axis=(1, 2), keepdims=True))
    edges *= 1 / np.maximum(strength, np.maximum(ceiling, 1e-6))
    return edges


def _contrasts(spectra: Array, usable: Array) -> Array:
    """Leading principal components of the `usable` spectra (m, k, u, v).

    The weak ones, which are mostly noise, count for less.
    """
    flat = _flat(spectra)
    powers, mixtures = np.linalg.eigh((flat @ flat.mT) * (usable[:, None] & usable[:, :, None]))
    powers, mixtures = powers[:, -CONTRASTS:], mixtures[..., -CONTRASTS:]
    weights = mixtures * usable[..., None] / np.sqrt(powers + 0.2 * powers[:, -1:] + 1e-20)[:, None]
    return (weights.mT @ flat).view(np.complex64).reshape(len(flat), -1, *spectra.shape[2:])


def _is_ambiguous(surfaces: Array, peaks: Sequence[Array]) -> Array:
    """Whether another peak of each surface (m, k, k) is too high beside the highest one."""
    rows, columns = (np.abs(np.arange(surfaces.shape[1]) - each[:, None]) > 2 for each in peaks)
    high = surfaces > SECOND_PEAK * surfaces.max(axis=(1, 2), keepdims=True)
    high &= rows[:, :, None] | columns[:, None]
    if high.any():
        high &= surfaces == ndimage.maximum_filter(surfaces, 5, axes=(1, 2))
    return high.any(axis=(1, 2))


def _flat(images: Array) -> Array:
    """A view of complex images (..., u, v) as rows of real numbers (..., 2 u v)."""
    return images.reshape(*images.shape[:-2], -1).view(np.float32)


def _block_products(first: Array, second: Array) -> Array:
    """The scalar products (..., blocks) of complex images (..., u, v) within each block."""
    width = 2 * first.shape[-1]
    pair = (_flat(each).reshape(*each.shape[:-2], -1, BLOCK, width) for each in (first, second))
    rows = np.einsum("...iv,...iv->...v", *pair)
    return (rows.reshape(-1, 2 * BLOCK) @ np.ones(2 * BLOCK, "f4")).reshape(*rows.shape[:-2], -1)
