"""What is drawn of a case: the anatomy behind its voxels, and lines over it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from napari_voxelwise import geometry
from napari_voxelwise.display import DisplayGrid, edges, underlay
from napari_voxelwise.geometry import Array, Image
from napari_voxelwise.mrsi.case import inside_box
from napari_voxelwise.mrsi.display import ShownCase, Voxel
from napari_voxelwise.mrsi.study.cases import StudyCase

MARGIN = 18.0  # mm of anatomy around the grid
LEAST_CONTRAST = 0.25
LESION_RADIUS = 20.0  # mm; narrower dark patches are filled where no gland is marked
CAPSULE_RADIUS = 1.6  # mm; dark lines as thin as this are kept
SHORTEST_LINE = 8.0  # mm
# Each diffusion map's title, the factor from its stored unit to that title's, and its white level.
UNDERLAYS = {
    "D": ("D (10⁻³ mm²/s)", 1e3, 2.5),
    "ADC": ("ADC (10⁻³ mm²/s)", 1e3, 2.5),
    "f": ("f", 1, 0.4),
    "Dstar": ("D* (10⁻³ mm²/s)", 1e3, 100),
    "fDstar": ("fD* (10⁻³ mm²/s)", 1e3, 10),
    "K": ("K", 1, 2),
}
# The lines over the image: name, colour, width in mm and opacity, from the bottom up.
LINES = {
    "grid": ("Voxel grid", "#7fb2d6", 0.3, 0.55),
    "excited": ("Excited volume", "#ffffff", 0.5, 0.9),
    "gland": ("Gland", "#2fd0a2", 0.5, 0.9),
    "spectra": ("Spectra", "#ffe94f", 0.25, 1.0),
    "cursor": ("Current voxel", "#ff4fe1", 0.8, 1.0),
}


@dataclass(frozen=True, eq=False)
class Backdrop:
    """An image along the axes of a case's grid, with the T2's own pixel size and slices.

    `image.data` runs from 0 to 1. `gland` and `excited` are boolean on the same pixels, or None.
    `underlays` are diffusion maps on those pixels too, in the units of `UNDERLAYS`.
    """

    image: Image
    gland: Array | None
    excited: Array | None
    across: int
    underlays: dict[str, Array] = field(default_factory=dict)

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
        weight = ndimage.gaussian_filter(self.gland.astype(np.float32), 2 * per_mm)
        return data + np.minimum(4 * weight, 1) * (np.percentile(data[self.gland], 90) - data)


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


def backdrop(
    case: StudyCase, t2: Image | None, maps: Mapping[str, Image] | None = None
) -> Backdrop:
    """The T2 or, without one, the voxels to score in grey."""
    across = geometry.slice_axis(case.shape, case.affine)
    margin = np.ceil(MARGIN / geometry.voxel_size(case.affine))
    # From the backdrop's voxels to the case's, before its pixels are split.
    to_case, shape = np.eye(4), case.shape + 2 * margin
    to_case[:3, 3] = -margin
    maps, offered = maps or {}, Image(0.3 * case.pool, case.affine)
    finest = t2 or next(iter(maps.values()), None)
    slices = _slices(case, finest, across, margin[across])
    to_case[across, across], to_case[across, 3], shape[across] = slices
    image = underlay(finest or offered, tuple(shape.astype(int).tolist()), case.affine @ to_case)
    data, grid = image.data, (image.data.shape, image.affine)
    if t2 is None:
        data = geometry.resample(offered, *grid)
    else:
        sample = data[data != 0]
        low, high = np.percentile(sample, [0.5, 99.5]) if sample.size else (0, 1)
        low = min(low, 0)
        data = np.clip((data - low) / (high - low or 1), 0, 1).astype(np.float32)
    return Backdrop(
        Image(data, image.affine),
        None if case.gland is None else geometry.resample(Image(case.pool, case.affine), *grid),
        None if case.excited is None else inside_box(case.excited, *grid),
        across,
        {name: UNDERLAYS[name][1] * _nearest(each, *grid) for name, each in maps.items()},
    )


def _nearest(image: Image, shape: geometry.Shape, affine: Array) -> Array:
    """Values that were really fitted, and NaN where there is none."""
    inside = geometry.resample(Image(np.isfinite(image.data), image.affine), shape, affine)
    values = geometry.resample(Image(np.nan_to_num(image.data), image.affine), shape, affine)
    return np.where(inside, values, np.nan).astype(np.float32)


def _slices(
    case: StudyCase, t2: Image | None, across: int, margin: float
) -> tuple[float, float, int]:
    """The step between the backdrop's slices, the first one, and their number, in the case's.

    They are the T2's own where it is parallel to the grid, and else as closely spaced.
    """
    count = case.shape[across]
    if t2 is None:
        return 1, 0, count
    to_case = (np.linalg.inv(case.affine) @ t2.affine)[across]
    axis = np.argmax(abs(to_case[:3]) / geometry.voxel_size(t2.affine))
    step, length = abs(to_case[axis]), t2.data.shape[axis]
    if step > 1.01:  # each slice of spectra needs an image
        return 1, 0, count
    middle = to_case @ [*(np.subtract(t2.data.shape, 1) / 2), 1]
    # A little off, so that no slice lies exactly between two slices of spectra.
    own = middle + step * (np.array([-1, 1]) * (length - 1) / 2 + 0.002)
    low, high = np.clip(own, [-margin, count - 1], [0, count - 1 + margin])
    first, last = np.floor((low - own[0]) / step + 0.01), np.ceil((high - own[0]) / step - 0.01)
    return step, own[0] + first * step, int(last - first) + 1


def grid_lines(grid: DisplayGrid) -> Array:
    """The borders of all voxels, as `edges` gives them: those of alternate rows and columns."""
    stripes = [np.indices(grid.shape)[axis] % 2 == 1 for axis in grid.order()[1:]]
    masks = (np.ones(grid.shape, bool), *stripes)
    return np.concatenate([edges(mask, grid.slice_axis) for mask in masks])


def slice_spectra(shown: ShownCase, grid: DisplayGrid, voxel: Voxel) -> Array:
    """Each excited voxel's spectrum in the slice through `voxel`, drawn inside that voxel.

    The result is (voxels, points, 3), in `grid`'s display voxels. They are all on one scale.
    """
    case, (across, down, right) = shown.info, grid.order()
    wanted = case.pool | (case.excited is None or inside_box(case.excited, case.shape, case.affine))
    found = np.argwhere(wanted)
    axis = geometry.slice_axis(case.shape, case.affine)
    voxels = [tuple(each) for each in found[found[:, axis] == voxel[axis]].tolist()] or [voxel]
    curves = shown.thumbnails(voxels, broadening=2)
    tallest = np.percentile(abs(curves).max(axis=1), 95) or 1
    centres = np.array([grid.position(each) for each in voxels]) / grid.scale
    points = np.repeat(centres[:, None], curves.shape[1], axis=1)
    points[..., right] += np.linspace(-0.46, 0.46, curves.shape[1])
    points[..., down] += np.clip(0.28 - 0.7 * curves / tallest, -0.48, 0.48)
    points[..., across] = points[..., across].round()
    return points


def spectra_lines(shown: ShownCase, grid: DisplayGrid, voxel: Voxel) -> Array:
    """`slice_spectra` as straight runs (n, 2, 3), like those of `edges`."""
    points = slice_spectra(shown, grid, voxel)
    return np.stack([points[:, :-1], np.diff(points, axis=1)], axis=2).reshape(-1, 2, 3)
