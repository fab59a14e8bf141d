import json
import shutil
import zipfile

import numpy as np
import pytest
import scanner
from scanner import Truth

from napari_voxelwise import InputError, ivim
from napari_voxelwise.formats.nifti import write_image
from napari_voxelwise.geometry import Image, Roi
from napari_voxelwise.ivim.loading import read_scan
from napari_voxelwise.ivim.scan import Scan
from napari_voxelwise.ivim.workspace import (
    Autosave,
    DataChanged,
    DataMissing,
    Workspace,
    open_workspace,
    save_workspace,
)

TRUTH = Truth.make()
ROI = Roi("Läsion", TRUTH.signal[..., 0] > 3000, "#112233")


def saved(path, scan):
    scan = scan.corrected([0, 12, 25, 50, 100, 200, 800], [1, 1, 1, 0, 1, 1, 1])
    anatomy = Image(TRUTH.signal[..., 0], TRUTH.affine)
    work = Workspace(
        scan, [ROI], [ivim.fit(scan.series, "lsq-seg", ROI.mask)], {"seed": 3}, anatomy
    )
    save_workspace(path, work)
    return work


def assert_same(back, work):
    assert np.array_equal(back.scan.series.signal, work.scan.series.signal)
    assert (back.scan.table, back.scan.series.notes) == (work.scan.table, work.scan.series.notes)
    assert (back.rois[0].name, back.rois[0].colour, back.state) == (
        ROI.name,
        ROI.colour,
        work.state,
    )
    assert np.array_equal(back.rois[0].mask, ROI.mask)
    assert np.array_equal(back.anatomy.data, work.anatomy.data)
    assert back.fits[0].record == work.fits[0].record
    for name, values in work.fits[0].items():
        assert np.array_equal(back.fits[0][name], values, equal_nan=True)


def test_it_follows_moved_data_and_names_nobody(tmp_path):
    data = scanner.save(tmp_path / "a/scans/Zzyzx", scanner.classic(TRUTH))
    work = saved(tmp_path / "a/work/w.voxelwise", read_scan(data))
    with zipfile.ZipFile(tmp_path / "a/work/w.voxelwise") as archive:
        everything = b"".join(map(archive.read, archive.namelist()))
    assert not any(
        word in everything for word in (b"Zzyzx", b"70707070", b"scans", scanner.FRAME.encode())
    )
    alone = shutil.copy(tmp_path / "a/work/w.voxelwise", tmp_path)
    assert_same(open_workspace(alone), work)
    (tmp_path / "a").rename(tmp_path / "b")
    path = tmp_path / "b/work/w.voxelwise"
    assert_same(open_workspace(path), work)
    (tmp_path / "b/scans/Zzyzx").rename(tmp_path / "renamed")
    with pytest.raises(DataMissing):
        open_workspace(path)
    assert_same(open_workspace(path, tmp_path / "renamed"), work)


def test_joined_series(tmp_path):
    for volume in range(7):
        images = scanner.changed(scanner.classic(TRUTH.only(volume)), SeriesNumber=volume)
        scanner.save(tmp_path / f"study/{volume}", images)
    work = saved(tmp_path / "w.voxelwise", read_scan(sorted((tmp_path / "study").iterdir())))
    assert_same(open_workspace(tmp_path / "w.voxelwise"), work)


def test_changed_images_or_b_values_are_noticed(tmp_path):
    image, path = tmp_path / "dwi.nii", tmp_path / "w.voxelwise"
    write_image(image, Image(TRUTH.signal, TRUTH.affine))
    (tmp_path / "dwi.bval").write_text("0 10 25 50 100 200 800")
    work = saved(path, read_scan(image))
    (tmp_path / "dwi.bval").write_text("0 10 25 50 100 200 900")
    with pytest.raises(DataChanged, match="b-values"):
        open_workspace(path)
    (tmp_path / "dwi.bval").unlink()
    assert_same(open_workspace(path), work)
    write_image(image, Image(TRUTH.signal + 1, TRUTH.affine), overwrite=True)
    with pytest.raises(DataChanged, match="images"):
        open_workspace(path)
    back = open_workspace(path, accept_changed=True)
    assert not back.fits
    assert np.array_equal(back.rois[0].mask, ROI.mask)


def test_a_series_without_a_file_is_stored(tmp_path):
    scan = Scan.from_series(ivim.Series(TRUTH.signal, TRUTH.b_values, TRUTH.affine))
    work = saved(tmp_path / "w.voxelwise", scan)
    assert_same(open_workspace(tmp_path / "w.voxelwise"), work)


def test_newer_and_damaged_files(tmp_path):
    path = tmp_path / "w.voxelwise"
    for version, cause in (99, "newer"), (1, "damaged"):
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("document.json", json.dumps({"format_version": version}))
        with pytest.raises(InputError, match=cause):
            open_workspace(path)


def test_autosaved_rois_come_back_for_their_own_series_only(tmp_path):
    def store(signal):
        return Autosave(
            Scan.from_series(ivim.Series(signal, TRUTH.b_values, TRUTH.affine)), tmp_path
        )

    store(TRUTH.signal).save([ROI])
    assert store(TRUTH.signal + 1).recover() == []
    (back,) = store(TRUTH.signal.copy("F")).recover()
    assert np.array_equal(back.mask, ROI.mask)
    store(TRUTH.signal).discard()
    assert store(TRUTH.signal).recover() == []
