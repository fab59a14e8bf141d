"""napari's own Save, for our layers: NIfTI on the source's grid and in stored units."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats import nifti
from napari_voxelwise.formats.atomic import refuse_existing
from napari_voxelwise.formats.nifti_masks import write_rois
from napari_voxelwise.formats.text import write_text
from napari_voxelwise.geometry import Image, Roi
from napari_voxelwise.gui.fitting.placed import KEY


def write_layers(path: str, layers: list[tuple[Any, dict[str, Any], str]]) -> list[str]:
    """ROIs share one file. If that or one image is not all, each is named PATH_LAYER.nii.gz."""
    target = Path(path if path.lower().endswith((".nii", ".nii.gz")) else f"{path}.nii.gz")
    images, rois, lists = {}, [], {}
    for data, options, kind in layers:
        name, placed = options["name"], options["metadata"].get(KEY)
        if placed is None:
            raise InputError(
                f"The layer “{name}” has no known place in the patient. Use it as a series or as "
                "ROIs in the IVIM fitting widget first."
            )
        if kind == "labels":
            affine, colours = placed.grid.affine, options["colormap"].colors
            colour = "#{:02x}{:02x}{:02x}".format(*np.rint(255 * colours[-1, :3]).astype(int))
            rois.append(Roi(name, placed.grid.from_display(np.asarray(data)) != 0, colour))
        elif kind == "image":
            values = placed.grid.from_display(np.asarray(data)) / np.float32(placed.display_scale)
            images[name] = Image(values, placed.grid.affine)
            if placed.scan is not None:
                lists[name] = " ".join(f"{b:g}" for b in placed.scan.series.b_values) + "\n"
    names = [*images, *["rois"] * bool(rois)]
    if not names:
        raise InputError("The outlines are only a picture. Select the ROIs' own layers to save.")
    files = [target] if len(names) == 1 else _beside(target, names)
    b_files = {
        file.with_name(f"{nifti.stem(file)}.bval"): lists[name]
        for name, file in zip(names, files, strict=True)
        if name in lists
    }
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
