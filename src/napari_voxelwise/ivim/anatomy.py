"""The anatomical image under a series, and how it has been moved to match. No voxel measured is."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from napari_voxelwise import display
from napari_voxelwise.errors import InputError
from napari_voxelwise.geometry import Array, Image
from napari_voxelwise.ivim.series import Series
from napari_voxelwise.progress import Progress, silent

TITLE = "Anatomy"
# Patients move less than this, in mm and in degrees, between the series of one examination.
FURTHEST, MOST_TURNED = 25, 10


@dataclass(frozen=True, eq=False)
class Anatomy:
    """`source` is as it was read, and `motion` (4, 4) takes its millimetres to the series'.

    `title` may name a patient: it is for the screen alone.
    """

    source: Image
    title: str = TITLE
    motion: Array = field(default_factory=lambda: np.eye(4))

    @classmethod
    def behind(cls, shown: Image, motion: ArrayLike) -> Self:
        """Of an image that has been through `on`, such as that in saved work."""
        matrix = np.array(motion, float).reshape(4, 4)
        return cls(Image(shown.data, np.linalg.solve(matrix, shown.affine)), motion=matrix)

    @property
    def moved(self) -> Image:
        return Image(self.source.data, self.motion @ self.source.affine)

    def on(self, series: Series) -> Image:
        """On the slices of `series`, with its own detail."""
        underlay = display.underlay(self.moved, series.shape, series.affine)
        if not underlay.data.any():
            raise InputError(
                "The anatomical image lies elsewhere in space: it covers none of the series. Check "
                "that it is from the same examination."
            )
        return underlay

    def nudged(self, millimetres: ArrayLike) -> Self:
        """Further to the patient's right, front and head."""
        return replace(self, motion=translation(millimetres) @ self.motion)

    def aligned(self, series: Series, progress: Progress = silent) -> Self:
        """Rigidly, from where it lies now."""
        from napari_voxelwise.ivim.visits.registration import register_anatomy

        progress(0, "Aligning the anatomy")
        change = register_anatomy(series, self.moved)
        shift, degrees = _size(np.eye(4) if change is None else change, series)
        if change is None or np.linalg.norm(shift) > FURTHEST or degrees > MOST_TURNED:
            raise InputError(
                "No match was found, so the anatomy stays where it is. Move it closer with the "
                "arrows, and try again."
            )
        return replace(self, motion=change @ self.motion)

    def remark(self, series: Series) -> str:
        """How far it has been moved, at the middle of the series."""
        shift, degrees = _size(self.motion, series)
        words = ("right", "left"), ("anterior", "posterior"), ("superior", "inferior")
        parts = [
            f"{abs(mm):.1f} mm {pair[int(mm < 0)]}"
            for mm, pair in zip(shift, words, strict=True)
            if abs(mm) >= 0.05
        ]
        parts += [f"turned {degrees:.1f}°"] * (degrees >= 0.05)
        return f"Anatomy moved: {', '.join(parts)}." if parts else ""


def translation(millimetres: ArrayLike) -> Array:
    matrix = np.eye(4)
    matrix[:3, 3] = millimetres
    return matrix


def _size(motion: Array, series: Series) -> tuple[Array, float]:
    """The shift (3,) in mm of the series' middle, and the angle in degrees."""
    middle = series.affine @ [*(np.array(series.shape) - 1) / 2, 1]
    cosine = np.clip((np.trace(motion) - 2) / 2, -1, 1)
    return (motion @ middle - middle)[:3], float(np.degrees(np.arccos(cosine)))
