import csv
import gzip
import hashlib
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nibabel
import numpy as np
import pytest
import scanner
from scanner import Truth

from napari_voxelwise.cli import main
from napari_voxelwise.formats.nifti import write_image, write_rois
from napari_voxelwise.geometry import Image, Roi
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


def everything_in(folder):
    """All names and contents, with what is compressed unpacked."""
    found = b""
    for path in Path(folder).rglob("*"):
        content = path.read_bytes() if path.is_file() else b""
        found += path.name.encode() + (
            gzip.decompress(content) if path.suffix == ".gz" else content
        )
    return found.lower()


def key():
    return {row["stands_for"]: row["code"] for row in table("out.key.csv")}


def test_nothing_that_may_name_a_patient_reaches_the_results(capsys):
    scanner.save("in/Müller_Jörg", scanner.classic(TRUTH))
    scanner.save("in/70707070", scanner.classic(TRUTH))
    scanner.save("in/p1", scanner.classic(TRUTH)[1:], "Quaxo")
    for name in "p2_pre", "p2_post", "Xanthe_19610812":
        series(f"in/{name}/dwi")
        mask(f"in/{name}/Quaxo_liver_mask", 2)
    series("in/p3/dwi")
    inside = TRUTH.signal[..., 0] > 3000
    rois = [Roi("GTV QuaxoYorick 12.08.1961", inside), Roi("Yorick", inside & False)]
    write_rois("in/p3/rois.nii.gz", [*rois, Roi("Left kidney 2", ~inside)], TRUTH.affine)
    assert main(BATCH) == 2
    assert "out.key.csv" in capsys.readouterr().out
    found = everything_in("out")
    for word in "müller", "70707070", "quaxo", "xanthe", "19610812", "yorick", "08.1961":
        assert word.encode() not in found
    assert hashlib.sha256(b"70707070").hexdigest()[:8].encode() not in found
    codes = key()
    assert set(cohort()) == {
        (codes["Müller_Jörg"], "body"),
        (codes["70707070"], "body"),
        (f"{codes['Xanthe']}_{codes['Xanthe_19610812']}", f"{codes['quaxo']} liver"),
        ("p2_pre", f"{codes['quaxo']} liver"),
        ("p2_post", f"{codes['quaxo']} liver"),
        ("p3", f"GTV {codes['quaxoyorick 12 08 1961']}"),
        ("p3", "Left kidney 2"),
    }
    before = table("out/cohort.csv")
    main(BATCH)
    assert (table("out/cohort.csv"), key(), statuses().count("unchanged")) == (before, codes, 6)


def test_the_key_may_be_saved_again_or_moved_but_not_lost(capsys):
    series("in/Quaxo/dwi")
    main(BATCH)
    code = key()["Quaxo"]
    text = Path("out.key.csv").read_text(encoding="utf-8")
    Path("moved.csv").write_text("Our key\n" + text.replace(",", ";"), encoding="utf-16")
    Path("out.key.csv").unlink()
    assert main(BATCH) == 2
    assert "--key" in capsys.readouterr().err
    assert main([*BATCH, "--key", "out/key.csv"]) == 2
    assert main([*BATCH, "--key", "moved.csv"]) == 0
    assert (statuses(), list(cohort())) == (["unchanged"], [(code, "body")])
    assert main([*BATCH, "--key", "moved.csv", "--keep-names"]) == 0
    assert [path.name for path in Path("out").glob("*/")] == ["Quaxo"]


def test_results_of_version_1_lose_the_names_that_they_had():
    series("in/Quaxo/dwi")
    main(["fit", "in/Quaxo", "--method", "adc", "--out", "out/Quaxo"])
    Path("out/batch.json").write_text('{"format_version": 1}')
    assert main(BATCH) == 0
    assert b"quaxo" not in everything_in("out")


