"""What the readers of masks return, whatever the format."""

from dataclasses import dataclass

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.geometry import Array, Image

MAX_SEGMENTS = 255


@dataclass(frozen=True, eq=False)
class Segment:
    """The voxels of a 3D `image` that equal `label`. Segments may share an image."""

    image: Image
    label: int
    name: str | None = None
    colour: str | None = None


def split_labels(image: Image, name: str) -> list[Segment]:
    """A segment for each label of each volume. Fractions count as inside from one half."""
    volumes = np.moveaxis(image.data.reshape(*image.data.shape[:3], -1), 3, 0)
    segments = []
    for volume in volumes:
        labels = Image(_whole_numbers(volume, name), image.affine)
        values = np.unique(labels.data[labels.data != 0])
        segments += [Segment(labels, int(value)) for value in values[: MAX_SEGMENTS + 1]]
        if len(segments) > MAX_SEGMENTS:
            raise InputError(
                f"{name} has more than {MAX_SEGMENTS} different values: it is an image, not a mask."
            )
    return segments


def hex_colour(red: float, green: float, blue: float) -> str:
    """#rrggbb of components from 0 to 1."""
    return "#" + "".join(f"{round(255 * min(max(part, 0), 1)):02x}" for part in (red, green, blue))


def _whole_numbers(volume: Array, name: str) -> Array:
    if volume.dtype.kind in "biu":
        return volume
    volume = np.nan_to_num(volume.real, posinf=0, neginf=0)
    rounded = np.floor(volume + 0.5)
    largest = np.abs(rounded).max()
    if largest >= 2**31 or (largest > 1 and np.abs(volume - rounded).max() > 0.05):
        raise InputError(f"{name} holds values that are not labels: it is an image, not a mask.")
    return rounded.astype(np.int32)
