import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from napari_voxelwise import geometry, ivim
from napari_voxelwise.errors import InputError
from napari_voxelwise.ivim import outlining

SHAPE, SIZE = (64, 56, 13), (1.5, 1.5, 4.0)
AFFINE = np.diag([*SIZE, 1])
X, Y, Z = np.indices(SHAPE)
seeded = settings(max_examples=25, deadline=None, derandomize=True)


def dice(one, other):
    return 2 * (one & other).sum() / (one.sum() + other.sum())


def series_of(shape=SHAPE, size=SIZE):
    return ivim.Series(np.ones((*shape, 2)), np.array([0, 800]), np.diag([*size, 1]))


def ball(x, y, z, mm):
    return np.hypot(1.5 * np.hypot(X - x, Y - y), 4 * (Z - z)) <= mm


def tube(x, y, radius):
    return np.hypot(X - x, Y - y) <= radius


def filled_from(mask, step):
    return ivim.fill_between_slices(mask & (Z % step == 0), series_of())


def blobs(seed, shape=(14, 12, 9)):
    return ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 1) > 0.12


@pytest.mark.parametrize(
    ("mask", "step", "least"),
    [
        (ball(30, 28, 6, 26), 2, 0.97),
        (tube(30, 28, 3 + 1.5 * Z), 12, 0.97),
        (tube(8 + 3.5 * Z, 10 + 2.5 * Z, 5), 12, 0.93),
        (tube(8 + 3.5 * Z, 10 + 2.5 * Z, 5), 3, 0.93),
        (tube(10 + Z, 12, 4) | tube(50, 40 - 2 * Z, 6), 6, 0.95),
        (tube(32 - 1.2 * Z, 28, 6) | tube(32 + 1.2 * Z, 28, 6), 4, 0.93),
        (tube(32 - 1.2 * Z, 28, 6) | tube(32 + 1.2 * Z, 28, 6), 12, 0.9),
        (tube(25 + Z, 28, 14) & ~tube(25 + Z, 28, 9), 6, 0.97),
    ],
    ids=["ball", "cone", "shifted", "oblique", "two parts", "branch", "long branch", "ring"],
)
def test_filling_recovers_a_shape(mask, step, least):
    assert dice(filled_from(mask, step), mask) >= least


@pytest.mark.parametrize("axes", [(2, 0, 1), (0, 2, 1)])
@pytest.mark.parametrize("acquired", [True, False])
def test_filling_finds_the_plane_of_the_drawing(axes, acquired):
    mask = ball(20, 28, 6, 25).transpose(axes)
    size = np.take(SIZE, axes) if acquired else SIZE
    filled = ivim.fill_between_slices(
        mask & (Z % 2 == 0).transpose(axes), series_of(mask.shape, size)
    )
    assert dice(filled, mask) > 0.96


def test_separate_lesions_are_not_joined():
    for mask in (ball(15, 15, 2, 9) | ball(45, 40, 10, 9), ball(15, 15, 6, 9) | ball(45, 15, 6, 9)):
        assert np.array_equal(ivim.fill_between_slices(mask, series_of()), mask)
    assert not ivim.fill_between_slices(np.zeros(SHAPE), series_of()).any()


@seeded
@given(st.integers(0, 999), st.integers(0, 2), st.sets(st.integers(0, 8), min_size=1, max_size=4))
def test_filling_changes_only_empty_slices_between_drawn_ones(seed, axis, kept):
    mask = blobs(seed) & np.isin(np.indices((14, 12, 9))[axis], list(kept))
    filled = ivim.fill_between_slices(mask, series_of(mask.shape), axis)
    mask, filled = np.moveaxis(mask, axis, 0), np.moveaxis(filled, axis, 0)
    drawn = np.flatnonzero(mask.any(axis=(1, 2)))
    changed = np.flatnonzero((mask != filled).any(axis=(1, 2)))
    assert all(drawn[0] < at < drawn[-1] and at not in drawn for at in changed)


@seeded
@given(st.integers(0, 999), st.floats(-7, 12), st.permutations([1.0, 1.3, 3.0]))
def test_a_margin_agrees_with_the_distance_transform(seed, mm, size):
    mask, limit = blobs(seed), abs(mm) + geometry.ON_OUTLINE
    near = ndimage.distance_transform_edt(mask if mm < 0 else ~mask, size) <= limit
    found = outlining.with_margin(mask, np.diag([*size, 1]), mm)
    assert np.array_equal(found, ~near if mm < 0 else near)


