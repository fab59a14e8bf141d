"""Finding and showing the plugin's dock widgets."""

from typing import Any

PLUGIN = "napari-voxelwise"


def docked(viewer: Any, title: str) -> Any:
    """A docked widget, or None. napari's menu and its API end a dock's name differently."""
    widgets = viewer.window.dock_widgets
    return next((each for name, each in widgets.items() if name.startswith(title)), None)


def show_docked(viewer: Any, title: str) -> Any:
    """Bring a widget to the front, opening it only if it is not there."""
    widget = docked(viewer, title)
    if widget is None:
        _, widget = viewer.window.add_plugin_dock_widget(PLUGIN, title)
    widget.parent().show()
    widget.parent().raise_()
    return widget
