import highdicom
import nibabel
import nrrd
import numpy as np
import pydicom
import pytest
import scanner
from hypothesis import given
from hypothesis import strategies as st
from scanner import Truth, item

from napari_voxelwise import InputError, ivim
from napari_voxelwise.formats import nrrd as nrrd_format
from napari_voxelwise.formats.detect.rois import read_rois
from napari_voxelwise.formats.detect.series import read_anatomy
from napari_voxelwise.formats.nifti import write_image, write_rois
from napari_voxelwise.geometry import Image, Roi

TRUTH = Truth.make()
SERIES = ivim.Series(TRUTH.signal, TRUTH.b_values, TRUTH.affine)
GLAND, LESION = np.zeros((2, *SERIES.shape), bool)
GLAND[2:10, 1:6, 1:4] = LESION[3:5, 2:5, 2] = True
LABELS = (3 * GLAND + 4 * LESION).astype(np.int16)


def moved(x=0, y=0, z=0):
    return TRUTH.affine @ nibabel.affines.from_matvec(np.eye(3), [x, y, z])


@given(st.permutations(range(3)), st.tuples(*[st.sampled_from([1, -1])] * 3))
def test_a_cropped_mask_in_any_axis_order(tmp_path_factory, order, signs):
    path = tmp_path_factory.mktemp("mask") / "mask.nii"
    cropped = nibabel.Nifti1Image(LABELS, TRUTH.affine).slicer[1:11, :7, 1:]
    cropped.as_reoriented(np.transpose([order, signs])).to_filename(path)
    assert np.array_equal(ivim.load_mask(path, SERIES), LABELS)


def test_a_mask_drawn_on_a_finer_image(tmp_path):
    fine = GLAND.repeat(3, 0).repeat(3, 1)
    affine = moved(-1 / 3, -1 / 3) @ np.diag([1 / 3, 1 / 3, 1, 1])
    write_image(tmp_path / "Zzyzx_liver.nii", Image(fine, affine))
    (roi,) = ivim.load_rois(tmp_path / "Zzyzx_liver.nii", SERIES)
    assert np.array_equal(roi.mask, GLAND)
    assert roi.name == "liver"


def test_overlaps_names_and_colours_round_trip(tmp_path):
    rois = [Roi("Läsion <1>", LESION, "#ff0000"), Roi("gland", GLAND)]
    write_rois(tmp_path / "rois.nii.gz", rois, TRUTH.affine)
    for back, roi in zip(ivim.load_rois(tmp_path / "rois.nii.gz", SERIES), rois, strict=True):
        assert (back.name, back.colour) == (roi.name, roi.colour)
        assert np.array_equal(back.mask, roi.mask)
    assert np.array_equal(ivim.load_mask(tmp_path / "rois.nii.gz", SERIES), 2 * GLAND - LESION)


def test_names_from_a_bids_table(tmp_path):
    write_image(tmp_path / "dseg.nii.gz", Image(LABELS, TRUTH.affine))
    (tmp_path / "dseg.tsv").write_text("index\tname\n7\tcore\n")
    names = [roi.name for roi in ivim.load_rois(tmp_path / "dseg.nii.gz", SERIES)]
    assert names == ["ROI 3", "core"]


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (Image(0 * LABELS, TRUTH.affine), "empty"),
        (Image(LABELS, moved(z=50)), "elsewhere in space"),
        (Image(LABELS, np.eye(4)), "without its position"),
        (Image(TRUTH.signal[..., 0], TRUTH.affine), "not a mask"),
    ],
)
def test_refusals(tmp_path, image, cause):
    write_image(tmp_path / "mask.nii", image)
    with pytest.raises(InputError, match=cause):
        ivim.load_mask(tmp_path / "mask.nii", SERIES)


def test_a_mask_with_no_affine_is_refused(tmp_path):
    nibabel.Nifti1Image(LABELS, None).to_filename(tmp_path / "mask.nii")
    with pytest.raises(InputError, match="without its position"):
        ivim.load_mask(tmp_path / "mask.nii", SERIES)


