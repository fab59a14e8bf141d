"""The (blocks, rows, 16) arrays that kernels work on: 16 voxels a block, one quantity a row."""

import numpy as np
from numpy.typing import DTypeLike

from napari_voxelwise.geometry import Array

WIDTH = 16
CACHE_LINE = 64
# The kernels' diffusivities are this many times larger, and their b-values smaller, than mm2/s.
UNIT = 1000.0
TO_ENGINE = np.array([UNIT, 1, UNIT], np.float32)


def empty(blocks: int, rows: int, dtype: DTypeLike = np.float32) -> Array:
    """Starts on a cache line, so that no vector straddles two."""
    size = blocks * rows * WIDTH * np.dtype(dtype).itemsize
    memory = np.empty(size + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(blocks, rows, WIDTH)


def full(blocks: int, rows: int, value: float, dtype: DTypeLike = np.float32) -> Array:
    array = empty(blocks, rows, dtype)
    array.fill(value)
    return array


def pack(values: Array, dtype: DTypeLike = np.float32) -> Array:
    """(voxels, rows) as blocks; spare lanes are zero."""
    whole, rest = divmod(len(values), WIDTH)
    packed = empty(whole + bool(rest), values.shape[1], dtype)
    by_voxel = packed.transpose(0, 2, 1)
    by_voxel[:whole] = values[: whole * WIDTH].reshape(whole, WIDTH, values.shape[1])
    by_voxel[whole:, :rest] = values[whole * WIDTH :]
    by_voxel[whole:, rest:] = 0
    return packed


def unpack(packed: Array) -> Array:
    """Blocks as (voxels, rows), spare lanes included."""
    return packed.transpose(0, 2, 1).reshape(-1, packed.shape[1])
