"""Filling the slices between drawn ones, by blending signed distance maps."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from napari_voxelwise import geometry
from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.outlining.editing import add_shifted
from napari_voxelwise.ivim.series import Series

# Parts that do not overlap are joined if their centres are within this many times the sum of their
# radii. It depends on how many of the two already overlap something, in the slice before or after.
JOINED_WITHIN = (np.inf, 2.5, 1.2)


class _Slice(NamedTuple):
    """A drawn slice's separate parts: their `labels` from 1, and the pixels (n, 2) of each."""

    position: int
    labels: Array
    parts: list[Array]


def fill_between_slices(mask: Array, series: Series, axis: int | None = None) -> Array:
    """Boolean (x, y, z): `mask` with the empty slices between its drawn ones filled.

    Drawn slices are unchanged. Slices cross `axis`; by default the acquired plane or, if the mask
    was plainly drawn in another plane, that one.
    """
    if not np.any(mask):
        return np.zeros(series.shape, bool)
    return fill_gaps(series.checked_mask(mask), series.affine, axis)


def fill_gaps(mask: Array, affine: Array, axis: int | None = None) -> Array:
    """As `fill_between_slices`, for a boolean mask on any grid."""
    filled = mask.copy(order="K")
    box = geometry.bounding_box(mask, 2)
    if axis is None:
        axis = drawn_across(mask, geometry.slice_axis(mask.shape, affine))
    planes = np.moveaxis(filled[box], axis, 0)
    size = np.delete(geometry.voxel_size(affine), axis)
    drawn = [_split(at, planes[at]) for at in np.flatnonzero(planes.any(axis=(1, 2))).tolist()]
    overlaps = [_overlaps(*pair) for pair in pairwise(drawn)]
    for at, (first, last) in enumerate(pairwise(drawn)):
        if (gap := last.position - first.position) == 1:
            continue
        # For each part, how many slices away it goes on, on its far side; 0 if it does not.
        before, after = np.zeros(len(first.parts), int), np.zeros(len(last.parts), int)
        if at > 0:
            before[overlaps[at - 1].any(axis=0)] = first.position - drawn[at - 1].position
        if at + 2 < len(drawn):
            after[overlaps[at + 1].any(axis=1)] = drawn[at + 2].position - last.position
        between = planes[first.position : last.position + 1]
        links = _links(first, last, overlaps[at], (before > 0, after > 0), size)
        for one, other in _matched(first, last, overlaps[at], links):
            _blend(between, one, other, size)
        ends = [(first, before, between, 1), (last, after, between[::-1], 0)]
        for own, spacing, onwards, others in ends:
            for part in np.flatnonzero(~(links | overlaps[at]).any(axis=others) & (spacing > 1)):
                _taper(onwards[: min(gap, spacing[part]) + 1], own.parts[part], size)
    return filled


def drawn_across(mask: Array, acquired: int) -> int:
    """The axis across which most drawn slices have a gap between them, or else `acquired`."""
    mask = mask[geometry.bounding_box(mask)]
    for axis in sorted(range(3), key=lambda axis: axis != acquired):
        steps = np.diff(np.flatnonzero(np.moveaxis(mask, axis, 0).any(axis=(1, 2))))
        if steps.size and np.median(steps) > 1:
            return axis
    return acquired


def _split(position: int, plane: Array) -> _Slice:
    from scipy import ndimage

    labels, _ = ndimage.label(plane, np.ones((3, 3)))
    parts = [
        # Columns that are contiguous make every later sum and extreme several times quicker.
        (np.array(np.nonzero(labels[box] == label)) + np.array([[box[0].start], [box[1].start]])).T
        for label, box in enumerate(ndimage.find_objects(labels), 1)
    ]
    return _Slice(position, labels, parts)


def _overlaps(first: _Slice, last: _Slice) -> Array:
    """Boolean (parts of the first, parts of the last)."""
    table = np.zeros((len(first.parts) + 1, len(last.parts) + 1), bool)
    table[first.labels, last.labels] = True
    return table[1:, 1:]


