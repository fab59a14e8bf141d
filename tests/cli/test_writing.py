"""What holds for every command that writes."""

import errno
from pathlib import Path

import pytest
from test_version_1 import unpack

from napari_voxelwise import mrsi
from napari_voxelwise.cli import main
from napari_voxelwise.formats.common.files import Transaction

SERIES = "cohort/p01/dwi.nii"
COMMANDS = {
    "fit": ["fit", SERIES, "--method", "adc"],
    "compare": ["compare", SERIES, "--methods", "adc"],
    "agreement": ["agreement", "scores.csv", "--readers", "e1,pattern", "--samples", "10"],
    "export": ["study", "export", "trial.mrsistudy"],
}


@pytest.fixture(autouse=True)
def _stored(tmp_path, monkeypatch):
    monkeypatch.chdir(unpack(tmp_path))


def contents():
    return {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_full_disk_at_the_last_file_changes_nothing(name, monkeypatch, capsys):
    command = [*COMMANDS[name], "--out", "out", "--overwrite"]
    assert main(command) == 0
    for path in contents():
        if path.suffix in (".csv", ".html"):
            path.write_text("earlier")
    before, stage, staged = contents(), Transaction.stage, set()

    def fill_up(transaction, path):
        staged.add(Path(path).name)
        if len(staged) == len(before):
            raise OSError(errno.ENOSPC, "No space left on device")
        return stage(transaction, path)

    monkeypatch.setattr(Transaction, "stage", fill_up)
    assert main(command) == 2
    assert "is as it was. No space left" in capsys.readouterr().err
    assert contents() == before


@pytest.mark.parametrize(
    ("command", "source", "name"),
    [
        ([*COMMANDS["fit"], "--mask"], "cohort_results/p01/rois.nii.gz", "rois.nii.gz"),
        ([*COMMANDS["fit"], "--mask"], "cohort_results/p01/rois.nii.gz", "flags.nii.gz"),
        ([*COMMANDS["compare"], "--bvals"], "cohort/p01/dwi.bval", "rois.csv"),
        (["agreement"], "scores.csv", "notes.csv"),
    ],
)
def test_no_command_replaces_its_own_input(command, source, name, capsys):
    Path("out").mkdir()
    Path(source).rename(f"out/{name}")
    before = contents()
    assert main([*command, f"out/{name}", "--out", "out", "--overwrite"]) == 2
    assert "is an input" in capsys.readouterr().err
    assert contents() == before


def test_an_export_removes_the_maps_of_undone_scores_and_nothing_else():
    command = [*COMMANDS["export"], "--out", "out", "--overwrite"]
    main(command)
    Path("results/D.nii.gz").rename("out/maps/mine.nii.gz")
    before = set(contents())
    with mrsi.Study.open("trial.mrsistudy") as study:
        study.reading("e3", blinded=True).undo()
    assert main(command) == 0
    assert ["e3" in path.name for path in before - set(contents())] == [True]
