"""Draw the screenshots in docs/images from generated samples. Needs a display (or `xvfb-run`).

    python scripts/screenshots.py [SCENE...] [--out FOLDER] [--size 1366x768] [--theme light]

A scene is a generator marked `@scene`. It gets a new viewer, and yields a file's name and the
widget to picture whenever the window looks right.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import napari
from qtpy.QtCore import QEvent
from qtpy.QtWidgets import QApplication

from napari_voxelwise.gui.viewer.layers import DeferredUpdates
from napari_voxelwise.gui.widgets.tasks import TaskRunner

SCENES = {}


def scene(function):
    SCENES[function.__name__] = function
    return function


def settle(widget):
    """Run the event loop until the widget has been idle for a while."""
    idle_turns = 0
    while idle_turns < 20:
        QApplication.processEvents()
        QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)  # or old sliders linger
        time.sleep(0.01)
        busy = any(not tasks.idle for tasks in widget.window().findChildren(TaskRunner))
        busy |= any(updates.busy for updates in widget.window().findChildren(DeferredUpdates))
        idle_turns = 0 if busy or getattr(widget, "busy", False) else idle_turns + 1


def fitted_sample(viewer):
    """The fitting widget, with the simulated abdomen's ROIs fitted by the default method."""
    _, widget = viewer.window.add_plugin_dock_widget("napari-voxelwise", "IVIM fitting")
    widget.opening.open_sample("abdomen")
    settle(widget)
    widget.fit_panel.fit_button.click()
    settle(widget)
    widget.message.inform("")
    return widget


@scene
def fitting(viewer):
    widget = fitted_sample(viewer)
    yield "fitting", widget.window()


@scene
def comparing(viewer):
    """Three methods on one slice of a noisy abdomen."""
    from napari_voxelwise import ivim

    _, widget = viewer.window.add_plugin_dock_widget("napari-voxelwise", "IVIM fitting")
    phantom = ivim.phantoms.make("abdomen", snr=25)
    widget.opening.open_sample("abdomen", phantom)
    settle(widget)
    widget.state.choose(scope="slice")
    widget.open_tab("Compare")
    for name, box in widget.compare.boxes.items():
        box.setChecked(name in ("lsq-seg", "gauss-seg", "car"))
    widget.compare.compare_button.click()
    settle(widget)
    widget.message.inform("")
    yield "comparing-grid", widget.window()
    widget.open_tab("Inspect")
    widget.inspector.pin((100, 52, widget.state.exam.grid.voxel(viewer.dims.point)[2]))
    widget.pane.leave()
    yield "comparing-inspector", widget.window()
    widget.inspector.unpin()
    widget.state.show_overlay("Dstar")
    widget.open_tab("Trust")
    widget.trust.limits["interval"].setValue(70)
    yield "comparing-trust", widget.window()


@scene
def models(viewer):
    """Three models on one slice of the abdomen, and where the data support which."""
    _, widget = viewer.window.add_plugin_dock_widget("napari-voxelwise", "IVIM fitting")
    widget.opening.open_sample("abdomen")
    settle(widget)
    widget.state.choose(scope="slice")
    widget.open_tab("Compare")
    for name, box in (widget.compare.boxes | widget.compare.model_boxes).items():
        box.setChecked(name in ("lsq-seg", "stretched", "ivim", "triexp"))
    widget.compare.compare_button.click()
    settle(widget)
    widget.message.inform("")
    widget.compare.views.buttons["models"].click()
    yield "models-choice", widget.window()


@scene
def scoring(viewer):
    """One simulated patient, scored from the simulation's truth up to a voxel in a tumour."""
    import numpy as np

    from napari_voxelwise import mrsi
    from napari_voxelwise.mrsi.simulation.spectra import simulate

    patient = simulate(3, snr=30)
    truth = patient.truth["score"]
    _, widget = viewer.window.add_plugin_dock_widget("napari-voxelwise", "MRSI scoring")
    study = mrsi.Study.create(Path(os.environ["VOXELWISE_DATA_DIR"], "scene"), [patient.case])
    reading, z = study.reading("an"), (truth == 5).sum(axis=(0, 1)).argmax()
    stop = [item for item in reading.items if item.z == z and truth[item.voxel] == 5][-1]
    before = np.array([item.voxel for item in reading.items[: reading.items.index(stop)]])
    for value in range(1, 6):
        reading.score_region(stop.case, before[truth[tuple(before.T)] == value], value)
    widget.state.open(study)
    widget.begin("an", blinded=False)
    widget.state.go_to(stop)
    yield "scoring", widget.window()
    widget.begin("e1", blinded=True)
    yield "scoring-blinded", widget.window()
    widget.files.close()


@scene
def readers(viewer):
    """All five automatic readers, on three simulated patients."""
    from napari_voxelwise import mrsi
    from napari_voxelwise.mrsi.readers import run_readers

    _, widget = viewer.window.add_plugin_dock_widget("napari-voxelwise", "MRSI scoring")
    study = mrsi.Study.create_sample(Path(os.environ["VOXELWISE_DATA_DIR"], "sample"), 3)
    run_readers(study)
    widget.state.open(study)
    titles = ["Score", *widget.readers.tabs]
    widget.tabs.setCurrentIndex(titles.index("Maps"))
    settle(widget)
    yield "readers-maps", widget.window()
    widget.tabs.setCurrentIndex(titles.index("Agreement"))
    yield "agreement-tab", widget.tabs
    widget.files.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scenes", nargs="*", help=f"any of {', '.join(SCENES)}; all by default")
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "docs" / "images")
    parser.add_argument("--size", default="1366x768")
    parser.add_argument("--theme", default="dark")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["VOXELWISE_DATA_DIR"] = scratch
        for name in options.scenes or SCENES:
            viewer = napari.Viewer()
            viewer.theme = options.theme
            viewer.window.resize(*map(int, options.size.split("x")))
            for file, widget in SCENES[name](viewer):
                settle(widget)
                widget.grab().save(str(options.out / f"{file}.png"))
            viewer.close()


if __name__ == "__main__":
    main()
