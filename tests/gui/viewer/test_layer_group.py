import numpy as np
import pytest
from napari.layers import Image, Labels

from napari_voxelwise.display import DisplayGrid
from napari_voxelwise.gui.viewer.compat import update_scene
from napari_voxelwise.gui.viewer.layers import LayerGroup, SourceGrid

REFERENCE = DisplayGrid((8, 6, 3), np.diag([2.0, 2, 5, 1]))


def group_of(viewer, **options):
    group = LayerGroup(viewer, ("image", "map", "roi"), **options)
    assert group.take_viewer()
    group.reference = REFERENCE
    return group


def test_layers_are_stacked_placed_and_cannot_be_moved(viewer, qtbot):
    group, deleted = group_of(viewer), []
    group.deleted.connect(deleted.extend)
    roi = group.put(("roi", 1), Labels, np.zeros(REFERENCE.shape, np.uint8))
    # Finer, stored the other way along x, and 54 mm towards the patient's right.
    affine = np.array([[-1.0, 0, 0, 54], [0, 1, 0, 2], [0, 0, 5, 5], [0, 0, 0, 1]])
    other = DisplayGrid((4, 4, 2), affine)
    data = np.arange(32.0).reshape(4, 4, 2)
    image = group.put("image", Image, other.to_display(data), SourceGrid(other), rgb=False)
    assert list(viewer.layers) == [image, roi]
    index = np.rint(image.world_to_data(REFERENCE.position((26, 2, 1)))).astype(int)
    assert image.data[*index] == data[2, 2, 0]

    roi.mode, roi.affine, roi.translate = "transform", np.eye(4) + np.eye(4, k=3), (0, 60, 0)
    viewer.layers.remove(image)
    qtbot.waitUntil(lambda: not group.updates.busy)
    assert (roi.mode, roi.data_to_world((1, 1, 1)), deleted) == ("pan_zoom", (5, 2, 2), ["image"])


def test_an_oblique_grid_is_refused():
    tilted = np.diag([2.0, 2, 5, 1]) + 0.5 * np.eye(4, k=1) * [0, 1, 0, 0]
    with pytest.raises(ValueError, match="resampled"):
        DisplayGrid((8, 6, 3), tilted).placement(3, REFERENCE)


def test_one_group_at_a_time_has_the_viewer(viewer):
    replies = [False, True]
    first = group_of(viewer, release=lambda: replies.pop(0))
    first.put("image", Image, np.zeros(REFERENCE.shape), rgb=False)
    second = LayerGroup(viewer, ["image"])
    assert (second.take_viewer(), len(viewer.layers)) == (False, 1)
    assert (second.take_viewer(), len(viewer.layers)) == (True, 0)


def test_the_brush_leaves_no_spot_on_the_image(viewer, qtbot):
    group = group_of(viewer)
    viewer.show()
    group.put("image", Image, np.ones(REFERENCE.shape), rgb=False, contrast_limits=(0, 1))
    roi = group.put(("roi", 1), Labels, np.zeros(REFERENCE.shape, np.uint8))
    group.select(("roi", 1))
    qtbot.waitUntil(lambda: not group.updates.busy)
    before = viewer.screenshot(flash=False)
    height, width = viewer.canvas.size
    assert before[height // 2, width // 2].min() == 255
    roi.mode, roi.brush_size = "paint", 1
    viewer.canvas.overlays._brush_circle.position = width // 2, height // 2
    assert viewer.canvas.overlays._brush_circle.visible
    update_scene(viewer)
    roi.mode = "pan_zoom"
    np.testing.assert_array_equal(viewer.screenshot(flash=False), before)
