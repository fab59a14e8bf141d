"""Running fits and the motion correction, and what is asked before Stan runs."""

import itertools
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from qtpy.QtCore import Signal

from napari_voxelwise import ivim
from napari_voxelwise.gui.ivim.actions.base import Action
from napari_voxelwise.gui.widgets.tasks import Work
from napari_voxelwise.ivim import stan
from napari_voxelwise.ivim.exam import Correction, Exam, Fit, Lazy
from napari_voxelwise.progress import Progress
from napari_voxelwise.reports.comparison.wording import voxel_count

BUILT_IN = "Use built-in engine"
MISSING = (
    "Stan needs CmdStan, a free program that is not installed yet. It is a download that takes "
    "about 1 GB of disk and a few minutes. In a terminal: voxelwise install-stan"
)


class _LongRun(Exception):
    """Its arguments are the voxels and the seconds."""


class Fitting(Action):
    compared = Signal(list)  # the fits of the methods that were asked for by name

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self._engine = self.state.engine
        self._measured: Lazy[Correction] | None = None
        self.state.choices_changed.connect(self._engine_chosen)
        self.state.series_changed.connect(self._series_changed)
        self.layers.images.appeared.connect(self._series_changed)
        self._series_changed()

    def fit(
        self,
        methods: Sequence[str] = (),
        models: Sequence[str] = (),
        notes: Sequence[str] = (),
        wait: float = 0,
    ) -> None:
        """Fit these methods with these models, or the chosen ones.

        The user has agreed to `wait` seconds for Stan.
        """
        state, exam = self.state, self.state.current
        pairs = itertools.product(methods or [state.method], models or [state.model])
        requests = list(
            {(r.method, r.model): r for r in itertools.starmap(state.request, pairs)}.values()
        )
        slice_index = self.layers.images.slice_index
        again = partial(self.fit, methods, models, notes)
        on_stan = [state.settings[each.method] for each in requests if each.engine == "stan"]

        def work(progress: Progress) -> list[Fit]:
            if on_stan:
                voxels = int(np.count_nonzero(exam.voxels(requests[0].scope, slice_index)))
                seconds = sum(stan.estimate_seconds(settings, voxels) for settings in on_stan)
                if seconds > max(stan.LONG_SECONDS, wait):
                    raise _LongRun(voxels, seconds)
            return exam.fitted(requests, slice_index, progress)

        questions: dict[type[Exception], Any] = {
            ivim.TooFewBValues: self._offer_adc,
            stan.StanMissing: lambda _: self._offer_install(again),
            _LongRun: partial(self._ask_to_wait, again),
        }
        done = partial(self._show, exam, bool(methods), notes, time.perf_counter())
        self.tasks.run(work, done, "Fitting", questions)
        self.layers.maps.expect(True)
        self.tasks.when_free(partial(self.layers.maps.expect, False))

    def _show(
        self, exam: Exam, comparing: bool, notes: Sequence[str], started: float, fits: list[Fit]
    ) -> None:
        state = self.state
        state.correct_motion()
        state.take_tool("")
        # The map under a comparison is the one that the user comes back to.
        own = [each for each in fits if each.request.method == state.method]
        state.add_fits(fits, (state.fit or (own or fits)[-1]) if comparing else None, exam.key)
        if state.exam is None or state.exam.key != exam.key:
            return
        self.layers.images.reveal(fits[-1].mask)
        said = [
            f"{each.maps.label} already covers these voxels, and is kept."
            for each in fits
            if each in exam.fits
        ]
        if new := [each.maps for each in fits if each not in exam.fits]:
            names, count = ", ".join(maps.label for maps in new), new[-1].record["voxels"]
            said.insert(
                0, f"{names}: {voxel_count(count)} in {time.perf_counter() - started:.2f} s."
            )
            said += [note for maps in new for note in maps.record["notes"]]
        if fits[-1].request.scope == "rois":
            said += [f"“{roi.name}” is empty." for roi in exam.rois if roi not in exam.drawn]
        said = [text for text in dict.fromkeys(said) if text not in state.exam.series.notes]
        self.status.inform(" ".join([*said, *notes]))
        if comparing:
            self.compared.emit(fits)

    def _offer_adc(self, error: Exception) -> None:
        self.status.show_error(str(error))
        self.status.offer.make(
            "", {"Fit ADC instead": partial(self._retry, self.fit, method="adc")}
        )

    def _retry(self, again: Callable[[], object], **choices: Any) -> None:
        self.state.choose(**choices)
        again()

    def _ask_to_wait(self, again: Callable[..., object], run: _LongRun) -> None:
        voxels, seconds = run.args
        self.status.offer.make(
            f"Stan will take {stan.in_words(seconds)} for {voxel_count(voxels)}. "
            "The built-in engine fits the same model far faster.",
            {
                "Run Stan": partial(again, seconds),
                BUILT_IN: partial(self._retry, again, engine="native"),
                "Cancel": None,
            },
        )

    def _engine_chosen(self) -> None:
        before, self._engine = self._engine, self.state.engine
        if self._engine != before:
            if BUILT_IN in self.status.offer.buttons:
                self.status.offer.withdraw()
            if self._engine == "stan" and not stan.is_installed():
                self._offer_install(lambda: None)

    def _offer_install(self, again: Callable[[], object]) -> None:
        def installed(cmdstan: Any) -> None:
            self.status.inform(f"CmdStan {cmdstan.version} is installed.")
            again()

        install = partial(self.tasks.run, stan.install, installed, "Installing CmdStan")
        built_in = partial(self._retry, again, engine="native")
        self.status.offer.make(MISSING, {"Install CmdStan": install, BUILT_IN: built_in})

    def _series_changed(self) -> None:
        """Motion is measured once the image is there, while the user looks. A fit waits for it."""
        exam = self.state.exam
        correction = exam.correction if exam and self.layers.images.on_screen else None
        if correction is not self._measured:
            self._measured = correction
            self.tasks.refresh(self._measure, self._measured_motion, restart=True)

    def _measure(self) -> Work | None:
        return self._measured.get if self._measured else None

    def _measured_motion(self, _: object) -> None:
        self.state.correct_motion()
