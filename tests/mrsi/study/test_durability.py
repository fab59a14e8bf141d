import random
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

from napari_voxelwise import InputError, mrsi

SCORE_FOREVER = """
import itertools, sys
from napari_voxelwise import mrsi
reading = mrsi.Study.open(sys.argv[1]).reading("e1", blinded=True, repeats=0.2)
for turn in itertools.count():
    if reading.current is None:
        reading.undo()
    else:
        reading.score(turn % 5 + 1)
    print(turn % 5 + 1, flush=True)
"""


def test_killing_the_process_loses_no_confirmed_score(study_path):
    moments, before = random.Random(0), 0
    for _ in range(6):
        command = [sys.executable, "-c", SCORE_FOREVER, study_path]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
            try:
                first = child.stdout.readline()
                time.sleep(moments.uniform(0, 0.01))
            finally:
                child.kill()
            confirmed = [int(line) for line in (first + child.stdout.read()).split()]
        with mrsi.Study.open(study_path) as study:
            written = [score.score for score in study.history()][before:]
            assert len(written) - len(confirmed) in (0, 1)
            assert all(w in (c, None) for w, c in zip(written, confirmed, strict=False))
            reading, done = study.reading("e1", blinded=True), len(study.scores())
            assert reading.current == [*reading.items, None][done]
            before += len(written)
    assert before >= 6


def test_the_file_alone_holds_each_score_at_once(study, study_path, tmp_path):
    study.reading("e1").score(4)
    with mrsi.Study.open(shutil.copy(study_path, tmp_path / "sent")) as copy:
        assert copy.scores() == study.scores() != []


def test_a_study_opens_only_once(study, study_path):
    study.reading("e1").score(2)
    for read_only in (False, True):
        with pytest.raises(InputError, match="already open"):
            mrsi.Study.open(study_path, read_only)
    command = [sys.executable, "-m", "napari_voxelwise", "study", "status", study_path]
    other = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (other.returncode, "already open" in other.stderr) == (2, True)
    study.reading("e1").score(3)
    study.close()
    with pytest.raises(InputError, match="closed"):
        study.scores()
    with mrsi.Study.open(study_path) as again:
        assert [score.score for score in again.scores()] == [2, 3]


def test_a_full_disk_stops_the_reading_where_it_is(study):
    reading = study.reading("an")
    study.database.rows("PRAGMA max_page_count = 1")  # SQLite's own way to be out of space

    def fill():
        while True:
            reading.score(1)
            reading.back()

    with pytest.raises(InputError, match="disk is full"):
        fill()
    saved = study.history()
    with pytest.raises(InputError, match="disk is full"):
        reading.score(5)
    assert (reading.current, study.history()) == (reading.items[0], saved)
    study.database.rows("PRAGMA max_page_count = 100000")
    reading.score(5)
    assert [score.score for score in study.scores()] == [5]


def test_a_write_that_the_system_refuses_loses_nothing(study_path, study_sources):
    pytest.importorskip("resource")
    script = """
import resource, sys
from napari_voxelwise import InputError, mrsi
reading = mrsi.Study.open(sys.argv[1]).reading("e1")
reading.score(1)
free = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (2**17, free[1]))
new = sys.argv[1] + "2"
for attempt in (lambda: reading.score(2), lambda: mrsi.Study.create(new, sys.argv[2])):
    try:
        attempt()
    except InputError as error:
        print(error)
resource.setrlimit(resource.RLIMIT_FSIZE, free)
reading.score(3)
"""
    command = [sys.executable, "-c", script, study_path, study_sources[0][0]]
    assert subprocess.check_output(command, text=True).count("disk is full") == 2
    with mrsi.Study.open(study_path) as study:
        assert [score.score for score in study.scores()] == [1, 3]
        assert [score.item for score in study.scores()] == study.reading("e1").items[:2]
    assert list(study_path.parent.iterdir()) == [study_path]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows does not let an open file go")
def test_scores_do_not_vanish_into_a_deleted_file(study, study_path):
    study_path.unlink()
    with pytest.raises(InputError, match="moved, deleted or replaced"):
        study.reading("e1").score(1)


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: b"case,x,y,z\n" * 100,
        lambda content: content[: len(content) // 2],
        lambda content: content[:200] + bytes(100_000) + content[100_200:],
        lambda content: content[:-200_000] + b"?" * 20_000 + content[-180_000:],
    ],
)
def test_a_damaged_study_is_refused_and_left_alone(study_path, damage):
    content = damage(study_path.read_bytes())
    study_path.write_bytes(content)
    with pytest.raises(InputError, match=r"damaged|not an MRSI study"):
        mrsi.Study.open(study_path)
    assert study_path.read_bytes() == content


def test_scores_are_recovered_from_a_study_with_damaged_spectra(study_path, tmp_path):
    intact = shutil.copy(study_path, tmp_path / "intact")
    with mrsi.Study.open(study_path) as study:
        study.reading("e1").score(5)
        fid = study.case("case-01").fids[3, 3, 2, :2].tobytes()
    assert fid in study_path.read_bytes()
    study_path.write_bytes(study_path.read_bytes().replace(fid, bytes(len(fid))))
    with pytest.raises(InputError, match=r"damaged.*merge"):
        mrsi.Study.open(study_path)
    with mrsi.Study.open(intact) as study:
        assert study.merge(study_path) == 1


def test_a_newer_or_missing_study_is_refused(study_path):
    with closing(sqlite3.connect(study_path)) as connection:
        connection.execute("PRAGMA user_version = 3")
    with pytest.raises(InputError, match=r"newer.*Update"):
        mrsi.Study.open(study_path)
    with pytest.raises(InputError, match="no study"):
        mrsi.Study.open(study_path.with_name("absent"))
    assert list(study_path.parent.iterdir()) == [study_path]


def test_other_programs_cannot_rewrite_the_history_by_accident(study, study_path):
    study.reading("e1").score(5)
    study.close()
    with closing(sqlite3.connect(study_path)) as connection:
        for statement in ("DELETE FROM scores", "UPDATE scores SET score = 1"):
            with pytest.raises(sqlite3.IntegrityError, match="append-only"):
                connection.execute(statement)
