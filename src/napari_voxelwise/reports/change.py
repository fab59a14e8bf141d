"""The change between two visits as a folder: a printable page, a table, ROIs and a map."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from napari_voxelwise.display import DisplayGrid
from napari_voxelwise.formats import nifti
from napari_voxelwise.formats.common.files import PathLike, refuse_existing, write_text, writing
from napari_voxelwise.formats.tables import write_csv
from napari_voxelwise.geometry import Image
from napari_voxelwise.ivim.visits import COLUMNS, Change
from napari_voxelwise.ivim.visits.change import VOLUME
from napari_voxelwise.progress import Progress, silent
from napari_voxelwise.reports import colours, html
from napari_voxelwise.reports.change_lines import REPEATABILITY
from napari_voxelwise.reports.comparison import figures, wording
from napari_voxelwise.reports.comparison.map_grid import DIVERGING, Column, MapGrid

FILES = ("report.html", "change.csv", "rois_after.nii.gz", "change_map.nii.gz")
SLICES = 3


def write_change(
    folder: PathLike,
    change: Change,
    overwrite: bool = False,
    dates: bool = False,
    progress: Progress = silent,
) -> None:
    """Write all of `FILES` or none. The visits' dates appear only with `dates`."""
    page, table, rois, signs = paths = [Path(folder) / name for name in FILES]
    refuse_existing(paths, overwrite)
    progress(0, "Writing the report")
    text = html.render(
        "change.html",
        change=change,
        pictures=_pictures(change),
        dates=dates,
        repeatability=REPEATABILITY,
        volume=VOLUME,
        wording=wording,
    )
    with writing(folder, progress):
        write_csv(table, COLUMNS, change.rows, overwrite)
        nifti.write_rois(rois, change.after_rois, change.after.affine, overwrite)
        nifti.write_image(signs, Image(change.map, change.before.affine), overwrite=overwrite)
        write_text(page, text, overwrite)


def change_grid(change: Change) -> MapGrid:
    """D in both visits on one scale, and where it changed; all on the earlier visit's grid."""
    assert change.fits
    shown, first = change.model.parameters["D"], change.fits[0]["D"]
    second = np.where(
        np.isfinite(first), change.registration.to_before(change.fits[1]["D"], 0), np.nan
    )
    top = max(colours.upper_limit([each]) for each in (first, second))
    scale = shown.display_unit, shown.colour_map, 0, top
    columns = [
        *(
            Column(f"{shown.label} {when}", *scale, shown.display_scale)
            for when in ("before", "after")
        ),
        Column("Change", "−1 fell, 0 uncertain, 1 rose", DIVERGING, -1, 1),
    ]
    return MapGrid(columns, {"": [first, second, change.map]})


def anatomy_grid(change: Change) -> MapGrid:
    """The lowest b of both visits on the earlier one's grid, by which to check the registration."""
    first, second = (s.signal[..., s.b_values.argmin()] for s in (change.before, change.after))
    images = {"Before": first, "After, registered": change.registration.to_before(second)}
    columns = [
        Column(title, "signal", "gray", 0, colours.white_level(np.nan_to_num(image)))
        for title, image in images.items()
    ]
    return MapGrid(columns, {"": [np.nan_to_num(image) for image in images.values()]})


def _pictures(change: Change) -> Iterator[tuple[str, Figure]]:
    """For the slices in which the first ROIs are largest."""
    series, rois = change.before, change.before_rois
    grid = DisplayGrid(series.shape, series.affine)
    in_plane = tuple(axis for axis in range(3) if axis != grid.slice_axis)
    largest = (int(grid.to_display(roi.mask).sum(axis=in_plane).argmax()) for roi in rois)
    underlay = series.signal[..., series.b_values.argmin()]
    grids = {"the images at the lowest b, with the earlier ROIs.": anatomy_grid(change)}
    if change.fits:
        grids = {
            "the maps, and the voxels that changed beyond their uncertainty.": change_grid(change)
        } | grids
    for index in sorted(list(dict.fromkeys(largest))[:SLICES]):
        for caption, each in grids.items():
            figure = figures.grid_figure(each, grid, underlay, rois, index)
            yield f"Slice {index + 1} of the earlier visit: {caption}", figure
