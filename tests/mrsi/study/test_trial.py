"""Whole trials, as their lead and their readers would run them."""

import csv
import shutil

import nibabel
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from small_study import finish

from napari_voxelwise import InputError, mrsi
from napari_voxelwise.cli import main
from napari_voxelwise.formats.nifti import write_image
from napari_voxelwise.geometry import Image
from napari_voxelwise.mrsi.agreement import study_ratings
from napari_voxelwise.mrsi.readers.training import TrainingLabels


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_a_whole_trial_loses_nothing(tmp_path, monkeypatch, capsys):
    def run(command):
        assert main(command.split()) == 0, capsys.readouterr().err
        return capsys.readouterr().out

    def read(path, typed, person, count=None):
        with mrsi.Study.open(path) as study:
            reading = study.reading(typed, blinded=True)
            for _ in range(count or reading.total - reading.done):
                item = reading.current
                value = np.clip(truth[item.case][item.voxel] + random.integers(-2, 2), 1, 5)
                given[person, item] = int(value)
                reading.score(int(value))

    monkeypatch.chdir(tmp_path)
    random, given = np.random.default_rng(0), {}
    patients = list(mrsi.cohort(4, shape=(9, 8, 6), points=256, snr=25))
    for number, patient in enumerate(patients):
        affine = patient.case.affine
        mrsi.save_case(f"Smith{number}.nii", patient.case)
        write_image(f"gland{number}.nii", Image(patient.case.gland, affine))
        write_image(f"Smith-tumour{number}.nii", Image(patient.truth["score"] >= 4, affine))
    run(
        "study create lead Smith0.nii Smith1.nii Smith2.nii "
        "--gland gland0.nii gland1.nii gland2.nii"
    )
    run("study protocol lead --subsample 120 --repeats 0.1")
    truth = {f"case-0{n + 1}": patients[n].truth["score"] for n in range(3)}
    for copy in ("first", "second"):
        shutil.copy("lead", copy)
    read("first", "Anna", "Anna", 19)
    read("second", "Bne", "Ben", 30)

    late = run("study add lead Smith3.nii --gland gland3.nii").split()[1].rstrip(".")
    truth[late] = patients[3].truth["score"]
    assert "30 by Bne (blinded)" in run("study merge lead first second")
    run("study rename lead Bne Ben")
    read("second", "Bne", "Ben", 10)  # unaware of either amendment
    for copy in ("first", "second"):
        assert f"New cases: {late}" in run(f"study merge {copy} lead")
    assert "Anna (blinded): 19 of 176" in run("study status first")
    read("first", "anna", "Anna")
    read("second", "Ben", "Ben")
    for number, case in enumerate(truth):
        run(f"study reference lead Smith-tumour{number}.nii --case {case}")
    run("study merge lead second first")
    run("study auto lead --methods time --thresholds paper-ft")

    with mrsi.Study.open("lead") as study:
        assert {(s.reader, s.item): s.score for s in study.scores(automatic=False)} == given
        assert TrainingLabels.from_study(study).people == ["Anna", "Ben"]
        labels = TrainingLabels.from_study(study, ["histology"]).by_case[late]
        np.testing.assert_array_equal(labels.score == 5, truth[late] >= 4)
        reading, gaps = study.adjudication("Chair"), []
        while item := reading.current:
            others = study.others_scores(item, "Chair")
            assert others == {name: given[name, item] for name in ("Anna", "Ben")}
            gaps.append(abs(others["Anna"] - others["Ben"]))
            reading.score(int(truth[item.case][item.voxel]))
        firsts = [item for person, item in given if person == "Anna" and not item.repeat]
        expected = [abs(given["Anna", item] - given["Ben", item]) for item in firsts]
        assert gaps == sorted((gap for gap in expected if gap >= 2), reverse=True) != []
        ratio = study.run_maps("time fit", late)["ratio"]

    run("agreement lead --reference histology --out results --figures png")
    found = {row["reader"]: row for row in rows(tmp_path / "results/accuracy.csv")}
    assert list(found) == ["Anna", "Ben", "time fit", "Chair"]
    tumour = [truth[item.case][item.voxel] >= 4 for item in firsts]
    for name in ("Anna", "Ben"):
        auc = roc_auc_score(tumour, [given[name, item] for item in firsts])
        assert float(found[name]["auc"]) == pytest.approx(auc)
    assert int(found["Chair"]["tumour_voxels"]) == sum(tumour)
    assert 0.9 < float(found["time fit"]["measure_auc"]) <= 1

    run("study export lead --out export")
    table = rows(tmp_path / "export/scores.csv")
    assert sum(row["mode"] == "blinded" for row in table) == len(given) == 2 * 176
    assert {row["reader"] for row in table} == set(found)
    assert all(float(table[-1][name]) > 0 for name in ("choline_crb", "snr", "linewidth"))
    image = nibabel.load(f"export/measurements/{late}_time-fit_automatic_ratio.nii.gz")
    np.testing.assert_allclose(image.get_fdata(), ratio, rtol=1e-6)
    np.testing.assert_allclose(image.affine, patients[3].case.affine, atol=1e-4)
    assert len(rows(tmp_path / "export/consensus.csv")) == len(firsts)
    assert not (tmp_path / "export/reference.csv").exists()
    shared = ["lead", "first", "second", "results/report.html", *tmp_path.glob("export/*.csv")]
    assert not any(b"Smith" in (tmp_path / name).read_bytes() for name in shared)
    assert [path.name for path in tmp_path.glob("*.key.csv")] == ["lead.key.csv"]


