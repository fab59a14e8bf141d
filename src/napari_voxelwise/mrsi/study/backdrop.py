"""The anatomy behind a case's voxels."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from napari_voxelwise import geometry
from napari_voxelwise.display import underlay
from napari_voxelwise.geometry import Array, Image
from napari_voxelwise.mrsi.study.cases import StudyCase

MARGIN = 18.0  # mm of anatomy around the grid
LEAST_CONTRAST = 0.25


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
        outline stays and nothing within it does.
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
        if self.gland is None or not self.gland.any():
            return data
        # The mask is as coarse as the spectra, and a lesion may reach a little beyond it.
        width = 2.0 / geometry.voxel_size(self.image.affine)
        width[self.across] = 0
        inside = np.minimum(4 * ndimage.gaussian_filter(self.gland.astype(np.float32), width), 1)
        return data + inside * (np.percentile(data[self.gland], 90) - data)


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
