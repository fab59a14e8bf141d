"""How far the images of one slice lie from each other, although their contrast changes with b.

Images are compared by their edges, whose places do not depend on b. Working outwards from the
clearest image, each is matched with the mixture of its placed neighbours in b that explains it
best, so that a boundary may fade, appear or change sign on the way.
"""

import numpy as np
from scipy import fft, ndimage
from skimage.registration import phase_cross_correlation

from napari_voxelwise.geometry import Array

SMOOTHING = 1.0  # voxels
MARGIN = 5  # voxels: anatomy enters and leaves at the border, and padding draws false edges there
REACH = 0.1  # of the image's width
PARTNERS = 8  # neighbours in b
CONTRASTS = 3  # principal components of the partners
RIVAL = 0.5  # a second match that explains this share of the best one makes it ambiguous
MATCH = 5.0  # standard errors by which a likeness must exceed none
BLOCK = 4  # half-resolution pixels across which errors are taken to be correlated


def displacements(images: Array, settled: float = 0) -> tuple[Array, Array]:
    """The displacements (n, 2) of images (n, u, v) from a common frame, and standard errors (n,).

    The images are in order of b. Results are in voxels; an image without a clear match has an
    infinite error. Each is matched twice, unless the first match is within `settled` of the
    median.
    """
    stack = _Stack(images)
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
        doubts = np.linalg.norm(stack.shifts - middle, axis=1) + errors
        match([index for index in outwards if doubts[index] >= settled])
    return stack.shifts, errors


class _Stack:
    """The edges of each image as the lower half of their spectrum, which is all smoothing left."""

    def __init__(self, images: Array) -> None:
        self.shape = images.shape[1:]
        self.padded = [2 * BLOCK * fft.next_fast_len(-(-n // (2 * BLOCK))) for n in self.shape]
        self.kept = [np.r_[: size // 4, -size // 4 : 0] for size in self.padded]
        self.waves = [2 * np.pi * k / size for k, size in zip(self.kept, self.padded, strict=True)]
        self.shifts = np.zeros((len(images), 2))
        self.edges = _edges(images)
        self.spectra = np.array([self._spectrum(edges, (0, 0)) for edges in self.edges])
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
            for index, shift in zip(placed, centred, strict=True):
                self.spectra[index] = self._spectrum(self.edges[index], shift)
                self._move(index, self.shifts[index])

    def place(self, index: int, partners: list[int]) -> float:
        """Align one image with its partners, if it can be done, and return the standard error."""
        spectrum = self.spectra[index]
        basis = _contrasts(self.aligned[partners])
        likeness = (self.trials[0] @ (basis.conj() * spectrum) @ self.trials[1].T).real
        explained = (likeness**2).sum(axis=0)
        best = np.unravel_index(explained.argmax(), explained.shape)
        peaks = np.sort(explained[explained == ndimage.maximum_filter(explained, 5)])
        if not peaks[-1] or (len(peaks) > 1 and peaks[-2] > RIVAL * peaks[-1]):
            return np.inf
        template = np.tensordot(likeness[:, *best], basis, 1)
        correction, _, _ = phase_cross_correlation(
            template, spectrum, space="fourier", upsample_factor=40, normalization=None
        )
        shift = -2.0 * correction
        if np.abs(shift - self.offsets[list(best)]).max() > 1:
            return np.inf
        self._move(index, shift)
        return _standard_error(self.aligned[index], template, self.waves)

    def _move(self, index: int, shift: Array) -> None:
        ramps = (np.exp(1j * s * w).astype("c8") for s, w in zip(shift, self.waves, strict=True))
        self.shifts[index] = shift
        self.aligned[index] = self.spectra[index] * np.outer(*ramps)

    def _spectrum(self, edges: Array, shift: Array | tuple[int, int]) -> Array:
        tapers = []
        for length, offset in zip(self.shape, shift, strict=True):
            place, width = np.arange(length) - offset, min(MARGIN, length / 20)
            inwards = np.minimum(place, length - 1 - place)
            tapers.append(np.clip(inwards / width - 1, 0, 1).astype(np.float32))
        spectrum = fft.fft2(edges * np.outer(*tapers), self.padded)[self.kept[0]][:, self.kept[1]]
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


def _standard_error(spectrum: Array, template: Array, waves: list[Array]) -> float:
    """Regress an aligned image on its template's slopes, and see how much its blocks disagree."""
    derivatives = [(1j * wave).astype("c8") for wave in (waves[0][:, None], waves[1])]
    fields = fft.ifft2([spectrum, template, *(template * d for d in derivatives)], norm="ortho")
    rows, columns = (size // BLOCK for size in spectrum.shape)
    # Products (image or template) x (template, its two slopes), summed over each block.
    products = (fields[:2, None].conj() * fields[1:]).real
    products = products.reshape(6 * rows, BLOCK, -1).sum(axis=1).reshape(-1, BLOCK)
    image, model = (products @ np.ones(BLOCK)).reshape(2, 3, rows * columns)
    gain = image[0].sum() / model[0].sum()
    scatter = np.linalg.norm(image - gain * model, axis=1)
    curvature = np.array([np.vdot(template * d, spectrum * d).real for d in derivatives])
    if image[0].sum() <= MATCH * scatter[0] or (curvature <= 0).any():
        return np.inf
    return float(np.linalg.norm(scatter[1:] / curvature))
