"""A small study in which a simulated reader has scored every patient but the last."""

import shutil
from functools import cache

import numpy as np

from napari_voxelwise import mrsi

SHAPE = (11, 10, 9)


@cache
def template(base):
    """The study's path, and each case's truth."""
    patients = list(mrsi.cohort(4, shape=SHAPE, points=256, snr=25))
    path = base / "taught.mrsistudy"
    with mrsi.Study.create(path, [patient.case for patient in patients]) as study:
        truths = {case: patient.truth for case, patient in zip(study.cases, patients, strict=True)}
        for case in list(truths)[:-1]:
            give(study, "e1", case, truths[case]["score"])
    return path, truths


def give(study, reader, case, scores):
    for score in np.unique(scores[scores > 0]).tolist():
        study.reading(reader).score_region(case, np.argwhere(scores == score), score)


def fresh_copy(tmp_path_factory):
    path, truths = template(tmp_path_factory.getbasetemp())
    return shutil.copy(path, tmp_path_factory.mktemp("taught") / path.name), truths
