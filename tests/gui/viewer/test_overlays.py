import numpy as np

from napari_voxelwise.gui.viewer.overlays import OrientationLetters


def test_letters_follow_the_plane_and_the_camera(viewer):
    viewer.add_image(np.zeros((2, 4, 5, 6)))
    letters = OrientationLetters(viewer)
    letters.set_visible(True)
    assert letters.shown == "APRL"
    viewer.dims.order = (0, 3, 1, 2)
    assert letters.shown == "SIAP"
    viewer.scene.camera.orientation2d = ("up", "right")
    assert letters.shown == "ISAP"
    viewer.dims.ndisplay = 3
    assert letters.shown == ""
