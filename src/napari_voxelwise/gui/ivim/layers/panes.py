"""Which image is in which pane, and the images that are made only to be looked at."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from napari.layers import Image
from qtpy.QtCore import QObject, QPointF, Signal

from napari_voxelwise import geometry, ivim
from napari_voxelwise.geometry import Array, Roi
from napari_voxelwise.gui.ivim.layers.maps import Description, ImageLayers, describe_anatomy
from napari_voxelwise.gui.ivim.state import State
from napari_voxelwise.gui.viewer.layers import Key, LayerGroup, SourceGrid
from napari_voxelwise.gui.viewer.panes import Pane, Panes
from napari_voxelwise.gui.widgets.tasks import TaskRunner, Work
from napari_voxelwise.ivim.anatomy import TITLE
from napari_voxelwise.ivim.exam import computed_image
from napari_voxelwise.reports import overlays
from napari_voxelwise.reports.colours import white_level

UNDER_MAP = "Anatomy under the map"
ADC_WINDOW = (0, 2.5)  # 10⁻³ mm²/s


class Content(NamedTuple):
    """What a pane shows. `keys` are layers that exist anyway, and `images` those made for it.

    An image is (what it is made from, a function that describes it). It is made again when the
    first is another object or value. `rois` are outlined; None stands for the current exam's.
    A `caption` stands in figures for a title that holds a name or a date.
    """

    name: str
    title: str
    keys: tuple[Key, ...] = ()
    images: Sequence[tuple[object, Callable[[], Description]]] = ()
    rois: Sequence[Roi] | None = None
    caption: str = ""

    @property
    def all_keys(self) -> tuple[Key, ...]:
        own = (("image", f"{self.name} {index}") for index in range(len(self.images)))
        return *own, *self.keys


class PaneLayers(QObject):
    """Follows the state. Set `instead` to a function that lists other panes, and call `show`."""

    changed = Signal()  # `contents`
    retitled = Signal()  # also with `changed`

    def __init__(self, group: LayerGroup, state: State, images: ImageLayers) -> None:
        super().__init__(group)
        self._group, self._state, self._images = group, state, images
        self.grid, self.tasks = Panes(group), TaskRunner(self)
        self.instead: Callable[[], Sequence[Content]] | None = None
        self.contents: list[Content] = []  # one for a single view; none without a series
        self._made: dict[Key, object] = {}
        self._adc: tuple[ivim.Series, ivim.Maps] | None = None
        self.grid.closed.connect(partial(state.view, panes=False))
        self.grid.entered.connect(self._entered)
        group.added.connect(self._added)
        for name in ("view", "series", "anatomy", "display", "stale"):
            getattr(state, f"{name}_changed").connect(self.show)
        group.viewer.dims.events.point.connect(self._retitle)

    @property
    def under_mouse(self) -> Content | None:
        """During a drag, the pane in which it began."""
        pane = self.grid.under_mouse
        named = (each for each in self.contents if pane is None or each.name == pane.name)
        return next(named, None)

    def layers_of(self, content: Content) -> list[Any]:
        """Its visible images, from the lowest up."""
        own = [self._group.layers.get(key) for key in content.all_keys]
        return [each for each in self._group.viewer.layers if each.visible and each in own]

    def images_of(self, layer: Any) -> list[Array]:
        """Views (x, y, z) on the series' grid, whose mean is what an image layer shows.

        They are in the unit on screen. The series gives every repeat of the b-value on screen.
        """
        grid, b_values = self._state.current.grid, self._state.current.series.b_values
        if layer.ndim == 4:
            repeats = np.flatnonzero(b_values == b_values[self._images.volume])
            return [grid.from_display(layer.data[index]) for index in repeats]
        split = np.floor_divide(layer.data.shape, grid.shape)  # the anatomy has finer pixels
        parts = (tuple(map(slice, start, [None] * 3, split)) for start in np.ndindex(*split))
        return [grid.from_display(layer.data[part]) for part in parts]

    def images_under_mouse(self, voxel: tuple[int, ...]) -> list[Array]:
        """`images_of` the uppermost layer of that pane that has a value at `voxel`, if any."""
        content, fit = self.under_mouse, self._state.fit
        # A live map ends where the ROI does, so nothing could be grown in it.
        live = self._group.of_role("map").values() if fit and fit.live else ()
        for layer in reversed(self.layers_of(content) if content else []):
            if layer not in live and np.isfinite((images := self.images_of(layer))[0][voxel]):
                return images
        return []

    def layer_at(self, point: QPointF) -> Any:
        """The image that is seen at a point of the canvas, if any."""
        for index, content in enumerate(self.contents):
            if self.grid.area(index).contains(point.toPoint()):
                position = self._group.viewer.canvas_to_world((point.y(), point.x()), (0, index))
                layers = self.layers_of(content)
                values = ((each, each.get_value(position, world=True)) for each in layers[::-1])
                seen = (each for each, value in values if value is not None and np.isfinite(value))
                return next(seen, layers[0] if layers else None)
        return None

    def show(self) -> None:
        """Add what is missing, a step at a time."""
        group = self._group
        if self._state.exam is None:
            self._adc, self._made = None, {}
        self.contents = self._listed()
        wanted = {
            key: image
            for content in self.contents
            for key, image in zip(content.all_keys, content.images, strict=False)
        }
        for name, layer in group.of_role("image").items():
            if ("image", name) not in wanted and layer.visible:
                layer.visible = False
        self._arrange()
        group.updates.add(*(partial(self._put, key, *image) for key, image in wanted.items()))
        self.changed.emit()

    def _arrange(self) -> None:
        panes = [Pane(each.name, each.title, each.all_keys) for each in self.contents]
        self.grid.arrange(panes or [Pane("", "", ())] * self._images.expected)
        self.retitled.emit()

    def _retitle(self) -> None:
        if self.contents and "series" in self._group.layers:
            self.contents = self._listed()
            self._arrange()

    def _added(self, key: Key, layer: Any) -> None:
        if key in ("series", "anatomy"):
            self._group.updates.add(self.show)
            layer.events.visible.connect(self._retitle)
        if key == "anatomy" or key[0] == "image":
            layer.events.contrast_limits.connect(self._share_window)

    def _share_window(self, event: Any) -> None:
        """Between the anatomy and its copy under the map."""
        twins = [each for each in self._group.layers.values() if each.name in (TITLE, UNDER_MAP)]
        for layer in twins if event.source in twins else ():
            if layer.contrast_limits != event.source.contrast_limits:
                layer.contrast_limits = event.source.contrast_limits

    def _entered(self, name: str) -> None:
        """A polygon's corners are drawn with the ROI's layer, which can be in one pane only."""
        if self._state.tool:
            self.grid.move_home(name)

    def _listed(self) -> list[Content]:
        state = self._state
        if "series" not in self._group.layers or state.exam is None:
            return []
        if self.instead is not None and (others := self.instead()):
            return list(others)
        diffusion, mapped = self._diffusion(), self._map()
        if state.panes:
            if mapped and state.fit and state.fit.live:  # the user is still outlining on the ADC
                adc = self._adc_map()
                mapped = mapped._replace(title=f"{adc.title}\n{mapped.title}", images=adc.images)
            return [self._anatomy(), diffusion, mapped or self._adc_map()]
        on_anatomy = self._images.underlay is not self._group.layers["series"]
        under = self._anatomy() if on_anatomy else diffusion
        title = "\n".join(each.title for each in (under, mapped) if each)
        caption = "\n".join(each.caption or each.title for each in (under, mapped) if each)
        keys = ("series", "anatomy", *(mapped.keys if mapped else ()))
        return [Content("diffusion", title, keys, diffusion.images, caption=caption)]

    def _anatomy(self) -> Content:
        exam = self._state.current
        if exam.anatomy_source is not None:
            return Content("anatomy", exam.anatomy_source.title, ("anatomy",), caption=TITLE)
        title = b_title(exam.series.b_values.min())
        return Content("anatomy", title, images=[self._underlay()])

    def _diffusion(self) -> Content:
        b_value = self._state.computed_b
        if b_value and (adc := self._fitted_adc()):
            title = f"Computed {b_title(b_value)}"
            image = (adc, b_value), lambda: self._grey(title, computed_image(adc, b_value))
            return Content("diffusion", title, ("series",), [image])
        b_values = self._state.current.series.b_values
        return Content("diffusion", b_title(b_values[self._images.volume]), ("series",))

    def _map(self) -> Content | None:
        state, maps = self._state, self._state.maps
        if maps is None or state.overlay is None:
            return None
        title = overlays.title(maps, state.overlay, state.parameter)
        title += f", {maps.label}" * (not title.startswith(maps.label))
        keys = tuple(("map", name) for name in overlays.names(maps, state.parameter))
        stale = ", stale" * (maps.name in state.stale)
        return Content("map", title + stale, keys, [self._underlay()])

    def _adc_map(self) -> Content:
        if (adc := self._fitted_adc()) is None:
            return Content("map", "ADC")
        shown = overlays.overlay(adc, "D", "D")

        def describe() -> Description:
            return self._grey("ADC image", shown.values * np.float32(shown.scale), ADC_WINDOW)

        return Content("map", shown.title, images=[(adc, describe)])

    def _underlay(self) -> tuple[object, Callable[[], Description]]:
        series, anatomy = self._state.current.series, self._state.current.anatomy
        if anatomy is not None:
            return anatomy, partial(self._copy_anatomy, anatomy)
        lowest = int(np.argmin(series.b_values))
        return series, lambda: self._grey("Lowest b-value", series.signal[..., lowest])

    def _copy_anatomy(self, anatomy: geometry.Image) -> Description:
        original = self._group.layers.get("anatomy")
        window = {"contrast_limits": original.contrast_limits} if original else {}
        return describe_anatomy(anatomy) | {"name": UNDER_MAP} | window

    def _grey(self, name: str, values: Array, window: Any = None) -> Description:
        grid = self._state.current.grid
        return {
            "kind": Image,
            "data": grid.to_display(values),
            "source": SourceGrid(grid),
            "name": name,
            "contrast_limits": window or (0, white_level(values)),
            "rgb": False,
        }

    def _put(self, key: Key, origin: object, describe: Callable[[], Description]) -> None:
        layer = self._group.layers.get(key)
        if not any(key in each.all_keys for each in self.contents):
            return
        if layer is None or not _same(self._made[key], origin):
            self._made[key], description = origin, describe()
            layer = self._group.put(key, **description)
            layer.name, layer.colormap = description["name"], description.get("colormap", "gray")
            layer.interpolation2d = description.get("interpolation2d", "nearest")
            low, high = description["contrast_limits"]
            with layer.events.contrast_limits.blocker(self._share_window):
                layer.contrast_limits_range = (low, 4 * high - 3 * low)
                layer.contrast_limits = (low, high)
        if not layer.visible:
            layer.visible = True

    def _fitted_adc(self) -> ivim.Maps | None:
        """Of the whole body. It is fitted in the background when it is first wanted."""
        series = self._state.current.series
        known = self._adc is not None and self._adc[0].signal is series.signal
        if self._adc and known and np.array_equal(self._adc[0].b_values, series.b_values):
            return self._adc[1]
        if self.tasks.idle:
            self.tasks.refresh(self._prepare, self._take_adc)
        return None

    def _prepare(self) -> Work | None:
        if (series := self._state.series) is None:
            return None
        return lambda progress: (series, ivim.fit(series, "adc", progress=progress))

    def _take_adc(self, result: tuple[ivim.Series, ivim.Maps] | None) -> None:
        if result is not None:
            self._adc = result
            self._group.updates.add(self.show)


def b_title(b_value: float) -> str:
    return f"b = {b_value:g} s/mm²"


def _same(one: Any, other: Any) -> bool:
    if isinstance(one, tuple) and isinstance(other, tuple):
        return len(one) == len(other) and all(map(_same, one, other))
    return one is other or (isinstance(one, float | int | str) and one == other)
