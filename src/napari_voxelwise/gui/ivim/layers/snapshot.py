"""What is on screen, taken from the layers and the camera for a figure."""

from typing import Any

import numpy as np
from napari.utils.colormaps.standardize_color import transform_color

from napari_voxelwise.errors import InputError
from napari_voxelwise.gui.ivim.layers.exam import ExamLayers
from napari_voxelwise.gui.ivim.layers.panes import Content
from napari_voxelwise.reports.view import Panel, Picture, View

COLOUR_STEPS = 256


def snapshot(layers: ExamLayers) -> View:
    """Of this slice. It keeps its pictures, whatever the layers show next."""
    dims, camera, exam = layers.viewer.dims, layers.viewer.scene.camera, layers.state.current
    across, down, along = (axis - (dims.ndim - 3) for axis in (0, 0, 0, *dims.order)[-3:])
    if dims.ndisplay != 2 or min(across, down, along) < 0 or not layers.panes.contents:
        raise InputError("A figure is made of slices: choose Axial, Coronal or Sagittal first.")
    area, grid = layers.panes.grid.area(0), exam.grid
    half = np.array([area.height(), area.width()]) * layers.panes.grid.directions / camera.zoom / 2
    box = np.array(camera.center[-2:])[:, None] + np.c_[-half, half]
    index = int(
        np.clip(round(dims.point[across - 3] / grid.scale[across]), 0, grid.shape[across] - 1)
    )
    panels = [_panel(layers, content) for content in layers.panes.contents]
    return View(grid, panels, (across, down, along), box, [index], exam.oriented).cropped()


def _panel(layers: ExamLayers, content: Content) -> Panel:
    pictures = [_picture(each, layers) for each in layers.panes.layers_of(content)]
    rois, grid = layers.outlines.rois_in(content), layers.state.current.grid
    for key, layer in layers.group.of_role("roi").items() if not layers.panes.grid.shown else ():
        if layer.opacity and (roi := layers.state.roi(key)) and roi in rois:
            fill = grid.to_display(roi.mask), layer.translate, layer.scale, (0, 1)
            colours = transform_color(["transparent", roi.colour])
            pictures.append(Picture(*fill, colours, opacity=layer.opacity))
    return Panel(content.caption or content.title, pictures, rois)


def _picture(layer: Any, layers: ExamLayers) -> Picture:
    data = layer.data[layers.images.volume] if layer.ndim == 4 else layer.data
    return Picture(
        data.copy() if layer in layers.group.of_role("map").values() else data,
        layer.translate[-3:],
        layer.scale[-3:],
        tuple(layer.contrast_limits),
        layer.colormap.map((np.arange(COLOUR_STEPS) + 0.5) / COLOUR_STEPS),
        layer.gamma,
        layer.opacity,
        layer.interpolation2d != "nearest",
        layer.colorbar.visible,
    )
