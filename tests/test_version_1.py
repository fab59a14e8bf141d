"""Every stored format at version 1 opens whole.

version_1.zip holds simulated data, written by the first release. It is never written again: when a
format changes, these tests show that its migration keeps what users stored.
"""

import csv
import zipfile
from pathlib import Path

import numpy as np
import pytest

from napari_voxelwise import ivim, mrsi
from napari_voxelwise.formats.scores import read_scores
from napari_voxelwise.ivim.batch import run_batch
from napari_voxelwise.ivim.export import export_fit
from napari_voxelwise.ivim.job import Job
from napari_voxelwise.ivim.loading import read_scan
from napari_voxelwise.ivim.statistics import roi_table
from napari_voxelwise.ivim.workspace import Autosave, open_workspace, save_workspace

ROIS = [("Läsion", "#112233", 30), ("liver", "#e69f00", 48)]
# For each method: D in one voxel, and a setting.
FITS = {
    "adaptive": (0.00099818443, "include_high_b", False),
    "adc": (0.00136049185, "d_max", 0.01),
    "lsq-full": (0.00100058003, "f_max", 0.9),
    "lsq-seg": (0.00102171046, "b_threshold", 100),
    "gauss-full": (0.00099557906, "stan_chains", 3),
    "gauss-seg": (0.00101290038, "iterations", 320),
    "car": (0.00100826262, "spatial_weight", 0.75),
    "car-cluster": (0.00100797461, "clusters", 2),
}


def unpack(folder):
    with zipfile.ZipFile(Path(__file__).with_name("version_1.zip")) as archive:
        archive.extractall(folder)
    return folder


@pytest.fixture
def stored(tmp_path):
    return unpack(tmp_path)


def described(rois):
    return [(roi.name, roi.colour, roi.mask.sum()) for roi in rois]


def test_saved_work_opens_and_can_be_saved_again(stored):
    save_workspace(stored / "again.voxelwise", open_workspace(stored / "work.voxelwise"))
    for name in "work", "again":
        work = open_workspace(stored / f"{name}.voxelwise")
        assert work.scan.series.b_values.tolist() == [0, 12, 20, 50, 100, 200, 400, 800]
        assert work.scan.series.signal[3, 4, 1, :3].tolist() == [1060, 994, 937]
        assert described(work.rois) == ROIS
        assert (work.anatomy.data.shape, work.anatomy.data[0, 1, 1]) == ((80, 80, 2), 3)
        assert (work.state["registered"], work.state["method"]) == (True, "lsq-seg")
        assert [maps.method for maps in work.fits] == list(FITS)
        for maps, (d, setting, value) in zip(work.fits, FITS.values(), strict=True):
            assert maps["D"][12, 12, 0] == pytest.approx(d)
            assert (maps.mask.sum(), maps.record["seed"]) == (72, 3)
            settings = ivim.METHODS[maps.method].settings(**maps.record["settings"])
            assert getattr(settings, setting) == value
        lesion = roi_table([work.fits[5]], work.rois)[0]
        assert (lesion.parameter, lesion.mean) == ("D", pytest.approx(0.00100492743))


def test_saved_work_that_holds_its_series(stored):
    work = open_workspace(stored / "embedded.voxelwise")
    assert work.scan.series.signal[1, 2, 1, :3].tolist() == [896, 840, 805]
    assert work.scan.series.affine[:3, 3].tolist() == [-30, -20, 10]
    assert work.rois[0].mask.sum() == 72


def test_autosaved_rois(stored):
    scan = read_scan(stored / "scans/dwi.nii")
    assert described(Autosave(scan, stored / "autosave").recover()) == ROIS


def test_a_folder_of_results_gives_its_rois_and_is_replaced_whole(stored):
    series = ivim.load_series(stored / "scans/dwi.nii")
    rois = ivim.load_rois(stored / "results/rois.nii.gz", series)
    assert described(rois) == ROIS
    separate = ivim.load_rois(stored / "separate_rois.nii.gz", series)
    assert described(separate) == [ROIS[0], ("liver", "#e69f00", 42)]
    maps = ivim.fit(series, "lsq-seg", rois[0].mask)
    written = export_fit(stored / "results", series, maps, rois, overwrite=True)
    assert set((stored / "results").iterdir()) == set(written)
    assert not (stored / "results/D_low.nii.gz").exists()


