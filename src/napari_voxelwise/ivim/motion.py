"""Finding and undoing in-plane motion between the volumes of a series.

Each slice of each volume gets one translation, onto the same slice at the lowest b-value, where
ROIs are usually drawn. Interpolation blurs, so an image is left alone unless it clearly moved.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import fft, ndimage
from skimage.registration import phase_cross_correlation

from napari_voxelwise import geometry
from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.series import Series
from napari_voxelwise.parallel import Pool
from napari_voxelwise.progress import Progress, part, silent

# How far the images of one slice lie from each other, although their contrast changes with b.
#
# Images are compared by their edges, whose places do not depend on b. Working outwards from the
# clearest image, each is matched with the mixture of its placed neighbours in b that explains it
# best, so that a boundary may fade, appear or change sign on the way.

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


# All in voxels.
NOTICEABLE = 0.5  # worth telling the user
STILL = 0.25  # a slice with no larger displacement has not moved
NEGLIGIBLE = 0.15  # not worth an interpolation, even in a slice that has moved
VAGUE = 0.2  # a match with a larger standard error may be one with noise
UNCERTAIN = 0.3  # a larger standard error makes a displacement useless
SMALLEST_IMAGE = 16

CHECKED_SLICES = 3


@dataclass(frozen=True, eq=False)
class Motion:
    """Where each image lies: `shifts` is (slices, n, 2), in voxels along the two in-plane axes.

    `measured` (slices, n) is false where an image had too little structure to tell. `pixel` is the
    in-plane voxel size in mm.
    """

    shifts: Array
    measured: Array
    pixel: Array

    @property
    def voxels(self) -> Array:
        """Each volume's largest displacement (n,)."""
        return np.linalg.norm(self.shifts, axis=2).max(axis=0)

    @property
    def millimetres(self) -> Array:
        """Each volume's largest displacement (n,)."""
        return np.linalg.norm(self.shifts * self.pixel, axis=2).max(axis=0)

    @property
    def noticeable(self) -> bool:
        return bool(self.voxels.max() >= NOTICEABLE)

    def finding(self) -> str:
        """What was found, in a sentence or two."""
        if not self.measured.any():
            return "The images have too little structure to measure motion."
        found = "No volume is displaced in plane by half a voxel or more."
        if self.noticeable:
            found = f"Motion: {self._extent(NOTICEABLE, 'displaced')}, which can bias the maps."
        return found + self._unmeasured()

    def correction(self) -> str:
        """What `register` does with this, in a sentence or two."""
        done = "In-plane registration found no motion and changed nothing."
        if self.shifts.any():
            done = f"Registered in plane: {self._extent(NEGLIGIBLE, 'translated')}."
        return done + self._unmeasured()

    def _unmeasured(self) -> str:
        count = (~self.measured.any(axis=0)).sum()
        return f" {count} of the volumes had too little structure to measure." if count else ""

    def _extent(self, threshold: float, verb: str) -> str:
        count = (self.voxels >= threshold).sum()
        return (
            f"{count} of {len(self.voxels)} volumes {'was' if count == 1 else 'were'} {verb} by "
            f"up to {self.voxels.max():.1f} voxels ({self.millimetres.max():.1f} mm)"
        )


def estimate(
    series: Series, threads: int | None = None, progress: Progress = silent, quick: bool = False
) -> Motion:
    """Measure every slice, or with `quick` a few, which is enough to notice motion."""
    slices = _slices(series.signal, series.slice_axis)
    chosen = list(range(len(slices)))
    if quick:
        chosen = sorted(set(np.linspace(0, len(slices), CHECKED_SLICES + 2)[1:-1].astype(int)))
    with Pool(threads) as pool:
        found = pool.map(
            lambda index: _measure(slices[index], series.b_values, quick),
            chosen,
            progress,
            "Measuring motion",
        )
    shifts = np.array(found)
    measured = np.isfinite(shifts[..., 0])
    for volume in np.flatnonzero(measured.any(axis=0)):
        # Featureless slices follow the rest of their volume, if that moved as one.
        known = shifts[measured[:, volume], volume]
        common = np.median(known, axis=0)
        if len(known) > 1 and np.median(np.linalg.norm(known - common, axis=1)) < STILL:
            shifts[~measured[:, volume], volume] = common
    pixel = np.delete(geometry.voxel_size(series.affine), series.slice_axis)
    return Motion(np.nan_to_num(shifts), measured, pixel)