def test_rois_beyond_the_series_are_told(tmp_path):
    write_image(tmp_path / "mask.nii", Image(LABELS, moved(z=3)))
    cut, lost = read_rois(tmp_path / "mask.nii", SERIES.shape, SERIES.affine).notes
    assert cut.startswith("65% of “ROI 3”")
    assert "“ROI 7” covers no voxel" in lost


def test_slicer_layers_repeat_their_labels(tmp_path):
    path = tmp_path / "a.seg.nrrd"
    header = {
        "space": "left-posterior-superior",
        "space directions": np.vstack([[np.nan] * 3, TRUTH.lps[:3, :3].T]),
        "space origin": TRUTH.lps[:3, 3],
    }
    for layer, name in enumerate(["gland", "L?sion"]):
        keys = {"Name": name, "Layer": layer, "LabelValue": 1, "Color": "0 1 0"}
        header |= {f"Segment{layer}_{key}": value for key, value in keys.items()}
    nrrd.write(str(path), np.stack([GLAND, LESION]).astype(np.uint8), header)
    path.write_bytes(path.read_bytes().replace(b"L?sion", "Läsion".encode()))
    gland, lesion = ivim.load_rois(path, SERIES)
    assert (lesion.name, lesion.colour) == ("Läsion", "#00ff00")
    assert np.array_equal([gland.mask, lesion.mask], [GLAND, LESION])


def segmentation(folder, kind, pixels, **options):
    """Written by highdicom from `pixels` (x, y, z[, segment]), without the empty slices."""
    sources = [pydicom.dcmread(path) for path in sorted(folder.rglob("*")) if path.is_file()]
    sources = [
        next(each for each in sources if np.allclose(each.ImagePositionPatient, place))
        for place in np.array([TRUTH.position(plane) for plane in range(SERIES.shape[2])], float)
    ]
    for source in sources:
        for keyword in ("PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID"):
            source.setdefault(keyword, "")
        for keyword in ("StudyDate", "StudyTime", "ReferringPhysicianName"):
            source.setdefault(keyword, "")
    tissue = pydicom.sr.codes.SCT.Tissue
    segments = [
        highdicom.seg.SegmentDescription(number, name, tissue, tissue, "MANUAL")
        for number, name in enumerate(["gland", "lesion"], 1)
    ]
    numbers = highdicom.UID(), 9, highdicom.UID(), 1
    frames = np.swapaxes(pixels, 0, 2)
    made = highdicom.seg.Segmentation(sources, frames, kind, segments, *numbers, *"abcd", **options)
    made.save_as(folder.parent / "seg.dcm")
    return folder.parent / "seg.dcm"


@pytest.mark.parametrize("full", [255, 100])
def test_a_fractional_seg_counts_voxels_that_are_half_inside(tmp_path, full):
    folder = scanner.save(tmp_path / "dwi", scanner.classic(TRUTH))
    shares = np.stack([np.where(GLAND, 0.9, 0.1), 0.4 * GLAND + 0.2 * LESION], axis=-1)
    path = segmentation(folder, "FRACTIONAL", shares, max_fractional_value=full)
    gland, lesion = ivim.load_rois(path, ivim.load_series(folder))
    assert (gland.name, lesion.name) == ("gland", "lesion")
    assert np.array_equal([gland.mask, lesion.mask], [GLAND, LESION])


def test_a_label_map_seg_has_no_roi_for_its_background(tmp_path):
    folder = scanner.save(tmp_path / "dwi", scanner.classic(TRUTH))
    path = segmentation(folder, "LABELMAP", GLAND.astype(np.uint8) + LESION)
    gland, lesion = ivim.load_rois(path, ivim.load_series(folder))
    assert (gland.name, lesion.name) == ("gland", "lesion")
    assert np.array_equal([gland.mask, lesion.mask], [GLAND & ~LESION, LESION])


