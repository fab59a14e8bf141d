import csv
import json
from dataclasses import replace

import nibabel
import numpy as np
import pytest
from small_study import PATIENTS

from napari_voxelwise import InputError, mrsi
from napari_voxelwise.geometry import Image
from napari_voxelwise.mrsi.backdrop import Backdrop, backdrop
from napari_voxelwise.mrsi.loading import gather
from napari_voxelwise.mrsi.study import key_path
from napari_voxelwise.progress import Cancelled


def altered(source, path, dwell=None, **fields):
    image = nibabel.load(source)
    header = image.header.extensions.pop().json() | fields
    text = json.dumps({key: value for key, value in header.items() if value is not None})
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension(44, text.encode()))
    if dwell is not None:
        image.header["pixdim"][4] = dwell
    image.to_filename(path)
    return path


def test_the_study_holds_its_cases(study, study_sources):
    case = mrsi.load_case(*study_sources[1])
    stored = study.case("case-02")
    for name in ("fids", "affine", "gland", "excited", "dwell", "frequency", "echo_time"):
        np.testing.assert_array_equal(getattr(stored, name), getattr(case, name))
    np.testing.assert_array_equal(stored.t2.data, case.t2.data)
    assert stored.simulated
    fresh, kept = mrsi.preprocess(case), study.spectra("case-02")
    assert kept.ppm[0] < 0.1 < 4.9 < kept.ppm[-1]
    np.testing.assert_array_equal(kept.values, fresh.values[..., np.isin(fresh.ppm, kept.ppm)])


def test_no_identity_reaches_the_study_or_its_export(tmp_path, study_sources):
    identity = {"PatientName": "Mustermann", "PatientID": "ID4711X", "PatientDoB": "19610812"}
    source = altered(study_sources[0][0], tmp_path / "Mustermann.nii", **identity)
    path = tmp_path / "new.mrsistudy"
    with mrsi.Study.create(path, [(source, *study_sources[0][1:]), study_sources[1][0]]) as study:
        study.reading("e1").score(3)
        files = [path, *study.export(tmp_path / "out")]
    for secret in (*identity.values(), PATIENTS, tmp_path.name, "simulated-0", ".nii"):
        assert not any(
            secret.encode() in file.read_bytes() for file in files if file.suffix != ".gz"
        )
    assert list(csv.reader(key_path(path).read_text().splitlines())) == [
        ["pseudonym", "path"],
        ["case-01", str(source)],
        ["case-02", str(study_sources[1][0])],
    ]


def test_scanner_files_make_a_study_without_their_headers(shared_data, tmp_path):
    pydicom = pytest.importorskip("pydicom")
    names = ("svs_siemens/SVS_30.IMA", "svs_siemens/SVS_30.rda", "svs_philips/press.sdat")
    files = [shared_data / "mrs" / name for name in names]
    with mrsi.Study.create(tmp_path / "real", files) as study:
        assert study.reading("e1", blinded=True).total == 3
    header, content = pydicom.dcmread(files[0]), (tmp_path / "real").read_bytes()
    for secret in (header.PatientName, header.PatientID, header.PatientBirthDate, "SVS_30"):
        assert len(str(secret)) < 5 or str(secret).encode() not in content


def test_without_a_mask_the_voxels_with_signal_are_read(tmp_path, study_sources):
    case, random = mrsi.load_case(study_sources[0][0]), np.random.default_rng(0)
    fids = random.normal(size=(*case.fids.shape, 2)) @ [1, 1j]
    hertz, times = (case.centre - 3.2) * case.frequency, case.dwell * np.arange(fids.shape[3])
    fids[2:5, 2:4, 1] += 3 * np.exp((2j * np.pi * hertz - 20) * times)
    fids[0] = 0
    with mrsi.Study.create(tmp_path / "study", [replace(case, fids=fids)]) as study:
        found = {item.voxel for item in study.reading("e1", blinded=True).items}
        signal = {(x, y, 1) for x in (2, 3, 4) for y in (2, 3)}
        assert signal <= found
        assert len(found - signal) <= 2
        study.reading("an").score_region("case-01", [(2, 2, 1)], "outside")
        assert {item.voxel for item in study.reading("e2", True).items} == found - {(2, 2, 1)}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"ResonantNucleus": ["31P"]}, "only 1H"),
        ({"kSpace": [True, True, False]}, "k-space"),
        ({"SpectrometerFrequency": None}, "frequency is missing"),
        ({"dwell": 0}, "dwell time"),
    ],
)
def test_unusable_spectra_are_named_and_leave_nothing(tmp_path, study_sources, change, words):
    bad = altered(study_sources[0][0], tmp_path / "bad.nii", **change)
    with pytest.raises(InputError, match=words) as error:
        mrsi.Study.create(tmp_path / "study", [study_sources[1], bad])
    assert "bad.nii" in str(error.value)
    assert list(tmp_path.iterdir()) == [bad]


