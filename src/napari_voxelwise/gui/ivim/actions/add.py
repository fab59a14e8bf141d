"""Adding to the open series: ROIs from the user's own layers, and another tool's maps."""

from functools import partial
from typing import Any
from weakref import WeakSet

from napari_voxelwise import ivim
from napari_voxelwise.gui.ivim.actions.base import Action
from napari_voxelwise.gui.ivim.layers import convert
from napari_voxelwise.gui.widgets import dialogs
from napari_voxelwise.gui.widgets.controls import reported
from napari_voxelwise.ivim import importing
from napari_voxelwise.ivim.exam import Exam, Fit, FitRequest


class Imports(Action):
    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self._offered: WeakSet[Any] = WeakSet()
        self.layers.viewer.layers.events.inserted.connect(self._inserted)

    def rois_from_layer(self, layer: Any) -> None:
        if self.state.exam is not None and layer in self.layers.viewer.layers:
            self._offer(layer)  # it stays if the layer is refused
            with reported(self.status.message):
                self.layers.link(layer)
                self._offered.discard(layer)
                self.status.offer.withdraw()
                self.status.inform(f"What you draw in “{layer.name}” now changes its ROIs.")

    def take_over(self, source: Any) -> None:
        """After a series was opened from a layer: hide that, and use the labels painted on it."""
        source.visible = False
        for layer in list(self.layers.viewer.layers):
            labels = partial(convert.labels_over, layer, source, self.state.current.series)
            if layer.visible and not self.state.current.oriented and labels() is not None:
                with reported(self.status.message):
                    self.layers.link(layer, labels)

    def before_fit(self) -> list[str]:
        """Someone who has drawn in napari's own way, and has no ROI, means that to be fitted.

        Returns sentences on the layers that are left out.
        """
        shown = [
            each for each in self.layers.viewer.layers if each in self._offered and each.visible
        ]
        if self.state.rois:
            return [f"“{each.name}” is not an ROI; Import makes it one." for each in shown]
        for layer in shown:
            self.rois_from_layer(layer)
        return []

    def import_maps(self) -> None:
        """Another tool's maps, as one more method."""
        exam, parent = self.state.current, self.status
        folder = dialogs.open_folder(parent, "The folder of another tool's maps", self.state.folder)
        name = folder and dialogs.ask_text(parent, "A name for these maps, in every table", "other")
        if not (folder and name and name.strip()):
            return
        with reported(self.status.message):
            found, convention = importing.find_maps(folder), None
            if "Dstar" in found:
                question = "How does that tool write the fast term? Its D* is converted to ours."
                if not (
                    picked := dialogs.choose(parent, question, [*importing.CONVENTIONS.values()])
                ):
                    return
                convention = list(importing.CONVENTIONS)[picked[0]]
            work = partial(ivim.import_maps, exam.series, found, name.strip(), convention)
            self.tasks.when_free(
                partial(self.tasks.run, work, partial(self._imported, exam), "Importing")
            )

    def _imported(self, exam: Exam, maps: ivim.Maps) -> None:
        self.state.add_fits([Fit(FitRequest.of(maps), maps, None)], exam=exam.key)
        notes = [
            note for note in maps.record["notes"] if note not in self.state.current.series.notes
        ]
        self.status.inform(" ".join([f"Imported “{maps.name}”.", *notes]))

    def _inserted(self, event: Any) -> None:
        if self.state.exam is not None and convert.is_drawing(event.value):
            self._offer(event.value)

    def _offer(self, layer: Any) -> None:
        self._offered.add(layer)
        answers = {
            "Use as ROIs": partial(self.rois_from_layer, layer),
            "Ignore": partial(self._offered.discard, layer),
        }
        self.status.offer.make(f"What you draw in “{layer.name}” can be fitted.", answers)
