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


def test_amendments_are_confirmed_and_listed(study_path, study_sources, capsys):
    with mrsi.Study.open(study_path) as study:
        for reader in ("e1", "el"):
            study.reading(reader).score(1)
    _, t2, gland = study_sources[0]
    assert run("rename", study_path, "el", "e1") == 2
    assert run("replace", study_path, "case-01", "--t2", "none", "--gland", "absent.nii") == 2
    reference = "the reference standard “histology” of case-01"
    steps = {
        ("join", "el", "e1"): "joined el to e1",
        ("withdraw", "e1"): "withdrew e1",
        ("reinstate", "e1"): "reinstated e1",
        ("exclude", "case-02", "--reason", "consent"): "excluded case-02: consent withdrawn",
        ("include", "case-02"): "included case-02 again",
        ("replace", "case-01", "--gland", gland): "replaced the gland mask of case-01",
        ("diffusion", "case-01", f"adc={t2}"): "added a map of ADC to case-01",
        ("diffusion", "case-01", "none"): "removed the map of ADC from case-01",
        ("reference", "none", "--case", "case-01"): f"set {reference}",
        ("reference", "unknown", "--case", "case-01"): f"removed {reference}",
    }
    for (command, *rest), said in steps.items():
        assert run(command, study_path, *rest) == 0
        assert capsys.readouterr().out == f"{study_path}: {said}\n"
    assert run("status", study_path) == 0
    listed = capsys.readouterr().out.splitlines()[2:]
    assert [line.partition(": ")[2] for line in listed] == list(steps.values())
    with mrsi.Study.open(study_path) as study:
        assert (study.underlays("case-01"), study.references()) == ({}, [])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("create new", "1 to 2,000 cases"),
        ("create new a.nii b.nii --t2 c.nii", "2 cases but 1 files after --t2"),
        ("create new absent.nii", "absent.nii"),
        ("sample trial.mrsistudy", "already exists"),
        ("merge trial.mrsistudy", "at least one copy"),
        ("merge trial.mrsistudy absent", "no study"),
        ("add trial.mrsistudy absent.nii", "absent.nii"),
        ("exclude trial.mrsistudy case-09", "no case named case-09"),
        ("exclude trial.mrsistudy case-01 --reason Smith", "one of quality"),
        ("replace trial.mrsistudy case-01", "after --t2 or --gland"),
        ("diffusion trial.mrsistudy case-01 absent", "no folder with a map"),
        ("diffusion trial.mrsistudy case-01 Smith=d.nii", "named one of D, f"),
        ("reference trial.mrsistudy mask.nii", "after --case"),
        ("rename trial.mrsistudy a b", "No person named “a”"),
        ("join trial.mrsistudy a b", "no reader named “b”"),
        ("protocol trial.mrsistudy --subsample 0", "at least one spectrum"),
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
