"""Two open visits: their registration, the ROIs that it carries, and their change."""

from contextlib import suppress
from dataclasses import dataclass

from napari_voxelwise.geometry import Roi
from napari_voxelwise.ivim import visits
from napari_voxelwise.ivim.exam import Exam
from napari_voxelwise.ivim.visits.change import pair_rois
from napari_voxelwise.progress import Progress, silent


@dataclass(frozen=True, eq=False)
class FollowUp:
    """The exams are as they were when it was made. `registration` is `found` after the nudge.

    `carried` are the earlier ROIs that have no outline of their own in the later visit.
    """

    before: Exam
    after: Exam
    found: visits.VisitRegistration
    registration: visits.VisitRegistration
    carried: list[Roi]

    def compare(self, progress: Progress = silent) -> visits.Change:
        before, after = self.before, self.after
        rois = before.drawn, after.outlined
        change = visits.compare_visits(
            before.series, after.series, *rois, self.registration, progress=progress
        )
        change.rows  # noqa: B018  # found here, in the worker, and cached
        return change


def inputs(before: Exam, after: Exam) -> tuple[object, ...]:
    """Equal for two pairs of exams if they give the same `FollowUp`."""
    return _registered_from(before, after), before.drawn, after.outlined, after.nudge


def follow_up(
    before: Exam, after: Exam, last: FollowUp | None = None, progress: Progress = silent
) -> FollowUp:
    """The registration of `last` serves again if the images and the earlier masks are the same."""
    before, after = (_corrected(exam, progress) for exam in (before, after))
    if last and _registered_from(last.before, last.after) == _registered_from(before, after):
        found = last.found
    else:
        found = visits.register_visits(before.series, after.series, before.drawn, None, progress)
    registration, carried = found.nudged(after.nudge), []
    if not registration.failed:
        with suppress(visits.RegistrationFailed):  # the comparison says why
            pairs, names = pair_rois(before.drawn, after.outlined, registration, [])
            carried = [later for _, later in pairs if later.name in names]
    return FollowUp(before, after, found, registration, carried)


def _registered_from(before: Exam, after: Exam) -> tuple[object, ...]:
    images = ((exam.correction, exam.corrects_motion) for exam in (before, after))
    return *images, [id(roi.mask) for roi in before.drawn]


def _corrected(exam: Exam, progress: Progress) -> Exam:
    if exam.corrects_motion:
        exam.correction.get(progress)
    return exam.with_motion(exam.corrects_motion)
