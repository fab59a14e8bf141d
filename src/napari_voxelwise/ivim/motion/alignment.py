"""How far the images of one slice lie from each other, although their contrast changes with b.

Images are compared by their edges, whose places do not depend on b. Working outwards from the
clearest image, each is matched with the mixture of its placed neighbours in b that explains it
best, so that a boundary may fade, appear or change sign on the way.
"""

from typing import NamedTuple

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


class Alignment(NamedTuple):
    """What lies at p from the centre of a common frame is imaged at (1 + strain) (p + shift).

    `shifts` (n, 2) and their standard `errors` (n,) are in voxels. `strains` are (n, 2, 2), and so
    are their standard errors. An error is infinite where there was no clear match.
    """

    shifts: Array
    errors: Array
    strains: Array
    strain_errors: Array


def align(images: Array, settled: float, strained: bool = False) -> Alignment:
    """Of images (n, u, v) in order of b. Their strains are measured only if `strained`.

    Each is matched twice, unless the first match is within `settled` voxels of the median.
    """
    stack = _Stack(images, strained)
    count = len(images)
    errors = np.full(count, np.inf)
    placed = {stack.clearest}
    outwards = sorted(range(count), key=lambda index: abs(index - stack.clearest))

    def match(order: list[int]) -> None:
        for index in order:
            others = sorted(placed - {index}, key=lambda other: abs(other - index))
            errors[index] = stack.place(index, others[:PARTNERS])
            if np.isfinite(errors[index]):
                placed.add(index)

    match(outwards[1:])
    if len(placed) > 1:
        stack.follow_anatomy(sorted(placed))
        middle = np.median(stack.shifts[sorted(placed)], axis=0)
        distances = np.linalg.norm(stack.shifts - middle, axis=1) + errors
        match([index for index in outwards if distances[index] >= settled])
    return Alignment(stack.shifts, errors, stack.strains, stack.strain_errors)


