"""What the readers of masks return, and the one rule for whether an image is a mask."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.geometry import Array, Image

MAX_SEGMENTS = 255
# No scan has so few grey values.
FEW_VALUES = 16


@dataclass(frozen=True, eq=False)
class Segment:
    """The voxels of a 3D `image` that equal `value`, or none without an image.

    Segments may share an image. `label` is the number that the file gives the segment. `points`
    (n, 3) in RAS mm sample it evenly, where the image holds only part of it.
    """

    image: Image | None
    value: int
    label: int
    name: str | None = None
    colour: str | None = None
    points: Array | None = None


def is_mask(data: Array) -> bool:
    """Whether an image that came without a word is a mask, and not anatomy."""
    sample = data.ravel("K")[:: 1 + data.size // 20_000]
    if len(np.unique(sample)) > MAX_SEGMENTS and np.nanmax(sample.real) > 1.5:
        return False
    return as_labels(data, surely_mask=False) is not None


def as_labels(data: Array, surely_mask: bool = True) -> Array | None:
    """Whole numbers that are 0 outside, or None if the image is no mask.

    Any two values make a mask. Whole numbers keep their values, fractions count from one half,
    and a few other values are labels that were scaled.
    """
    if data.dtype == bool:
        data = data.view(np.uint8)
    elif data.dtype.kind not in "iu":
        data = np.nan_to_num(data.real, posinf=0, neginf=0)
    marked = data[data != 0]
    values = np.unique(np.append(marked, 0) if marked.size < data.size else marked).astype(float)
    whole = np.abs(values - np.rint(values)).max() <= 0.05 and np.abs(values).max() < 2**31
    whole = whole and (len(values) > 2 or len(np.unique(np.rint(values))) == len(values))
    # Without a zero, 1 and 2 are both labels, and 100 and 200 are a shifted mask.
    are_labels = whole and values[0] >= 0 and (values[0] == 0 or values[-1] <= FEW_VALUES)
    if len(values) <= 2 and not are_labels:
        return _of_two_values(data, values)
    top = values[-1]
    if len(values) > FEW_VALUES and _is_fractional(marked, top, data.size):
        return (data >= (0.5 if top < 1.5 else top / 2)).view(np.uint8)
    if whole and (top >= 0.5 or len(values) == 1):
        labels = data if data.dtype.kind in "iu" else np.rint(data).astype(np.int32)
        return labels if len(values) <= FEW_VALUES or _is_label_map(labels) else None
    if 0.5 <= top < 1.5 and (surely_mask or len(values) <= FEW_VALUES):
        return (data >= 0.5).view(np.uint8)
    if len(values) <= FEW_VALUES:
        return _unscaled(values)[np.searchsorted(values, data)]
    return np.zeros(data.shape, np.uint8) if surely_mask and top < 0.5 else None


def split_labels(image: Image, name: str, series_volumes: int = 0) -> list[Segment]:
    """A segment for each label of a 3D or 4D mask.

    A label that is drawn on several volumes is one segment. But volumes that all use the same one
    label are a segment each, unless there is one for each of the `series_volumes`.
    """
    if (labels := as_labels(image.data)) is None:
        raise InputError(f"{name} holds values that are not labels: it is an image, not a mask.")
    volumes = np.moveaxis(labels.reshape(*labels.shape[:3], -1, order="A"), 3, 0)
    images = [Image(volume, image.affine) for volume in volumes]
    drawn: dict[int, list[int]] = {}
    for index, volume in enumerate(volumes):
        for value in np.unique(volume[volume != 0]).tolist():
            drawn.setdefault(value, []).append(index)
    if len(drawn) == 1 and len(volumes) != series_volumes:
        ((value, indices),) = drawn.items()
        if any((volumes[index] != volumes[indices[0]]).any() for index in indices[1:]):
            return [Segment(images[index], value, index + 1) for index in indices]
    check_count(len(drawn), name)
    segments = []
    for value, indices in sorted(drawn.items()):
        if len(indices) == 1:
            segments.append(Segment(images[indices[0]], value, value))
        else:
            union = (volumes[indices] == value).any(axis=0)
            segments.append(Segment(Image(union.view(np.uint8), image.affine), 1, value))
    return segments


def distinct_labels(labels: Sequence[int | None]) -> list[int]:
    """Each label as it is; a missing or repeated one becomes the lowest that is free."""
    free = (label for label in count(1) if label not in labels)
    return [
        label if label and label not in labels[:index] else next(free)
        for index, label in enumerate(labels)
    ]


def valid_colour(text: object) -> str | None:
    return text if isinstance(text, str) and re.fullmatch("#[0-9a-fA-F]{6}", text) else None


def check_count(rois: int, name: str) -> None:
    if rois > MAX_SEGMENTS:
        raise InputError(f"{name} has {rois} ROIs, more than the limit of {MAX_SEGMENTS}.")


def hex_colour(red: float, green: float, blue: float) -> str:
    """#rrggbb of components from 0 to 1."""
    return "#" + "".join(f"{round(255 * min(max(part, 0), 1)):02x}" for part in (red, green, blue))


def _of_two_values(data: Array, values: Array) -> Array:
    """The background is zero or, where a shift has moved it, the value of most of the corners."""
    if len(values) == 1 or values[0] == 0:
        return (data != 0).view(np.uint8)
    corners = data[np.ix_(*([0, -1] for _ in data.shape))]
    lower_is_outside = np.mean(corners == corners.dtype.type(values[0])) >= 0.5
    return ((data == data.max()) == lower_is_outside).view(np.uint8)


def _is_fractional(marked: Array, top: float, size: int) -> bool:
    """A probability, or a mask that was interpolated: full inside, and with a narrow edge."""
    full = np.count_nonzero(marked > 0.9 * top) / (np.count_nonzero(marked > 0.1 * top) or 1)
    if 0.5 <= top < 1.5:
        return bool(full > 0.3 or np.count_nonzero(marked > 0.02) < 0.1 * size)
    return bool(round(top) in (100, 255) and full > 0.5 and np.mean(marked == top) < 0.99)


def _is_label_map(labels: Array) -> bool:
    """Neighbours mostly share their label, and seldom their grey value."""
    marked = labels != 0
    values = len(np.unique(labels[marked]))
    alike = np.count_nonzero((labels[1:] == labels[:-1]) & marked[1:])
    size = np.count_nonzero(marked)
    return bool((values <= MAX_SEGMENTS and size < 8 * values) or alike > size / 2)


def _unscaled(values: Array) -> Array:
    """The smallest whole numbers in the proportions of the values; failing that, their ranks."""
    steps = values - (0 if 0 in values else values[0])
    for smallest in range(1, FEW_VALUES):
        labels = smallest * steps / np.abs(steps[steps != 0]).min()
        if np.abs(labels - np.rint(labels)).max() < 1e-3 and np.abs(labels).max() <= MAX_SEGMENTS:
            return np.rint(labels).astype(np.int32)
    return (np.cumsum(steps != 0) * (steps != 0)).astype(np.int32)
