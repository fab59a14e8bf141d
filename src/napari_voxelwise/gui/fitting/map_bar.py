"""The row that switches between maps, in reach from every tab."""

from qtpy.QtWidgets import QWidget

from napari_voxelwise.gui.fitting.controls import Choice, column, combo, row
from napari_voxelwise.gui.fitting.state import FittingState, shown_maps
from napari_voxelwise.ivim.model import PARAMETERS


class MapBar(QWidget):
    def __init__(self, state: FittingState) -> None:
        super().__init__()
        self._state = state
        self.maps = Choice(optional=True)
        for name, parameter in PARAMETERS.items():
            self.maps.add(name, parameter.label, f"Show or hide the {parameter.meaning}.")
        self.fit = combo()
        self.fit.setToolTip("The method whose maps are shown")
        column(self, row(self.maps, self.fit, stretch=self.maps))
        self.maps.chosen.connect(self._map_chosen)
        self.fit.textActivated.connect(state.show_method)
        state.display_changed.connect(self._show)
        self._show()

    def _map_chosen(self, name: str) -> None:
        self._state.show_overlay(name or None)

    def _show(self) -> None:
        state = self._state
        names = [] if state.maps is None else shown_maps(state.maps)
        for name in names:
            if name not in self.maps.buttons:
                self.maps.add(name, name, f"Show or hide the map of {name}.")
        for name, each in self.maps.buttons.items():
            each.setEnabled(name in names)
            each.setVisible(name in names or name in PARAMETERS)
        self.maps.select(state.overlay)
        self.fit.clear()
        self.fit.addItems(list(state.fits))
        self.fit.setCurrentText(state.shown_method or "")
        self.setVisible(state.maps is not None)
