"""Where the anatomy of one visit lies in another. Only masks and pictures are moved with it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from napari_voxelwise import geometry
from napari_voxelwise.geometry import Array, Image, Roi, voxels_of
from napari_voxelwise.ivim.series import Series
from napari_voxelwise.parallel import Pool, thread_count
from napari_voxelwise.progress import Progress, silent

# In mm: the width of the coils' shading, the grid of the first search, and the margin around the
# ROIs that is deformed.
SHADING, COARSE, MARGIN = 25, 6, 30
# SDs in mm over which each step, and the whole deformation, are smoothed. The first pair suits
# noisy images, and the second follows clear ones more closely.
STIFFNESSES = ((1, 8), (10, 3.3))
# Fewer slices than this say nothing of motion across them.
FEWEST_SLICES = 4
SAMPLES = 8000
LARGEST_NUDGE = 100  # mm
# Images of one anatomy share this many times more information than they do this many mm apart.
DISTINCT_PEAK, ASIDE = 1.4, 8
# A deformation must leave at most this share of what the rigid match fails to explain.
MEASURABLY = 0.9
# The detail of other people's anatomy correlates less than this, and less than the second even
# when it is deformed to match.
SAME_ANATOMY, SAME_WHEN_DEFORMED = 0.45, 0.65


@dataclass(frozen=True, eq=False)
class VisitRegistration:
    """Voxel p of `before` lies at `matrix` (p + `deformation`[p]) among the voxels of `after`.

    Both are images at low b, and `details` are what is compared of each. `matrix` is (4, 4), and
    `deformation` (3, x, y, z) in voxels, or None. `region` (x, y, z) surrounds the ROIs.
    """

    before: Image = field(repr=False)
    after: Image = field(repr=False)
    details: tuple[Array, ...] = field(repr=False)
    region: Array = field(repr=False)
    matrix: Array
    deformation: Array | None = field(default=None, repr=False)

    @cached_property
    def similarity(self) -> float:
        """The correlation of the two images' detail around the ROIs; 0 if they hardly overlap."""
        where = voxels_of(self.region)
        first, second = self.details[0][where], self.sample(self.details[1], where, 1)
        both = np.isfinite(first) & np.isfinite(second)
        if both.sum() < max(len(both) / 5, 20) or not (first[both].std() and second[both].std()):
            return 0.0
        return float(np.corrcoef(first[both], second[both])[0, 1])

    @property
    def failed(self) -> bool:
        return self.similarity < SAME_ANATOMY

    def nudged(self, millimetres: ArrayLike) -> Self:
        """With carried ROIs this much further to the right, front and head in the later visit."""
        matrix = self.matrix.copy()
        matrix[:3, 3] += np.linalg.solve(self.after.affine[:3, :3], np.asarray(millimetres, float))
        return replace(self, matrix=matrix)

    def to_before(self, values: Array, order: int = 1) -> Array:
        """The later visit's `values` (x, y, z) on the earlier grid; NaN where it has none.

        `order` 0 takes the nearest voxel, and 1 interpolates linearly.
        """
        where = tuple(np.indices(self.region.shape, np.int32).reshape(3, -1))
        return self.sample(values, where, order).reshape(self.region.shape)

    def to_after(self, values: Array, order: int = 1) -> Array:
        """The inverse of `to_before`."""
        shape = self.after.data.shape
        return _interpolated(values, self._every_source, order, np.nan).reshape(shape)

    def carry(self, rois: Sequence[Roi]) -> list[Roi]:
        """The earlier visit's ROIs on the later grid."""
        return [replace(roi, mask=self._carried(roi.mask)) for roi in rois]

    def share_inside(self, mask: Array) -> float:
        """The share of an earlier mask that lies within the later visit's images."""
        found = self.sample(self.after.data, voxels_of(mask), 0)
        return float(np.isfinite(found).mean()) if found.size else 0.0

    def _places(self, where: geometry.Voxels) -> Array:
        """Those of earlier voxels among the later ones (3, n)."""
        points = np.array(where, np.float32)
        if self.deformation is not None:
            points += [each[where] for each in self.deformation]
        return self.matrix[:3, :3] @ points + self.matrix[:3, 3:]

    def _sources(self, where: Array) -> Array:
        """The places of later voxels (3, n) among the earlier ones."""
        inverse = np.linalg.inv(self.matrix)
        points = rigid = inverse[:3, :3] @ where + inverse[:3, 3:]
        if self.deformation is not None:
            for _ in range(5):
                points = rigid - [_interpolated(each, points, 1, 0) for each in self.deformation]
        return np.asarray(points)

    @cached_property
    def _every_source(self) -> Array:
        return self._sources(np.indices(self.after.data.shape, np.int32).reshape(3, -1))

    def sample(self, values: Array, where: geometry.Voxels, order: int) -> Array:
        """`to_before` at some of the earlier voxels (n,)."""
        return _interpolated(values, self._places(where), order, np.nan)

    def _carried(self, mask: Array) -> Array:
        shape = self.after.data.shape
        carried = np.zeros(shape, bool)
        if not mask.any():
            return carried
        places = self._places(voxels_of(mask))
        reach = np.abs(self.matrix[:3, :3]).sum(axis=1) + 1
        ends = zip(places.min(axis=1) - reach, places.max(axis=1) + reach, shape, strict=True)
        axes = [np.arange(max(int(low), 0), min(int(high) + 1, size)) for low, high, size in ends]
        where = np.reshape(np.meshgrid(*axes, indexing="ij"), (3, -1))
        share = _interpolated(mask, self._sources(where), 1, 0)
        # As many voxels as keep the volume. A threshold of a half would shrink small ROIs.
        count = max(round(float(share.sum())), int(share.any()))
        carried[tuple(where[:, np.argsort(-share, kind="stable")[:count]])] = True
        return carried


