import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from napari_voxelwise import InputError
from napari_voxelwise.formats.bvals import find_bvals, parse_bvals, read_bvals
from napari_voxelwise.formats.nifti import write_image
from napari_voxelwise.geometry import Image

LIST = [0, 10, 50, 800]


@pytest.mark.parametrize(
    "text",
    [
        "0,10,50,800",
        "0, 10, 50, 800",
        "0,0 10,0 50,0 800,0",
        "0,0;10,0;50,0;800,0",
        '"0,0","10,0","50,0","800,0"',
        "[0.0, 1e1, 5.0E+01, 800.]",
        "b = 0, 10, 50, 800 s/mm2",
        "bvals: 0 10 50 800",
        "Protocol 2 of 2024\n\nb (s/mm²)\n0\n10\n\n50\n800\n,,\n",
        "# scanner 3\r0\r10\r50\r800",
        "volume,b-value,averages\n1,0,2\n2,10,2\n3,50,4\n4,800,8",
        'note,b\n"one, two",0\nx,"10,0"\n,50\ny,800',
        '{"bvalues": [0, 10, 50, 800]}',
    ],
)
def test_spellings_of_one_list(text):
    assert parse_bvals(text, 4).tolist() == LIST


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings(tmp_path, encoding):
    (tmp_path / "b").write_text("b (s/mm²)\n0\n10\n50\n800\n", encoding=encoding)
    assert read_bvals(tmp_path / "b", 4).tolist() == LIST


def test_public_forms(shared_data):
    for path in (shared_data / "dwi/bval_forms").iterdir():
        assert read_bvals(path, 7).tolist() == [0, 10, 25, 50, 100, 200, 800], path.name


def test_the_volume_count_settles_commas():
    assert parse_bvals("0,0\n50,5", 2).tolist() == [0, 50.5]
    assert parse_bvals("0,0\n50,5", 4).tolist() == [0, 0, 50, 5]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0 10 800", "3 b-values, but the series has 4"),
        ("0 0.01 0.05 0.8", "other units"),
        ("0 1e7 5e7 8e8", "other units"),
        ("0 10 5O 800", "5O"),
        ("0 -10 50 800", "zero or more"),
        ("0 10 50 1.000", "thousands"),
        ("0;10;50;1,000", "thousands"),
        ("b\nNA\n10\n50\n800", "NA"),
        ("", "no b-values"),
    ],
)
def test_refusals(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_bvals(text, 4)


@given(st.lists(st.integers(0, 5000)), st.sampled_from([" ", ",", ", ", ";", "\t", "\r\n"]))
def test_any_list_round_trips(values, separator):
    values = [*values, 800]
    assert parse_bvals(separator.join(map(str, values)), len(values)).tolist() == values


@given(st.text("0123456789.,;e- \nb=[", max_size=20))
def test_any_text_is_read_or_refused(text):
    try:
        values = parse_bvals(text, 2)
    except InputError:
        return
    assert np.isfinite(values).tolist() == [True, True]


@pytest.mark.parametrize(
    ("image", "others", "expected"),
    [
        ("dwi.nii.gz", "dwi.bval other.bval", "dwi.bval"),
        ("DWI.nii", "dwi.BVAL", "dwi.BVAL"),
        ("dwi_rl.nii.gz", "bval_rl.txt bval_ap.txt", "bval_rl.txt"),
        ("p1.nii", "p1_bvals.csv p10_bvals.csv", "p1_bvals.csv"),
        ("data.nii.gz", "bvals", "bvals"),
        ("dwi_rl.nii.gz", "bval_ap.txt", None),
        ("ivim.nii.gz", "dwi.bval", None),
        ("run-1_echo-2.nii", "run-2_echo-1.bval", None),
        ("one.nii", "two.nii bvals", None),
    ],
)
def test_only_its_own_file_is_found(tmp_path, image, others, expected):
    for name in (image, *others.split()):
        if ".nii" in name:
            write_image(tmp_path / name, Image(np.ones((2, 2, 2, 2)), np.eye(4)))
        else:
            (tmp_path / name).write_text("0 800")
    assert find_bvals(tmp_path / image) == (expected and tmp_path / expected)