def test_practice_gives_feedback_and_never_counts(study):
    with pytest.raises(InputError, match="needs a reference standard"):
        study.practice("new")
    finish(study.reading("e1"), 2)
    reading = study.practice("new", count=4)
    item = reading.current
    assert study.feedback(reading, item) is None
    reading.score(5)
    assert study.feedback(reading, item).describe() == (
        "You: 5 tumour. Consensus: 2 possibly no tumour."
    )
    case = study.cases["case-02"]
    tumour = case.pool & (np.indices(case.shape)[0] == 3)
    study.add_reference_mask("case-02", Image(tumour, case.affine))
    shown = finish(study.practice("new", count=6))
    assert sorted(study.feedback(reading, each).expected for each in reading.items) == [
        1,
        1,
        1,
        5,
        5,
        5,
    ]
    assert study.readers() == [("e1", "anatomy")]
    assert {score.reader for score in study.scores()} == {"e1"}

    real = study.reading("new")
    finish(real)
    assert study.feedback(real, shown[0]) is None
    ratings = study_ratings(study)
    assert np.isfinite(ratings.codes["new"]).sum() == real.total - len(reading.given)
    assert ratings.readers == ["e1", "new"]


def test_nothing_new_reaches_a_blinded_reader(study):
    study.reading("a").score(1)
    study.reading("b").score(5)
    reading = study.reading("e1", blinded=True, subsample=20)
    before = list(reading.items)
    case = study.cases["case-01"]
    study.add_reference_mask("case-01", Image(case.pool, case.affine))
    study.add_reference_mask("case-02", None)
    study.add_underlays("case-01", {"D": Image(1e-3 * case.pool, case.affine)})
    assert (reading.items, study.feedback(reading, reading.current)) == (before, None)
    first, second = (event.what for event in study.events()[:2])
    assert first.replace("case-01", "case-02") == second
    for begin in (study.practice, study.adjudication):
        with pytest.raises(InputError, match="blinded reading of e1 is not finished"):
            begin("E1")
    with pytest.raises(InputError, match="no scores by histology"):
        study.reading("e2", blinded=True, subsample=4, balance_by="histology")
    with pytest.raises(InputError, match="is a reference standard"):
        study.reading("Histology")
