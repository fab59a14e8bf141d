import pytest
from qtpy.compat import isalive
from qtpy.QtCore import QEvent
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication

from napari_voxelwise.gui.ivim.widget import FittingWidget
from napari_voxelwise.gui.plugin import read_study
from napari_voxelwise.gui.viewer.docks import FITTING, PLUGIN, SCORING


def test_scoring_and_fitting_take_turns_on_the_canvas(reader, qtbot, answers):
    viewer, state = reader.viewer, reader.state
    reader.begin("e1")
    reader.press("4")
    case_layers = [layer.name for layer in viewer.layers]
    fitting = FittingWidget(viewer)
    dock = viewer.window.add_dock_widget(fitting, name="IVIM fitting (napari-voxelwise)")
    fitting.opening.open_sample("pelvis")
    qtbot.waitUntil(lambda: state.reading is None and not fitting.busy, timeout=60_000)
    assert {layer.name for layer in viewer.layers}.isdisjoint(case_layers)
    assert reader.window.tabifiedDockWidgets(dock) == [reader.widget.parent()]

    fitting.state.edit_roi(fitting.state.rois[0].key, name="mine")
    reader.widget.parent().raise_()
    answers.give("ask", None)
    reader.begin("e1")
    assert state.reading is None
    assert fitting.state.rois
    answers.give("ask", "Discard")
    reader.begin("e1")
    assert [layer.name for layer in viewer.layers] == case_layers
    assert (viewer.dims.ndim, state.reading.done) == (3, 1)


@pytest.mark.parametrize("blinded", [False, True])
def test_a_closed_scoring_widget_leaves_the_window_to_others(reader, qtbot, study_path, blinded):
    viewer = reader.viewer
    reader.begin("e1", blinded)
    reader.press("4")
    viewer.window.remove_dock_widget(reader.widget)
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    assert not isalive(reader.widget)
    assert reader.canvas.isVisible()
    viewer.theme = "light"

    _, fitting = viewer.window.add_plugin_dock_widget(PLUGIN, FITTING)
    fitting.opening.open_sample("pelvis")
    qtbot.waitUntil(lambda: len(viewer.layers) > 0 and not fitting.busy, timeout=60_000)
    _, scoring = viewer.window.add_plugin_dock_widget(PLUGIN, SCORING)
    read_study(str(study_path))
    qtbot.waitUntil(lambda: not scoring.busy, timeout=60_000)
    scoring.begin("e1", blinded)
    qtbot.waitUntil(lambda: not scoring.busy, timeout=60_000)
    assert scoring.state.reading.done == 1
    assert reader.canvas.isVisible() != blinded
    assert blinded or len(viewer.layers) == 6
    scoring.state.open(None)


def test_keys_score_while_the_image_is_still_being_built(reader, qtbot):
    widget = reader.widget
    widget.begin("e1", blinded=False)
    items = reader.state.reading.items
    qtbot.waitUntil(lambda: len(reader.viewer.layers) > 0)
    for key in "251":
        QTest.keyClick(widget, key)
    reader.settle()
    assert [score.item for score in reader.state.study.scores()] == items[:3]
    assert reader.state.item == items[3]
    assert (widget.layers.layers["scores"].data[..., 3] > 0).sum() == 3
    assert len(reader.viewer.layers) == 6


def test_a_dropped_study_goes_to_the_widget_that_is_already_open(newcomer, study_path):
    read_study(str(study_path))
    newcomer.settle()
    assert list(newcomer.viewer.window.dock_widgets.values()) == [newcomer.widget]
    assert newcomer.state.study.path == study_path
