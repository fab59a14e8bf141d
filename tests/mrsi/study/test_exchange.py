import csv
import shutil

import nibabel
import numpy as np
import pytest
from small_study import SHAPE, finish

from napari_voxelwise import InputError, mrsi
from napari_voxelwise.formats.common.files import ExistsError
from napari_voxelwise.mrsi.agreement import load_ratings


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def automatic_maps(score):
    codes = np.zeros(SHAPE, np.int8)
    codes[1, 2, 3] = score
    return {"case-02": {"score": codes, "ratio": codes / 4, "reason": np.full(SHAPE, "=wide")}}


def contents(study):
    maps = {name: each.tolist() for name, each in study.run_maps("ft", "case-02").items()}
    return study.history(), study.scores(), study.events(), study.plans(), study.runs(), maps


def test_copies_merge_without_loss_or_duplicates_in_any_order(study_path, tmp_path):
    with mrsi.Study.open(study_path) as study:
        study.reading("an").score(1)
        study.add_run("ft", automatic_maps(1))
    second = shutil.copy(study_path, tmp_path / "second")
    with mrsi.Study.open(study_path) as study:
        finish(study.reading("e1", blinded=True, subsample=6), 2)
        study.reading("an").score(3)
    with mrsi.Study.open(second) as study:
        study.reading("e2", blinded=True, repeats=0.5).score("reject")
        resumes_at = study.reading("e2", blinded=True).current
        study.reading("an").score(4)
        study.reading("an").mark_consensus()
        study.add_run("ft", automatic_maps(5), "simulated", {"thresholds": [1, 2]})
        study.add_model("pr", {"weights": np.arange(3.0)})
    first, untouched = shutil.copy(study_path, tmp_path / "first"), second.read_bytes()

    with mrsi.Study.open(study_path) as study:
        reading = study.reading("an")
        assert (study.merge(second), study.merge(second)) == (2, 0)
        assert [score.score for score in study.scores()] == [1, *[2] * 6, "reject", 4, 5]
        assert [score.score for score in study.history()].count(3) == 1
        assert list(reading.given.values()) == [1, 4]
        assert study.reading("e2", blinded=True).current == resumes_at
        assert study.model("pr")[1]["weights"].tolist() == [0, 1, 2]
        merged = contents(study)
    assert second.read_bytes() == untouched
    with mrsi.Study.open(second) as study:
        study.merge(first)
        assert contents(study) == merged


def test_one_reader_who_began_apart_in_two_copies_keeps_both(study_path, tmp_path):
    other = shutil.copy(study_path, tmp_path / "other")
    with mrsi.Study.open(other) as study:
        finish(study.reading("e1", blinded=True, subsample=4))
    with mrsi.Study.open(study_path) as study:
        reading = study.reading("e1", blinded=True, subsample=10)
        study.merge(other)
        assert (reading.done, reading.total) == (4, 10)


def test_only_copies_merge(study, study_sources, tmp_path):
    mrsi.Study.create(tmp_path / "other", study_sources[:1]).close()
    with pytest.raises(InputError, match="another study"):
        study.merge(tmp_path / "other")
    with pytest.raises(InputError, match="itself"):
        study.merge(study.path)


def test_export_gives_words_numbers_and_maps_in_place(study, study_sources, tmp_path):
    reading = study.reading("../=an")
    first, second = reading.items[:2]
    reading.score(4)
    reading.score("outside")
    reading.mark_consensus()
    study.reading("../+AN").score(1)
    study.add_run("ft", automatic_maps(5), label="trained on simulation")
    written = study.export(tmp_path / "out")

    table = rows(tmp_path / "out" / "scores.csv")
    assert [(row["score"], row["meaning"], row["ratio"], row["reason"]) for row in table] == [
        ("4", "possibly tumour", "", ""),
        ("outside", "outside", "", ""),
        ("1", "no tumour", "", ""),
        ("5", "tumour", "1.25", "'=wide"),
    ]
    assert "consensus" in table[0]["label"]
    assert "trained on simulation" in table[3]["label"]
    maps = [path for path in written if path.suffix == ".gz" and "_ratio" not in path.name]
    assert {path.parent for path in maps} == {tmp_path / "out" / "maps"}
    assert len({path.name.lower() for path in maps}) == 3
    image = next(i for i in map(nibabel.load, maps) if i.get_fdata().max() == 7)
    assert (image.dataobj[first.voxel], image.dataobj[second.voxel]) == (4, 7)
    assert b"4 possibly tumour" in image.header.extensions[0].content
    np.testing.assert_allclose(image.affine, nibabel.load(study_sources[0][0]).affine, atol=1e-4)
    with pytest.raises(ExistsError):
        study.export(tmp_path / "out")


@pytest.mark.parametrize("table", ["scores.csv", "history.csv"])
def test_an_export_can_be_imported(study_path, tmp_path, table):
    empty = shutil.copy(study_path, tmp_path / "empty")
    with mrsi.Study.open(study_path) as study:
        reading = study.reading("=e1", blinded=True, subsample=4, repeats=0.5)
        finish(reading, 2)
        reading.undo()
        study.export(tmp_path)
        expected = [score[:8] for score in study.scores()]
        times = [score[8:] for score in study.scores()]
        assert study.import_scores(tmp_path / table) == 0
    with mrsi.Study.open(empty) as study:
        assert study.import_scores(tmp_path / table) == 5
        assert [score[:8] for score in study.scores()] == expected
        np.testing.assert_allclose([s[8:] for s in study.scores()], times, rtol=0, atol=2e-3)


