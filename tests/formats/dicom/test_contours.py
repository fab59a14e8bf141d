import gzip

import numpy as np
import pydicom
import pytest
import scanner
from scanner import Truth, item

from napari_voxelwise import ivim
from napari_voxelwise.ivim.loading import own_series, place_rois

TRUTH = Truth.make((24, 20, 12), (0, 800))  # oblique, with slices 4 mm apart
SERIES = ivim.Series(TRUTH.signal, TRUTH.b_values, TRUTH.affine)


def boxes(slices, left=3.5, right=9.5, top=2.5, bottom=7.5):
    corners = [(left, top), (right, top), (right, bottom), (left, bottom)]
    return [[(*corner, z) for corner in corners] for z in slices]


def write(folder, structures, decimals=4, frame=""):
    """`structures` holds contours in voxel coordinates, by ROI number."""

    def contour(corners):
        points = np.array(corners) @ TRUTH.lps[:3, :3].T + TRUTH.lps[:3, 3]
        data = [f"{value:.{decimals}f}" for value in points.ravel()]
        return item(ContourGeometricType="CLOSED_PLANAR", ContourData=data)

    dataset = item(
        SOPClassUID=pydicom.uid.RTStructureSetStorage,
        StructureSetROISequence=[
            item(ROINumber=number, ReferencedFrameOfReferenceUID=frame) for number in structures
        ],
        ROIContourSequence=[
            item(ReferencedROINumber=number, ContourSequence=list(map(contour, contours)))
            for number, contours in structures.items()
        ],
    )
    dataset.save_as(folder / "rt.dcm", implicit_vr=True)
    return folder / "rt.dcm"


def block(slices):
    mask = np.zeros(SERIES.shape, bool)
    mask[4:10, 3:8, slices] = True
    return mask


@pytest.mark.parametrize("decimals", [4, 2, 1])
def test_each_structure_has_its_own_thickness(tmp_path, decimals):
    on_t2 = 1.3 + 0.75 * np.arange(14)
    cases = {
        2: (on_t2[:1], [1]),
        3: (on_t2[10:11], [9]),
        5: (on_t2[:10], range(1, 9)),
        6: ([4, 5, 8], [4, 5, 8]),
        7: (on_t2[[0, 10]], [1, 9]),
        8: (on_t2[[0, 1, 2, 9, 10]], [1, 2, 3, 8, 9]),
        9: ([5.3, 5.55], [5]),
    }
    path = write(tmp_path, {number: boxes(drawn) for number, (drawn, _) in cases.items()}, decimals)
    placed = place_rois(path, SERIES)
    assert not placed.notes
    for roi, (number, (_, slices)) in zip(placed.rois, cases.items(), strict=True):
        assert roi.label == number
        assert np.array_equal(roi.mask, block(list(slices))), number


@pytest.mark.parametrize("decimals", [4, 2, 1])
def test_contours_through_the_centres_of_border_voxels(tmp_path, decimals):
    hole, specks = boxes([2], 5, 8, 4, 6), [[(20, 5, 2)], [(20, 9, 2), (20, 11, 2)]]
    path = write(tmp_path, {1: boxes([1, 2], 4, 9, 3, 7) + hole + specks}, decimals)
    expected = block([1, 2])
    expected[6:8, 5, 2] = False
    expected[20, [5, 9, 10, 11], 2] = True
    assert np.array_equal(ivim.load_mask(path, SERIES), expected)


def test_contours_that_overlap_or_repeat_do_not_cancel(tmp_path):
    path = write(tmp_path, {1: boxes([2], right=7.5) + boxes([2], left=5.5) + boxes([3, 3])})
    assert np.array_equal(ivim.load_mask(path, SERIES), block([2, 3]))


def test_one_structure_drawn_in_two_planes(tmp_path):
    sagittal = [[(15, y, z) for y, z in [(2.5, 0.5), (7.5, 0.5), (7.5, 3.5), (2.5, 3.5)]]]
    expected = block([2])
    expected[15, 3:8, 1:4] = True
    assert np.array_equal(
        ivim.load_mask(write(tmp_path, {1: boxes([2]) + sagittal}), SERIES), expected
    )


def test_cut_lost_and_empty_structures_are_told(tmp_path):
    path = write(tmp_path, {1: boxes(range(9, 21)), 2: boxes([30]), 3: []})
    assert place_rois(path, SERIES).notes == [
        "75% of “ROI 1” lies outside the series.",
        "“ROI 2” covers no voxel of the series and was left out.",
        "“ROI 3” is empty in the file and was left out.",
    ]


def test_a_structure_set_finds_its_own_visit(tmp_path):
    visits = []
    for uid in ("1.1", "1.2"):
        images = scanner.changed(scanner.classic(TRUTH), FrameOfReferenceUID=uid)
        visits.append(ivim.load_series(scanner.save(tmp_path / uid, images)))
    packed = tmp_path / "rt.dcm.gz"
    packed.write_bytes(gzip.compress(write(tmp_path, {1: boxes([2])}, frame="1.2").read_bytes()))
    assert own_series(packed, visits) is visits[1]
    assert np.array_equal(ivim.load_mask(packed, visits[1]), block([2]))
    assert own_series(write(tmp_path, {1: boxes([2])}), visits) is None
