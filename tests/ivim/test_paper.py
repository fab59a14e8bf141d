"""The study of benchmarks/paper.py, on a small phantom."""

import csv
import subprocess
import sys
from pathlib import Path

import pytest


def test_the_study_runs_and_gives_the_printed_figures(tmp_path):
    command = [sys.executable, "-m", "benchmarks.paper", "--size", "18", "--out", tmp_path]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True, capture_output=True)
    assert len(list(tmp_path.glob("*.png"))) == 4
    with (tmp_path / "results.csv").open(encoding="utf-8-sig") as file:
        means = {tuple(row[:5]): row[6] for row in csv.reader(file)}
    # Lanzarone et al.'s Table 1: the true values are 1.5, 0.066 and 45.9.
    for parameter, printed in {"D": 1.43, "f": 0.1, "Dstar": 13.7}.items():
        ours = float(means["head-neck", "muscle", parameter, "gauss-full", "40"])
        assert ours == pytest.approx(printed, rel=0.1)