def test_an_imported_score_with_an_old_time_still_replaces_and_can_be_replaced(study, tmp_path):
    reading, table = study.reading("an"), tmp_path / "old.csv"
    item = reading.current
    reading.score(1)
    for value, time in enumerate(("2001-01-01T00:00:00+00:00", "2999-01-01T00:00:00Z", "noon"), 2):
        row = ",".join(map(str, (*item[:4], "an", value, "anatomy", time)))
        table.write_text(f"case,x,y,z,reader,score,mode,time\n{row}\n")
        study.import_scores(table, overwrite=True)
        assert [score.score for score in study.scores()] == [value]
    assert np.ptp([score.time for score in study.history()]) < 600


def test_results_seen_during_a_blinded_reading_are_recorded(study_path, tmp_path):
    with mrsi.Study.open(study_path) as study:
        finish(study.reading("done", blinded=True, subsample=4))
        study.reading("e1", blinded=True).score(2)
        study.add_run("ft", automatic_maps(1))
    load_ratings(study_path)
    load_ratings(study_path)
    with mrsi.Study.open(study_path, read_only=True) as study:
        study.export(tmp_path)
        with pytest.raises(InputError, match="read-only"):
            study.reading("an").score(1)
    assert [(row["reader"], row["event"]) for row in rows(tmp_path / "events.csv")] == [
        ("e1", f"someone {what} before the end")
        for what in ("ran automatic readers", "opened the results", "exported the scores")
    ]
    with mrsi.Study.open(study_path) as study:
        study.reading("e1", blinded=True).score(2)
        study.export(tmp_path, overwrite=True)
        assert len(study.events()) == 4


def test_an_import_replaces_scores_only_when_told_to(study, tmp_path):
    table = tmp_path / "old.csv"
    table.write_text("case,x,y,z,reader,score\ncase-01,1,2,3,e9,1\ncase-02,0,0,0,e9,reject\n")
    study.import_scores(table)
    with pytest.raises(ExistsError, match="replace 1 of"):
        study.import_scores(table, reversed_scale=True)
    assert study.import_scores(table, reversed_scale=True, overwrite=True) == 1
    assert [score.score for score in study.scores()] == ["reject", 5]
    assert len(study.history()) == 3


@pytest.mark.parametrize(
    ("row", "words"), [("smith,1,1,1,e9,2", "case-01 to case-02"), ("case-01,7,1,1,e9,2", "from 0")]
)
def test_an_import_that_does_not_fit_adds_nothing(study, tmp_path, row, words):
    (tmp_path / "t.csv").write_text(f"case,x,y,z,reader,score\ncase-01,1,2,3,e9,1\n{row}\n")
    with pytest.raises(InputError, match=words):
        study.import_scores(tmp_path / "t.csv")
    assert study.history() == []


def test_a_name_in_another_case_is_the_same_reader(study, tmp_path):
    study.reading("Jörg", blinded=True, subsample=10).score(3)
    assert study.reading(" JÖRG", blinded=True).done == 1
    assert study.is_blinded("jörg")
    header = "case,x,y,z,reader,score\n"
    table = tmp_path / "scores.csv"
    table.write_text(header + "case-01,1,1,1,jörg,2\nCASE-01,2,1,1,JÖRG,4\n", "utf-8")
    assert len(load_ratings(table).readers) == len(load_ratings(table).cases) == 1
    study.import_scores(table)
    assert study.readers() == [("Jörg", "blinded"), ("Jörg", "imported")]
    table.write_text(header + "case-01,1,1,1,ab,2\ncase-01,1,1,1,AB,4\n")
    with pytest.raises(InputError, match="spells AB in two ways"):
        load_ratings(table)


def test_a_real_brain_is_named_and_kept_out_of_agreement(shared_data, study_sources, tmp_path):
    files = [study_sources[0][0], shared_data / "mrs/philips_grid/press_act.sdat"]
    with mrsi.Study.create(tmp_path / "s", files) as study:
        [warning] = study.warnings(files)
        assert warning.startswith("case-02 (press_act.sdat) looks like brain")
        assert study.summary().startswith("2 cases (1 simulated)")
        pool = study.cases["case-02"].pool
        assert pool.sum() == pool[:, 2:10].sum() == 288  # the excited 80 of 120 mm
        for reader in ("e1", "e2"):
            for case in study.cases:
                study.reading(reader).score_region(case, [(2, 2, 1)], 5)
        study.export(tmp_path)
    labels = {row["case"]: row["label"] for row in rows(tmp_path / "scores.csv")}
    assert labels == {"case-01": "simulated cases", "case-02": ""}
    ratings = load_ratings(tmp_path / "s")
    assert ratings.cases == load_ratings(tmp_path / "scores.csv").cases == ("case-01",)
    assert ratings.notes == ("case-02 is left out: brain spectra.",)
