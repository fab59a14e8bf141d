"""Orientation letters at the edges of napari's canvas."""

from collections.abc import Callable
from functools import partial
from typing import Any

from napari.components.overlays import TextOverlay

from napari_voxelwise.display import LETTERS
from napari_voxelwise.gui.viewer.painting import glyph_steps

EDGES = ("top_center", "bottom_center", "middle_left", "middle_right")
CHARACTERS = "APRLSI0123456789.-e+"  # of the letters, and of colour bars


class OrientationLetters:
    """Follows the viewer's plane and camera. Assumes layers placed by a `DisplayGrid`."""

    def __init__(self, viewer: Any) -> None:
        self._viewer = viewer
        self._wanted = False
        for edge in EDGES:
            if f"letter_{edge}" not in viewer.canvas.overlays:
                viewer.canvas.overlays[f"letter_{edge}"] = TextOverlay(position=edge, font_size=12)
        viewer.dims.events.order.connect(self._update)
        viewer.dims.events.ndisplay.connect(self._update)
        viewer.scene.camera.events.orientation.connect(self._update)

    @property
    def shown(self) -> str:
        """The visible letters: top, bottom, left, right."""
        return "".join(
            overlay.text for overlay in self._overlays() if overlay.visible and overlay.opacity
        )

    def set_visible(self, visible: bool) -> None:
        self._wanted = visible
        self._update(force=True)

    def preparations(self) -> list[Callable[[], None]]:
        """Steps that load the characters, and draw each letter unseen to make its shader."""
        return [
            *glyph_steps(self._viewer, CHARACTERS),
            *(partial(self._prepare, *pair) for pair in zip(self._overlays(), "APRL", strict=True)),
        ]

    def _prepare(self, overlay: Any, letter: str) -> None:
        if not overlay.visible:
            overlay.update({"text": letter, "opacity": 0, "box": False, "visible": True})

    def _overlays(self) -> list[Any]:
        return [self._viewer.canvas.overlays[f"letter_{edge}"] for edge in EDGES]

    def _update(self, event: object = None, force: bool = False) -> None:
        if not (self._wanted or force):
            return  # another widget may be showing them
        dims = self._viewer.dims
        axes = [axis - (dims.ndim - 3) for axis in dims.displayed]
        letters = ""
        if self._wanted and len(axes) == 2 and min(axes) >= 0:
            directions = self._viewer.scene.camera.orientation2d
            for axis, direction in zip(axes, directions, strict=True):
                letters += LETTERS[axis][:: 1 if str(direction) in ("down", "right") else -1]
        for overlay, letter in zip(self._overlays(), letters or [""] * 4, strict=True):
            overlay.update({"text": letter, "opacity": 1, "box": True, "visible": bool(letter)})
