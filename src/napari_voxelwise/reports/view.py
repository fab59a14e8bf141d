"""What the viewer shows, as plain arrays. It holds no patient's name, date or path."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from napari_voxelwise.display import DisplayGrid
from napari_voxelwise.geometry import Array, Roi


class Picture(NamedTuple):
    """An image or a map. `data` has the display axes, and `origin` and `scale` place it, in mm.

    `colours` (n, 4) span the `limits`. A `bar` is a colour bar.
    """

    data: Array
    origin: Sequence[float]
    scale: Sequence[float]
    limits: tuple[float, float]
    colours: Array
    gamma: float = 1.0
    opacity: float = 1.0
    smooth: bool = False
    bar: bool = False


class Panel(NamedTuple):
    """`pictures` are in order from the lowest up. `rois` are outlined."""

    title: str
    pictures: Sequence[Picture]
    rois: Sequence[Roi]


@dataclass(frozen=True, eq=False)
class View:
    """`axes` are the display axes across the slices, down the screen and along it.

    `box` (2, 2) holds the millimetres at the top and bottom edges, and at the left and right ones.
    """

    grid: DisplayGrid
    panels: Sequence[Panel]
    axes: tuple[int, int, int]
    box: Array
    slices: Sequence[int]
    oriented: bool = True

    @property
    def whole(self) -> Array:
        """The `box` around the series."""
        grid = self.grid
        return np.array(
            [np.array([-0.5, grid.shape[a] - 0.5]) * grid.scale[a] for a in self.axes[1:]]
        )

    def cropped(self) -> "View":
        """Without the empty canvas around the series."""
        box = np.clip(self.box, self.whole[:, :1], self.whole[:, 1:])
        return replace(self, box=box if np.ptp(box, axis=1).all() else self.whole)

    def through(self, roi: Roi) -> "View":
        """Of every slice that holds some of `roi`."""
        held = self.grid.to_display(roi.mask).any(axis=self.axes[1:])
        return replace(self, slices=np.flatnonzero(held).tolist())

    def plane(self, roi: Roi, index: int) -> Array:
        return self.grid.to_display(roi.mask).transpose(self.axes)[index]
