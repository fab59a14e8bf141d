"""Layouts, as file names. One with "dwi" or "ivim" is a series, and "!" forgets its .bval."""

import re
import sys
from pathlib import Path

import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from napari_voxelwise.ivim.batch import FAILED, Batch
from napari_voxelwise.ivim.batch.identity import Coder, is_study_code

REFUSED = None
LAYOUTS = {
    "a visit after the series word": (
        "p01_dwi p01_mask p01_dwi_post p01_mask_post",
        {"p01": "p01_mask", "p01_dwi_post": "p01_mask_post"},
    ),
    "visits in any place and spelling": (
        "p1_visit01_dwi p1_visit02_dwi mask_p1_Visit_1 P1_lesion_visit2_seg",
        {"p1_visit01": "mask_p1_Visit_1", "p1_visit02": "P1_lesion_visit2_seg"},
    ),
    "one mask for two visits": (
        "p1_pre_dwi p1_post_dwi p1_mask p10_dwi p10_mask",
        {"p1_pre": REFUSED, "p1_post": REFUSED, "p10": "p10_mask"},
    ),
    "a mask of a missing visit": ("p1_dwi p1_mask p1_mask_followup", {"p1": REFUSED}),
    "a mask of a missing second series": ("p1_dwi p1_mask p1_2_mask", {"p1": REFUSED}),
    "numbered series": (
        "p1_dwi_1 p1_dwi_2 p1_mask_1 p1_mask_2",
        {"p1_dwi_1": "p1_mask_1", "p1_dwi_2": "p1_mask_2"},
    ),
    "numbered series, the first without": (
        "p1_dwi p1_dwi_2 p1_mask p1_mask_2",
        {"p1": "p1_mask", "p1_dwi_2": "p1_mask_2"},
    ),
    "lesions or series": (
        "p1_dwi p1_dwi_2 p1_lesion_1_mask p1_lesion_2_mask",
        {"p1": REFUSED, "p1_dwi_2": REFUSED},
    ),
    "lesions": ("p1_dwi p1_roi_1 p1_roi_2 p1_t2", {"p1": "p1_roi_1 p1_roi_2"}),
    "visits with names of their own, one misspelt": (
        "p1_dwi p1_dwi_spring p1_mask p1_mask_sprng",
        {"p1": REFUSED, "p1_dwi_spring": REFUSED},
    ),
    "patients without a series": (
        "p1_dwi p2_mask p3_t2 p4/t2 template",
        {"p1": "", "p2": REFUSED, "p3": REFUSED, "p4": REFUSED},
    ),
    "two series of one name": ("p1_dwi p1/dwi p2_dwi", {"p1": REFUSED, "p2": ""}),
    "masks apart": (
        "p1/dwi p2/dwi p3_dwi masks/p1 p2_mask masks/p3/liver",
        {"p1": "masks/p1", "p2": "p2_mask", "p3": "masks/p3/liver"},
    ),
    "a folder for each visit": (
        "p1/v1/dwi p1/v1/mask p1/v2/dwi! p1/v2/mask p1/v3/dwi p1/mask_v3",
        {"p1_v1": "p1/v1/mask", "p1_v2": REFUSED, "p1_v3": "p1/mask_v3"},
    ),
    "a visit's folder without a series": (
        "p1/v1/dwi p1/v2/mask",
        {"p1_v1": "", "p1_v2": REFUSED},
    ),
    "one mask above two visits": (
        "p1/v1/dwi p1/v2/dwi p1/mask",
        {"p1_v1": REFUSED, "p1_v2": REFUSED},
    ),
    "visits as files in a folder": (
        "p1/dwi_pre p1/dwi_post p1/mask_pre p1/mask_post",
        {"p1_pre": "p1/mask_pre", "p1_post": "p1/mask_post"},
    ),
    "unknown folders, one series unreadable": (
        "p1/spring/dwi p1/autumn/dwi! p1/autumn/mask",
        {"p1": REFUSED},
    ),
    "unknown folders, one series missing": (
        "p1/spring/dwi p1/spring/mask p1/autumn/mask",
        {"p1": REFUSED},
    ),
    "unknown files, one series unreadable": ("p1/dwi p1/dwi_b! p1/mask_b", {"p1": REFUSED}),
    "another visit's mask in the folder": ("p1/dwi p1/mask p1/mask_post", {"p1": REFUSED}),
    "another patient's mask": ("p1/dwi p1/p2_mask p2/dwi", {"p1": REFUSED, "p2": ""}),
    "readers' folders": (
        "p1/scans/dwi p1/one/mask p1/two/mask p2/dwi p2/masks/amygdala",
        {"p1": "p1/one/mask p1/two/mask", "p2": "p2/masks/amygdala"},
    ),
    "BIDS subjects without a series": (
        "sub-1/dwi/sub-1_dwi sub-2/anat/sub-2_T2w derivatives/m/sub-3/sub-3_mask p4/dwi code/a",
        {"sub-1": "", "sub-2": REFUSED, "sub-3": REFUSED, "p4": ""},
    ),
    "a BIDS mask without its session": (
        "sub-1/ses-1/dwi/sub-1_ses-1_dwi sub-1/ses-2/dwi/sub-1_ses-2_dwi "
        "derivatives/sub-1/sub-1_mask sub-2/ses-1/dwi/sub-2_ses-1_dwi derivatives/sub-2/sub-2_mask",
        {
            "sub-1_ses-1": REFUSED,
            "sub-1_ses-2": REFUSED,
            "sub-2_ses-1": "derivatives/sub-2/sub-2_mask",
        },
    ),
    "a BIDS session without a series, and a misplaced mask": (
        "sub-1/ses-1/dwi/sub-1_ses-1_dwi sub-1/ses-2/dwi/sub-1_ses-2_mask "
        "sub-2/dwi/sub-2_dwi sub-2/dwi/sub-1_mask",
        {"sub-1_ses-1": "", "sub-1_ses-2": REFUSED, "sub-2": REFUSED},
    ),
}


