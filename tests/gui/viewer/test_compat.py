import numpy as np

from napari_voxelwise.gui.viewer.compat import is_paint_due, paint_later


def test_a_held_painting_is_made_up_for(viewer, qtbot):
    viewer.add_image(np.eye(4))
    viewer.show()
    canvas, drawn = viewer.window._qt_viewer.canvas, []
    canvas.events.draw.connect(lambda event: drawn.append(event))
    qtbot.waitUntil(lambda: bool(drawn))
    qtbot.wait(50)
    drawn.clear()

    paint_later(viewer)
    canvas.native.repaint()
    assert is_paint_due(viewer)
    assert not drawn
    qtbot.waitUntil(lambda: bool(drawn))
    assert not is_paint_due(viewer)
