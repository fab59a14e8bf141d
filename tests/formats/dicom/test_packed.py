import gzip
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import npe2
import pytest
import scanner
from scanner import Truth, assert_true, classic, save

from napari_voxelwise import InputError, ivim
from napari_voxelwise.formats.detect.kinds import kind_of
from napari_voxelwise.formats.dicom import packed
from napari_voxelwise.formats.nifti import write_image
from napari_voxelwise.geometry import Image
from napari_voxelwise.ivim.loading import read_scan
from napari_voxelwise.ivim.workspace import Workspace, open_workspace, save_workspace

TRUTH = Truth.make()


@pytest.fixture
def study(tmp_path):
    save(tmp_path / "study/DICOM/6", classic(TRUTH))
    save(tmp_path / "study/DICOM/3", scanner.anatomy(TRUTH))
    (tmp_path / "study/viewer.exe").write_bytes(b"MZ" * 100)
    (tmp_path / "out").mkdir()
    return tmp_path / "study"


def pack(folder, kind="zip", name="out/study"):
    return folder.parent / shutil.make_archive(folder.parent / name, kind, folder)


def gzip_all(folder):
    for path in list(folder.rglob("*.dcm")):
        path.with_suffix(".dcm.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    return folder


@pytest.mark.parametrize(
    "packing",
    [
        pack,
        lambda study: pack(study).parent,
        lambda study: pack(study, "tar"),
        lambda study: pack(study, "gztar"),
        lambda study: pack(pack(study).parent, name="outer"),
        lambda study: pack(gzip_all(study)),
        gzip_all,
        lambda study: next(gzip_all(study).glob("DICOM/6/*")),
    ],
)
def test_packed_dicom_opens_and_reopens(tmp_path, study, packing):
    path = packing(study)
    assert kind_of(path) == "series"
    save_workspace(tmp_path / "work.voxelwise", Workspace(read_scan(path)))
    assert_true(open_workspace(tmp_path / "work.voxelwise").scan.series, TRUTH)


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_awkward_names_within_a_zip(tmp_path, study):
    with zipfile.ZipFile(tmp_path / "a.ZIP", "w") as archive:
        for number, path in enumerate(study.glob("DICOM/6/*")):
            archive.writestr(
                ["IM1", "../IM1", "C:\\a\\IM1", "/a//IM1"][number % 4], path.read_bytes()
            )
        archive.writestr("__MACOSX/._IM1.dcm", b"")
    assert_true(ivim.load_series(tmp_path / "a.ZIP"), TRUTH)


def test_a_zip_beside_its_unpacked_files_is_passed_over(study):
    (study / "other.zip").write_bytes(b"not even a zip")
    assert_true(ivim.load_series(study), TRUTH)


@pytest.mark.parametrize("kind", ["zip", "gztar", "gz"])
def test_a_truncated_download_is_named(study, kind):
    path = next(gzip_all(study).glob("DICOM/6/*")) if kind == "gz" else pack(study, kind)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match=f"{path.name} is truncated"):
        ivim.load_series(study if kind == "gz" else path)


@pytest.mark.parametrize("packing", [pack, lambda study: pack(study, "gztar"), gzip_all])
def test_size_limits(study, monkeypatch, packing):
    monkeypatch.setattr(packed, "GIGABYTE", 100)
    with pytest.raises(InputError, match=r"unpacks to more than the limit of \d+ GB"):
        ivim.load_series(packing(study))


def test_what_is_not_read_is_named(tmp_path, study):
    write_image(tmp_path / "nifti/dwi.nii", Image(TRUTH.signal, TRUTH.affine))
    locked = bytearray(pack(study).read_bytes())
    locked[locked.rindex(b"PK\1\2") + 8] |= 1
    (tmp_path / "locked.zip").write_bytes(locked)
    (tmp_path / "study.7z").write_bytes(b"7z")
    (tmp_path / "dwi.mif").write_bytes(b"mrtrix image")
    for path, cause in {
        pack(tmp_path / "nifti", name="nifti"): "Unpack nifti.zip, and open dwi.nii",
        tmp_path / "locked.zip": "password",
        tmp_path / "study.7z": "Unpack it",
        tmp_path / "dwi.mif": "Convert it",
        save(
            tmp_path / "flat", scanner.changed(classic(TRUTH), ImagePositionPatient=None)
        ): "position",
    }.items():
        with pytest.raises(InputError, match=cause):
            ivim.load_series(path)


def test_napari_offers_the_reader_for_dicom_names_and_not_for_pictures():
    manager = npe2.PluginManager()
    manager.register(
        npe2.PluginManifest.from_file(Path(packed.__file__).parents[2] / "napari.yaml")
    )
    ours = [
        "DICOMDIR",
        "dicomdir",
        "IM_0001",
        "I0",
        "6B8E2F1A",
        "i1.MRDC.1",
        "MR.1.3.12",
        "a.dcm.gz",
    ]
    names = [*ours, "a.png", "cells01.tif", "a.h5", "a.jp2", "a.mp4", "a.csv"]
    assert [name for name in names if any(manager.iter_compatible_readers([f"/a/{name}"]))] == ours


def test_a_folder_named_dl_beside_a_script(tmp_path, study):
    (tmp_path / "dl").mkdir()
    (tmp_path / "script.py").write_text(
        "from napari_voxelwise import ivim\nimport nibabel, gdcm, dl\n"
        "print(ivim.load_series('study').shape)"
    )
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout.strip() == "(12, 10, 5)", done.stderr