def register_visits(
    before: Series,
    after: Series,
    rois: Sequence[Roi] = (),
    threads: int | None = None,
    progress: Progress = silent,
) -> VisitRegistration:
    """Rigidly, from wherever the two lie, and then deformably around the earlier visit's `rois`.

    It uses the low b-values, which a change in diffusion hardly alters. See `failed`.
    """
    import SimpleITK  # slow to import

    SimpleITK.ProcessObject.SetGlobalDefaultNumberOfThreads(thread_count(threads))
    SimpleITK.ProcessObject.SetGlobalWarningDisplay(False)
    progress(0, "Registering the visits")
    frame = _frame(before)
    frames = frame, frame @ np.linalg.inv(before.affine) @ after.affine
    thin = min(each.shape[each.slice_axis] for each in (before, after)) < FEWEST_SLICES
    with Pool(threads) as pool:
        fixed, moving = pool.map(_low_b_image, [before, after])
        details = tuple(pool.map(_detail, [fixed, moving]))
        rigid = _rigid(Image(fixed.data, frames[0]), Image(moving.data, frames[1]), thin, pool)
    matrix = np.linalg.inv(frames[1]) @ rigid @ frame
    found = VisitRegistration(fixed, moving, details, _region(fixed, rois), matrix)
    progress(0.6, "Registering the visits")
    candidates = [found]
    if rois and found.similarity > SAME_ANATOMY / 2:
        needed = max(1 - MEASURABLY * (1 - found.similarity) + 0.005, SAME_WHEN_DEFORMED)
        for deformation in _deformations(found, before.slice_axis, thin):
            if (deformed := replace(found, deformation=deformation)).similarity > needed:
                candidates.append(deformed)
    return max(candidates, key=lambda each: each.similarity)


