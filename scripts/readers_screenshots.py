"""Draw docs/images/readers-maps.png and agreement-tab.png. Needs a display (or `xvfb-run`)."""

import sys
import tempfile
import time
from pathlib import Path

import napari
from qtpy.QtCore import QEvent
from qtpy.QtWidgets import QApplication

from napari_voxelwise import mrsi
from napari_voxelwise.gui.jobs import JobBar
from napari_voxelwise.gui.readers import ReaderTabs
from napari_voxelwise.mrsi.readers import run_readers

IMAGES = Path(__file__).parents[1] / "docs" / "images"


def settle(widget):
    for _ in range(20):
        while any(bar.busy for bar in widget.findChildren(JobBar)):
            QApplication.processEvents()
            time.sleep(0.01)
        QApplication.processEvents()
        QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)


def main(images=IMAGES, width=1366, height=768):
    viewer = napari.Viewer()
    viewer.window.resize(int(width), int(height))
    _, widget = viewer.window.add_plugin_dock_widget("napari-voxelwise", "MRSI scoring")
    with tempfile.TemporaryDirectory() as folder:
        with mrsi.Study.create_sample(Path(folder, "sample.mrsistudy"), 3) as study:
            run_readers(study)
        widget.files.open(study.path)
        settle(widget)
        titles = list(widget.findChild(ReaderTabs).pages)
        for title, name, part in (
            ("Maps", "readers-maps.png", widget.window()),
            ("Agreement", "agreement-tab.png", widget.tabs),
        ):
            widget.tabs.setCurrentIndex(1 + titles.index(title))
            settle(widget)
            part.grab().save(str(Path(images, name)))
        widget.files.close()
    viewer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