def lay_out(folder, names):
    for name in names:
        path = folder / f"{name.rstrip('!')}.nii"
        path.parent.mkdir(parents=True, exist_ok=True)
        is_series = re.search("dwi|ivim", path.name)
        data = np.ones((2, 2, 2, 3) if is_series else (2, 2, 2), np.uint8)
        nibabel.save(nibabel.Nifti1Image(data, np.eye(4)), path)
        if is_series and not name.endswith("!"):
            path.with_suffix(".bval").write_text("0 100 800")


@pytest.mark.parametrize(("names", "expected"), LAYOUTS.values(), ids=LAYOUTS)
def test_pairing(tmp_path, names, expected):
    folder = tmp_path.resolve() / "in"
    lay_out(folder, names.split())
    found = {
        each.visit.name: REFUSED
        if each.status == FAILED
        else " ".join(mask.relative_to(folder).as_posix()[:-4] for mask in each.visit.masks)
        for each in Batch(folder, tmp_path / "out").dry_run()
    }
    assert found == expected


def test_a_pattern_takes_no_sidecar_and_settles_a_doubt(tmp_path):
    lay_out(tmp_path / "in", ["p1/dwi", "p1/lesion_v1", "p1/lesion_v2"])
    (tmp_path / "in/p1/lesion_v2.json").write_text("{}")
    for pattern, masks in ("*lesion*", None), ("*v2*", ["lesion_v2.nii"]):
        [outcome] = Batch(tmp_path / "in", tmp_path / "out", masks=pattern).dry_run()
        found = [mask.name for mask in outcome.visit.masks]
        assert (None if outcome.status == FAILED else found) == masks


def test_a_series_that_is_left_out_is_noted(tmp_path):
    lay_out(tmp_path / "in", ["p1/dwi", "p1/ivim!", "p1/mask", "p2/dwi", "p2/t2", "p2/mask"])
    one, two = Batch(tmp_path / "in", tmp_path / "out").dry_run()
    assert (one.notes[0].endswith("are not fitted: 1."), two.notes) == (True, ())


@pytest.mark.skipif(sys.platform == "win32", reason="Links need an administrator")
def test_a_mask_that_was_not_fetched_fails_its_patient(tmp_path):
    lay_out(tmp_path / "in", ["p1/dwi"])
    (tmp_path / "in/p1/mask.nii").symlink_to(tmp_path / "absent")
    [outcome] = Batch(tmp_path / "in", tmp_path / "out").run()
    assert (outcome.status, "mask.nii" in outcome.detail) == (FAILED, True)


def test_a_folder_is_listed_no_more_often_for_a_larger_cohort(tmp_path, monkeypatch):
    listed, counts, real = [], [], Path.iterdir
    monkeypatch.setattr(Path, "iterdir", lambda path: listed.append(path) or real(path))
    for size in 2, 12:
        folder = tmp_path.resolve() / f"in{size}"
        lay_out(folder, [f"p{n}_{kind}" for n in range(size) for kind in ("dwi", "mask")])
        Batch(folder, tmp_path / "out").dry_run()
        counts.append(listed.count(folder))
    assert counts[0] == counts[1] > 0


@pytest.mark.parametrize(
    "name", ["p01", "p01a", "17", "sub-001_ses-2_run-1", "Patient 12 post", "prostate_3", "01-07"]
)
def test_study_codes_are_kept(name):
    assert is_study_code(name)


@pytest.mark.parametrize(
    "name", ["Li", "J_S", "JS01", "p01_Roe", "12345", "123-45-67", "12.08.61", "王", "ses-20200101"]
)
def test_all_else_is_coded(name):
    assert not is_study_code(name)


@given(
    st.from_regex(r"[QZ][xzq]{2,5}|[Ж-Я][ж-я]{2,5}|[0-9]{5,9}", fullmatch=True),
    st.text(" _-^(", min_size=1),
)
def test_no_unknown_word_survives_in_the_name_of_an_roi(private, between):
    coder = Coder("one secret")
    name = coder.roi_name(f"Left liver{between}{private} GTV")
    [code] = coder.used
    assert name == f"Left liver{between}{code} GTV"
    assert Coder("another").roi_name(private) != coder.roi_name(private) == code
