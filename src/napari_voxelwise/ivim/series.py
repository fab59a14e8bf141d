"""A diffusion series."""

from dataclasses import dataclass, field

import numpy as np

from napari_voxelwise import geometry
from napari_voxelwise.errors import InputError
from napari_voxelwise.geometry import Array, Shape


@dataclass(frozen=True, eq=False)
class Series:
    """`signal` is (x, y, z, n), `b_values` (n,) in s/mm2, and `affine` maps voxels to RAS mm.

    `notes` are sentences on what was done to the data, such as corrected b-values. They go into
    every fit's record, so they never name a patient or a path.
    """

    signal: Array = field(repr=False)
    b_values: Array
    affine: Array
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        signal = np.asarray(self.signal)
        b_values = np.asarray(self.b_values, float).ravel()
        affine = np.asarray(self.affine, float)
        if signal.ndim != 4 or not signal.size:
            raise InputError(
                "A diffusion series has four dimensions (x, y, z and one volume per b-value), "
                f"but this image has shape {signal.shape}."
            )
        if len(b_values) != signal.shape[3]:
            raise InputError(
                f"There are {len(b_values)} b-values, but the series has {signal.shape[3]} volumes."
            )
        if not (np.isfinite(b_values) & (b_values >= 0)).all():
            raise InputError("Every b-value must be a number, zero or more.")
        if affine.shape != (4, 4) or not np.isfinite(affine).all() or not np.linalg.det(affine):
            raise InputError("The affine must be an invertible 4 x 4 matrix.")
        if np.iscomplexobj(signal):
            signal = np.abs(signal)
        if signal.dtype != np.float64:
            signal = signal.astype(np.float32, copy=False)
        object.__setattr__(self, "signal", signal)
        object.__setattr__(self, "b_values", b_values)
        object.__setattr__(self, "affine", affine)

    @property
    def shape(self) -> Shape:
        """(x, y, z)."""
        return self.signal.shape[:3]

    @property
    def slice_axis(self) -> int:
        """The voxel axis that crosses the acquired plane."""
        return geometry.slice_axis(self.shape, self.affine)
