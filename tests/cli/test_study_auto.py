import csv

from napari_voxelwise import mrsi
from napari_voxelwise.cli import main


def test_a_study_without_scores_gets_labelled_readers(study_path, tmp_path, capsys):
    assert main(["study", "auto", str(study_path)]) == 0
    assert "only indicative" in capsys.readouterr().out
    assert main(["agreement", str(study_path), "--out", str(tmp_path / "agreement")]) == 0
    assert main(["study", "export", str(study_path), "--out", str(tmp_path / "export")]) == 0
    assert main(["agreement", str(tmp_path / "export/scores.csv"), "--out", str(tmp_path)]) == 0
    direct, exported = (
        list(csv.reader((folder / "kendall_tau.csv").read_text().splitlines()))
        for folder in (tmp_path / "agreement", tmp_path)
    )
    assert direct == exported
    assert direct[0][1:] == [
        "time fit",
        "frequency fit",
        "lines fit",
        "pattern (trained on simulation)",
        "context (trained on simulation)",
    ]
    assert "These are simulated cases" in (tmp_path / "agreement/report.html").read_text("utf-8")


def test_thresholds_from_the_command_line(study_path, capsys):
    command = ["study", "auto", str(study_path), "--method", "time"]
    assert main([*command, "--thresholds", "2,1,3,4"]) == 2
    assert main([*command, "--zone-thresholds", "central=1,2,3,4"]) == 2
    assert main([*command, "--thresholds", "paper-f1", "--zone-thresholds", "2=1,2,3,4"]) == 0
    with mrsi.Study.open(study_path) as study:
        cuts = study.runs()["time fit"].settings["thresholds"]["case-02"]
    assert cuts == {"0": [0.89, 1.3, 1.9, 3.9], "2": [1, 2, 3, 4]}
