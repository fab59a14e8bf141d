"""Fields that disagree, or that only some writers use."""

import shutil
import subprocess

import highdicom
import nibabel
import nrrd
import numpy as np
import pydicom
import pytest
import scanner
from scanner import Truth, assert_true, changed, classic, item, private, save, values_at

from napari_voxelwise import InputError, ivim
from napari_voxelwise.formats.nifti import write_image
from napari_voxelwise.geometry import Image
from napari_voxelwise.ivim.loading import place_rois, read_scan
from napari_voxelwise.ivim.scan import Scan

TRUTH = Truth.make()
B = np.array(TRUTH.b_values)
needs_dcm2niix = pytest.mark.skipif(not shutil.which("dcm2niix"), reason="dcm2niix is absent")


def by_volume(images):
    return [(TRUTH.b_values[index // 5], image) for index, image in enumerate(images)]


@pytest.mark.parametrize("stated", ["top", "top at b = 0 too", "true", "true in the public field"])
def test_ge_gradient_files(tmp_path, stated):
    images = classic(TRUTH, "ge")
    for b, image in by_volume(images):
        vector = np.sqrt(b / 800) * np.array([0.6, 0, -0.8])
        private(
            image, 0x19, "GEMS_ACQU_01", *[(0xBB + k, "DS", f"{vector[k]:.6f}") for k in range(3)]
        )
        if stated != "true":
            image[0x0043_1039].value = [800 if b or "b = 0" in stated else 0, 8, 0, 0]
        if "public" in stated:
            image.DiffusionBValue = b
    assert_true(ivim.load_series(save(tmp_path, images)), TRUTH)


@pytest.mark.parametrize("vendor", ["siemens", "ge", "philips", "uih"])
@pytest.mark.parametrize(
    "wrong", [lambda b: 0, lambda b: 800, lambda b: 50 * round(b / 50), lambda b: 800 - b]
)
def test_a_wrong_public_b_value_is_overruled(tmp_path, vendor, wrong):
    images = classic(TRUTH, vendor)
    for b, image in by_volume(images):
        image.DiffusionBValue = wrong(b)
    series = ivim.load_series(save(tmp_path, images))
    assert_true(series, TRUTH)
    assert "disagree" in series.notes[0]


@pytest.mark.parametrize("right", ["public", "sequence name", "b-matrix"])
def test_the_signal_shows_that_siemens_rounded_small_b_values(tmp_path, right):
    images = classic(TRUTH)
    for b, image in by_volume(images):
        image[0x0019_100C].value = 50 * round(b / 50)
        if right != "sequence name":
            del image.SequenceName
        if right == "public":
            image.DiffusionBValue = b
        if right == "b-matrix":
            private(image, 0x19, "SIEMENS MR HEADER", (0x27, "FD", [b / 2, b / 2, 0, b / 2, 0, 0]))
    assert_true(ivim.load_series(save(tmp_path, images)), TRUTH)


@pytest.mark.parametrize("enhanced", [False, True])
@pytest.mark.parametrize("rescale", [None, 1])
def test_a_real_world_slope_that_differs_between_volumes(tmp_path, enhanced, rescale):
    stored = Truth((TRUTH.signal + 7) * np.arange(1, 8), TRUTH.b_values, TRUTH.lps)
    images = scanner.enhanced(stored) if enhanced else classic(stored, "canon")
    for index, each in enumerate(
        images[0].PerFrameFunctionalGroupsSequence if enhanced else images
    ):
        slope = 1 / (1 + (index % 7 if enhanced else index // 5))
        mapping = item(RealWorldValueSlope=slope, RealWorldValueIntercept=-7.0)
        each.RealWorldValueMappingSequence = [mapping]
    changed(images, RescaleSlope=rescale)
    assert_true(ivim.load_series(save(tmp_path, images)), TRUTH)


def test_a_philips_scale_slope_that_some_images_lack(tmp_path):
    images = classic(TRUTH, "philips")
    del images[9][0x2005_100E]
    with pytest.raises(InputError, match="lacks the Philips scale slope"):
        ivim.load_series(save(tmp_path, images))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("vendor", scanner.MAKERS)
def test_legacy_converted_enhanced(tmp_path, vendor):
    empty = [
        "PatientBirthDate",
        "PatientSex",
        "AccessionNumber",
        "StudyID",
        "ReferringPhysicianName",
    ]
    images = changed(classic(TRUTH, vendor), **dict.fromkeys(empty, ""))
    changed(
        images, StudyDate="20240105", StudyTime="1015", SeriesDate="20240105", SeriesTime="1015"
    )
    sources = [pydicom.dcmread(path) for path in save(tmp_path / "classic", images).iterdir()]
    converted = highdicom.legacy.LegacyConvertedEnhancedMRImage(
        sources, highdicom.UID(), 7, highdicom.UID(), 1
    )
    series = ivim.load_series(save(tmp_path / "converted", [converted]))
    assert_true(series, TRUTH)


@needs_dcm2niix
@pytest.mark.parametrize("compress", "ny")
def test_the_nrrd_that_dcm2niix_writes(tmp_path, compress):
    truth = Truth.make(b_values=(0, 100, 400, 800))
    images = changed(classic(truth), RescaleSlope=0.5, RescaleIntercept=-20)
    command = ["dcm2niix", "-g", "i", "-e", "y", "-z", compress, "-f", "a", "-o", tmp_path]
    subprocess.run([*command, save(tmp_path / "dicom", images)], check=True, capture_output=True)
    series = ivim.load_series(next(tmp_path.glob("a.n*")))
    assert series.b_values.tolist() == [0, 100, 400, 800]
    np.testing.assert_allclose(values_at(series, truth), truth.signal / 2 - 20, atol=0.05)
    assert "up to 50 as 0" in series.notes[0]
    (tmp_path / "a.bval").write_text("40 100 400 800")
    assert ivim.load_series(next(tmp_path.glob("a.n*"))).b_values[0] == 40


@pytest.mark.parametrize("kind", ["4D", "vector", "time"])
def test_the_nrrd_that_itk_writes(tmp_path, kind):
    directions, origin, data = np.eye(4), [*TRUTH.lps[:3, 3], 0], TRUTH.signal
    directions[:3, :3] = TRUTH.lps[:3, :3].T
    header = {"space dimension": 4} if kind == "4D" else {"space": "left-posterior-superior-time"}
    if kind == "vector":
        header, origin, data = {"space": "LPS"}, origin[:3], np.moveaxis(data, 3, 0)
        directions = np.vstack([[np.nan] * 3, directions[:3, :3]])
    nrrd.write(
        str(tmp_path / "a.nrrd"),
        data,
        header | {"space directions": directions, "space origin": origin},
    )
    np.savetxt(tmp_path / "a.bval", B)
    assert_true(ivim.load_series(tmp_path / "a.nrrd"), TRUTH)


@pytest.mark.parametrize("name", ["dwi.b", "grad.b"])
@pytest.mark.parametrize("form", ["plain", "columns", "commas", "scaled"])
def test_mrtrix_gradient_tables(tmp_path, name, form):
    write_image(tmp_path / "dwi.nii", Image(TRUTH.signal, TRUTH.affine))
    table = np.c_[np.outer(np.sqrt(B / 800) if form == "scaled" else B > 0, [0.6, -0.8, 0]), B]
    table[1:, 3] = 800 if form == "scaled" else B[1:]
    table, mark = table.T if form == "columns" else table, "," if form == "commas" else " "
    np.savetxt(
        tmp_path / name, table, "%.7g", mark, header="command_history: mrinfo -export_grad_mrtrix"
    )
    for given in (None, str(tmp_path / name)):
        assert_true(ivim.load_series(tmp_path / "dwi.nii", given), TRUTH)


def test_fsl_vectors_that_carry_the_b_values(tmp_path):
    write_image(tmp_path / "dwi.nii", Image(TRUTH.signal, TRUTH.affine))
    np.savetxt(tmp_path / "dwi.bval", 800 * (B > 0))
    np.savetxt(tmp_path / "dwi.bvec", np.outer([0, 0.6, 0.8], np.sqrt(B / 800)))
    assert_true(ivim.load_series(tmp_path / "dwi.nii"), TRUTH)


def test_par_rows_in_another_order_on_one_slice(tmp_path):
    general = {
        "Max. number of slices/locations": 5,
        "Max. number of diffusion values": 7,
        "Max. number of gradient orients": 1,
        "Max. number of echoes": 1,
        "Max. number of dynamics": 1,
        "Dynamic scan      <0=no 1=yes> ?": 0,
        "Repetition time [ms]": 3000,
        "Diffusion         <0=no 1=yes> ?": 1,
        "Angulation midslice(ap,fh,rl)[degr]": "0 0 0",
        "Off Centre midslice(ap,fh,rl) [mm]": "0 0 0",
    }
    lines = ["# CLINICAL TRYOUT Research image export tool V4.2"]
    lines += [f".    {key} :   {value}" for key, value in general.items()]
    places = [(z, v) for z in range(5) for v in range(7)[:: -1 if z == 2 else 1]]
    for index, (z, v) in enumerate(places):
        placement = f"16 100 12 10 0 1 1 500 1000 0 0 0 0 0 {5 * z} 5 0 0 1 0 2 2 2"
        contrast = f"60 0 0 {B[v]} 1 90 0 0 0 1 0 {v + 1} 1 0 0 0 0 0 1"
        lines.append(f"{z + 1} 1 1 1 0 1 {index} {placement} {contrast}")
    (tmp_path / "a.PAR").write_text("\n".join(lines) + "\n")
    np.array([TRUTH.signal[:, :, z, v].T for z, v in places], "<u2").tofile(tmp_path / "a.REC")
    series = ivim.load_series(tmp_path / "a.PAR")
    assert series.b_values.tolist() == B.tolist()
    assert np.array_equal(series.signal, TRUTH.signal)


QFORM = TRUTH.affine @ nibabel.affines.from_matvec(np.eye(3), [3, 0, 1])


def two_positions(path, data, sform_code):
    image = nibabel.Nifti1Image(data, None)
    image.set_qform(QFORM, 1)
    image.set_sform(TRUTH.affine, sform_code)
    image.to_filename(path)
    return path


@pytest.mark.parametrize("code", [1, 2, 4])
@pytest.mark.parametrize("drawn_in", ["qform", "sform", "both"])
def test_a_mask_matches_whichever_position_its_tool_read(tmp_path, code, drawn_in):
    series = ivim.load_series(two_positions(tmp_path / "dwi.nii", TRUTH.signal, code), B)
    assert np.allclose(series.affine, TRUTH.affine if code == 1 else QFORM, atol=1e-4)  # as ITK
    assert "two positions" in series.notes[0]
    mask = np.zeros(series.shape, np.uint8)
    mask[2:6, 3:5, 1:3] = 1
    if drawn_in == "both":
        two_positions(tmp_path / "mask.nii", mask, 2)
    else:
        write_image(
            tmp_path / "mask.nii", Image(mask, QFORM if drawn_in == "qform" else TRUTH.affine)
        )
    placed = place_rois(tmp_path / "mask.nii", series)
    assert np.array_equal(placed.label_map(), mask)
    assert not placed.notes


def doubts(true, labelled, noise=0.0, seed=0):
    b = np.array(true)
    means = 0.1 * np.exp(-0.0112 * b) + 0.9 * np.exp(-0.0012 * b)
    means *= np.random.default_rng(seed).normal(1, noise, len(b))
    return Scan.from_series(
        ivim.Series(np.ones((4, 4, 2, 1)) * means, labelled, np.eye(4))
    ).warnings


@pytest.mark.parametrize(
    ("true", "labelled", "doubted"),
    [
        ([0, 10, 20, 30, 40, 50, 200, 800], [0, 0, 0, 0, 0, 0, 200, 800], 0),
        ([0, 10, 50, 200, 400, 800], [0, 800, 800, 800, 800, 800], 800),
        ([0, 25, 50, 74, 200, 800], [0, 50, 50, 50, 200, 800], 50),
        ([0, 10, 24, 30, 50, 70, 80, 120, 800], [0, 0, 0, 50, 50, 50, 100, 100, 800], 0),
    ],
)
def test_repeats_that_differ_are_pointed_out(true, labelled, doubted):
    assert f"at b = {doubted} with" in doubts(true, labelled)[0]


def test_repeats_that_differ_by_breathing_seldom_are():
    b = np.repeat([0, 10, 50, 200, 400, 800], 3)
    assert sum(bool(doubts(b, b, 0.02, seed)) for seed in range(100)) <= 12


def test_public_series_raise_no_doubt(shared_data):
    paths = [*shared_data.glob("ivim/*/**/*.nii.gz"), *shared_data.glob("dwi/s*trace*")]
    scans = [read_scan(path) for path in paths if path.is_dir() or nibabel.load(path).ndim == 4]
    assert len(scans) > 8
    assert [note for scan in scans for note in scan.series.notes] == []
