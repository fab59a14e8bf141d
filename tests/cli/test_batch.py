import csv
import os
import shutil

import pytest
import scanner
from scanner import Truth

from napari_voxelwise.cli import main
from napari_voxelwise.formats.nifti import write_image
from napari_voxelwise.geometry import Image
from napari_voxelwise.ivim.batch.run import run_batch
from napari_voxelwise.ivim.job import Job
from napari_voxelwise.progress import Cancelled

TRUTH = Truth.make()
BATCH = ["batch", "in", "--out", "out", "--method", "lsq-seg"]


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def series(stem):
    write_image(f"{stem}.nii.gz", Image(TRUTH.signal, TRUTH.affine))
    with open(f"{stem}.bval", "w") as file:  # noqa: PTH123
        print(*TRUTH.b_values, file=file)


def mask(stem, voxels):
    inside = TRUTH.signal[..., 0] < 0
    inside[:voxels, 0, 0] = True
    write_image(f"{stem}.nii.gz", Image(inside, TRUTH.affine), overwrite=True)


def table(path):
    with open(path, encoding="utf-8", newline="") as file:  # noqa: PTH123
        return list(csv.DictReader(file))


def cohort(out="out"):
    return {(row["patient"], row["roi"]): int(row["voxels"]) for row in table(f"{out}/cohort.csv")}


def statuses():
    return [row["status"] for row in table("out/patients.csv")]


@pytest.fixture
def _three():
    for number in (1, 2, 3):
        series(f"in/p{number}/dwi")
        mask(f"in/p{number}/rim_mask", number)


@pytest.mark.usefixtures("_three")
def test_a_bad_patient_is_listed_and_only_changes_are_redone(tmp_path, capsys):
    (tmp_path / "in/p2/dwi.bval").write_text("0 800")
    assert main(BATCH) == 2
    assert "p2: dwi.bval has 2 b-values" in capsys.readouterr().err
    assert cohort() == {("p1", "rim"): 1, ("p3", "rim"): 3}
    assert float(table("out/cohort.csv")[0]["mean"]) == pytest.approx(1e-3, rel=0.02)
    shutil.copy("in/p1/dwi.bval", "in/p2")
    mask("in/p3/rim_mask", 9)
    os.utime("in/p1/dwi.nii.gz")
    (tmp_path / "in/p1/notes.txt").write_text("seen")
    assert main(BATCH) == 0
    assert statuses() == ["unchanged", "fitted", "fitted"]
    assert list(cohort().values()) == [1, 2, 9]
    (tmp_path / "out/p1/f.nii.gz").unlink()
    main([*BATCH, "--xlsx"])
    assert statuses() == ["fitted", "unchanged", "unchanged"]
    assert (tmp_path / "out/cohort.xlsx").exists()
    main([*BATCH, "--b-threshold", "100"])
    assert statuses() == ["fitted"] * 3


@pytest.mark.usefixtures("_three")
def test_it_resumes():
    def interrupt(fraction, message):
        if message == "2 of 3: Writing the results":
            raise Cancelled

    with pytest.raises(Cancelled):
        run_batch("in", "out", Job(method="adc"), progress=interrupt)
    outcomes = run_batch("in", "out", Job(method="adc"))
    assert [outcome.status for outcome in outcomes] == ["unchanged", "fitted", "fitted"]


@pytest.mark.usefixtures("_three")
def test_files_that_no_batch_wrote_are_safe(tmp_path):
    mask("out/p1/rois", 4)
    assert main(BATCH) == 2
    assert main(["batch", "in", "--out", "in", "--overwrite"]) == 2
    assert [path.name for path in (tmp_path / "out").rglob("*")] == ["p1", "rois.nii.gz"]


def test_files_side_by_side_with_the_results_among_them():
    for number, name in enumerate(["p1", "p1_b", "p10"], 1):
        series(f"in/{name}_dwi")
        mask(f"in/{name}_liver_mask", number)
    for _ in range(2):
        assert main(["batch", "in", "--out", "in/out", "--method", "adc"]) == 0
    assert cohort("in/out") == {("p1", "liver"): 1, ("p1_b", "liver"): 2, ("p10", "liver"): 3}


def test_a_bids_tree(tmp_path):
    for session in (1, 2):
        folder, name = f"sub-01/ses-{session}/dwi", f"sub-01_ses-{session}"
        series(f"in/{folder}/{name}_dwi")
        mask(f"in/derivatives/drawn/{folder}/{name}_label-core_mask", session)
        mask(f"in/derivatives/drawn/{folder}/{name}_space-MNI_mask", 9)
    for _ in range(2):
        assert (
            main(["batch", "in", "--out", "in/derivatives/ivim", "--method", "adc", "--bids-names"])
            == 0
        )
    assert cohort("in/derivatives/ivim") == {
        ("sub-01_ses-1", "core"): 1,
        ("sub-01_ses-2", "core"): 2,
    }
    assert len(list(tmp_path.rglob("sub-01_ses-?_model-ivim_param-D_dwimap.nii.gz"))) == 2


def test_dicom_with_its_seg_or_a_chosen_mask(tmp_path):
    scanner.save("in/p1/dwi", scanner.classic(TRUTH))
    mask("liver", 5)
    main(["fit", "in/p1", "--mask", "liver.nii.gz", "--method", "adc", "--seg", "--out", "one"])
    shutil.copy("one/dicom/rois.dcm", "in/p1/000001")
    assert main(BATCH) == 0
    assert cohort() == {("p1", "liver"): 5}
    assert main([*BATCH, "--mask", "*spleen*"]) == 2
    mask("in/p1/spleen", 2)
    assert main([*BATCH, "--mask", "*spleen*"]) == 0
    assert cohort() == {("p1", "spleen"): 2}


def test_a_folder_named_after_its_patient_gets_a_code(tmp_path, capsys):
    scanner.save("in/ZZYZX_Q", scanner.classic(TRUTH))
    scanner.save("in/70707070", scanner.classic(TRUTH)[1:], "Zzyzx")
    assert main(BATCH) == 2
    assert "stands for ZZYZX_Q" in capsys.readouterr().out
    for path in (tmp_path / "out").rglob("*"):
        everything = path.name.encode() + (path.read_bytes() if path.is_file() else b"")
        assert b"zzyzx" not in everything.lower()
        assert b"70707070" not in everything
    assert sorted(statuses()) == ["failed", "fitted"]


@pytest.mark.usefixtures("_three")
def test_a_cluster_gives_the_same_table(tmp_path):
    distributed = pytest.importorskip("distributed")
    (tmp_path / "in/p2/dwi.bval").unlink()
    main(BATCH)
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        address = cluster.scheduler_address
        assert (
            main(["batch", "in", "--out", "far", "--method", "lsq-seg", "--cluster", address]) == 2
        )
    assert table("far/cohort.csv") == table("out/cohort.csv")
    assert table("far/patients.csv") == table("out/patients.csv")