def register_anatomy(series: Series, anatomy: Image) -> Array | None:
    """The rigid motion (4, 4), in the patient's mm, that takes `anatomy` onto `series`.

    The two are from one examination, so the search starts where they lie. None if it fails.
    """
    import SimpleITK

    SimpleITK.ProcessObject.SetGlobalWarningDisplay(False)
    frame, thin = _frame(series), series.shape[series.slice_axis] < FEWEST_SLICES
    to_frame = frame @ np.linalg.inv(series.affine)
    fixed = Image(_low_b_image(series).data, frame)
    values = np.sqrt(np.nan_to_num(anatomy.data.astype(np.float32), posinf=0).clip(0))
    # Detail finer than the series' own would only slow the search.
    size = geometry.voxel_size(anatomy.affine)
    shrink = (geometry.voxel_size(series.affine).min() // size).clip(1).astype(int)
    kept = np.array(values.shape) // shrink
    values = values[tuple(map(slice, kept * shrink))].reshape(np.c_[kept, shrink].ravel())
    values, to_fine = values.mean(axis=(1, 3, 5)), np.diag([*shrink, 1.0])
    to_fine[:3, 3] = (shrink - 1) / 2
    if not (values.any() and np.isfinite(fixed.data).any()):
        return None
    moving = Image(np.where(values > 0, values, np.nan), to_frame @ anatomy.affine @ to_fine)
    found = _refined(fixed, _to_itk(fixed), _to_itk(moving), np.zeros(3), thin, False)
    if found is None:
        return None
    placed = geometry.resample(Image(values, moving.affine), series.shape, found @ frame, order=1)
    matches = _peak(fixed, placed, series.slice_axis) > DISTINCT_PEAK
    return np.linalg.inv(found @ to_frame) @ to_frame if matches else None


def _peak(fixed: Image, placed: Array, slice_axis: int) -> float:
    """The images' mutual information, divided by that with one of them `ASIDE` mm off."""
    from scipy.stats import entropy

    def information(other: Array) -> float:
        both = np.isfinite(fixed.data) & (other > 0)
        counts = np.histogram2d(fixed.data[both], other[both], 16)[0] + 1e-9
        return float(entropy(counts.sum(0)) + entropy(counts.sum(1)) - entropy(counts.ravel()))

    steps = np.ceil(ASIDE / geometry.voxel_size(fixed.affine)).astype(int)
    aside = [
        information(np.roll(placed, sign * steps[axis], axis))
        for axis in {0, 1, 2} - {slice_axis}
        for sign in (-1, 1)
    ]
    return information(placed) / max(float(np.mean(aside)), 0.01)


def _frame(series: Series) -> Array:
    """(4, 4) from voxels to millimetres along the grid's own axes, with the slices last."""
    axes = np.argsort(np.arange(3) == series.slice_axis, kind="stable")
    return np.eye(4)[[*axes, 3]] * [*geometry.voxel_size(series.affine), 1]


def _low_b_image(series: Series) -> Image:
    """The mean of the lowest third of the b-values, with bright fluid and shading subdued.

    It is NaN where the series is blank.
    """
    from scipy import ndimage

    distinct = np.unique(series.b_values)
    low = np.flatnonzero(series.b_values <= distinct[(len(distinct) - 1) // 3])
    total = sum(np.nan_to_num(series.signal[..., k], posinf=0, neginf=0) for k in low)
    image = np.sqrt(np.maximum(total, 0), dtype=np.float32)
    known = image > 0
    if not known.any():
        return Image(np.full_like(image, np.nan), series.affine)
    width = np.ceil(2 * SHADING / geometry.voxel_size(series.affine)).astype(int) | 1
    width[series.slice_axis] = 1  # or the level would depend on where the slices end
    level = ndimage.uniform_filter(image, width) / ndimage.uniform_filter(known + 1e-6, width)
    image /= level + image[known].mean()
    return Image(np.where(known, image, np.float32("nan")), series.affine)


def _detail(image: Image) -> Array:
    """Without the noise, and without the outline that all bodies share."""
    from scipy import ndimage

    size, known = geometry.voxel_size(image.affine), np.isfinite(image.data)
    layers = np.nan_to_num(image.data), known + np.float32(1e-6)
    fine, broad = (
        np.divide(*(ndimage.gaussian_filter(each, mm / size, truncate=2.5) for each in layers))
        for mm in (2, 7)
    )
    return np.where(known, fine - broad, np.float32("nan"))


def _region(image: Image, rois: Sequence[Roi]) -> Array:
    """The boxes around the ROIs, or without any the brighter half of the image."""
    region = np.zeros(image.data.shape, bool)
    reach = np.ceil(MARGIN / geometry.voxel_size(image.affine)).astype(int)
    for where in (voxels_of(roi.mask) for roi in rois if roi.mask.any()):
        ends = zip(where, reach, strict=True)
        region[tuple(slice(max(each.min() - r, 0), each.max() + r + 1) for each, r in ends)] = True
    return region if region.any() else image.data > np.nan_to_num(image.data).mean()


def _rigid(fixed: Image, moving: Image, thin: bool, pool: Pool) -> Array:
    """(4, 4) from the fixed image's mm to the moving one's. A `thin` slab stays in plane."""
    matrix = np.eye(4)
    matrix[:3, 3] = _centre(moving) - _centre(fixed)
    if not (np.isfinite(fixed.data).any() and np.isfinite(moving.data).any()):
        return matrix
    (first, first_mask), (second, second_mask) = pool.map(_to_itk, [fixed, moving])
    offset = _best_offset(first, second, matrix[:3, 3], thin)
    found = _refined(fixed, (first, first_mask), (second, second_mask), offset, thin)
    return matrix if found is None else found


def _refined(
    fixed: Image,
    first: tuple[Any, Any],
    second: tuple[Any, Any],
    offset: Array,
    thin: bool,
    same_contrast: bool = True,
) -> Array | None:
    """`_rigid` for two results of `_to_itk`, from an `offset` (3,). None if they lose overlap."""
    import SimpleITK

    transform = SimpleITK.Euler3DTransform(_centre(fixed).tolist(), 0, 0, 0, offset.tolist())
    method = SimpleITK.ImageRegistrationMethod()
    if same_contrast:
        method.SetMetricAsCorrelation()
    else:
        method.SetMetricAsMattesMutualInformation(32)
    method.SetMetricFixedMask(first[1])
    method.SetMetricMovingMask(second[1])
    method.MetricUseFixedImageGradientFilterOff()
    method.MetricUseMovingImageGradientFilterOff()
    method.SetMetricSamplingStrategy(method.RANDOM)
    share = min(SAMPLES * (1 if same_contrast else 5) / first[0].GetNumberOfPixels(), 1)
    method.SetMetricSamplingPercentagePerLevel([share / 2, share], 1)
    method.SetShrinkFactorsPerLevel([1, 1])
    method.SetSmoothingSigmasPerLevel([4, 1.5])
    method.SetInterpolator(SimpleITK.sitkLinear)
    method.SetOptimizerAsRegularStepGradientDescent(2, 0.02, 80, 0.6, 1e-10)
    # A radian moves the anatomy by about the body's radius.
    method.SetOptimizerScales([80.0**2] * 3 + [1.0] * 3)
    if thin:
        method.SetOptimizerWeights([0, 0, 1, 1, 1, 0])
    method.SetInitialTransform(transform, inPlace=True)
    try:
        method.Execute(first[0], second[0])
    except RuntimeError:
        return None
    matrix = np.eye(4)
    matrix[:3, :3] = np.reshape(transform.GetMatrix(), (3, 3))
    matrix[:3, 3] = transform.TransformPoint((0, 0, 0))
    return matrix


def _best_offset(fixed: Any, moving: Any, between_centres: Array, thin: bool) -> Array:
    """The translation (3,) with the best correlation of all, on a coarse grid."""
    import SimpleITK

    extent = np.multiply(fixed.GetSize(), fixed.GetSpacing())
    size = np.ceil(extent / COARSE).astype(int)
    origin = fixed.TransformContinuousIndexToPhysicalPoint(np.subtract(fixed.GetSize(), 1) / 2)
    size[2] = 1 if thin else size[2]
    origin = origin - COARSE * (size - 1) / 2
    grid = SimpleITK.Image(size.tolist(), SimpleITK.sitkFloat32)
    grid.SetSpacing([COARSE] * 3)
    grid.SetOrigin(origin.tolist())
    first, second = (
        SimpleITK.Resample(
            SimpleITK.SmoothingRecursiveGaussian(image, COARSE / 2),
            grid,
            SimpleITK.TranslationTransform(3, offset.tolist()),
        )
        for image, offset in ((fixed, np.zeros(3)), (moving, between_centres))
    )
    one, other = (SimpleITK.Cast(image > 0, SimpleITK.sitkFloat32) for image in (first, second))
    correlation = SimpleITK.MaskedFFTNormalizedCorrelation(first, second, one, other, 0, 0.4)
    values = SimpleITK.GetArrayFromImage(correlation).T
    return between_centres - COARSE * (np.unravel_index(values.argmax(), values.shape) - size + 1)


def _deformations(rigid: VisitRegistration, slice_axis: int, thin: bool) -> Iterator[Array]:
    """For each stiffness (3, x, y, z) in voxels, by demons, fading at the region's sides."""
    import SimpleITK
    from scipy import ndimage

    size = geometry.voxel_size(rigid.before.affine)
    box = ndimage.find_objects(rigid.region.view(np.uint8))[0]
    first, where = rigid.before.data[box], tuple(np.mgrid[box].reshape(3, -1))
    second = rigid.sample(rigid.after.data, where, 1).reshape(first.shape)
    both = np.isfinite(first) & np.isfinite(second)
    gain, offset = np.polyfit(second[both], first[both], 1)
    second = np.where(both, gain * second + offset, first)  # no force where either is blank
    smooth = (ndimage.gaussian_filter(np.nan_to_num(each), 1.5 / size) for each in (first, second))
    images = [_to_itk(Image(each, np.diag([*size, 1])))[0] for each in smooth]
    shrink = (
        np.round(3.5 / size).astype(int).clip(1, np.array(images[0].GetSize()) // FEWEST_SLICES)
    )
    grid = SimpleITK.Image(first.shape, SimpleITK.sitkFloat32)
    grid.SetSpacing(size.tolist())
    shrunk = [SimpleITK.BinShrink(image, shrink.tolist()) for image in images]
    fading = ndimage.uniform_filter(rigid.region.astype(np.float32), MARGIN // size + 1)
    fading = (2 * fading[box] - 1).clip(0)
    for step, whole in STIFFNESSES:
        demons = SimpleITK.FastSymmetricForcesDemonsRegistrationFilter()
        demons.SetNumberOfIterations(30)
        demons.SmoothUpdateFieldOn()
        demons.SetUpdateFieldStandardDeviations((step / size / shrink).tolist())
        demons.SetStandardDeviations((whole / size / shrink).tolist())
        found = demons.Execute(*shrunk)
        found = SimpleITK.Resample(found, grid, useNearestNeighborExtrapolator=True)
        millimetres = SimpleITK.GetArrayFromImage(found).T
        deformation = np.zeros((3, *rigid.region.shape), np.float32)
        deformation[:, *box] = millimetres / size[:, None, None, None] * fading
        deformation[slice_axis] *= not thin
        yield deformation


def _to_itk(image: Image) -> tuple[Any, Any]:
    """The image and its mask. ITK's filters need four voxels along each axis."""
    import SimpleITK
    from scipy import ndimage

    padding = [2 * (size < FEWEST_SLICES) for size in image.data.shape]
    data = np.pad(image.data, np.c_[padding, padding], "edge")
    size = geometry.voxel_size(image.affine)
    # Smoothing must not carry an edge from the blank voxels into the others.
    if (blank := np.isnan(data)).any():
        data = data[tuple(ndimage.distance_transform_edt(blank, size, False, return_indices=True))]
    pair = data.astype(np.float32), (~blank).astype(np.uint8)
    first, second = (SimpleITK.GetImageFromArray(np.ascontiguousarray(each.T)) for each in pair)
    for each in (first, second):
        each.SetSpacing(size.tolist())
        each.SetDirection((image.affine[:3, :3] / size).ravel().tolist())
        each.SetOrigin((image.affine[:3, 3] - image.affine[:3, :3] @ padding).tolist())
    return first, second


def _centre(image: Image) -> Array:
    return image.affine[:3, :3] @ (np.array(image.data.shape) - 1) / 2 + image.affine[:3, 3]


def _interpolated(values: Array, points: Array, order: int, outside: float) -> Array:
    """At `points` (3, n) in voxels. The image ends half a voxel beyond its outermost centres."""
    from scipy import ndimage

    found = ndimage.map_coordinates(values, points, np.float32, order, mode="nearest")
    inside = ((points > -0.5) & (points < np.array(values.shape)[:, None] - 0.5)).all(axis=0)
    return np.where(inside, found, np.float32(outside))