def test_a_cohort_resumes_in_its_folder(stored):
    out = stored / "cohort_results"
    outcomes = run_batch(stored / "cohort", out, Job(method="lsq-seg"), threads=1)
    assert [outcome.label.name for outcome in outcomes] == ["p01", "p02"]
    with (out / "cohort.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["parameter"] == "D"]
    assert [(row["patient"], row["roi"], row["voxels"]) for row in rows] == [
        ("p01", "lesion", "18"),
        ("p02", "lesion", "24"),
    ]
    assert [float(row["mean"]) for row in rows] == pytest.approx([0.0010009, 0.0010050], rel=0.01)


def test_a_study_keeps_its_cases(stored):
    with mrsi.Study.open(stored / "trial.mrsistudy") as study:
        assert (list(study.cases), study.seed) == (["case-01", "case-02"], 5)
        case = study.case("case-01")
        assert (case.fids.shape, case.gland.sum()) == ((7, 6, 4, 256), 53)
        assert case.fids[3, 3, 2, 0] == pytest.approx(-4.659144 + 6.6373043j)
        assert (case.dwell, case.frequency, case.centre) == (0.0008, 63.87, 4.65)
        assert (case.echo_time, case.first_echo, case.simulated) == (0.12, 0.025, True)
        assert (case.excited.shape, case.t2.data.shape) == ((4, 4), (16, 16, 4))
        assert study.spectra("case-01").values[3, 3, 3, 50] == pytest.approx(-0.35073802 - 5.04752j)


def test_a_study_keeps_its_readings_and_events(stored):
    with mrsi.Study.open(stored / "trial.mrsistudy") as study:
        assert sorted(study.progress()[:3]) == [
            ("e1", "anatomy", 68, 68),
            ("e2", "blinded", 3, 14),
            ("e3", "blinded", 1, 68),
        ]
        assert len(study.history()) == 75
        assert study.score_maps("e1", "anatomy")["case-01"][3, 3, 3] == 6
        assert study.is_consensus("e1", "anatomy")
        assert [event.what for event in study.events() if event.reader == "e3"] == [
            "opened the anatomy before the end",
            "someone opened the results before the end",
            "someone ran automatic readers before the end",
            "someone exported the scores before the end",
        ]
        assert (study.plans()["e2"].subsample, study.plans()["e2"].repeats) == (12, 0.2)
        reading = study.reading("e2", blinded=True)
        assert [(item.voxel, score) for item, score in reading.given.items()] == [
            ((3, 2, 3), 2),
            ((5, 3, 1), 4),
            ((5, 3, 2), 5),
        ]
        assert (reading.current.case, reading.current.voxel) == ("case-01", (2, 4, 2))
        assert [item.repeat for item in reading.items[-3:]] == [1, 1, 0]
        reading.score(1)
    with mrsi.Study.open(stored / "trial.mrsistudy", read_only=True) as study:
        assert len(study.history()) == 76


def test_a_study_keeps_its_automatic_readers_and_models(stored):
    with mrsi.Study.open(stored / "trial.mrsistudy") as study:
        assert list(study.runs()) == [
            "time fit",
            "frequency fit",
            "lines fit",
            "pattern",
            "context",
        ]
        maps = study.run_maps("time fit", "case-01")
        assert np.bincount(maps["score"].ravel()).tolist() == [132, 4, 1, 22, 4, 5]
        assert {"ratio", "citrate", "citrate_crb", "rejected", "reason"} <= set(maps)
        assert study.model("pattern")[1]["0/pattern"].shape == (78,)
        assert study.model("context")[1]["1/context"].shape == (24,)


def test_exported_scores(stored):
    scores = read_scores(stored / "scores.csv")
    assert len(scores) == 412
    assert scores[0][:8] == ("case-01", 1, 2, 1, "e1", "anatomy", 0, 1)
    with mrsi.Study.open(stored / "trial.mrsistudy") as study:
        assert {score[:8] for score in scores} == {score[:8] for score in study.scores()}
