import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from nibabel.affines import apply_affine
from scipy.spatial.transform import Rotation

from napari_voxelwise.display import DisplayGrid, edges

SHAPE = (4, 5, 6)


def every_storage_order():
    tilt = Rotation.from_euler("xz", [15, -10], degrees=True).as_matrix()
    for axes in itertools.permutations(range(3)):
        for signs in itertools.product([1, -1], repeat=3):
            affine = np.eye(4)
            affine[:3, :3] = tilt @ np.eye(3)[:, axes] * signs * [1.5, 1.5, 4]
            yield affine


def test_display_axes_run_inferior_posterior_left_however_the_file_is_stored():
    for affine in every_storage_order():
        grid = DisplayGrid(SHAPE, affine)
        world = grid.to_display(apply_affine(affine, np.moveaxis(np.indices(SHAPE), 0, -1)))
        for display_axis, ras_axis in enumerate((2, 1, 0)):
            step = np.diff(world, axis=display_axis + 1)[:, 0, 0, 0]
            assert step[ras_axis] < -0.9 * np.linalg.norm(step)
            assert np.linalg.norm(step) == pytest.approx(grid.scale[display_axis])
        assert grid.scale[grid.order()[0]] == pytest.approx(4)


def test_arrays_and_positions_round_trip():
    data = np.arange(240).reshape(*SHAPE, 2)
    for affine in every_storage_order():
        grid = DisplayGrid(SHAPE, affine)
        assert np.array_equal(grid.from_display(grid.to_display(data)), data)
        position = grid.position((1, 0, 4))
        index = tuple(np.rint(np.divide(position, grid.scale)).astype(int))
        assert grid.to_display(data[..., 0])[index] == data[1, 0, 4, 0]
        assert grid.voxel((7, *position)) == (1, 0, 4)
        assert grid.voxel((-5, 0, 0)) is None


@given(arrays(bool, (3, 4, 5)), st.integers(0, 2))
def test_outlines_are_exactly_the_borders_between_inside_and_outside(mask, across):
    padded, expected = np.pad(mask, 1), set()
    for voxel in np.argwhere(mask):
        for step in np.delete(np.eye(3, dtype=int), across, axis=0):
            for side in (step, -step):
                if not padded[tuple(voxel + 1 + side)]:
                    expected.add(tuple(voxel + side / 2))
    middles = [
        tuple(start + (place + 0.5) * np.sign(extent))
        for start, extent in edges(mask, across)
        for place in range(int(extent.sum()))
    ]
    assert sorted(middles) == sorted(expected)
