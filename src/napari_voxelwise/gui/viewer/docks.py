"""Finding and showing the plugin's dock widgets."""

from typing import Any

from qtpy.QtWidgets import QDockWidget, QMainWindow, QWidget

PLUGIN = "napari-voxelwise"
FITTING, SCORING = "IVIM fitting", "MRSI scoring"


def show_docked(viewer: Any, title: str) -> Any:
    """Bring a widget to the front, opening it only if it is not there."""
    dock, widget = viewer.window.add_plugin_dock_widget(PLUGIN, title)
    dock.show()
    dock.raise_()
    return widget


def bring_forward(widget: QWidget) -> None:
    """Tab a widget with our other dock: napari stacks them, and neither is of use at half size."""
    ours = widget.parent()
    if not isinstance(ours, QDockWidget) or not isinstance(window := ours.parent(), QMainWindow):
        return
    for other in window.findChildren(QDockWidget):
        beside = window.dockWidgetArea(other) == window.dockWidgetArea(ours)
        apart = other is not ours and other not in window.tabifiedDockWidgets(ours)
        floating = ours.isFloating() or other.isFloating()
        if other.objectName().endswith(f"({PLUGIN})") and beside and apart and not floating:
            window.tabifyDockWidget(other, ours)
    ours.raise_()