def _links(
    first: _Slice, last: _Slice, overlaps: Array, go_on: tuple[Array, Array], size: Array
) -> Array:
    """As `overlaps`: each part that overlaps nothing, with the nearest that may be the same."""
    alone, links = (~overlaps.any(axis=1), ~overlaps.any(axis=0)), np.zeros_like(overlaps)
    if not (alone[0].any() or alone[1].any()):
        return links
    centres = [np.array([part.mean(axis=0) for part in each.parts]) for each in (first, last)]
    areas = [np.array([len(part) for part in each.parts]) * size.prod() for each in (first, last)]
    distance = np.linalg.norm((centres[0][:, None] - centres[1]) * size, axis=2)
    settled = (go_on[0] | ~alone[0])[:, None].astype(int) + (go_on[1] | ~alone[1])
    radii = np.sqrt(areas[0] / np.pi)[:, None] + np.sqrt(areas[1] / np.pi)
    distance[distance > np.take(JOINED_WITHIN, settled) * radii] = np.inf
    for own, table, apart in ((alone[0], links, distance), (alone[1], links.T, distance.T)):
        table[own, apart[own].argmin(axis=1)] = True
    return np.asarray(links & np.isfinite(distance))


def _matched(
    first: _Slice, last: _Slice, overlaps: Array, links: Array
) -> Iterator[tuple[Array, Array]]:
    """The pixels of each shape and of what it turns into. Overlapping branches go together."""
    left = np.asarray(overlaps.any(axis=1))
    while left.any():
        own = np.arange(len(left)) == left.argmax()
        while ((wider := overlaps[:, overlaps[own].any(axis=0)].any(axis=1)) != own).any():
            own = wider
        left &= ~own
        yield (
            np.concatenate([first.parts[at] for at in np.flatnonzero(own)]),
            np.concatenate([last.parts[at] for at in np.flatnonzero(overlaps[own].any(axis=0))]),
        )
    for one, other in np.argwhere(links):
        yield first.parts[one], last.parts[other]


def _blend(planes: Array, first: Array, last: Array, size: Array) -> None:
    """Fill all but the two outer `planes`. The shapes are blended centre on centre, then moved."""
    travel = last.mean(axis=0) - first.mean(axis=0)
    whole = np.rint(travel).astype(int)
    corner, (one, other) = _signed_distances([first, last - whole], size)
    for at in range(1, len(planes) - 1):
        share = at / (len(planes) - 1)
        ahead, behind = (np.rint(part * travel).astype(int) for part in (share, 1 - share))
        blend = (1 - share) * one + share * np.roll(other, whole - ahead - behind, (0, 1))
        inside = blend > 0
        if np.count_nonzero(inside) < (least := min(len(first), len(last))):
            # Thin shapes that cross each other would vanish half way.
            inside = blend >= np.partition(blend, -least, axis=None)[-least]
        add_shifted(planes[at], inside, corner + ahead)


def _taper(planes: Array, part: Array, size: Array) -> None:
    """A part that ends shrinks to nothing, from the first of `planes` to the last."""
    corner, (depth,) = _signed_distances([part], size)
    for at in range(1, len(planes) - 1):
        add_shifted(planes[at], depth > depth.max() * at / (len(planes) - 1), corner)


def _signed_distances(shapes: list[Array], size: Array) -> tuple[Array, list[Array]]:
    """The corner of a box around the shapes, and in it the mm to each outline, positive inside."""
    from scipy import ndimage

    pixels = np.concatenate(shapes)
    corner, maps = pixels.min(axis=0) - 2, []
    for shape in shapes:
        inside = np.zeros(pixels.max(axis=0) - corner + 3, bool)
        inside[tuple((shape - corner).T)] = True
        border = inside.copy()
        border[1:-1, 1:-1] &= ~(
            inside[:-2, 1:-1] & inside[2:, 1:-1] & inside[1:-1, :-2] & inside[1:-1, 2:]
        )
        distance = ndimage.distance_transform_edt(~border, size)
        maps.append(np.where(inside, distance, -distance) + size.min() / 2)
    return corner, maps
