import shutil
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import pytest
from small_study import late_patients

from napari_voxelwise import InputError, mrsi
from napari_voxelwise.mrsi.fitting.calibration import calibrate
from napari_voxelwise.mrsi.study import Unblinding, cases, events
from napari_voxelwise.mrsi.study.database import Database


@pytest.fixture
def old(tmp_path):
    with zipfile.ZipFile(Path(__file__).parents[2] / "version_1.zip") as archive:
        return Path(archive.extract("trial.mrsistudy", tmp_path))


def stored(path):
    """The version and every row, as far as format 1 has its columns."""
    with closing(sqlite3.connect(path)) as file:
        tables = ("study", "cases", "arrays", "plans", "scores", "runs")
        rows = [file.execute(f"SELECT * FROM {table}").fetchall() for table in tables]
        rows.append(sorted(row[:5] for row in file.execute("SELECT * FROM events")))
        return file.execute("PRAGMA user_version").fetchone()[0], rows


def test_migration_keeps_every_row_and_each_reading_in_its_order(old):
    version, rows = stored(old)
    with mrsi.Study.open(old) as study:
        for plan, reader, *_ in rows[3]:
            order = study.database.array(plan, "", "order").tolist()
            expected = [(f"case-{case + 1:02}", *rest) for case, *rest in order]
            reading = study.reading(reader, blinded=True)
            assert (reading.items, reading.current) == (expected, expected[reading.done])
        assert {event.kind for event in study.stored_events()} == {"consensus", "unblinding"}
        with pytest.raises(InputError):
            study.database.rows("DELETE FROM events")
    after = stored(old)
    rows[5] += (added := after[1][5][len(rows[5]) :])
    assert [run[2] for run in added] == [f"calibration, case case-0{n}, mask " for n in (1, 2)]
    assert (version, after) == (1, (2, rows))


def test_a_case_without_a_verdict_is_judged_once(old, monkeypatch):
    with mrsi.Study.open(old) as study:
        expected = calibrate(study.case("case-01"))
    monkeypatch.delattr(cases, "calibrate")
    with mrsi.Study.open(old, read_only=True) as study:
        assert (study.warnings(), study.basis("case-01")) == ([], expected)


def test_copies_merge_whether_migrated_apart_or_not_at_all(old, tmp_path):
    apart, untouched = (shutil.copy(old, tmp_path / name) for name in ("apart", "untouched"))
    with mrsi.Study.open(apart) as study:
        study.reading("e2", blinded=True).score(5)
    with mrsi.Study.open(untouched, read_only=True) as study:
        study.record_unblinding(Unblinding.RESULTS)
        count = len(study.events())
    content = untouched.read_bytes()
    with mrsi.Study.open(old) as study:
        with pytest.raises(InputError, match="same spectra as case-01"):
            study.add_cases([study.case("case-01")])
        study.add_cases(late_patients()[:1])
        assert (study.merge(apart), study.merge(untouched)) == (1, 0)
        assert len(study.events()) == count + 1
        assert ("e2", "blinded", 4, 14 + 7) in study.progress()
    assert (untouched.read_bytes(), stored(untouched)[0]) == (content, 1)


def test_a_failed_migration_loses_nothing(old, monkeypatch):
    before, insert, calls = stored(old), Database.insert, []

    def full_disk(*arguments):
        calls.append(insert(*arguments))
        if len(calls) == 3:
            raise InputError("The disk is full.")

    with monkeypatch.context() as patch:
        patch.setattr(Database, "insert", full_disk)
        with pytest.raises(InputError, match="disk is full"):
            mrsi.Study.open(old)
    assert stored(old) == before
    with mrsi.Study.open(old) as study:
        assert len(events.read_events(study.database)) == len(before[1][-1])
