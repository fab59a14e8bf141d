"""Files that arrive together, in any order: by a drop, from napari's reader, or as arguments."""

import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

from qtpy.QtCore import QEvent, QObject, QTimer
from qtpy.QtWidgets import QApplication

from napari_voxelwise.formats.kinds import format_of
from napari_voxelwise.gui.fitting.contributions import kind_of_drop
from napari_voxelwise.gui.fitting.desk import Desk
from napari_voxelwise.gui.fitting.imports import Imports
from napari_voxelwise.gui.fitting.opening import Opening


class Drops(QObject):
    """Opens the series first, then what was given with it, and never that onto another series."""

    def __init__(
        self, desk: Desk, opening: Opening, imports: Imports, reopen: Callable[[Path], None]
    ) -> None:
        super().__init__(desk.jobs)
        self._desk, self._opening, self._imports, self._reopen = desk, opening, imports, reopen
        self._arrived: list[Path] = []
        self._not_before = 0.0
        self._with_series: list[Callable[[], None]] = []
        self._due: list[Callable[[], None]] = []
        self._timer = QTimer(self)
        self._timer.setInterval(10)
        self._timer.timeout.connect(self._next)
        opening.begun.connect(self._forget)
        opening.shown.connect(self._release)

    @property
    def busy(self) -> bool:
        return self._timer.isActive()

    def add(self, paths: Iterable[Path], patience: float = 0) -> None:
        """Wait `patience` seconds for more: napari's reader gets the files of a drop one by one."""
        self._arrived += paths
        self._not_before = time.monotonic() + patience
        self._timer.start()

    def eventFilter(self, watched: Any, event: Any) -> bool:
        """Take drops that are ours. For a folder napari would first ask which reader to use."""
        if event.type() not in (QEvent.Type.DragEnter, QEvent.Type.Drop):
            return False
        paths = [Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()]
        if event.type() == QEvent.Type.DragEnter:
            taken = watched is self._desk.window and bool(paths)
        elif taken := watched is self._desk.window or (
            self._in_sight() and any(map(kind_of_drop, paths))
        ):
            self.add(paths)
        if taken:
            event.acceptProposedAction()
        return taken

    def _in_sight(self) -> bool:
        widget = self._desk.window
        return widget.parent() is not None and widget.isVisibleTo(widget.window())

    def _next(self) -> None:
        early = time.monotonic() < self._not_before
        if early or self._desk.jobs.busy or QApplication.activeModalWidget():
            return
        if self._arrived:
            paths, self._arrived = self._arrived, []
            self._sort(paths)
        elif self._due:
            self._due.pop(0)()
        else:
            self._timer.stop()

    def _sort(self, paths: list[Path]) -> None:
        found: dict[str | None, list[Path]] = {}
        for path in paths:
            # Reading the header of each of thousands of DICOM files is left to the worker.
            dicom = (
                len(paths) > 20
                and not format_of(path)
                and path.suffix.lower() in ("", ".dcm", ".ima")
            )
            found.setdefault("series" if dicom else kind_of_drop(path), []).append(path)
        bvals = found.get("b-values", [None])[0]
        extras = [partial(self._imports.mask_or_anatomy, path) for path in found.get("image", [])]
        extras += [partial(self._imports.rois_from_file, path) for path in found.get("rois", [])]
        if "workspace" in found:
            self._forget()
            self._reopen(found["workspace"][0])
        elif "series" in found:
            self._opening.open_files(found["series"], bvals)
        elif bvals and self._opening.wants_b_values:
            self._opening.give_b_values(bvals)
        elif self._desk.state.series is not None and (bvals or extras):
            self._due += [partial(self._imports.correct, bvals)] * bool(bvals) + extras
            return
        elif bvals or "rois" in found:
            self._desk.message.complain("Load the diffusion series first.")
            return
        else:  # one image for each b-value, or else reading names what is wrong
            self._opening.open_files(paths)
            return
        self._with_series += extras

    def _forget(self) -> None:
        self._with_series, self._due = [], []

    def _release(self) -> None:
        self._due, self._with_series = self._with_series, []
        self._timer.start()
