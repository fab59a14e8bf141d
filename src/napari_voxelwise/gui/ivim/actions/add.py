"""Adding to the open series: ROIs, anatomy, and corrected b-values."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakSet

import numpy as np
from qtpy.QtCore import QObject

from napari_voxelwise import display, ivim
from napari_voxelwise.errors import InputError, explain
from napari_voxelwise.formats.common.records import MAX_SEGMENTS
from napari_voxelwise.formats.detect.rois import PlacedRois
from napari_voxelwise.formats.detect.series import Candidate, SeveralSeries, read_anatomy
from napari_voxelwise.geometry import Image
from napari_voxelwise.gui.ivim.desk import Desk
from napari_voxelwise.gui.ivim.layers import convert
from napari_voxelwise.gui.widgets import dialogs
from napari_voxelwise.ivim.loading import place_rois
from napari_voxelwise.ivim.scan import dicom_of
from napari_voxelwise.progress import Progress


class Imports(QObject):
    def __init__(self, desk: Desk) -> None:
        super().__init__(desk.jobs)
        self._desk = desk
        self._offered: WeakSet[Any] = WeakSet()
        desk.state.opened.connect(self._forget_offered)

    def _forget_offered(self) -> None:
        self._offered.clear()

    def rois_from_file(self, path: Path) -> None:
        self._start(_read_rois, path, "Reading the ROIs")

    def anatomy(self, source: Path | Candidate) -> None:
        self._start(_read_underlay, source, "Reading the anatomy")

    def mask_or_anatomy(self, path: Path) -> None:
        self._start(_read_either, path, "Reading the image")

    def rois_from_layer(self, layer: Any) -> None:
        desk = self._desk
        if desk.state.grid is None or layer not in desk.viewer.layers:
            return
        try:
            rois = convert.rois_from_layer(layer, desk.state.grid, desk.viewer.dims.point)
        except InputError as error:
            desk.message.show_error(str(error))
            self.offer_layer(layer)
            return
        layer.visible = False
        desk.offer.withdraw()
        self._add(PlacedRois(rois, [], []))
        desk.rois.edited.emit()

    def take_offered_layers(self) -> None:
        """Someone who has drawn in napari's own way, and has no ROI, means that to be fitted."""
        if not self._desk.state.rois:
            for layer in list(self._desk.viewer.layers):
                if layer in self._offered and layer.visible:
                    self.rois_from_layer(layer)

    def offer_layer(self, layer: Any) -> None:
        self._offered.add(layer)
        self._desk.offer.make(
            f"What you draw in “{layer.name}” can be fitted.",
            {
                "Use as ROIs": partial(self.rois_from_layer, layer),
                "Ignore": partial(self._offered.discard, layer),
            },
        )

    def correct(self, b_values: Any = None, include: Sequence[bool] | None = None) -> None:
        """Change the table of volumes."""
        desk, state = self._desk, self._desk.state
        if state.scan is None:
            return
        try:
            scan = state.scan.corrected(b_values, include)
        except (InputError, OSError) as error:
            desk.message.show_error(explain(error))
            state.series_changed.emit()  # the table shows the old values again
            return
        registered = state.series is not state.scan.series
        state.correct(scan)
        undone = ["The motion correction was undone; repeat it."] if registered else []
        desk.message.inform(" ".join([*scan.series.notes, *undone]))

    def _start(self, read: Any, source: Path | Candidate, message: str) -> None:
        if (series := self._desk.state.series) is not None:
            self._desk.start(partial(read, source, series), self._add, message)

    def _add(self, read: PlacedRois | Image | SeveralSeries) -> None:
        desk = self._desk
        if isinstance(read, SeveralSeries):
            labels = [each.label for each in read.candidates]
            for index in dialogs.choose(desk.window, "Which series is the anatomy?", labels):
                self.anatomy(read.candidates[index])
        elif isinstance(read, Image):
            desk.state.set_anatomy(read)
            desk.inform("This 3D image is shown as the anatomy of the open series.")
        else:
            desk.rois.add(read.rois)
            desk.layers.reveal(read.rois[0].mask)
            added = f"Added {len(read.rois)} ROI{'s' * (len(read.rois) > 1)}."
            desk.inform(added, *read.notes)


def _read_rois(path: Path, series: ivim.Series, progress: Progress) -> PlacedRois:
    return place_rois(path, series)


def _read_underlay(
    source: Path | Candidate, series: ivim.Series, progress: Progress
) -> Image | SeveralSeries:
    try:
        return _underlay(read_anatomy(source, progress, dicom_of(series)), series)
    except SeveralSeries as several:
        return several


def _read_either(path: Path, series: ivim.Series, progress: Progress) -> PlacedRois | Image:
    """A mask has few values, and they are whole."""
    image = read_anatomy(path, progress, dicom_of(series))
    values = np.unique(np.nan_to_num(image.data[image.data != 0]))
    if len(values) < MAX_SEGMENTS / 2 and np.allclose(values, np.rint(values), atol=0.01):
        return place_rois(path, series)
    return _underlay(image, series)


def _underlay(image: Image, series: ivim.Series) -> Image:
    underlay = display.underlay(image, series.shape, series.affine)
    if not underlay.data.any():
        raise InputError(
            "The anatomical image lies elsewhere in space: it covers none of the series. Check "
            "that it is from the same examination."
        )
    return underlay
