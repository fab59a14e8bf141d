"""What the IVIM window is working on. Views read it, call its methods and follow its signals."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from qtpy.QtCore import QObject, Signal

from napari_voxelwise import ivim
from napari_voxelwise.geometry import Array, Image, Roi
from napari_voxelwise.ivim.anatomy import Anatomy
from napari_voxelwise.ivim.exam import SCOPES, Exam, Fit, FitRequest, Scope, TrackedRoi
from napari_voxelwise.ivim.maps import unreliable
from napari_voxelwise.ivim.opening import in_order
from napari_voxelwise.ivim.scan import Scan
from napari_voxelwise.reports import overlays

UNDO_BYTES = 2**29  # of masks: 200 steps on a 256 x 256 x 40 series


class _Step(NamedTuple):
    """An exam's ROIs and the key of the active one, before an edit."""

    exam: int
    rois: tuple[TrackedRoi, ...]
    active: int | None
    gesture: object = None


class _ByName(dict[str, ivim.Maps]):
    def __missing__(self, method: str) -> ivim.Maps:
        """Where a method has several fits, each with a longer name, its own name gives the last."""
        return {maps.method: maps for maps in self.values()}[method]


class State(QObject):
    """It has no widgets and no layers, and outlives the dock. Only it emits its signals.

    `exams` are the visits of one patient; all else is about the current one. Arrays are read-only
    and in the file's (x, y, z) order.
    """

    opened = Signal()  # another exam is current, or none; the signals below follow
    series_changed = Signal()
    anatomy_changed = Signal()
    rois_changed = Signal()  # also during a stroke
    active_roi_changed = Signal()
    fits_changed = Signal()
    stale_changed = Signal()
    stored_changed = Signal()  # what is saved, or what was recovered
    display_changed = Signal()  # fit, parameter, overlay or hidden
    choices_changed = Signal()  # method, model, engine, settings or scope
    tool_changed = Signal()  # or brush_size
    view_changed = Signal()  # panes, computed_b or visit_view
    visits_changed = Signal()  # anything about any exam
    drag_ended = Signal()

    def __init__(self, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self.exams: dict[int, Exam] = {}
        self.exam: Exam | None = None
        self.method, self.model, self.engine = ivim.DEFAULT_METHOD, "ivim", "native"
        self.settings: dict[str, Any] = {
            name: each.settings() for name, each in ivim.METHODS.items()
        }
        self.tool, self.brush_size = "", 5
        self.dragging = False  # on the canvas, with any tool or none
        self.panes, self.computed_b = False, 0  # s/mm², or 0 to show the acquired images
        self.parameter = "D"
        self.overlay: str | None = "D"  # a name for `overlays.overlay`, or None to show no map
        self.limits: Mapping[str, float] = {}  # above which a measure hides a voxel
        self.hidden: Array | None = None
        self._visit_view = ""
        self._usual = self.method, self.model
        self._scope: Scope | None = None
        self._active: int | None = None
        self._shown: int | None = None
        self._undo: list[_Step] = []
        self._redo: list[_Step] = []

    # Exams

    @property
    def current(self) -> Exam:
        """For callers that can only run while an exam is open."""
        assert self.exam is not None
        return self.exam

    @property
    def series(self) -> ivim.Series | None:
        return self.exam.series if self.exam else None

    @property
    def folder(self) -> Path:
        """Where file dialogs start."""
        origin = self.exam.scan.origin if self.exam else ()
        return origin[0][0].parent if origin else Path.home()

    @property
    def unsaved(self) -> list[str]:
        """In words, what `open` would lose."""
        return list(dict.fromkeys(kind for exam in self.exams.values() for kind in exam.unsaved))

    def open(self, exam: Exam | None, beside: bool = False) -> None:
        """Close every exam, so that nothing of them can be shown over this one; or add a visit."""
        if not beside:
            # What was chosen for a series with too few b-values is not passed on to the next.
            if "ivim" in self.models():
                self._usual = self.method, self.model
            self.method, self.model = self._usual
            self.exams, self._undo, self._redo, self._scope = {}, [], [], None
        if exam is not None:
            self.exams[exam.key] = exam
        self.exams = {each.key: each for each in in_order(list(self.exams.values()))}
        self.select_exam(exam.key if exam else None)

    def select_exam(self, key: int | None) -> None:
        self.exam = None if key is None else self.exams[key]
        self._active = self.rois[0].key if self.rois else None
        self._shown, self.tool, self.limits = None, "", {}
        self._settle(self.parameter)
        self.opened.emit()
        for name in ("series", "anatomy", "rois", "active_roi", "fits", "stale", "stored"):
            getattr(self, f"{name}_changed").emit()
        for signal in (self.display_changed, self.choices_changed, self.tool_changed):
            signal.emit()
        self.visits_changed.emit()

    def correct(self, scan: Scan) -> None:
        """Take a corrected table of volumes. ROIs stay, and fits go stale."""
        self._put(self.current.with_scan(scan))

    def correct_motion(self, wanted: bool | None = None) -> None:
        """Apply or undo the motion correction. With None, take up one that has become known."""
        if (exam := self.exam) is not None:
            self._put(exam.with_motion(exam.corrects_motion if wanted is None else wanted))

    def set_anatomy(self, anatomy: Image | None, source: Anatomy | None = None) -> None:
        """`anatomy` is `source` on the series' slices."""
        source = source or (Anatomy(anatomy) if anatomy else None)
        self._put(replace(self.current, anatomy=anatomy, anatomy_source=source))

    def mark_stored(self, key: int, things: Iterable[object], path: Path | None = None) -> None:
        """These of an exam's `contents` are in a file, or were given up. `path` is saved work."""
        if (exam := self.exams.get(key)) is not None:
            self._put(replace(exam.with_stored(things), saved_as=path or exam.saved_as))

    def settle_recovered(self, restore: bool) -> None:
        if restore:
            self.add_rois(self.current.recovered)
        self._put(replace(self.current, recovered=()))

    # Two visits

    @property
    def visits(self) -> tuple[Exam, Exam] | None:
        """The earlier and the later one, if two are open."""
        exams = list(self.exams.values())
        return (exams[0], exams[1]) if len(exams) == 2 else None

    @property
    def dates_give_order(self) -> bool:
        dates = {exam.series.metadata.date for exam in self.exams.values()}
        return len(dates) == 2 and None not in dates

    @property
    def visit_view(self) -> str:
        """How both visits are shown together. Not at all while one is drawn on or has its map."""
        covered = self.tool or (self.overlay and self.maps)
        return self._visit_view if self.visits and not covered else ""

    def show_visits(self, view: str) -> None:
        """With "", show the current visit alone, and its map again."""
        if view:
            self.take_tool("")
        if view or self.visit_view:
            self.show_overlay(None if view else self.parameter)
        self._visit_view = view
        self.view_changed.emit()

    def carry(self, rois: Iterable[Roi]) -> None:
        """Replace the later visit's carried ROIs. This is no step to undo."""
        if self.visits is None:
            return
        if (later := self.visits[1].with_carried(rois)).key != self.current.key:
            self._put(later)
        else:
            keys = [roi.key for roi in later.rois]
            self._set_rois(later, self._active if self._active in keys else next(iter(keys), None))

    def nudge(self, millimetres: Iterable[float]) -> None:
        if self.visits is not None:
            self._put(replace(self.visits[1], nudge=tuple(millimetres)))

    def keep_visits(self, *keys: int) -> None:
        """In this order. The others are closed, and what was carried or nudged is dropped."""
        alone = (replace(self.exams[key].with_carried(()), nudge=(0, 0, 0)) for key in keys)
        self.exams = {exam.key: exam for exam in alone}
        for steps in (self._undo, self._redo):
            steps[:] = [
                step._replace(rois=tuple(roi for roi in step.rois if not roi.carried))
                for step in steps
                if step.exam in keys
            ]
        self.select_exam(keys[0])

    # ROIs

    @property
    def rois(self) -> list[TrackedRoi]:
        return list(self.exam.rois) if self.exam else []

    @property
    def active_roi(self) -> TrackedRoi | None:
        return self.roi(self._active)

    def roi(self, key: int | None) -> TrackedRoi | None:
        return next((roi for roi in self.rois if roi.key == key), None)

    def select_roi(self, key: int) -> None:
        if key != self._active:
            self._active = key
            self.active_roi_changed.emit()

    def add_rois(self, rois: Iterable[Roi], stored: bool = False) -> list[TrackedRoi]:
        """The first becomes active. `stored` says that they come from a file."""
        exam = self.current.with_rois(rois)
        if added := [roi for roi in exam.rois if roi not in self.current.rois]:
            self._edit(exam.with_stored(added if stored else ()), added[0].key)
        return added

    def new_roi(self) -> None:
        taken = {roi.name for roi in self.rois}
        name = next(f"ROI {n}" for n in itertools.count(1) if f"ROI {n}" not in taken)
        self.add_rois([Roi(name, np.zeros_like(self.current.roi_mask))])
        self.take_tool(self.tool or "brush")

    def edit_roi(self, key: int, gesture: object = None, **changes: Any) -> None:
        """Change its mask, name, colour or reader. Edits of one `gesture` are undone as one."""
        self._edit(self.current.with_edit(key, **changes), self._active, gesture)

    def delete_rois(self, *keys: int) -> None:
        rois = tuple(roi for roi in self.rois if roi.key not in keys)
        last = rois[-1].key if rois else None
        self._edit(replace(self.current, rois=rois), last if self._active in keys else self._active)

    def undo(self) -> None:
        """Take back the last change to any ROI."""
        self._go_back(self._undo, self._redo)

    def abandon(self, gesture: object) -> None:
        """Take back this gesture's edits, if they were the last, and leave nothing to redo."""
        if self._undo and self._undo[-1].gesture is gesture:
            self._go_back(self._undo, [])

    def redo(self) -> None:
        self._go_back(self._redo, self._undo)

    def take_tool(self, tool: str, brush_size: int | None = None) -> None:
        """The first tool that is taken starts the first ROI. With "", put it down."""
        self.tool, self.brush_size = tool, brush_size or self.brush_size
        if tool and self.active_roi is None:
            self.new_roi()
        else:
            self.tool_changed.emit()

    def set_dragging(self, dragging: bool) -> None:
        self.dragging = dragging
        if not dragging:
            self.drag_ended.emit()

    # Fits

    @property
    def scope(self) -> Scope:
        """Until the user says otherwise, the ROIs if there are any, and else the slice."""
        return self._scope or ("rois" if self.rois else "slice")

    @property
    def fits(self) -> dict[str, ivim.Maps]:
        """Every fit's maps, by name."""
        return _ByName((each.maps.name, each.maps) for each in self.exam.fits) if self.exam else {}

    @property
    def stale(self) -> Mapping[str, str]:
        """As `Exam.stale`, but for a live fit, which catches up by itself."""
        stale, live = (self.exam.stale, self.exam.live_fit) if self.exam else ({}, None)
        return {name: why for name, why in stale.items() if not live or name != live.maps.name}

    @property
    def fit(self) -> Fit | None:
        """The one that is shown."""
        fits = self.exam.fits if self.exam else ()
        return next((each for each in fits if each.key == self._shown), fits[-1] if fits else None)

    @property
    def maps(self) -> ivim.Maps | None:
        return self.fit.maps if self.fit else None

    @property
    def hiding_remark(self) -> str:
        return overlays.hiding_remark(self.hidden, self.maps, self.parameter) if self.maps else ""

    @property
    def estimate_choices(self) -> tuple[str, bool]:
        """For the ROIs' own estimates: the shown fit's model and use of high b, or the next's."""
        request = self.fit.request if self.fit else self.request(self.method)
        return request.model, bool(request.settings.get("include_high_b"))

    def choose(
        self,
        method: str | None = None,
        engine: str | None = None,
        scope: Scope | None = None,
        settings: Any = None,
        model: str | None = None,
    ) -> None:
        """Change how the next fit is made. `settings` belong to the chosen method."""
        self.method, self.model = method or self.method, model or self.model
        self.engine, self._scope = engine or self.engine, scope or self._scope
        self.settings[self.method] = settings or self.settings[self.method]
        self.choices_changed.emit()

    def models(self, method: str | None = None) -> list[str]:
        """The names of the models that the b-values support, of those that a method serves."""
        supported = ivim.supported_models(self.series.b_values) if self.series else ()
        names = [each.name for each in supported] or list(ivim.MODELS)
        served = ivim.METHODS[method].served if method else names
        return [name for name in served if name in names] or list(served)

    def request(self, name: str, model: str | None = None) -> FitRequest:
        """The present choices, as far as this method and this series can follow them."""
        method, possible = ivim.METHODS[name], self.models(name)
        wanted = (model or self.model, method.default_model, possible[0])
        model = next(each for each in wanted if each in possible)
        engine = self.engine if self.engine in method.engines else "native"
        return FitRequest(name, model, engine, asdict(self.settings[name]), self.scope)

    def add_fits(
        self, fits: Sequence[Fit], show: Fit | None = None, exam: int | None = None
    ) -> None:
        """To the exam of this key, or the current one. Show `show`, or else the last."""
        if (target := self.exam if exam is None else self.exams.get(exam)) is not None:
            self._shown = (show or fits[-1]).key
            self.overlay = None if self.visit_view else self.overlay or self.parameter
            self._put(target.with_fits(fits))

    def follow_rois(self, fits: tuple[Fit, ...]) -> None:
        """Take the fits of `Exam.with_following`. What is shown stays the user's choice."""
        self._put(replace(self.current, fits=fits))

    def remove_fit(self, fit: Fit) -> None:
        self._put(self.current.with_fits(removed=[fit]))

    def show_fit(self, name: str) -> None:
        self._shown = next(each.key for each in self.current.fits if each.maps.name == name)
        self.show_overlay(self.overlay)

    def show_overlay(self, name: str | None) -> None:
        """Show this map of the shown fit, or none."""
        self._settle(name)
        self.display_changed.emit()

    def hide_above(self, limits: Mapping[str, float]) -> None:
        """Make the voxels transparent in which any of these measures exceeds its limit."""
        self.limits = limits
        self.show_overlay(self.overlay)

    def view(self, panes: bool | None = None, computed_b: int | None = None) -> None:
        self.panes = self.panes if panes is None else panes
        self.computed_b = self.computed_b if computed_b is None else computed_b
        self.view_changed.emit()

    # Saved work

    @property
    def choices(self) -> dict[str, Any]:
        """JSON: what saved work holds besides the exam."""
        return {
            "method": self.method,
            "model": self.model,
            "engine": self.engine,
            "scope": self.scope,
            "settings": {name: asdict(settings) for name, settings in self.settings.items()},
            "shown": self.maps.name if self.maps else None,
            "overlay": self.overlay,
        }

    def restore(self, choices: Mapping[str, Any]) -> None:
        """Take up those of saved `choices` that this version has."""
        for name, usual in self.settings.items():
            with suppress(KeyError, TypeError, ValueError):
                saved = choices["settings"][name]
                known = {key: saved[key] for key in asdict(usual) if key in saved}
                self.settings[name] = type(usual)(**known)
        allowed: dict[str, list[Any]] = {
            "method": list(ivim.METHODS),
            "model": list(ivim.MODELS),
            "engine": ["native", "stan"],
            "scope": list(SCOPES),
        }
        self.choose(**{key: choices[key] for key in allowed if choices.get(key) in allowed[key]})
        if choices.get("shown") in list(self.fits):
            self.overlay = choices.get("overlay")
            self.show_fit(choices["shown"])

    def _edit(self, exam: Exam, active: int | None, gesture: object = None) -> None:
        if gesture is None or not self._undo or self._undo[-1].gesture is not gesture:
            self._undo.append(_Step(exam.key, self.current.rois, self._active, gesture))
            del self._undo[: -max(20, UNDO_BYTES // int(np.prod(exam.grid.shape)))]
        self._redo.clear()
        self._set_rois(exam, active)

    def _go_back(self, source: list[_Step], target: list[_Step]) -> None:
        if source:
            step = source.pop()
            if step.exam != self.current.key:
                self.select_exam(step.exam)
            target.append(_Step(step.exam, self.current.rois, self._active))
            self._set_rois(replace(self.current, rois=step.rois), step.active)

    def _set_rois(self, exam: Exam, active: int | None) -> None:
        before, scope, self._active = self._active, self.scope, active
        self._rename_partners(exam)
        self._put(exam)
        if active != before:
            self.active_roi_changed.emit()
        if scope != self.scope:
            self.choices_changed.emit()
        if active is None and self.tool:
            self.take_tool("")

    def _rename_partners(self, exam: Exam) -> None:
        """ROIs are paired by name, so a new name holds for both visits."""
        names = {roi.key: roi.name for roi in exam.rois}
        renamed = {old.name: names.get(old.key, old.name) for old in self.rois}
        for other in [each for each in self.exams.values() if each.key != exam.key]:
            for roi in other.rois:
                if (name := renamed.get(roi.name, roi.name)) != roi.name:
                    self._put(self.exams[other.key].with_edit(roi.key, name=name))

    def _put(self, exam: Exam) -> None:
        """The one place where an exam changes, and where the views hear what did."""
        self.exams[exam.key], old = exam, self.current
        if exam.key != old.key:
            self.visits_changed.emit()
            return
        self.exam = exam
        if refitted := exam.fits is not old.fits:
            self._settle(self.overlay)
        changes = [
            (self.series_changed, exam.series is not old.series),
            (self.series_changed, exam.corrects_motion != old.corrects_motion),
            (self.anatomy_changed, exam.anatomy is not old.anatomy),
            (self.rois_changed, exam.rois != old.rois),
            (self.fits_changed, refitted),
            (self.stale_changed, exam.stale != old.stale),
            (self.stored_changed, (exam.stored, exam.recovered) != (old.stored, old.recovered)),
            (self.display_changed, refitted),
            (self.visits_changed, self.visits is not None),
        ]
        for signal, changed in changes:
            if changed:
                signal.emit()

    def _settle(self, overlay: str | None) -> None:
        """Fall back on what the shown fit has."""
        self.overlay, self.hidden = overlay, None
        if (maps := self.maps) is None:
            return
        wanted = [name for name in (overlay, self.parameter) if name in maps.parameters]
        self.parameter = next(filter(None, wanted), maps.parameters[0])
        names = overlays.names(maps, self.parameter)
        if overlay not in (None, *names):
            self.overlay = self.parameter
        if limits := {name: self.limits[name] for name in names if name in self.limits}:
            self.hidden = unreliable(maps, limits, self.parameter)
