"""A reader study: its cases, readings and scores, in one SQLite file."""

from napari_voxelwise.mrsi.study.cases import StudyCase
from napari_voxelwise.mrsi.study.creation import check_cases, key_path
from napari_voxelwise.mrsi.study.events import Event, Unblinding
from napari_voxelwise.mrsi.study.order import Plan
from napari_voxelwise.mrsi.study.reading import Reading
from napari_voxelwise.mrsi.study.records import ReaderRun
from napari_voxelwise.mrsi.study.study import SUFFIX, Study

__all__ = [
    "SUFFIX",
    "Event",
    "Plan",
    "ReaderRun",
    "Reading",
    "Study",
    "StudyCase",
    "Unblinding",
    "check_cases",
    "key_path",
]
