"""A study small enough to read to the end in a test."""

import shutil
from functools import cache

from napari_voxelwise import mrsi
from napari_voxelwise.mrsi.simulation.spectra import write_cohort

SHAPE = (7, 6, 4)
PATIENTS = "Erika Mustermann 1961-08-12"


@cache
def template(base):
    """The study's path and its cases' (spectra, T2, gland) files; made once for each process."""
    sources = write_cohort(base / PATIENTS, count=2, shape=SHAPE, points=256)
    mrsi.Study.create(base / "template.mrsistudy", sources).close()
    return base / "template.mrsistudy", sources


@cache
def late_patients():
    """Cases that the template does not hold."""
    return [mrsi.simulate(seed, shape=SHAPE, points=256).case for seed in (101, 102, 103)]


def fresh_copy(tmp_path_factory, path):
    return shutil.copy(template(tmp_path_factory.getbasetemp())[0], path)


def finish(reading, value=1):
    shown = []
    while reading.current is not None:
        shown.append(reading.current)
        reading.score(value)
    return shown