def test_a_margin_within_the_slices():
    disc = tube(30, 28, 8) & (Z == 4)
    assert not outlining.with_margin(disc, AFFINE, -4.5).any()
    shrunk = outlining.with_margin(disc, AFFINE, -4.5, in_plane=True)
    assert np.flatnonzero(shrunk[:, 28, 4]).tolist() == list(range(25, 36))


@seeded
@given(st.integers(0, 999), st.tuples(*[st.integers(-15, 15)] * 3))
def test_moving_agrees_with_scipy(seed, steps):
    mask = blobs(seed)
    assert np.array_equal(outlining.moved(mask, steps), ndimage.shift(mask, steps, order=0))


def test_copying_stops_at_the_last_slice_and_a_range_drops_unfitted_voxels():
    with pytest.raises(InputError, match="no further slice"):
        outlining.copy_slice(Z == 0, 2, 0, -1)
    kept = outlining.within_range(Z == 0, np.where(Y > 0, X, np.nan), 3, 5)
    assert np.array_equal(kept, (Z == 0) & (Y > 0) & (abs(X - 4) <= 1))


def noisy(image, sd, seed=0):
    return image + np.random.default_rng(seed).normal(0, sd, image.shape)


@pytest.mark.parametrize("radius", [10, 12, 15])
@pytest.mark.parametrize("contrast", [-1e-3, 400])
def test_growing_finds_a_lesion_whatever_the_units_and_the_drag(radius, contrast):
    lesion = ball(30, 28, 6, 12) | ball(36, 30, 6, 7)
    image = noisy(5 + lesion + X / 20, 0.25) * contrast
    assert dice(outlining.grow([image], AFFINE, (31, 27, 6), radius), lesion) > 0.93


def test_growing_does_not_leak_into_a_like_organ_or_into_unfitted_voxels():
    lesion = ball(30, 28, 6, 10)
    image = noisy(1.0 * (lesion | (X > 36)), 0.1)
    image[Y < 25] = np.nan
    found = outlining.grow([image], AFFINE, (30, 28, 6), 10)
    assert dice(found, lesion & (Y >= 25)) > 0.9
    assert not found[Y < 25].any()
    assert not outlining.grow([image], AFFINE, (30, 20, 6), 10).any()


def test_growing_a_large_lesion_on_fine_voxels():
    x, y, z = np.indices((150, 150, 30))
    lesion = np.hypot(np.hypot(x - 70, (y - 80) / 0.8), 3 * (z - 12)) < 40
    found = outlining.grow([noisy(1.0 * lesion, 0.2)], np.diag([1, 1, 3, 1]), (72, 77, 12), 38)
    assert dice(found, lesion) > 0.96


@pytest.mark.parametrize("sd", [0, 1])
def test_with_nothing_to_see_the_region_is_about_the_sphere_that_was_dragged(sd):
    found = outlining.grow([noisy(np.ones(SHAPE), sd)], AFFINE, (30, 28, 6), 12)
    assert dice(found, ball(30, 28, 6, 12)) > 0.75


@seeded
@given(st.tuples(*[st.integers(1, 9)] * 3), st.floats(0, 300), st.integers(0, 999))
def test_growing_gives_one_connected_region_anywhere(shape, radius, seed):
    rng = np.random.default_rng(seed)
    image = rng.integers(0, 3, shape).astype(np.uint16)
    found = outlining.grow([image, image], AFFINE, rng.integers(shape), radius)
    assert ndimage.label(found)[1] == 1


def test_growing_on_a_simulated_tumour():
    phantom = ivim.phantoms.make("abdomen", snr=20, seed=7)
    parts, _ = ndimage.label(next(roi.mask for roi in phantom.rois if roi.name == "tumour"))
    tumour = parts == np.bincount(parts[parts > 0]).argmax()
    image, affine = phantom.series.signal[..., -1], phantom.series.affine
    assert dice(outlining.grow([image], affine, geometry.central_voxel(tumour), 17), tumour) > 0.95


def test_growing_on_lesions_added_to_a_real_prostate(shared_data):
    series = ivim.load_series(shared_data / "dwi/siemens_one_series_per_b")
    image, scores = series.signal[..., -1].astype(float), []
    x, y, z = np.indices(series.shape)
    gain = ndimage.gaussian_filter(image, (1, 1, 0)) * np.expm1(0.45e-3 * series.b_values[-1])
    for centre in [(76, 62, 9), (84, 62, 10), (77, 69, 10), (83, 68, 9)]:
        lesion = np.hypot(np.hypot(x - centre[0], y - centre[1]), 1.6 * (z - centre[2])) <= 4
        radius = 4 * geometry.voxel_size(series.affine)[0]
        found = outlining.grow([image + lesion * gain], series.affine, centre, radius)
        scores.append(dice(found, lesion))
    assert np.mean(scores) > 0.85
