"""Moving the anatomy onto the diffusion series."""

from dataclasses import replace
from functools import partial

import numpy as np

from napari_voxelwise.geometry import Image
from napari_voxelwise.gui.ivim.actions.base import Action
from napari_voxelwise.gui.widgets.tasks import Work
from napari_voxelwise.ivim.anatomy import Anatomy, translation
from napari_voxelwise.ivim.exam import Exam
from napari_voxelwise.progress import Progress

NUDGE = 0.5  # mm


class Aligning(Action):
    def align(self) -> None:
        exam = self.state.current

        def work(progress: Progress) -> tuple[Anatomy, Image]:
            assert exam.anatomy_source is not None
            aligned = exam.anatomy_source.aligned(exam.series, progress)
            progress(0.8, "Aligning the anatomy")
            return aligned, aligned.on(exam.series)

        self.tasks.when_free(partial(self.tasks.run, work, partial(self._take, exam), "Aligning"))

    def nudge(self, down: int, right: int) -> None:
        """By steps on the screen. The picture moves at once, and is resampled in the background."""
        exam, dims = self.state.current, self.layers.viewer.dims
        if exam.anatomy is None or exam.anatomy_source is None:
            return
        steps = np.zeros(dims.ndim)
        steps[list(dims.displayed[-2:])] = self.layers.panes.grid.directions * (down, right)
        shift = exam.grid.to_patient[:3, :3] @ steps[-3:] * NUDGE
        shown = Image(exam.anatomy.data, translation(shift) @ exam.anatomy.affine)
        self._move(exam.anatomy_source.nudged(shift), shown)

    def reset(self) -> None:
        if (exam := self.state.current).anatomy and exam.anatomy_source:
            self._move(replace(exam.anatomy_source, motion=np.eye(4)), exam.anatomy)

    def _move(self, source: Anatomy, meanwhile: Image) -> None:
        self._take(self.state.current, (source, meanwhile))
        self.tasks.refresh(self._prepare, lambda done: self._take(*done) if done else None)

    def _prepare(self) -> Work | None:
        if (exam := self.state.exam) is None or (source := exam.anatomy_source) is None:
            return None
        return lambda _: (exam, (source, source.on(exam.series)))

    def _take(self, before: Exam, result: tuple[Anatomy, Image]) -> None:
        """Unless the anatomy has been moved or replaced meanwhile."""
        exam, (source, shown) = self.state.exam, result
        if exam is not None and exam.anatomy_source is before.anatomy_source:
            self.state.set_anatomy(shown, source)
            self.status.inform(source.remark(exam.series) or "The anatomy is where it was scanned.")
