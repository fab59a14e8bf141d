"""What spares napari work changes nothing that the user sees, of our layers or of others'."""

import os
import subprocess
import sys

import numpy as np
from napari.layers import Labels

from napari_voxelwise.display import DisplayGrid
from napari_voxelwise.gui.viewer import compat
from napari_voxelwise.gui.viewer.layers import LayerGroup

DRAW = """
import sys, napari, numpy as np
from qtpy.QtTest import QTest
from napari_voxelwise.gui.viewer import compat, painting

viewer, pictures = napari.Viewer(), []
# The size that napari leaves it depends on the last window, and on the timing of its layouts.
compat.canvas_widget(viewer).setFixedSize(600, 400)
QTest.qWait(50)
if sys.argv[2] == "True":
    painting.hasten(viewer)
values = np.arange(600.0).reshape(20, 30)
image = viewer.add_image(values, colormap="viridis")
labels = viewer.add_labels((values % 7 == 0).astype("uint8"))
for change in (
    lambda: image.colorbar.update({"visible": True, "box_color": "red"}),
    lambda: setattr(image, "contrast_limits", (0, 12345)),
    lambda: setattr(viewer.canvas.grid, "enabled", True),
    lambda: setattr(image, "colormap", "turbo"),
    lambda: setattr(viewer.canvas.grid, "enabled", False),
    lambda: setattr(image, "interpolation2d", "cubic"),
    lambda: viewer.layers.remove(labels),
):
    change()
    QTest.qWait(50)
    pictures.append(viewer.screenshot(flash=False))
np.savez(sys.argv[1], *pictures)
viewer.close()
"""


def test_another_plugins_layers_are_drawn_as_by_napari_alone(tmp_path):
    for spared in (False, True):
        command = [sys.executable, "-c", DRAW, tmp_path / f"{spared}.npz", str(spared)]
        settings = {"NAPARI_CONFIG": str(tmp_path / f"{spared}.yaml")}
        subprocess.run(command, check=True, timeout=300, env=os.environ | settings)
    usual, spared = (dict(np.load(tmp_path / f"{each}.npz")) for each in (False, True))
    assert len({each.tobytes() for each in usual.values()}) == 7
    for name, picture in usual.items():
        np.testing.assert_array_equal(spared[name], picture)


def test_controls_and_polygons_that_are_made_late_catch_up(viewer, qtbot):
    group = LayerGroup(viewer, ["roi"])
    group.reference = DisplayGrid((8, 6, 3), np.eye(4))
    layer = group.put("roi", Labels, np.zeros(group.reference.shape, np.uint8))
    layer.mode = "polygon"
    group.select("roi")
    qtbot.waitUntil(lambda: not group.updates.busy)
    window = compat.drop_target(viewer)
    assert window.controls.currentWidget().polygon_button.isChecked()
    assert layer._overlays["polygon"] in window.canvas._layer_overlay_to_visual[layer]

    own = viewer.add_image(np.eye(4))
    assert window.controls.currentWidget().layer is own
    group.clear()
    assert list(window.controls.widgets) == [own]