class _Stack:
    """The edges of each image as the lower half of their spectrum, which is all smoothing left."""

    def __init__(self, images: Array, strained: bool) -> None:
        self.images, self.strained, self.shape = images, strained, images.shape[1:]
        self.padded = [2 * BLOCK * fft.next_fast_len(-(-n // (2 * BLOCK))) for n in self.shape]
        self.kept = [np.r_[: size // 4, -size // 4 : 0] for size in self.padded]
        self.waves = [2 * np.pi * k / size for k, size in zip(self.kept, self.padded, strict=True)]
        # Multiplying a spectrum by these takes the derivatives of order 0, 1 and 2 along an axis.
        self.derivatives = [((1j * w) ** np.c_[:3]).astype("c8") for w in self.waves]
        self.shifts, self.windows = np.zeros((2, len(images), 2))
        self.strains = np.zeros((len(images), 2, 2))
        self.strain_errors = np.full_like(self.strains, np.inf)
        self.edges = _edges(images)
        self.spectra = np.array([self._spectrum(index) for index in range(len(images))])
        self.aligned = self.spectra.copy()
        # Few strong edges have a heavier tail than noise has.
        power = np.abs(fft.ifft2(self.spectra)) ** 2
        self.clearest = int((power**2).sum(axis=(1, 2)).argmax())
        reach = max(8, round(REACH * max(self.shape)))
        self.offsets = np.arange(-reach, reach + 1.0)
        self.trials = [np.exp(1j * np.outer(self.offsets, w)).astype("c8") for w in self.waves]

    def follow_anatomy(self, placed: list[int]) -> None:
        """Cut the same anatomy from every image: a window fixed to the grid pulls towards zero."""
        centred = self.shifts[placed] - np.median(self.shifts[placed], axis=0)
        if np.abs(centred).max() > 0.5:
            self.windows[placed] = centred
            for index in placed:
                self.spectra[index] = self._spectrum(index)
                self._move(index, self.shifts[index])

    def place(self, index: int, partners: list[int]) -> float:
        """Align one image with its partners, if it can be done, and return the standard error."""
        basis = _contrasts(self.aligned[partners])
        for _ in range(STRAIN_STEPS):
            template = self._match(index, basis)
            if template is None:
                return np.inf
            error, scores, slopes = self._blocks(self.aligned[index], template)
            if not (self.strained and error < np.inf and self._strain(index, scores, slopes)):
                break
        return error

    def _match(self, index: int, basis: Array) -> Array | None:
        """Move an image onto the mixture of `basis` that explains it best, and return that."""
        products = basis.conj() * self.spectra[index]
        likeness = (self.trials[0] @ products @ self.trials[1].T).real
        explained = (likeness**2).sum(axis=0)
        best = tuple(map(int, np.unravel_index(explained.argmax(), explained.shape)))
        if not explained[best] or _is_ambiguous(explained, best):
            return None
        product = np.tensordot(likeness[:, *best], products, 1)
        shift = start = self.offsets[list(best)]
        for _ in range(NEWTON_STEPS):
            along, across = map(np.multiply, self.derivatives, self._ramps(shift))
            d = (along @ product @ across.T).real.tolist()
            determinant = d[2][0] * d[0][2] - d[1][1] ** 2
            if determinant <= 0 or d[2][0] >= 0:
                return None
            step = d[1][1] * d[0][1] - d[0][2] * d[1][0], d[1][1] * d[1][0] - d[2][0] * d[0][1]
            shift = shift + np.divide(step, determinant)
            if max(map(abs, step)) < 0.05 * determinant:
                break
        if np.abs(shift - start).max() > 1:
            return None
        self._move(index, shift)
        return np.tensordot(likeness[:, *best], basis, 1)

    def _blocks(self, spectrum: Array, template: Array) -> tuple[float, Array, Array]:
        """Regress an aligned image on its template's slopes, and see how much its blocks disagree.

        Returns the shift's standard error, each block's score (2, blocks), and the slopes.
        """
        derivatives = self.derivatives[0][1][:, None], self.derivatives[1][1]
        slopes = [template * derivative for derivative in derivatives]
        fields = fft.ifft2([spectrum, template, *slopes], norm="ortho", overwrite_x=True)
        gain = np.vdot(template, spectrum).real / np.vdot(template, template).real
        scores = _block_sums(((fields[0] - gain * fields[1]).conj() * fields[1:]).real)
        sd = np.linalg.norm(scores, axis=1)
        pairs = zip(slopes, derivatives, strict=True)
        curvature = np.array([np.vdot(slope, spectrum * each).real for slope, each in pairs])
        if np.vdot(template, spectrum).real <= MATCH * sd[0] or (curvature <= 0).any():
            return np.inf, scores[1:], fields[2:]
        # The template's own noise has slopes too, which the image does not share.
        shared = np.sqrt(curvature / [np.vdot(slope, slope).real for slope in slopes])
        error = float(np.linalg.norm(sd[1:] / curvature))
        return error, scores[1:], fields[2:] * shared.astype("f4")[:, None, None]

    def _strain(self, index: int, scores: Array, slopes: Array) -> bool:
        """One Gauss-Newton step of shift and strain. Returns whether another is needed."""
        half = np.divide(self.shape, 2)
        centres = np.indices(np.array(self.padded) // (2 * BLOCK)).reshape(2, -1) + 0.5
        place = np.r_[np.ones((1, centres.shape[1])), centres * 2 * BLOCK / half[:, None] - 1]
        local = (slopes[:, None].conj() * slopes).real.reshape(4, *slopes.shape[1:])
        local = _block_sums(local).reshape(2, 2, -1)
        inverse = np.linalg.pinv(np.einsum("ijb,kb,lb->ikjl", local, place, place).reshape(6, 6))
        step = -(inverse @ (scores @ place.T).ravel()).reshape(2, 3)
        left = scores + np.einsum("ijb,jb->ib", local, step @ place)
        errors = np.linalg.norm(inverse @ (left[:, None] * place).reshape(6, -1), axis=1)
        errors = errors.reshape(2, 3)[:, 1:]
        if errors.max() > VAGUE_STRAIN:
            return False
        change = np.eye(2) + step[:, 1:] / half
        self.strain_errors[index] = errors / half
        self.strains[index] = (np.eye(2) + self.strains[index]) @ change - np.eye(2)
        self.edges[index] = _edges(resample(self.images[index], self.strains[index])[None])
        self.spectra[index] = self._spectrum(index)
        self._move(index, np.linalg.solve(change, self.shifts[index] + step[:, 0]))
        return bool(np.abs(step[:, 1:]).max() > SETTLED_STRAIN)

    def _ramps(self, shift: Array) -> list[Array]:
        return [np.exp(1j * s * w).astype("c8") for s, w in zip(shift, self.waves, strict=True)]

    def _move(self, index: int, shift: Array) -> None:
        self.shifts[index] = shift
        self.aligned[index] = self.spectra[index] * np.outer(*self._ramps(shift))

    def _spectrum(self, index: int) -> Array:
        tapers = []
        for length, offset in zip(self.shape, self.windows[index], strict=True):
            place, width = np.arange(length) - offset, min(MARGIN, length / 20)
            inwards = np.minimum(place, length - 1 - place)
            tapers.append(np.clip(inwards / width - 1, 0, 1).astype(np.float32))
        windowed = self.edges[index] * np.outer(*tapers)
        spectrum = fft.fft(windowed, self.padded[1], overwrite_x=True)[:, self.kept[1]]
        spectrum = fft.fft(spectrum, self.padded[0], axis=0, overwrite_x=True)[self.kept[0]]
        return spectrum * np.float32(1 / max(float(np.linalg.norm(spectrum)), 1e-20))


def _edges(images: Array) -> Array:
    """Gradients as complex numbers, capped so that a few bright voxels cannot dominate."""
    images = np.ascontiguousarray(images / (np.abs(images).max() or 1), np.float32)
    smooth = ndimage.gaussian_filter(images, SMOOTHING, mode="nearest", axes=(1, 2))
    edges = np.empty(images.shape, np.complex64)
    edges.real, edges.imag = np.gradient(smooth, axis=(1, 2))
    strength = np.abs(edges)
    ceiling = np.percentile(strength[:, ::2, ::2], 98, axis=(1, 2), keepdims=True)
    ceiling = np.maximum(ceiling, 0.1 * strength.max(axis=(1, 2), keepdims=True))
    edges *= 1 / np.maximum(np.maximum(strength, ceiling), 1e-6)
    return edges


def _contrasts(spectra: Array) -> Array:
    """Leading principal components; the weak ones, which are mostly noise, count for less."""
    flat = spectra.reshape(len(spectra), -1).view(np.float32)
    powers, mixtures = np.linalg.eigh(flat @ flat.T)
    powers, mixtures = powers[-CONTRASTS:], mixtures[:, -CONTRASTS:]
    weights = mixtures / np.sqrt(powers + 0.2 * powers[-1] + 1e-20)
    return (weights.T @ flat).view(np.complex64).reshape(-1, *spectra.shape[1:])


def _is_ambiguous(surface: Array, peak: tuple[int, ...]) -> bool:
    """Whether another peak of a surface is high enough to make the highest one ambiguous."""
    high = surface > SECOND_PEAK * surface[peak]
    high[tuple(slice(max(place - 2, 0), place + 3) for place in peak)] = False
    return bool(high.any() and (high & (surface == ndimage.maximum_filter(surface, 5))).any())


def _block_sums(products: Array) -> Array:
    """(k, blocks), from (k, rows, columns)."""
    rows = products.reshape(-1, BLOCK, products.shape[2]).sum(axis=1)
    return (rows.reshape(-1, BLOCK) @ np.ones(BLOCK)).reshape(len(products), -1)
