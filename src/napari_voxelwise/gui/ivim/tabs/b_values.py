"""The field for b-values: typed, from a file, or from a protocol that was typed before."""

from contextlib import suppress
from functools import partial

from qtpy.QtCore import Qt, Signal
from qtpy.QtWidgets import QLineEdit, QMenu, QWidget

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats import protocols
from napari_voxelwise.formats.bvals import parse_bvals
from napari_voxelwise.gui.ivim.state import State
from napari_voxelwise.gui.widgets import dialogs
from napari_voxelwise.gui.widgets.controls import MessageLine, button, column, reported, row

MENU_PIXELS = 600


class BValueField(QWidget):
    """A protocol only fills the field: the number of volumes alone does not prove that it fits."""

    given = Signal(object)  # text or a Path

    def __init__(self, state: State) -> None:
        super().__init__()
        self._state, self._typed = state, ""
        self.count = 0  # of the volumes that want b-values, if known
        self.field, self.message = QLineEdit(), MessageLine()
        self.field.setPlaceholderText("b-values: 0 10 20 50 …")
        self.field.returnPressed.connect(self._apply)
        self.apply_button = button("Apply", "Use these b-values, one for each volume.", self._apply)
        self.file_button = button("From file…", "Read the b-values from a file.", self._browse)
        self.protocols_button = button("Protocols", "The b-values that you have typed before.")
        self.protocols_menu = QMenu(self)
        self.protocols_menu.aboutToShow.connect(self._fill_menu)
        self.protocols_button.setMenu(self.protocols_menu)
        buttons = row(self.apply_button, self.protocols_button, self.file_button)
        column(self, self.field, self.message, buttons)
        state.series_changed.connect(self._remember)

    def suggest(self, count: int) -> None:
        """Offer the last protocol with `count` b-values, unless something has been typed."""
        self.count = count or self.count
        if not self.field.text() and (fitting := self._protocols()):
            self._show(fitting[0])
            self.message.inform("This is the last protocol with as many volumes. Check it.")

    def clear(self) -> None:
        self.count = 0
        self.field.clear()
        self.message.inform("")

    def _apply(self) -> None:
        self._typed = self.field.text()
        self.given.emit(self._typed)

    def _browse(self) -> None:
        kinds = "b-values (*bval* *.txt *.csv);;All (*)"
        if path := dialogs.open_file(self, "b-value file", kinds):
            self.given.emit(path)

    def _remember(self) -> None:
        """Only what was typed and then accepted for a series."""
        typed, self._typed, exam = self._typed, "", self._state.exam
        if typed and exam is not None:
            with suppress(InputError):
                b_values = tuple(parse_bvals(typed, len(exam.scan.volumes)).tolist())
                if b_values == tuple(exam.scan.b_values):
                    self.message.attempt(partial(protocols.remember_protocol, b_values))

    def _protocols(self) -> list[protocols.Protocol]:
        with reported(self.message):
            return [each for each in protocols.read_protocols() if len(each) == self.count]
        return []

    def _show(self, protocol: protocols.Protocol) -> None:
        self.field.setText(_text(protocol))
        self.field.setCursorPosition(0)

    def _fill_menu(self) -> None:
        menu, fitting = self.protocols_menu, self._protocols()
        menu.clear()
        for each in fitting:
            text = menu.fontMetrics().elidedText(
                _text(each), Qt.TextElideMode.ElideMiddle, MENU_PIXELS
            )
            menu.addAction(text, partial(self._show, each))
        if not fitting:
            menu.addAction("None yet for this number of volumes").setEnabled(False)
        for each in (each for each in fitting if _text(each) == self.field.text()):
            forget = partial(self.message.attempt, partial(protocols.forget_protocol, each))
            menu.addSeparator()
            menu.addAction("Forget the one in the field", forget)


def _text(protocol: protocols.Protocol) -> str:
    return " ".join(f"{b_value:.10g}" for b_value in protocol)
