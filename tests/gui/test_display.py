import itertools

import numpy as np
import pytest
from nibabel.affines import apply_affine
from scipy.spatial.transform import Rotation

from napari_voxelwise.display import DisplayGrid
from napari_voxelwise.gui.letters import OrientationLetters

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


def test_letters_follow_the_plane_and_the_camera(viewer):
    viewer.add_image(np.zeros((2, *SHAPE)))
    letters = OrientationLetters(viewer)
    letters.set_visible(True)
    assert letters.shown == "APRL"
    viewer.dims.order = (0, 3, 1, 2)
    assert letters.shown == "SIAP"
    viewer.scene.camera.orientation2d = ("up", "right")
    assert letters.shown == "ISAP"
    viewer.dims.ndisplay = 3
    assert letters.shown == ""