def test_an_image_is_not_spectroscopy(tmp_path, study_sources):
    with pytest.raises(InputError, match="not spectroscopy"):
        mrsi.Study.create(tmp_path / "study", [study_sources[0][1]])


def test_a_t2_from_elsewhere_is_refused(tmp_path, study_sources):
    spectra, t2, _ = study_sources[0]
    image = nibabel.load(t2)
    moved = image.affine + np.outer([1, 0, 0, 0], [0, 0, 0, 500])
    nibabel.Nifti1Image(image.dataobj, moved).to_filename(tmp_path / "far.nii")
    with pytest.raises(InputError, match=f"{spectra.name}.*does not overlap"):
        mrsi.Study.create(tmp_path / "study", [(spectra, tmp_path / "far.nii")])


def test_a_study_is_never_replaced_and_cancelling_leaves_nothing(study_path, study_sources):
    before = study_path.read_bytes()
    with pytest.raises(InputError, match="already exists"):
        mrsi.Study.create(study_path, study_sources)

    def cancel(fraction, message):
        if fraction == 1:
            raise Cancelled

    with pytest.raises(Cancelled):
        mrsi.Study.create(study_path.with_name("other"), study_sources, progress=cancel)
    assert list(study_path.parent.iterdir()) == [study_path]
    assert study_path.read_bytes() == before


def test_images_are_paired_by_name(study_sources):
    assert gather(sorted(study_sources[0][0].parent.iterdir())) == study_sources
    assert gather([study_sources[1][0]]) == study_sources[1:]


def test_lowered_contrast_hides_a_lesion_and_keeps_the_outline(study):
    case, t2 = study.cases["case-01"], study.t2("case-01")
    behind = backdrop(case, t2)
    full, low = behind.with_contrast(1), behind.with_contrast(0)
    assert np.ptp(full[behind.gland]) > 0.4
    assert np.ptp(low[behind.gland]) < 0.02
    assert low[behind.gland].mean() - low[~behind.gland].mean() > 0.1


@pytest.mark.parametrize("fat", [0.4, 0.9])
def test_without_a_mask_lowered_contrast_keeps_the_capsule_and_hides_lesions(fat):
    x, y = np.meshgrid(*[np.arange(-50, 50, 0.6)] * 2, indexing="ij")
    radius = np.hypot(x, y)
    capsule, gland = abs(radius - 23) < 0.8, radius < 20
    t2 = np.where(radius < 23, 0.8, fat)
    t2[(np.hypot(x - 16, y) < 9) & (radius < 23)] = 0.35
    t2[np.hypot(x + 8, y) < 4] = 0.3
    t2[capsule] = 0.15
    t2 = t2[..., None] + np.random.default_rng(0).normal(0, 0.02, (*t2.shape, 2))
    image = Image(t2.astype(np.float32), np.diag([0.6, 0.6, 4, 1]))
    low = Backdrop(image, None, None, across=2).with_contrast(0)
    assert np.ptp(low[gland]) < 0.02
    sectors = np.degrees(np.arctan2(y, x)) // 5
    darkest = [low[capsule & (sectors == each)].min() for each in np.unique(sectors[capsule])]
    assert max(darkest) < low[gland].min() - 0.08


def test_an_excited_volume_that_misses_the_grid_is_named_and_ignored(study_sources, tmp_path):
    case = mrsi.load_case(study_sources[0][0])
    far = case.excited + np.outer([500, 0, 0, 0], [0, 0, 0, 1])
    with mrsi.Study.create(tmp_path / "s", [case, replace(case, excited=far)]) as study:
        [warning] = study.warnings()
        assert warning.startswith("The excited volume of case-02 holds none of its voxels")
        inside, anywhere = (each.pool for each in study.cases.values())
        np.testing.assert_array_equal(inside, anywhere & case.excited_mask())