def structure_set(folder, boxes, **values):
    def contour(plane, left, right, top, bottom):
        corners = [(left, top), (right, top), (right, bottom), (left, bottom)]
        points = [part for corner in corners for part in TRUTH.position(plane, *corner)]
        return item(ContourGeometricType="CLOSED_PLANAR", ContourData=points)

    described = item(ROINumber=4, ROIName="PZ", ReferencedFrameOfReferenceUID=scanner.FRAME)
    drawn = item(ReferencedROINumber=4, ContourSequence=[contour(*box) for box in boxes])
    dataset = item(
        SOPClassUID=pydicom.uid.RTStructureSetStorage,
        StructureSetROISequence=[described],
        ROIContourSequence=[drawn],
        **values,
    )
    dataset.save_as(folder / "rt.dcm", implicit_vr=True)
    return folder / "rt.dcm"


def test_contours_with_a_hole_and_a_skipped_slice(tmp_path):
    boxes = [(0, 1.5, 9.5, 0.5, 5.5), (2, 1.5, 9.5, 0.5, 5.5), (2, 2.5, 4.5, 1.5, 4.5)]
    (roi,) = ivim.load_rois(structure_set(tmp_path, boxes), SERIES)
    expected = np.zeros_like(GLAND)
    expected[2:10, 1:6, [0, 2]] = True
    assert roi.name == "PZ"
    assert np.array_equal(roi.mask, expected & ~LESION)


def test_contours_across_the_slices_of_the_series(tmp_path):
    path = structure_set(tmp_path, [(plane, 1.5, 9.5, 0.5, 5.5) for plane in (1, 2, 3)])
    turned = read_rois(path, SERIES.shape[::-1], TRUTH.affine[:, [2, 1, 0, 3]])
    assert np.array_equal(turned.rois[0].mask.T, GLAND)


def test_another_patients_contours_are_refused(tmp_path):
    series = ivim.load_series(scanner.save(tmp_path / "dwi", scanner.classic(TRUTH)))
    with pytest.raises(InputError, match=r"rt\.dcm is of a different patient"):
        ivim.load_rois(structure_set(tmp_path, [(1, 1, 5, 1, 5)], PatientID="other"), series)


def test_public_seg_equals_its_source(shared_data):
    source, _ = nrrd_format.read_image(shared_data / "rois/seg_dcmqi/liver_seg.nrrd")
    grid = source.data.shape, source.affine
    (liver,) = read_rois(shared_data / "rois/seg_dcmqi/liver.dcm", *grid).rois
    assert liver.name == "Liver"
    assert np.array_equal(liver.mask, source.data > 0)
    path = shared_data / "rois/seg_dcmqi/partial_overlaps.dcm"
    masks = [roi.mask for roi in read_rois(path, *grid).rois]
    assert np.sum(masks) == pydicom.dcmread(path).pixel_array.sum()
    assert np.sum(masks, axis=0).max() > 1


def test_public_slicer_segmentation(shared_data):
    path = shared_data / "rois/slicer_segnrrd/SegmentationOverlapping.seg.nrrd"
    image, _ = nrrd_format.read_image(path)
    rois = read_rois(path, image.data.shape[:3], image.affine).rois
    assert rois[0].name == "ribs"
    assert sum(roi.mask.sum() for roi in rois) == np.count_nonzero(nrrd.read(str(path))[0])


def test_public_structure_set(shared_data):
    ct = read_anatomy(shared_data / "rois/rtstruct")
    (roi,) = read_rois(shared_data / "rois/rtstruct/rt.dcm", ct.data.shape, ct.affine).rois
    area = 24**2 - 15**2  # mm2: a square with a square hole
    assert roi.mask.sum() * abs(np.linalg.det(ct.affine[:2, :2])) == pytest.approx(area, rel=0.05)
