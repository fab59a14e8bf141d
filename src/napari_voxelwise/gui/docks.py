"""Finding and showing the plugin's dock widgets."""

from typing import Any

PLUGIN = "napari-voxelwise"


def docked(viewer: Any, title: str) -> Any:
    """A docked widget, or None."""
    return viewer.window.dock_widgets.get(f"{title} ({PLUGIN})")


def show_docked(viewer: Any, title: str) -> Any:
    """Bring a widget to the front, opening it only if it is not there."""
    dock, widget = viewer.window.add_plugin_dock_widget(PLUGIN, title)
    dock.show()
    dock.raise_()
    return widget
