"""Private calls that shorten the painting of napari 0.10's canvas. None changes what is drawn."""

import sys
import time
import weakref
from collections.abc import Callable
from functools import cache, partial, wraps
from textwrap import wrap
from types import SimpleNamespace
from typing import Any

from qtpy.QtCore import QObject
from qtpy.QtWidgets import QWidget

from napari_voxelwise.gui.viewer.compat import canvas_widget, drop_target, paint_later

LISTED = ("thumbnail", "visible", "name", "loaded", "locked")  # what the layer list shows
MEASURED = "ÅÉÑŐjgpqy"  # vispy takes the height of any text from these
SLOW_PAINTING = 0.03  # seconds


def hasten(viewer: Any) -> None:
    """All that is done once, for the process or for a window."""
    _reuse_shaders()
    _reuse_boxes()
    _spare_layer_list(viewer)
    _nest_view(viewer)
    if (canvas := canvas_widget(viewer)).findChild(_Pacer) is None:
        _Pacer(canvas, viewer)
    # Painting gives up Python's lock hundreds of times, and would wait 5 ms to get it back.
    sys.setswitchinterval(min(sys.getswitchinterval(), 2e-4))


class _Pacer(QObject):
    """Lets the mouse in after a slow painting. One of something new asks for another at once."""

    def __init__(self, canvas: QWidget, viewer: Any) -> None:
        super().__init__(canvas)
        self._viewer, self._began = weakref.proxy(viewer), 0.0
        drawing = drop_target(viewer).canvas.events.draw
        drawing.connect(self._begin, position="first")
        drawing.connect(self._end, position="last")

    def _begin(self, event: object) -> None:
        self._began = time.perf_counter()

    def _end(self, event: object) -> None:
        if time.perf_counter() - self._began > SLOW_PAINTING:
            paint_later(self._viewer)


def _spare_layer_list(viewer: Any) -> None:
    """It would be painted after every event of any layer, and so after each painting of those."""
    model = drop_target(viewer).layers.model().sourceModel()
    if "_spared" in vars(model):
        return
    reference = weakref.ref(model)

    def pass_on(event: Any) -> None:
        if event.type in LISTED and (alive := reference()) is not None:
            alive._process_event(event)

    model._spared = True
    viewer.layers.events.disconnect(model._process_event)
    viewer.layers.events.connect(pass_on)


def _nest_view(viewer: Any) -> None:
    """As deep as the panes lie. A shader's text tells the depth, so it then serves for both."""
    from vispy.scene import Node, STTransform

    canvas = drop_target(viewer).canvas
    if canvas.view.parent is canvas.central_widget:
        holder = Node(parent=canvas.central_widget)
        holder.transform, holder.order = STTransform(), canvas.view.order
        canvas.view.parent = holder


@cache
def _reuse_shaders() -> None:
    """Keep vispy from linking the program that it has, and from parsing a text a second time.

    It does both for everything that changes pane, and takes 60 ms to parse the shader of a label.
    """
    from vispy.visuals.shaders import ModularProgram

    link, parse = ModularProgram.set_shaders, ModularProgram._parse_variables_from_code
    parsed: dict[tuple[str, ...], dict[str, Any]] = {}

    def set_shaders(self: Any, vert: str, frag: str, *others: Any, **options: Any) -> None:
        if vars(self).get("_linked") != (wanted := (vert, frag, others, options)):
            link(self, vert, frag, *others, **options)
            self._linked = wanted

    def parse_once(self: Any, update_variables: bool = True) -> None:
        if (texts := tuple(shader.code for shader in self._shaders)) not in parsed:
            # Its search for comments is quadratic in the length of a line that has none.
            lines = (line.partition("//")[0] + "//" for text in texts for line in text.split("\n"))
            plain = SimpleNamespace(_shaders=[SimpleNamespace(code="\n".join(lines))])
            parse(plain, False)
            parsed[texts] = plain._code_variables
        self._code_variables = parsed[texts]
        if update_variables:
            self._process_pending_variables()

    ModularProgram.set_shaders, ModularProgram._parse_variables_from_code = set_shaders, parse_once


@cache
def _reuse_boxes() -> None:
    """napari would build the box behind each label anew, four times, whenever a layer changes."""
    from napari._vispy.overlays.base import VispyCanvasOverlay

    build = VispyCanvasOverlay._on_box_change

    @wraps(build)
    def build_if_changed(self: Any) -> None:
        node, canvas, overlay = self.node, self.viewer.canvas, self.overlay
        shown = overlay.box, self._should_be_visible(), node.parent, node.order, node.transform
        colours = canvas.background_color, () if overlay.box_color is None else overlay.box_color
        look = self.x_size, self.y_size, canvas.overlay_tiling.padding, *map(tuple, colours)
        if vars(self).get("_built") != (shown, look):
            build(self)
            self._built = shown, look

    VispyCanvasOverlay._on_box_change = build_if_changed


def glyph_steps(viewer: Any, characters: str, bold: bool = False) -> list[Callable[[], None]]:
    """Each loads a few characters. napari would load all as it paints them, in 4 ms each."""

    def load(some: str) -> None:
        info = drop_target(viewer).canvas.font_info()
        for character in some:
            info.font_manager.get_font(info.face, bold)[character]

    return [partial(load, some) for some in wrap(MEASURED + characters, 5)]
