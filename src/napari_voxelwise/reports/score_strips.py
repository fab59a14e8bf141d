"""Readers' score maps as pictures: a strip of slices for each reader of a case."""

import base64
import io
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageColor

from napari_voxelwise.formats.scores import CODES, COLOURS
from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.agreement import Ratings
from napari_voxelwise.mrsi.agreement.measures import whole_scores

WIDTH = 760  # pixels
LARGEST_GRID = 128
MOST_CASES = 100
UNSCORED, GAP = "#f0f0f0", "#ffffff"
PALETTE = [UNSCORED, *(COLOURS[value] for value in CODES), GAP]


def case_strips(ratings: Ratings, readers: Sequence[str]) -> dict[str, dict[str, str]]:
    """PNG data URIs by case and reader, cropped to the voxels that any of `readers` read."""
    codes = np.nan_to_num(whole_scores(np.array([ratings.codes[name] for name in readers])))
    read = codes.any(0)
    strips = {}
    for index, case in enumerate(ratings.cases[:MOST_CASES]):
        here = read & (ratings.voxels[:, 0] == index)
        voxels = ratings.voxels[here, 1:]
        if not len(voxels) or np.ptp(voxels, axis=0).max() >= LARGEST_GRID:
            continue
        voxels = voxels - voxels.min(0)
        volumes = np.zeros((*(voxels.max(0) + 1), len(readers)), np.uint8)
        volumes[tuple(voxels.T)] = codes[:, here].T
        volumes = _slices_first(volumes, ratings.affines.get(case))
        strips[case] = {
            name: _png(volumes[..., k]) for k, name in enumerate(readers) if volumes[..., k].any()
        }
    return strips


def _slices_first(volumes: Array, affine: Array | None) -> Array:
    """(slice, row, column, reader): radiological if the affine is known, else (z, y, x)."""
    if affine is None:
        return volumes.transpose(2, 1, 0, 3)
    from nibabel import orientations

    change = orientations.ornt_transform(
        orientations.io_orientation(affine), orientations.axcodes2ornt("IPL")
    )
    return orientations.apply_orientation(volumes, change)


def _png(slices: Array) -> str:
    gap = len(PALETTE) - 1
    count, rows, columns = slices.shape
    across = min(count, WIDTH // (3 * (columns + 1)))
    padded = np.pad(slices, ((0, -count % across), (0, 1), (0, 1)), constant_values=gap)
    tiles = padded.reshape(-1, across, rows + 1, columns + 1).swapaxes(1, 2)
    mosaic = tiles.reshape(-1, across * (columns + 1))
    zoom = min(WIDTH // mosaic.shape[1], 8)
    image = Image.fromarray(mosaic.repeat(zoom, 0).repeat(zoom, 1))
    image.putpalette([part for colour in PALETTE for part in ImageColor.getrgb(colour)])
    png = io.BytesIO()
    image.save(png, "png", compress_level=3)
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