def register(
    series: Series, motion: Motion, threads: int | None = None, progress: Progress = silent
) -> Series:
    """The series with `motion`, measured on every slice, undone, and a note that says so."""
    signal = series.signal.copy(order="K") if motion.shifts.any() else series.signal
    slices = _slices(signal, series.slice_axis)

    def move(place: Array) -> None:
        index = tuple(place)
        slices[index] = _translated(slices[index], -motion.shifts[index])

    with Pool(threads) as pool:
        pool.map(move, list(np.argwhere(motion.shifts.any(axis=2))), progress, "Registering")
    return replace(series, signal=signal, notes=(*series.notes, motion.correction()))


def correct(series: Series, threads: int | None = None, progress: Progress = silent) -> Series:
    """Estimate and register. Still data come back unchanged."""
    motion = estimate(series, threads, part(progress, 0, 0.5))
    return register(series, motion, threads, part(progress, 0.5, 1))


def warning(series: Series) -> str | None:
    """A sentence if a quick check finds displaced volumes."""
    motion = estimate(series, quick=True)
    return motion.finding() if motion.noticeable else None


def _slices(signal: Array, slice_axis: int) -> Array:
    """A (slices, n, u, v) view."""
    return np.moveaxis(signal, (slice_axis, 3), (0, 1))


def _measure(images: Array, b_values: Array, quick: bool) -> Array:
    """Displacements (n, 2): zero where not clearly more, NaN where they cannot be measured."""

    unknown = np.full((len(images), 2), np.nan)
    if len(images) < 2 or min(images.shape[1:]) < SMALLEST_IMAGE:
        return unknown
    order = np.argsort(b_values, kind="stable")
    found = displacements(np.where(np.isfinite(images), images, 0)[order], STILL if quick else 0)
    shifts, errors = (values[np.argsort(order)] for values in found)
    measured = errors < UNCERTAIN
    if measured.sum() < 2:
        return unknown
    convincing = _disagree(shifts[measured], errors[measured])
    reference = measured & (b_values == b_values.min())
    if not reference.any():
        reference = measured
    shifts -= np.median(shifts[reference], axis=0)
    errors = np.hypot(errors, np.median(errors[reference]) / np.sqrt(reference.sum()))
    distance = np.linalg.norm(shifts, axis=1)
    slice_moved = convincing & (measured & (distance > np.maximum(STILL, 4 * errors))).any()
    moved = slice_moved & (distance > np.maximum(NEGLIGIBLE, 2 * errors))
    return np.where(measured[:, None], shifts * moved[:, None], unknown)


def _disagree(shifts: Array, errors: Array) -> bool:
    """Whether images lie apart beyond doubt. One vague match is not enough: noise can make it."""
    best = errors.argmin()
    apart = np.linalg.norm(shifts - shifts[best], axis=1) > 6 * np.hypot(errors, errors[best])
    return bool((apart & (errors < VAGUE)).any() or apart.sum() > 1)


def _translated(image: Array, shift: Array) -> Array:
    """Cubic splines keep the noise level nearly alike in moved and unmoved volumes."""
    from scipy import ndimage

    valid = np.isfinite(image)
    known = np.where(valid, image, 0)
    moved = np.maximum(ndimage.shift(known, shift, mode="nearest"), known.min())
    if not valid.all():
        moved[ndimage.shift(valid.astype(float), shift, order=1, mode="nearest") < 0.999] = np.nan
    return moved
