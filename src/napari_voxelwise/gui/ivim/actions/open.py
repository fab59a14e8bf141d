"""Opening a series: from files, a layer, a sample or saved work."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from qtpy.QtCore import QEvent, QObject, QTimer, Signal
from qtpy.QtWidgets import QApplication

from napari_voxelwise import ivim
from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.detect.kinds import format_of, kind_of
from napari_voxelwise.formats.detect.series import Candidate
from napari_voxelwise.geometry import Array, Image, Roi
from napari_voxelwise.gui.ivim.actions.add import Imports
from napari_voxelwise.gui.ivim.desk import Desk
from napari_voxelwise.gui.ivim.layers import convert
from napari_voxelwise.gui.plugin import SAMPLES, kind_of_drop
from napari_voxelwise.gui.viewer.compat import preload
from napari_voxelwise.gui.viewer.old_layers import placement_of
from napari_voxelwise.gui.widgets import dialogs
from napari_voxelwise.ivim import loading
from napari_voxelwise.ivim.phantoms import Phantom
from napari_voxelwise.ivim.scan import Scan
from napari_voxelwise.ivim.workspace import Autosave
from napari_voxelwise.progress import Progress


@dataclass(frozen=True, eq=False)
class Opened:
    """All that was read. `then` finishes the job on the interface thread, once it is shown."""

    scan: Scan
    title: str
    rois: Sequence[Roi] = ()
    truth: Mapping[str, Array] | None = None
    anatomy: Image | None = None
    notes: Sequence[str] = ()
    then: Callable[[], object] | None = None
    recovered: list[Roi] = field(default_factory=list)


class _FaultyBValues(InputError):
    """The b-value file beside an image does not describe it."""


Read = Callable[[Any, Progress], Opened]  # given b-values, or None


class Opening(QObject):
    """The series on screen stays until another has been read whole and the user agrees."""

    anatomy_found = Signal(object)  # a Candidate
    begun = Signal()
    b_values_wanted = Signal(bool)
    shown = Signal(object)  # the Opened

    def __init__(self, desk: Desk, when_safe: Callable[[Callable[[], None]], None]) -> None:
        super().__init__(desk.jobs)
        self._desk, self._when_safe = desk, when_safe
        self._waiting: Read | None = None

    @property
    def wants_b_values(self) -> bool:
        return self._waiting is not None

    def open_files(self, paths: Sequence[Path], bvals: Path | None = None) -> None:
        self.begun.emit()
        self._want_b_values(None)
        find = partial(loading.find_series, list(paths))
        self._desk.start(find, partial(self._pick, bvals), "Looking through the files")

    def open_sample(self, kind: str, made: Phantom | None = None) -> None:
        self.begun.emit()
        self.read(partial(_read_sample, kind, made))

    def open_layer(self, layer: Any) -> None:
        self.begun.emit()
        placed, path = placement_of(layer), layer.source.path
        if placed and placed.scan:
            self.read(partial(_known, Opened(placed.scan, layer.name)))
        elif path and kind_of(path) == "series":
            layer.visible = False
            self.open_files([Path(path)])  # the file knows its orientation; the layer does not
        else:
            self.read(partial(self._read_layer, layer))

    def give_b_values(self, bvals: str | Path) -> None:
        if self._waiting is not None:
            self.read(self._waiting, bvals)

    def read(self, read: Read, bvals: Any = None) -> None:
        self._desk.start(partial(_attempt, read, bvals), partial(self._was_read, read), "Loading")

    def _want_b_values(self, read: Read | None) -> None:
        self._waiting = read
        self.b_values_wanted.emit(read is not None)

    def _pick(self, bvals: Path | None, found: list[Candidate]) -> None:
        first, chosen = found[0], loading.suggest(found)
        plain_image = len(first.volumes) == 1 and not (any(first.b_values) or first.problem)
        if len(found) == 1 and plain_image and self._desk.state.series is not None:
            self.anatomy_found.emit(first)
            return
        if not chosen and all(each.problem for each in found):
            chosen = [first]  # reading it gives the cause
        elif not chosen or any(
            each not in chosen for each in found if not each.computed and not each.problem
        ):
            found.sort(key=lambda each: (each not in chosen, bool(each.problem)))
            labels = [each.label + " (cannot be fitted)" * bool(each.problem) for each in found]
            question = (
                "Which diffusion series? Select several (Ctrl or Shift) to join series that hold "
                "different b-values."
            )
            picked = dialogs.choose(self._desk.window, question, labels, several=True)
            chosen = [found[index] for index in picked]
        if chosen:
            self.read(partial(_read_files, chosen), bvals)

    def _was_read(self, read: Read, opened: Opened | InputError) -> None:
        self._desk.layers.remove_other_series()
        if isinstance(opened, InputError):
            self._want_b_values(read)
            self._desk.message.show_error(f"{opened} Type the b-values, or choose their file.")
        else:
            self._want_b_values(None)
            self._when_safe(partial(self._replace, opened))

    def _replace(self, opened: Opened) -> None:
        self._desk.state.open(None)
        self._desk.steps.add(self._desk.layers.add_sliders, partial(self._show, opened))

    def _show(self, opened: Opened) -> None:
        desk = self._desk
        desk.state.open(opened.scan, opened.truth, opened.title)
        desk.rois.add(opened.rois)
        if opened.anatomy is not None:
            desk.state.set_anatomy(opened.anatomy)
        desk.message.inform(" ".join(opened.notes))
        self.shown.emit(opened)
        if opened.then is not None:
            opened.then()

    def _read_layer(self, layer: Any, bvals: Any, progress: Progress) -> Opened:
        series = convert.series_from_layer(layer, bvals)
        take_over = partial(self._take_over, layer, series)
        return Opened(Scan.from_series(series), layer.name, then=take_over)

    def _take_over(self, layer: Any, series: ivim.Series) -> None:
        layer.visible = False
        self._desk.rois.add(convert.rois_over(layer, series, self._desk.viewer))


def _attempt(read: Read, bvals: Any, progress: Progress) -> Opened | InputError:
    """An error that other b-values would cure is returned, so that the user can give them."""
    try:
        opened = read(bvals, progress)
    except InputError as error:
        if bvals is None and not isinstance(error, ivim.MissingBValues | _FaultyBValues):
            raise
        return error
    preload()
    opened.scan.table  # noqa: B018  # slow parts are found here, in the worker, and cached
    notes = [*opened.scan.series.notes]
    try:
        return replace(opened, notes=notes, recovered=Autosave(opened.scan).recover())
    except (InputError, OSError):
        return replace(opened, notes=[*notes, "Its autosaved ROIs could not be read."])


def _read_files(chosen: list[Candidate], bvals: Any, progress: Progress) -> Opened:
    first = chosen[0]
    title = first.name if first.acquisition else f"{Path(first.files[0]).parent.name}/{first.name}"
    more = f" and {len(chosen) - 1} more" if len(chosen) > 1 else ""
    try:
        return Opened(loading.read_scan(chosen, bvals, progress), title + more)
    except InputError as error:
        unknown = len(first.volumes) > 1 and not (first.b_values or first.problem)
        raise (_FaultyBValues(str(error)) if unknown else error) from None


def _read_sample(kind: str, made: Phantom | None, bvals: Any, progress: Progress) -> Opened:
    phantom = made or ivim.phantoms.make(kind)
    return Opened(Scan.from_series(phantom.series), SAMPLES[kind], phantom.rois, phantom.truth)


def _known(opened: Opened, bvals: Any, progress: Progress) -> Opened:
    return opened


# Files that arrive together, in any order: by a drop, from napari's reader, or as arguments.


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
            self._desk.message.show_error("Load the diffusion series first.")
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
