import shutil

import pytest

from napari_voxelwise import mrsi
from napari_voxelwise.cli import main


def run(*arguments):
    return main(["study", *map(str, arguments)])


def test_a_study_from_creation_to_export(study_sources, tmp_path, capsys):
    spectra, t2, gland = zip(*study_sources, strict=True)
    path, table = tmp_path / "trial.mrsistudy", tmp_path / "earlier.csv"
    assert run("create", path, *spectra, "--t2", t2[0], "none", "--gland", *gland) == 0
    copy = shutil.copy(path, tmp_path / "copy.mrsistudy")
    with mrsi.Study.open(copy) as study:
        assert [study.t2(name) is None for name in study.cases] == [False, True]
        study.reading("e2", blinded=True, subsample=9).score(2)
    table.write_text("case;x;y;z;reader;score\ncase-01;3;3;2;an;1\n")

    assert run("merge", path, copy) == run("import", path, table, "--reversed") == 0
    assert run("export", path, "--out", tmp_path / "out") == run("status", path) == 0
    assert "e2 (blinded): 1 of 9\nan (imported): 1\n" in capsys.readouterr().out
    exported = (tmp_path / "out" / "scores.csv").read_text()
    assert ",e2,2,possibly no tumour,blinded," in exported
    assert "case-01,3,3,2,an,5,tumour," in exported
    assert run("export", path, "--out", tmp_path / "out") == 2
    assert "--overwrite" in capsys.readouterr().err
    assert run("export", path, "--out", tmp_path / "out", "--overwrite") == 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("create new", "1 to 2,000 cases"),
        ("create new a.nii b.nii --t2 c.nii", "2 cases but 1 files after --t2"),
        ("create new absent.nii", "absent.nii"),
        ("sample trial.mrsistudy", "already exists"),
        ("merge trial.mrsistudy", "at least one copy"),
        ("merge trial.mrsistudy absent", "no study"),
        ("score absent", "no study"),
        ("score trial.mrsistudy --blinded", "needs --reader"),
        ("score trial.mrsistudy --reader e1 --blinded --repeats 10", "fraction from 0 to 1"),
    ],
)
def test_bad_input(study_path, monkeypatch, capsys, arguments, words):
    monkeypatch.chdir(study_path.parent)
    assert run(*arguments.split()) == 2
    assert words in capsys.readouterr().err
    assert list(study_path.parent.iterdir()) == [study_path]
