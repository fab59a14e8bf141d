"""What the panes show of two visits. Only these pictures are resampled, never what is fitted."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from napari_voxelwise.geometry import Array, Roi
from napari_voxelwise.ivim.exam import Exam
from napari_voxelwise.ivim.follow_up import FollowUp
from napari_voxelwise.ivim.visits import Change
from napari_voxelwise.reports import colours, overlays

WORDS = ("Earlier visit", "Later visit")
FELL_SAME_ROSE = ["#3b8bff", "#9a9a9a", "#ff4030"]


class VisitPane(NamedTuple):
    """`image` and `overlay` are (x, y, z). `caption` is the title without a date or a name."""

    title: str
    caption: str
    image: Array
    white: float
    rois: Sequence[Roi]
    overlay: overlays.Overlay | None = None
    limits: tuple[float, float] = (0, 1)


def visit_name(exam: Exam, index: int) -> str:
    """For the screen alone. `index` is 0 for the earlier visit, and 1 for the later."""
    return f"{('Earlier', 'Later')[index]}: {exam.series.metadata.date or exam.title}"


def visit_panes(pair: FollowUp, on: int, b_value: float, change: Change | None) -> list[VisitPane]:
    """Both visits near `b_value` on the grid of visit `on`; with a `change`, also its maps."""
    move = pair.registration.to_after if on else pair.registration.to_before

    def placed(values: Array, index: int, order: int = 0) -> Array:
        return values if index == on else move(values, order)

    panes, exams = [], (pair.before, pair.after)
    for index, exam in enumerate(exams):
        b_values = exam.series.b_values
        volume = int(np.abs(b_values - b_value).argmin())
        image = exam.series.signal[..., volume]
        rois = [*exam.outlined, *pair.carried] if index else exam.drawn
        rois = [replace(roi, mask=placed(roi.mask, index) > 0) for roi in rois]
        what = f"\nb = {b_values[volume]:g} s/mm²"
        titles = visit_name(exam, index) + what, WORDS[index] + what
        shown = np.nan_to_num(placed(image, index, 1))
        panes.append(VisitPane(*titles, shown, colours.white_level(image), rois))
    if change is None or change.fits is None:
        return panes
    maps = [overlays.overlay(each, "D", "D") for each in change.fits]
    limits = 0, max(colours.upper_limit([each.values]) for each in maps) * maps[0].scale
    for index, each in enumerate(maps):
        panes[index] = panes[index]._replace(
            title=f"{visit_name(exams[index], index)}\n{each.title}",
            caption=f"{WORDS[index]}\n{each.title}",
            overlay=each._replace(values=placed(each.values, index)),
            limits=limits,
        )
    title = f"{change.model.parameters['D'].label} rose (red) or fell (blue)"
    signs = overlays.Overlay("Change", placed(change.map, 0), FELL_SAME_ROSE)
    third = panes[0]._replace(title=title, caption=title, overlay=signs, limits=(-1.5, 1.5))
    # A red or blue outline would pass for changed voxels.
    return [*panes, third._replace(rois=[replace(roi, colour="#ffffff") for roi in third.rois])]
