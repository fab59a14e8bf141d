import csv
import re

import numpy as np
import pytest
from scipy.stats import kendalltau

from napari_voxelwise.cli import main


def run(tmp_path, readers, *options, patients=3):
    with (tmp_path / "scores.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(
            [("case", "x", "y", "z", "reader", "score")]
            + [
                (f"P{n % patients}", n % 7, n // 7, 0, reader, score)
                for reader, scores in readers.items()
                for n, score in enumerate(scores)
            ]
        )
    return main(["agreement", str(tmp_path / "scores.csv"), "--out", str(tmp_path), *options])


def table(path):
    return list(csv.reader(path.read_text("utf-8").splitlines()))


def report_text(folder):
    return re.sub(r'"data:[^"]*"', "", (folder / "report.html").read_text("utf-8"))


@pytest.fixture
def three():
    random = np.random.default_rng(0)
    return np.clip(random.integers(1, 6, 90) + random.integers(-1, 2, (3, 90)), 1, 5)


def test_it_writes_a_square_table_and_a_report_that_stands_alone(tmp_path, three):
    assert run(tmp_path, dict(zip("abc", three, strict=True)), "--mean", "ab=a,b") == 0
    header, *rows = table(tmp_path / "kendall_tau.csv")
    assert header == ["reader", "a", "b", "c", "ab"]
    assert [row[0] for row in rows] == header[1:]
    scores = [*three, three[0] + three[1]]
    expected = [[kendalltau(a, b).statistic for b in scores] for a in scores]
    np.testing.assert_allclose(np.array(rows)[:, 1:].astype(float), expected)
    sources = re.findall(r'(?:src|href)="(.{5})', (tmp_path / "report.html").read_text("utf-8"))
    assert sources == ["data:"] * (4 + 3 * 4)


@pytest.mark.parametrize(
    ("readers", "patients", "reason"),
    [
        ({"a": [1, 2, 3, 4], "b": ["reject"] * 3 + [1], "c": [1, 2, 3, 4]}, 2, "Too few shared"),
        ({"a": ["reject"] * 3, "b": ["outside"] * 3}, 2, "Too few shared"),
        ({"a": [1, 2, 3, 4] * 9, "b": [1, 2, 4, 4] * 9}, 1, "single patient"),
        ({"a": [1, 2, 3, 4] * 9, "b": [3] * 36, "c": [1, 2, 4, 4] * 9}, 3, "constant reader"),
        ({"a": [1, 2, 3], "b": [1, 2, 3], "c": [1, 2, 3]}, 3, "rough"),
    ],
)
def test_what_cannot_be_computed_is_explained(tmp_path, capsys, readers, patients, reason):
    assert run(tmp_path, readers, patients=patients) == 0
    assert reason in capsys.readouterr().err
    assert reason in report_text(tmp_path)
    for text in report_text(tmp_path), *(p.read_text("utf-8") for p in tmp_path.glob("*.csv")):
        assert not re.search(r"\b(nan|inf)\b", text, re.IGNORECASE)


def test_names_stay_text(tmp_path, three):
    names = ["<script>x</script>", r"=$\oops$", "_读者"]
    assert run(tmp_path, dict(zip(names, three, strict=True))) == 0
    assert "<script>" not in report_text(tmp_path)
    assert table(tmp_path / "kendall_tau.csv")[2][0] == r"'=$\oops$"


def test_mistakes_end_with_status_2_and_keep_earlier_results(tmp_path, three, capsys):
    readers = dict(zip("abc", three, strict=True))
    assert run(tmp_path, readers, "--readers", "a,d") == 2
    assert "The readers are: a, b, c." in capsys.readouterr().err
    assert run(tmp_path, readers, "--readers", "c,a") == 0
    assert run(tmp_path, readers) == 2
    assert table(tmp_path / "kendall_tau.csv")[0] == ["reader", "c", "a"]
