"""The signal of arranged slices."""

from collections.abc import Callable
from io import BufferedReader
from itertools import groupby
from pathlib import Path

import numpy as np

from napari_voxelwise.formats import guards
from napari_voxelwise.formats.dicom.frames import Frame
from napari_voxelwise.formats.dicom.layout import Layout
from napari_voxelwise.formats.stack import DicomSource, Stack
from napari_voxelwise.geometry import Array, Image
from napari_voxelwise.progress import Progress, silent


def read_stack(layout: Layout, progress: Progress = silent) -> Stack:
    signal = np.empty(layout.shape[::-1], np.float32)
    places = [
        (frame, (volume, plane))
        for volume, frames in enumerate(layout.frames)
        for plane, frame in enumerate(frames)
    ]
    places.sort(key=lambda place: (place[0].path, place[0].stored))
    done = 0
    for path, group in groupby(places, lambda place: place[0].path):
        in_file = list(group)
        with open(path, "rb") as file:  # noqa: PTH123
            stored_values = _frame_reader(file, in_file[0][0])
            held = None
            for frame, index in in_file:
                if done % 8 == 0:
                    progress(done / len(places), "Reading the images")
                done += 1
                if held != frame.stored:
                    held, stored = frame.stored, stored_values(frame.stored)
                top, left, rows, columns = frame.window
                target = signal[index]
                target[...] = stored[top : top + rows, left : left + columns]
                if frame.slope != 1:
                    target *= frame.slope
                if frame.intercept:
                    target += frame.intercept
    first = layout.frames[0][0].acquisition
    slices = tuple((Path(frame.path).absolute(), frame.stored) for frame in layout.frames[0])
    source = DicomSource(slices, first.frame_of_reference, first.patient, first.repetition_time)
    return Stack(Image(signal.T, layout.affine), layout.volumes, layout.notes, source)


def _frame_reader(file: BufferedReader, frame: Frame) -> Callable[[int], Array]:
    """A function from the number of a stored frame to its (rows, columns) values."""
    acquisition, offset = frame.acquisition, frame.offset
    if offset is None:
        return _decoder(Path(frame.path))

    def read(stored: int) -> Array:
        values = np.empty(acquisition.size, acquisition.dtype)
        file.seek(offset + stored * values.nbytes)
        if file.readinto(values.data) < values.nbytes:
            raise guards.truncated(Path(frame.path))
        # The bits above those stored may hold an overlay, or lack the sign.
        if 0 < (unused := 8 * values.itemsize - acquisition.bits_stored) < 8 * values.itemsize:
            values <<= unused
            values >>= unused
        return values

    return read


def _decoder(path: Path) -> Callable[[int], Array]:
    import pydicom.pixels

    kind = "compressed in a way that can be read"
    with guards.reading(path, kind):
        dataset = pydicom.dcmread(path)

    def decode(stored: int) -> Array:
        with guards.reading(path, kind):
            return pydicom.pixels.pixel_array(dataset, index=stored, raw=True)

    return decode
