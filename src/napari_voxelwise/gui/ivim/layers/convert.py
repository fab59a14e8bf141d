"""Series and ROIs from the user's own layers, and NIfTI files from ours."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Image, Labels, Shapes

from napari_voxelwise import geometry, ivim
from napari_voxelwise.display import DisplayGrid
from napari_voxelwise.errors import InputError
from napari_voxelwise.formats import nifti
from napari_voxelwise.formats.common.files import refuse_existing, write_text, writing
from napari_voxelwise.formats.nifti import write_rois
from napari_voxelwise.geometry import Array, Roi
from napari_voxelwise.gui.viewer.layers import METADATA_KEY, source_of
from napari_voxelwise.ivim.exam import Exam
from napari_voxelwise.ivim.scan import Scan, given_b_values
from napari_voxelwise.ivim.workspace import UNKNOWN_ORIENTATION


def series_layers(viewer: Any) -> list[Any]:
    return [
        layer
        for layer in viewer.layers
        if isinstance(layer, Image) and layer.ndim == 4 and not (layer.rgb or layer.multiscale)
        if not source_of(layer)
    ]


def is_drawing(layer: Any) -> bool:
    return isinstance(layer, Labels | Shapes) and not source_of(layer)


def exam_from_layer(layer: Any, bvals: Any) -> Exam:
    """A layer is (b, z, y, x) as napari orders it, or (x, y, z, b) as nibabel does."""
    shape = layer.data.shape
    if bvals is None:
        count = shape[0] if shape[3] > 32 or shape[3] == shape[2] else shape[3]
        raise ivim.MissingBValues(f"the layer “{layer.name}”", count)
    try:
        b_values, first = given_b_values(bvals, shape[0]), True
    except InputError as error:
        try:
            b_values, first = given_b_values(bvals, shape[3]), False
        except InputError:
            raise error from None
    signal, size = np.asarray(layer.data), np.abs(layer.scale)
    if first:  # negative steps keep the picture as it was
        signal, size = signal.T, -size[::-1]
    affine = np.diag([*size[:3], 1])
    series = ivim.Series(signal, np.array(b_values), affine, (UNKNOWN_ORIENTATION,))
    return Exam.of(Scan.from_series(series), layer.name, oriented=False)


def labels_over(layer: Any, source: Any, series: ivim.Series) -> Array | None:
    """Labels (x, y, z) that were painted voxel for voxel on the layer that a series came from."""
    if not (isinstance(layer, Labels) and is_drawing(layer)):
        return None
    data = np.asarray(layer.data)
    data = data.T if series.affine[0, 0] < 0 else data
    if data.shape[:3] != series.shape or not np.allclose(layer.scale, source.scale[-layer.ndim :]):
        return None
    return data.max(axis=3) if data.ndim == 4 else data.copy()


def labels_on_screen(layer: Any, grid: DisplayGrid, here: tuple[float, ...]) -> Array:
    """Labels (x, y, z): what a Labels or Shapes layer covers, whatever its own scale and shift.

    A 2D layer counts for the slice at `here`, the viewer's position.
    """
    to_grid = _layer_to_grid(layer, grid, here)
    if isinstance(layer, Shapes):
        labels = np.zeros(grid.shape, np.uint8)
        for vertices, kind in zip(layer.data, layer.shape_type, strict=True):
            corners = np.pad(vertices[:, -3:], ((0, 0), (max(0, 3 - layer.ndim), 0)))
            _fill(labels, corners @ to_grid[:3, :3].T + to_grid[:3, 3], kind)
    else:
        data = np.asarray(layer.data[0] if layer.multiscale else layer.data)
        data = data.reshape(-1, *(1, *data.shape)[-3:]).max(axis=0)
        labels = geometry.resample(geometry.Image(data, to_grid), grid.shape, np.eye(4))
    return grid.from_display(labels)


def _layer_to_grid(layer: Any, grid: DisplayGrid, here: tuple[float, ...]) -> Array:
    """The affine from the layer's last three axes to display voxels."""
    count = min(layer.ndim, 3)
    points = np.vstack([np.zeros(layer.ndim), np.eye(layer.ndim)[-count:]])
    world = np.array([layer.data_to_world(point)[-count:] for point in points])
    affine = np.diag([*grid.scale, 1.0])
    affine[0, 3] = here[-3]
    affine[3 - count : 3, 3 - count : 3] = (world[1:] - world[0]).T
    affine[3 - count : 3, 3] = world[0]
    return np.diag([*np.reciprocal(grid.scale), 1]) @ affine


def _fill(labels: Array, corners: Array, kind: str) -> None:
    across = int(np.ptp(corners, axis=0).argmin())
    index = round(corners[0, across])
    if len(corners) < 3 or not 0 <= index < labels.shape[across]:
        return
    fill = geometry.fill_ellipse if kind == "ellipse" else geometry.fill_polygon
    plane = np.moveaxis(labels, across, 0)[index]
    plane |= fill(np.delete(corners, across, axis=1), plane.shape)


def write_layers(path: str, layers: list[tuple[Any, dict[str, Any], str]]) -> list[str]:
    """napari's own Save: on the source's grid and in stored units.

    ROIs share one file. If that or one image is not all, each is named PATH_LAYER.nii.gz.
    """
    target = Path(path if path.lower().endswith((".nii", ".nii.gz")) else f"{path}.nii.gz")
    images, rois, lists = {}, [], {}
    for data, options, kind in layers:
        name, source = options["name"], options["metadata"].get(METADATA_KEY)
        if source is None:
            raise InputError(
                f"The layer “{name}” has no known place in the patient. Use it as a series or as "
                "ROIs in the IVIM fitting widget first."
            )
        if kind == "labels":
            affine, colours = source.grid.affine, options["colormap"].colors
            colour = "#{:02x}{:02x}{:02x}".format(*np.rint(255 * colours[-1, :3]).astype(int))
            rois.append(Roi(name, source.grid.from_display(np.asarray(data)) != 0, colour))
        elif kind == "image":
            values = source.grid.from_display(np.asarray(data)) / np.float32(source.display_scale)
            images[name] = geometry.Image(values, source.grid.affine)
            if source.b_values is not None:
                lists[name] = " ".join(f"{b:g}" for b in source.b_values) + "\n"
    names = [*images, *["rois"] * bool(rois)]
    if not names:
        raise InputError("The outlines are only a picture. Select the ROIs' own layers to save.")
    files = [target] if len(names) == 1 else _beside(target, names)
    b_files = {
        file.with_name(f"{nifti.stem(file)}.bval"): lists[name]
        for name, file in zip(names, files, strict=True)
        if name in lists
    }
    with writing(target.parent):
        # napari's dialog has asked about `path` alone; its b-values go with it.
        if not (files == [Path(path)] and target.exists()):
            refuse_existing([*files, *b_files])
        for image, file in zip(images.values(), files, strict=False):
            nifti.write_image(file, image, overwrite=True)
        if rois:
            write_rois(files[-1], rois, affine, overwrite=True)
        for file, text in b_files.items():
            write_text(file, text, overwrite=True)
    return [str(file) for file in (*files, *b_files)]


def _beside(target: Path, names: list[str]) -> list[Path]:
    """Display units are dropped from a name, since the file is in stored units."""
    words = [re.sub(r"\W+", "_", name.split(" (")[0].replace("*", "star")) for name in names]
    words = [f"{word}_{n}" if word in words[:n] else word for n, word in enumerate(words)]
    return [target.with_name(f"{nifti.stem(target)}_{word}.nii.gz") for word in words]
