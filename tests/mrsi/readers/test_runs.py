import json
from dataclasses import replace

import numpy as np
import pytest
import taught_study

from napari_voxelwise import InputError, mrsi
from napari_voxelwise.formats.scores import AUTOMATIC, Item
from napari_voxelwise.mrsi.readers import Options, assisted_order, disagreements, run_readers
from napari_voxelwise.mrsi.readers.training import TrainingLabels
from napari_voxelwise.progress import Cancelled

LEARNERS = {"time": "time fit", "pattern": "pattern", "context": "context"}


@pytest.fixture
def taught(tmp_path_factory):
    path, truths = taught_study.fresh_copy(tmp_path_factory)
    with mrsi.Study.open(path) as study:
        yield study, truths


def test_readers_learn_from_people_but_never_from_the_patient_they_score(taught):
    study, truths = taught
    assert list(run_readers(study, list(LEARNERS))) == list(LEARNERS.values())
    before = {name: study.score_maps(name, AUTOMATIC) for name in LEARNERS.values()}
    for scores in before.values():
        for case, truth in truths.items():
            gland = truth["zone"] > 0
            assert not scores[case][~gland].any()
            assert np.mean(abs(scores[case] - truth["score"])[gland] <= 1) > 0.9

    turned = np.where(truths["case-01"]["zone"], 6 - truths["case-01"]["score"], 0)
    taught_study.give(study, "e1", "case-01", turned)
    run_readers(study, list(LEARNERS))
    for name, scores in before.items():
        after = study.score_maps(name, AUTOMATIC)
        assert np.array_equal(after["case-01"], scores["case-01"])
        assert not np.array_equal(after["case-04"], scores["case-04"])
    run, numbers = study.model("context")
    assert all(array.dtype.kind == "f" for array in numbers.values())
    assert run.settings["folds"][0] == {"trained_on": ["case-02", "case-03"], "scores": ["case-01"]}


def test_many_patients_are_left_out_in_ten_groups():
    cases = [f"case-{number}" for number in range(25)]
    folds = list(TrainingLabels(["e1"], dict.fromkeys(cases[:23])).folds(cases))
    assert len(folds) == 11
    assert sorted(case for _, scored in folds for case in scored) == sorted(cases)
    assert not any(set(learned) & set(scored) for learned, scored in folds)


def test_thresholds_can_be_typed_or_learned_for_each_zone(taught):
    study, truths = taught
    run_readers(study, ["lines"], Options("0.1 0.2 0.3 0.4", {2: "paper-f2"}))
    maps, zone = study.run_maps("lines fit", "case-01"), truths["case-01"]["zone"]
    for label, cuts in (1, [0.1, 0.2, 0.3, 0.4]), (2, [0.81, 1.1, 1.8, 4.5]):
        here = (zone == label) & ~maps["rejected"]
        assert np.array_equal(maps["score"][here], 1 + np.digitize(maps["ratio"][here], cuts))

    for case, truth in truths.items():
        high = truth["ratio"] > np.where(truth["zone"] == 1, 0.25, 0.45)
        taught_study.give(study, "zonal", case, np.where(high, 4, 1) * (truth["zone"] > 0))
    run_readers(study, ["lines"], Options(per_zone=True, teachers=["zonal"]))
    settings = study.runs()["lines fit"].settings
    json.dumps(settings["thresholds"], allow_nan=False)
    cuts = settings["thresholds"]["case-01"]
    assert (cuts["1"][0], cuts["2"][0]) == pytest.approx((0.25, 0.45), rel=0.2)


def test_cancelling_keeps_whole_readers_only(taught):
    study, _ = taught

    def cancel_the_second(fraction, message):
        if fraction > 0.7:
            raise Cancelled

    with pytest.raises(Cancelled):
        run_readers(study, ["pattern", "time"], progress=cancel_the_second)
    assert list(study.runs()) == ["pattern"]


@pytest.mark.parametrize(
    ("methods", "options", "words"),
    [
        (["amares"], {}, "time, frequency"),
        (["time"], {"teachers": ["e9"]}, "Those who have: e1"),
        (["time"], {"zone_thresholds": {7: "paper-ft"}}, "zone labelled 7"),
    ],
)
def test_mistakes_are_named(taught, methods, options, words):
    with pytest.raises(InputError, match=words):
        run_readers(taught[0], methods, Options(**options))


def test_assisted_order_and_disagreements(taught):
    study, _ = taught
    pool = study.cases["case-04"].pool
    items = [Item("case-04", *voxel) for voxel in np.argwhere(pool).tolist()]
    score, probability = pool.astype(np.int8), np.where(pool, 0.01, np.nan)
    for index, code, value in (0, 6, np.nan), (5, 3, 0.5), (6, 5, 0.99), (7, 4, 0.8), (8, 2, 0.35):
        score[items[index].voxel], probability[items[index].voxel] = code, value
    study.add_run("guide", {"case-04": {"score": score, "probability": probability}})
    for order, first in ("suspicious", [6, 7, 5]), ("uncertain", [5, 8, 7]), ("both", [6, 5, 7, 8]):
        offered = assisted_order(study, "guide", "case-04", order)
        assert offered[: len(first)] == [items[index] for index in first]
        assert (offered[-1], sorted(offered)) == (items[0], items)

    taught_study.give(study, "e1", "case-04", pool.astype(int))
    found = disagreements(study)
    assert [(each.item, each.spread) for each in found] == [
        (items[k], s) for k, s in ((6, 4), (7, 3), (5, 2))
    ]
    assert found[0].scores == {"e1": 1, "guide": 5}


def test_a_case_that_is_not_prostate_is_neither_scored_nor_learned_from(tmp_path):
    patients = list(mrsi.cohort(3, shape=taught_study.SHAPE, points=256, snr=25))
    cases = [patient.case for patient in patients]
    cases[2] = replace(cases[2], fids=cases[2].fids.conj())
    with mrsi.Study.create(tmp_path / "mixed.mrsistudy", cases) as study:
        for case, patient in zip(study.cases, patients, strict=True):
            taught_study.give(study, "e1", case, patient.truth["score"])
        for reader, summary in run_readers(study).items():
            scores = study.score_maps(reader, AUTOMATIC)
            assert [bool(codes.any()) for codes in scores.values()] == [True, True, False]
            assert "case-03 has mirrored spectra" in summary
            assert "in 2 patients" in summary
        with pytest.raises(InputError, match="mirrored"):
            assisted_order(study, "context", "case-03")


def test_fits_of_an_earlier_revision_are_made_again(taught):
    study, _ = taught
    run_readers(study, ["time"])
    settings, maps = study.runs()["time fit"].settings, study.run_maps("time fit", "case-01")
    del settings["revision"]
    wrong = {case: maps | {"ratio": 9 * maps["ratio"]} for case in study.cases}
    study.add_run("time fit", wrong, settings=settings)
    run_readers(study, ["time", "lines"])
    np.testing.assert_array_equal(study.run_maps("time fit", "case-01")["ratio"], maps["ratio"])
