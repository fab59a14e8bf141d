"""The windows that the commands open."""

import gc
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari_voxelwise.gui.startup import ReadAhead, require_screen

if TYPE_CHECKING:
    from napari_voxelwise.mrsi.study import Study


def run(paths: Sequence[Path]) -> None:
    """Show the paths, or the sample, in a new window until that is closed."""
    require_screen()
    read_ahead = ReadAhead(paths) if paths else None
    viewer = _new_viewer()
    from napari_voxelwise.gui.viewer import docks
    from napari_voxelwise.ivim.opening import Drop

    widget = docks.show_docked(viewer, docks.FITTING)
    widget.view_bar.mouse_action.setChecked(True)
    _freeze()
    if paths:
        widget.opening.add(Drop(paths, read_ahead=read_ahead))
    else:
        widget.opening.open_sample("abdomen")
    _show(viewer, widget.window())


def run_scoring(study: "Study", reader: str | None, mode: str) -> None:
    """Show an open study in a new window, until that is closed."""
    require_screen()
    viewer = _new_viewer()
    from napari_voxelwise.gui.viewer import docks

    widget = docks.show_docked(viewer, docks.SCORING)
    _freeze()
    widget.state.open(study)
    if reader is not None:
        widget.files.begin(reader, mode)
    _show(viewer, widget.window())


def _new_viewer() -> Any:
    gc.disable()  # until `_freeze`: collecting would take a fifth of napari's start
    import napari

    return napari.Viewer(title="Voxelwise", show=False, show_welcome_screen=False)


def _freeze() -> None:
    """napari collects garbage whenever a layer goes. Spare it all that was imported: 0.2 s."""
    gc.freeze()
    gc.enable()


def _show(viewer: Any, window: Any) -> None:
    """napari's first window is too small for an image and a dock, or wider than a small screen."""
    import napari

    viewer.show()
    window.setGeometry(window.screen().availableGeometry())
    window.showMaximized()
    napari.run()
