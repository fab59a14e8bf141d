import datetime
import re
import shlex
from copy import deepcopy

import numpy as np
import pytest
import scanner
from pydicom.uid import generate_uid
from scanner import Truth, assert_true, changed, classic, save

from napari_voxelwise import InputError, ivim
from napari_voxelwise.cli import main
from napari_voxelwise.formats.detect.series import SeveralSeries, find_candidates, find_t2
from napari_voxelwise.formats.nifti import write_image
from napari_voxelwise.geometry import Image
from napari_voxelwise.ivim.loading import diffusion_series, find_series, read_scan

TRUTH, OTHER = Truth.make(), Truth.make(seed=1)
PIECES = {"slice": lambda index: index % 5, "volume": lambda index: index // 5, "image": int}


def split(images, piece, keywords=("SeriesInstanceUID",)):
    for keyword in keywords:
        uids = [generate_uid() for _ in images]
        for index, image in enumerate(images):
            setattr(image, keyword, uids[PIECES[piece](index)])
    return images


@pytest.mark.parametrize("renumbered", [False, True])
@pytest.mark.parametrize("piece", PIECES)
def test_a_series_with_a_uid_for_each_piece(tmp_path, piece, renumbered):
    images = split(classic(TRUTH, "canon"), piece)
    for index, image in enumerate(images if renumbered else []):
        image.InstanceNumber = {"slice": index // 5, "volume": index % 5, "image": 0}[piece] + 1
    save(tmp_path, images)
    for series in (ivim.load_series(tmp_path, series=[6]), ivim.load_series(images[8].filename)):
        order = np.argsort(series.b_values)
        assert_true(
            ivim.Series(series.signal[..., order], series.b_values[order], series.affine), TRUTH
        )


def test_an_anonymiser_that_gave_each_file_new_uids(tmp_path):
    keywords = ("SeriesInstanceUID", "StudyInstanceUID", "FrameOfReferenceUID")
    for name, images in {"a": classic(TRUTH), "b": scanner.mosaic(TRUTH)}.items():
        assert_true(
            ivim.load_series(save(tmp_path / name, split(images, "image", keywords))), TRUTH
        )


@pytest.mark.parametrize("piece", PIECES)
def test_a_gap_in_a_split_series_is_refused(tmp_path, piece):
    images = split(classic(TRUTH, "canon"), piece)
    del images[7]
    with pytest.raises(InputError, match="b = 10 is missing at slice 3"):
        ivim.load_series(save(tmp_path, images))


@pytest.mark.parametrize("labels", [{}, {"SeriesNumber": 1, "SeriesDescription": ""}])
def test_series_that_share_one_uid(tmp_path, labels):
    t2 = scanner.anatomy(Truth.make((20, 16, 5)))
    images = changed(classic(TRUTH) + t2, SeriesInstanceUID="1.2", SOPInstanceUID="1.3", **labels)
    assert_true(ivim.load_series(save(tmp_path, images)), TRUTH)
    assert len(find_candidates(tmp_path)) == 2


@pytest.mark.parametrize(
    "apart",
    [
        {"SeriesInstanceUID": "1.2"},
        {"SeriesNumber": 7},
        {"StudyInstanceUID": "1.2"},
        {"StudyDate": "20240105"},
        {"SeriesTime": "1015"},
        {},
    ],
)
def test_a_repeat_is_not_taken_for_more_volumes(tmp_path, apart):
    first = classic(TRUTH)
    repeat = changed(classic(OTHER), **{"SeriesInstanceUID": first[0].SeriesInstanceUID} | apart)
    save(tmp_path / "a", first)
    save(tmp_path / ("a" if apart else "b"), repeat, "repeat")
    with pytest.raises(SeveralSeries) as asked:
        ivim.load_series(tmp_path)
    for candidate, truth in zip(asked.value.candidates, (TRUTH, OTHER), strict=True):
        assert_true(ivim.load_series(candidate), truth)


@pytest.mark.parametrize("kind", [classic, scanner.mosaic, scanner.enhanced])
@pytest.mark.parametrize("change", ["files", "some files", "series", "numbers"])
def test_copies_under_new_uids_count_once(tmp_path, kind, change):
    images = kind(TRUTH)
    copies = deepcopy(images[:3] if change == "some files" else images)
    for image in copies:
        image.SOPInstanceUID = generate_uid()
        image.InstanceNumber += 100 * (change == "numbers")
        if change == "series":
            image.SeriesInstanceUID = "1.2"
    assert_true(ivim.load_series(save(tmp_path, images + copies)), TRUTH)


def test_true_repeats_with_no_instance_numbers_are_kept(tmp_path):
    images = changed(classic(TRUTH) + classic(OTHER), SeriesInstanceUID="1.2", InstanceNumber=None)
    series = ivim.load_series(save(tmp_path, images))
    assert series.signal.sum(dtype=float) == TRUTH.signal.sum() + OTHER.signal.sum()


def one_series_per_b(first, truth, **values):
    return [
        image
        for volume in range(7)
        for image in changed(classic(truth.only(volume)), SeriesNumber=first + volume, **values)
    ]


def hints(folder, capsys):
    assert main(["volumes", str(folder)]) == 2
    return re.findall(r'--series ("[^"]+"|[^ ]+?)(?:[.,]?\s|$)', capsys.readouterr().err)


@pytest.mark.parametrize(
    ("second", "values"), [(5001, {}), (3008, {}), (3001, {"StudyDate": "20240105"})]
)
def test_every_hint_opens_a_whole_series(tmp_path, capsys, second, values):
    adc = changed(classic(TRUTH.only(6)), SeriesNumber=1, ImageType=["DERIVED", "PRIMARY", "ADC"])
    save(tmp_path / "a", adc + one_series_per_b(3001, TRUTH))
    save(tmp_path / "b", one_series_per_b(second, OTHER, **values))
    for hint, truth in zip(hints(tmp_path, capsys), (TRUTH, OTHER), strict=True):
        assert_true(ivim.load_series(tmp_path, series=hint.split(",")), truth)


def test_hints_for_files_with_awkward_names(tmp_path, capsys):
    for name in ("first scan", "second, repeated"):
        write_image(tmp_path / f"{name}.nii", Image(TRUTH.signal, TRUTH.affine))
        np.savetxt(tmp_path / f"{name}.bval", TRUTH.b_values)
    found = hints(tmp_path, capsys)
    assert [main(["volumes", str(tmp_path), "--series", *shlex.split(each)]) for each in found] == [
        0,
        0,
    ]


def test_a_study_without_diffusion_says_so(tmp_path):
    t1 = scanner.anatomy(TRUTH, SeriesNumber=4, SeriesDescription="t1", EchoTime=9)
    with pytest.raises(InputError, match="No series has two b-values"):
        ivim.load_series(save(tmp_path, scanner.anatomy(TRUTH) + t1))


def test_each_visit_has_its_date_and_its_own_t2(tmp_path):
    for visit, date in enumerate(["20240105", "20240309"]):
        coronal = Truth(TRUTH.signal, TRUTH.b_values, TRUTH.lps[[0, 2, 1, 3]])
        coronal.lps[:3, 3] = TRUTH.lps[:3, 3]
        images = [
            *classic(TRUTH),
            *scanner.anatomy(TRUTH, SeriesNumber=2, SeriesDescription="T2 localizer"),
            *scanner.anatomy(TRUTH),
            *scanner.anatomy(coronal, SeriesNumber=4, SeriesDescription="t2_tse_cor"),
            *scanner.anatomy(TRUTH, SeriesNumber=5, SeriesDescription="t1 visit2", EchoTime=9),
        ]
        scanner_values = {"ManufacturerModelName": "Skyra", "MagneticFieldStrength": 3}
        uids = {"StudyInstanceUID": f"1.{visit}", "FrameOfReferenceUID": f"2.{visit}"}
        save(tmp_path / date, changed(images, StudyDate=date, **uids, **scanner_values))
    found = find_candidates(tmp_path)
    visits = diffusion_series(found)
    assert [each.label[:20] for each in visits] == ["2024-01-05, Series 6", "2024-03-09, Series 6"]
    assert [find_t2(found, each).key for each in visits] == ["3", "3-2"]
    assert find_t2(find_candidates(tmp_path / "20240309"), visits[0]) is None
    series = read_scan(find_series(tmp_path)[1]).series
    metadata = series.metadata
    assert (metadata.scanner, metadata.protocol) == ("SIEMENS Skyra 3 T", "ivim")
    assert metadata.date == datetime.date(2024, 3, 9)
    assert "2024" not in repr(series) + str(ivim.fit(series, "adc").record)


def test_the_t2_of_a_bids_session(tmp_path):
    for session in "12":
        write_image(tmp_path / f"ses-{session}/dwi/dwi.nii", Image(TRUTH.signal, TRUTH.affine))
        for name in ("T1w", "T2w", "T2w_mask"):
            image = Image(TRUTH.signal[..., 0], TRUTH.affine)
            write_image(tmp_path / f"ses-{session}/anat/sub-1_{name}.nii", image)
    found = find_candidates(tmp_path)
    keys = [find_t2(found, each).key for each in diffusion_series(found)]
    assert keys == ["ses-1/anat/sub-1_T2w.nii", "ses-2/anat/sub-1_T2w.nii"]
