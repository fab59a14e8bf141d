"""A reader study: its cases, readings and scores, in one SQLite file."""

from napari_voxelwise.mrsi.study.cases import StudyCase
from napari_voxelwise.mrsi.study.reading import Reading
from napari_voxelwise.mrsi.study.records import Event, ReaderRun
from napari_voxelwise.mrsi.study.study import SUFFIX, Study, key_path

__all__ = ["SUFFIX", "Event", "ReaderRun", "Reading", "Study", "StudyCase", "key_path"]
