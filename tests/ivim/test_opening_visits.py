"""Which visit a mask belongs to, and saved work whose visits have moved."""

import shutil

import numpy as np
import pydicom
import pytest
import scanner

from napari_voxelwise.geometry import Roi
from napari_voxelwise.ivim import workspace
from napari_voxelwise.ivim.opening import Drop, open_drops


@pytest.fixture
def visits(tmp_path):
    exams = []
    for visit in range(2):
        images = scanner.classic(scanner.Truth.make(seed=visit))
        images = scanner.changed(images, FrameOfReferenceUID=f"1.{visit}")
        exams.append(open_drops([Drop([scanner.save(tmp_path / f"v{visit}", images)])], None).exam)
    return exams


@pytest.mark.parametrize("own", range(2))
def test_dicom_outlines_go_to_the_visit_that_they_name(visits, tmp_path, own):
    truth, item = scanner.Truth.make(), scanner.item
    corners = [
        truth.position(2, *each) for each in ((1.5, 1.5), (5.5, 1.5), (5.5, 4.5), (1.5, 4.5))
    ]
    contour = item(
        ContourGeometricType="CLOSED_PLANAR", ContourData=list(np.ravel(corners).tolist())
    )
    item(
        SOPClassUID=pydicom.uid.RTStructureSetStorage,
        StructureSetROISequence=[item(ROINumber=1, ReferencedFrameOfReferenceUID=f"1.{own}")],
        ROIContourSequence=[item(ReferencedROINumber=1, ContourSequence=[contour])],
    ).save_as(tmp_path / "rt.dcm", implicit_vr=True)
    opened = open_drops([Drop(rois=tmp_path / "rt.dcm")], visits[1 - own], visits=visits)
    assert {key: rois[0].mask.sum() for key, rois in opened.rois.items()} == {visits[own].key: 12}


def test_a_moved_visit_is_found_and_never_mistaken_for_the_other(
    visits, tmp_path_factory, tmp_path
):
    mask = np.zeros(visits[1].series.shape, bool)
    mask[2:5, 2:5, 1] = True
    path, later = tmp_path / "work.voxelwise", visits[1].with_rois([Roi("node", mask)])
    workspace.save_workspace(path, workspace.workspace_of(visits[0], {}, later))
    moved = shutil.move(tmp_path / "v1", tmp_path_factory.mktemp("elsewhere"))
    for data in (None, tmp_path / "v0"):
        with pytest.raises(workspace.DataMissing, match="later visit"):
            workspace.open_workspace(path, data, accept_changed=True)
    work = workspace.open_workspace(path, moved)
    assert work.later.scan.fingerprint == later.scan.fingerprint != work.scan.fingerprint
    assert np.array_equal(work.later.rois[0].mask, mask)
    assert not work.rois
