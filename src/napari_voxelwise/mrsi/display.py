"""A reader's own adjustments, on top of the automatic preprocessing."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from napari_voxelwise import geometry
from napari_voxelwise.display import underlay
from napari_voxelwise.geometry import Array, Image
from napari_voxelwise.mrsi.study.cases import StudyCase

PIVOT = 3.0  # ppm


def adjust(
    values: Array,
    ppm: Array,
    frequency: float,
    phase: float = 0,
    slope: float = 0,
    broadening: float = 0,
) -> Array:
    """Complex spectra (..., m), on any evenly spaced stretch `ppm`, rephased and smoothed.

    `phase` is in degrees, `slope` in degrees per ppm from 3 ppm, `broadening` in Hz of Lorentzian
    width and `frequency` in MHz.
    """
    if broadening > 0:
        # Mirrored, so that one end of a cropped spectrum does not leak into the other.
        mirrored = np.concatenate([values, values[..., ::-1]], axis=-1)
        lags = np.fft.fftfreq(mirrored.shape[-1], abs(ppm[1] - ppm[0]) * frequency)
        decayed = np.fft.ifft(mirrored) * np.exp(-np.pi * broadening * abs(lags))
        values = np.fft.fft(decayed)[..., : len(ppm)]
    return values * np.exp(1j * np.radians(phase + slope * (ppm - PIVOT)))


# The anatomy behind a case's voxels.

MARGIN = 18.0  # mm of anatomy around the grid
LEAST_CONTRAST = 0.25
LESION_RADIUS = 20.0  # mm; narrower dark patches are filled where no gland is marked
CAPSULE_RADIUS = 1.6  # mm; dark lines as thin as this are kept
SHORTEST_LINE = 8.0  # mm


@dataclass(frozen=True, eq=False)
class Backdrop:
    """An image on the case's own slices, with finer pixels and the same centre as its grid.

    `image.data` runs from 0 to 1. `gland` and `excited` are boolean on the same pixels, or None.
    """

    image: Image
    gland: Array | None
    excited: Array | None
    across: int

    def with_contrast(self, contrast: float) -> Array:
        """The image from `contrast` 1, as acquired, down to 0, where lesions cannot be seen.

        Everything fades towards grey. Inside a marked gland the fading is complete, so that its
        outline stays and nothing within it does. Without a mask, dark patches take the brightness
        of what surrounds them, and thin dark lines such as the capsule are drawn over that.
        """
        if contrast >= 1:
            return self.image.data
        flat = self._flattened
        blended = flat + contrast * (self.image.data - flat)
        return 0.4 + (blended - 0.4) * (LEAST_CONTRAST + (1 - LEAST_CONTRAST) * contrast)

    @cached_property
    def _flattened(self) -> Array:
        from scipy import ndimage

        data = self.image.data
        per_mm = 1 / geometry.voxel_size(self.image.affine)
        per_mm[self.across] = 0
        if not data.any():
            return data
        if self.gland is None or not self.gland.any():
            smooth = ndimage.gaussian_filter(data, 0.6 * per_mm)
            filled = _closed(smooth, LESION_RADIUS * per_mm)
            # A lesion at the gland's edge is not filled, so all but the darkest tissue saturates.
            return np.minimum(filled, np.percentile(filled[data > 0], 35)) - _lines(smooth, per_mm)
        # The mask is as coarse as the spectra, and a lesion may reach a little beyond it.
        spread = ndimage.gaussian_filter(self.gland.astype(np.float32), 2 * per_mm)
        return data + np.minimum(4 * spread, 1) * (np.percentile(data[self.gland], 90) - data)


def _lines(data: Array, per_mm: Array) -> Array:
    """How dark to draw thin dark lines. Short ones are noise, or the tips of lesions."""
    from scipy import ndimage

    around = _closed(data, CAPSULE_RADIUS * per_mm)
    lines = np.clip(6 * ((around - data) / (around + 0.1) - 0.06), 0, 0.6)
    in_plane = np.pad(np.ones(np.where(per_mm, 3, 1)), (per_mm == 0).astype(int)[:, None])
    labels, _ = ndimage.label(lines, in_plane)
    sizes = [[side.stop - side.start for side in box] for box in ndimage.find_objects(labels)]
    long = (np.reshape(sizes, (-1, 3)) > SHORTEST_LINE * per_mm)[:, per_mm > 0].any(axis=1)
    return lines * np.append(False, long)[labels]


def _closed(data: Array, radii: Array) -> Array:
    """Grey-level closing by an octagon, of `radii` pixels along each axis and 0 across slices."""
    from scipy import ndimage

    # The octagon is a rectangle swept along both diagonals.
    plane = np.flatnonzero(radii)
    slant = round(radii[plane].min() * (1 - np.sqrt(0.5)))
    sides = 2 * np.maximum(np.rint(radii).astype(int) - 2 * slant, 0) + 1
    diagonal = np.eye(2 * slant + 1, dtype=bool).reshape(np.where(radii, 2 * slant + 1, 1))
    margins = [(int(np.ceil(radius)),) * 2 for radius in radii]
    result = np.pad(data, margins)
    for extreme in (ndimage.maximum_filter, ndimage.minimum_filter):
        result = extreme(result, size=sides, mode="nearest")
        for line in (diagonal, np.flip(diagonal, plane[0])):
            result = extreme(result, footprint=line, mode="nearest")
    return result[
        tuple(slice(at, at + size) for (at, _), size in zip(margins, data.shape, strict=True))
    ]


def backdrop(case: StudyCase, t2: Image | None) -> Backdrop:
    """The T2 or, without one, the voxels to score in grey."""
    across = geometry.slice_axis(case.shape, case.affine)
    size = geometry.voxel_size(case.affine)
    margin = np.ceil(MARGIN / size).astype(int)
    margin[across] = 0
    padded = tuple((np.array(case.shape) + 2 * margin).tolist())
    affine = case.affine.copy()
    affine[:3, 3] -= affine[:3, :3] @ margin
    image = underlay(t2 or Image(0.3 * case.pool, case.affine), padded, affine)
    data, shape, affine = image.data, image.data.shape, image.affine
    if t2 is not None:
        sample = data[data != 0][::7]
        low, high = np.percentile(sample, [0.5, 99.5]) if sample.size else (0, 1)
        low = min(low, 0)
        data = np.clip((data - low) / (high - low or 1), 0, 1).astype(np.float32)
    excited = None
    if case.excited is not None:
        to_cube = (np.linalg.inv(case.excited) @ affine).astype(np.float32)
        x, y, z = np.ogrid[: shape[0], : shape[1], : shape[2]]
        excited = np.ones(shape, bool)
        for row in to_cube[:3]:
            excited &= abs(row[0] * x + row[1] * y + row[3] + row[2] * z) <= 0.5 + 1e-6
    gland = None
    if case.gland is not None:
        gland = np.pad(case.gland != 0, margin[:, None])
        for axis in range(3):
            gland = gland.repeat(shape[axis] // padded[axis], axis)
    return Backdrop(Image(data, affine), gland, excited, across)