def test_a_dry_run_shows_the_pairing_and_writes_nothing(tmp_path, capsys):
    for name in "p1_pre", "p1_post", "p2":
        series(f"in/{name}_dwi")
    for name in "p1_mask", "p2_mask", "p2_t2":
        mask(f"in/{name}", 1)
    assert main([*BATCH, "--dry-run"]) == 2
    printed = capsys.readouterr()
    assert "p2: to be fitted\n  series: p2_dwi.nii.gz (" in printed.out
    assert "  mask:   p2_mask.nii.gz\nNot used: p2_t2.nii.gz" in printed.out
    assert "p1_pre: The name of p1_mask.nii.gz does not tell" in printed.err
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_the_table_says_whose_visit_each_row_is_and_has_the_roi_estimate():
    for visit, voxels in ("baseline", 5), ("week4", 6):
        series(f"in/p1/{visit}/dwi")
        mask(f"in/p1/{visit}/mask", voxels)
    assert main(BATCH) == 0
    rows = [row for row in table("out/cohort.csv") if row["parameter"] == "D"]
    assert [(row["patient"], row["subject"], row["visit"], row["voxels"]) for row in rows] == [
        ("p1_baseline", "p1", "baseline", "5"),
        ("p1_week4", "p1", "week4", "6"),
    ]
    assert float(rows[0]["estimate"]) == pytest.approx(1e-3, rel=0.05)
    assert float(rows[0]["estimate_low"]) < float(rows[0]["estimate_high"])


def test_unchanged_is_true_of_every_input_and_every_result(tmp_path):
    def draw(voxels):
        inside = np.zeros(TRUTH.signal.shape[:3], np.uint8)
        inside[:voxels, 0, 0] = 1
        nibabel.save(nibabel.Nifti1Pair(inside, TRUTH.affine), "in/p1_mask.hdr")

    series("in/p1_dwi")
    Path("in/p1_dwi.bval").rename("in/p1.bval")
    draw(3)
    results = tmp_path / "out/p1/rois.csv"
    for change in (
        lambda: None,
        lambda: draw(4),
        lambda: Path("in/p1_mask.tsv").write_text("index\tname\n1\tnode"),
        lambda: Path("in/p1.bval").write_text("0 11 25 50 100 200 800"),
        lambda: results.write_text(results.read_text().replace(",", ";")),
        lambda: mask("out/p1/D", 1),
    ):
        change()
        for expected in "fitted", "unchanged":
            assert (main(BATCH), statuses()) == (0, [expected])
    assert cohort() == {("p1", "node"): 4}


@pytest.mark.usefixtures("_three")
def test_a_second_batch_is_refused_while_one_runs():
    refused = []

    def meanwhile(fraction, message):
        if message == "2 of 3: Checking for changes":
            with ThreadPoolExecutor(1) as pool:
                refused.append(pool.submit(run_batch, "in", "out").exception())

    run_batch("in", "out", Job(method="adc"), progress=meanwhile)
    assert "Another batch is writing" in str(refused[0])
    assert {row["method"] for row in table("out/cohort.csv")} == {"adc"}


LOSING_THE_SCHEDULER = """
import distributed, subprocess, sys
from napari_voxelwise import InputError
from napari_voxelwise.ivim.batch import run_batch
serve = '''
import distributed, sys
cluster = distributed.LocalCluster(0, host="127.0.0.1", dashboard_address="127.0.0.1:0")
print(cluster.scheduler_address, flush=True)
sys.stdin.read()
'''
pipe = subprocess.PIPE
scheduler = subprocess.Popen([sys.executable, "-c", serve], stdin=pipe, stdout=pipe, text=True)
address = scheduler.stdout.readline().strip()
try:
    kill = lambda _, message: "cluster" in message and scheduler.kill()
    run_batch("in", "out", cluster=address, progress=kill)
except InputError as error:
    print(error)
finally:
    scheduler.kill()
"""


@pytest.mark.usefixtures("_three")
def test_a_lost_scheduler_gets_a_plain_sentence():
    pytest.importorskip("distributed")
    command = [sys.executable, "-c", LOSING_THE_SCHEDULER]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert "was lost" in done.stdout
    assert "Traceback" not in done.stderr
