"""From coils and repeats to one FID a voxel."""

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.geometry import Array

COIL = "DIM_COIL"
REPEATS = ("DIM_DYN", "DIM_MEAS", "DIM_PHASE_CYCLE")


def combine(data: Array, axes: tuple[str, ...]) -> Array:
    """(x, y, z, n) from (x, y, z, n, ...), whose further `axes` have NIfTI-MRS names."""
    for axis, length in zip(axes, data.shape[4:], strict=True):
        if length > 1 and axis not in (COIL, *REPEATS):
            raise InputError(
                f"The data have {length} steps along {axis!s:.20}, which cannot be averaged. "
                "Only coils and repeats can be combined; save the step you want on its own."
            )
    repeats = tuple(4 + k for k, axis in enumerate(axes) if axis != COIL)
    if repeats:
        data = data.mean(axis=repeats)
    coils = data.reshape(*data.shape[:4], -1)
    if coils.shape[4] == 1:
        return coils[..., 0]
    return _combine_coils(np.nan_to_num(coils, posinf=0, neginf=0))


def _combine_coils(coils: Array) -> Array:
    """The weighted sum with the best SNR, given the coils' noise covariance.

    After whitening, the weights are the leading singular vector of each voxel's early signal. The
    result has the noise of a typical coil in every voxel.
    """
    points, count = coils.shape[3:]
    tails = coils[..., -points // 8 :, :].reshape(-1, count)
    tails = tails[:: 1 + len(tails) // 100_000].astype(complex)
    covariance = tails.T @ tails.conj()
    power = np.trace(covariance).real / count
    # Shrinkage, for few noise samples, dead coils, and tails that are zero.
    shrunk = covariance / (power or 1) + np.eye(count) * (1e-3 + count / len(tails))
    whitening = np.linalg.inv(np.linalg.cholesky(shrunk))
    combined = np.empty(coils.shape[:4], np.complex64)
    for row in np.ndindex(coils.shape[:2]):
        early = coils[row][:, : points // 4] @ whitening.T
        leading = np.linalg.eigh(early.mT @ early.conj())[1][..., -1]
        leading *= np.exp(-1j * np.angle(leading[:, :1]))
        combined[row] = (coils[row] @ (leading.conj() @ whitening)[..., None])[..., 0]
    return combined
