"""Every modal dialog. Call them as `dialogs.name(...)`: tests replace them, and nothing else.

Each returns None (or False, or an empty list) when the user cancels. All text is shown plain.
"""

from collections.abc import Sequence
from pathlib import Path

from qtpy.QtCore import Qt
from qtpy.QtGui import QColor
from qtpy.QtWidgets import (
    QColorDialog,
    QDialog,
    QDialogButtonBox,
    QFileDialog,
    QLineEdit,
    QListWidget,
    QMessageBox,
    QVBoxLayout,
    QWidget,
)

from napari_voxelwise.gui.widgets.controls import plain_label


def open_file(
    parent: QWidget, title: str, filters: str = "", start: Path | None = None
) -> Path | None:
    name, _ = QFileDialog.getOpenFileName(parent, title, str(start or ""), filters)
    return Path(name) if name else None


def open_files(
    parent: QWidget, title: str, filters: str = "", start: Path | None = None
) -> list[Path]:
    names, _ = QFileDialog.getOpenFileNames(parent, title, str(start or ""), filters)
    return [Path(name) for name in names]


def open_folder(parent: QWidget, title: str, start: Path | None = None) -> Path | None:
    name = QFileDialog.getExistingDirectory(parent, title, str(start or ""))
    return Path(name) if name else None


def save_file(
    parent: QWidget, title: str, filters: str = "", start: Path | None = None
) -> Path | None:
    """A path to write. The dialog has already asked before naming one that exists."""
    name, _ = QFileDialog.getSaveFileName(parent, title, str(start or ""), filters)
    return Path(name) if name else None


def save_path(
    parent: QWidget, title: str, kind: str, start: Path, suffixes: Sequence[str]
) -> tuple[Path, bool] | None:
    """A path with one of `suffixes`, and whether the user has agreed to overwrite that name."""
    picked = save_file(parent, title, f"{kind} (*{' *'.join(suffixes)})", start)
    if picked is None:
        return None
    if picked.name.lower().endswith(tuple(suffixes)):
        return picked, True
    return picked.with_name(picked.name + suffixes[0]), False


def ask(parent: QWidget, question: str, answers: Sequence[str]) -> str | None:
    """One of `answers`, each a button beside Cancel. The first is the default."""
    box = QMessageBox(parent)
    box.setWindowTitle("Voxelwise")
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setText(question)
    buttons = {
        box.addButton(answer.replace("&", "&&"), QMessageBox.ButtonRole.AcceptRole): answer
        for answer in answers
    }
    box.addButton(QMessageBox.StandardButton.Cancel)
    box.setDefaultButton(next(iter(buttons)))
    box.exec()
    box.deleteLater()
    return buttons.get(box.clickedButton())


def ask_text(parent: QWidget, question: str, text: str = "") -> str | None:
    field = QLineEdit(text)
    return field.text() if _run(parent, question, field) else None


def choose(
    parent: QWidget, question: str, items: Sequence[str], several: bool = False
) -> list[int]:
    """The indices of the chosen `items`: one, or with `several` any number."""
    view = QListWidget()
    view.addItems(list(items))
    if several:
        view.setSelectionMode(QListWidget.SelectionMode.ExtendedSelection)
    view.setCurrentRow(0)
    view.setMinimumWidth(min(view.sizeHintForColumn(0) + 40, 900))
    view.itemDoubleClicked.connect(lambda: view.window().accept())
    if not _run(parent, question, view):
        return []
    return sorted(index.row() for index in view.selectedIndexes())


def pick_colour(parent: QWidget, title: str, colour: str | None) -> str | None:
    """#rrggbb."""
    picked = QColorDialog.getColor(QColor(colour or "white"), parent, title)
    return picked.name() if picked.isValid() else None


def _run(parent: QWidget, question: str, field: QWidget) -> bool:
    dialog = QDialog(parent)
    dialog.setWindowTitle("Voxelwise")
    dialog.setMinimumWidth(420)
    standard = QDialogButtonBox.StandardButton
    buttons = QDialogButtonBox(standard.Ok | standard.Cancel)
    buttons.accepted.connect(dialog.accept)
    buttons.rejected.connect(dialog.reject)
    layout = QVBoxLayout(dialog)
    for widget in (plain_label(question), field, buttons):
        layout.addWidget(widget)
    accepted = bool(dialog.exec())
    dialog.deleteLater()
    return accepted
