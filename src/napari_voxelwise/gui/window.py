"""The windows that the commands open."""

import gc
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari_voxelwise.gui.startup import ReadAhead, require_screen

if TYPE_CHECKING:
    from napari_voxelwise.mrsi.study import Study

HIDDEN_MS = 500


def run(paths: Sequence[Path]) -> None:
    """Show the paths, or the sample, in a new window until that is closed."""
    require_screen()
    read_ahead = ReadAhead(paths) if paths else None
    viewer = _new_viewer()
    import napari
    from qtpy.QtCore import QTimer

    from napari_voxelwise.gui.viewer import compat, docks
    from napari_voxelwise.ivim.opening import Drop

    widget = docks.show_docked(viewer, docks.FITTING)
    widget.view_bar.mouse_action.setChecked(True)
    # The window waits a moment for its image: each step on the way would repaint all of it.
    waiting = QTimer(widget, singleShot=True)
    waiting.timeout.connect(partial(_show, viewer, widget.window()))
    widget.layers.images.framed.connect(lambda: waiting.isActive() and waiting.start(0))
    _freeze()
    if paths:
        widget.opening.add(Drop(paths, read_ahead=read_ahead))
    else:
        widget.opening.open_sample("abdomen")
    compat.load_units()  # while the images are on their way
    waiting.start(HIDDEN_MS)
    napari.run()


def run_scoring(study: "Study", reader: str | None, mode: str) -> None:
    """Show an open study in a new window, until that is closed."""
    require_screen()
    viewer = _new_viewer()
    import napari

    from napari_voxelwise.gui.viewer import docks

    widget = docks.show_docked(viewer, docks.SCORING)
    _freeze()
    _show(viewer, widget.window())
    widget.state.open(study)
    if reader is not None:
        widget.files.begin(reader, mode)
    napari.run()


def _new_viewer() -> Any:
    gc.set_threshold(0)  # until `_freeze`: collecting would take a fifth of napari's start
    import napari

    return napari.Viewer(title="Voxelwise", show=False, show_welcome_screen=False)


def _freeze() -> None:
    """napari collects garbage whenever a layer goes. Spare it all that was imported: 0.2 s."""
    gc.freeze()
    gc.set_threshold(2000)  # Python's default


def _show(viewer: Any, window: Any) -> None:
    """napari's first window is too small for an image and a dock, or wider than a small screen."""
    viewer.show()
    window.setGeometry(window.screen().availableGeometry())
    window.showMaximized()
