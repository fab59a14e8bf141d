"""Two readers' outlines throughout a cohort."""

from collections.abc import Sequence
from typing import Any

from napari_voxelwise.errors import InputError, explain
from napari_voxelwise.formats.common.files import PathLike
from napari_voxelwise.ivim.batch.run import Batch
from napari_voxelwise.ivim.job import Job
from napari_voxelwise.ivim.outlines import OutlineRow, compare_outlines
from napari_voxelwise.progress import Progress, part, silent


def cohort_outlines(
    folder: PathLike,
    out: PathLike,
    patterns: Sequence[str],
    job: Job,
    progress: Progress = silent,
    **naming: Any,
) -> tuple[dict[str, list[OutlineRow]], dict[str, str]]:
    """Each case's rows under its public name, and by its own name why a case has none.

    `patterns` are those of the two readers' masks. The cases are found and named as by `Batch`,
    whose `key` and `keep_names` are `naming`.
    """
    first, second = (Batch(folder, out, job, masks=pattern, **naming) for pattern in patterns)
    others = {task.visit.name: task.visit for task in second.tasks}
    rows, refused, codes = {}, {}, dict(first.codes)
    for done, task in enumerate(first.tasks):
        visit, other = task.visit, others.get(task.visit.name)
        share = part(progress, done / len(first.tasks), (done + 1) / len(first.tasks))
        try:
            if problem := visit.problem or (other and other.problem):
                raise InputError(problem.cause)
            if not (visit.masks and other and other.masks):
                raise InputError("It lacks a mask of one of the readers.")
            if set(visit.masks) & set(other.masks):
                raise InputError("One of its masks matches both readers' patterns.")
            series, rois = task.load(share)
            _, theirs = task.job.loading.placed(series, other.masks, task.coder.roi_name)
            rows[task.label.name] = compare_outlines(series, rois, theirs, job.model)
            codes |= task.coder.used
        except (InputError, OSError) as error:
            refused[visit.name] = explain(error)
    first.key.add(codes)
    return rows, refused
