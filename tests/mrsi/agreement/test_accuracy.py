import csv
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

from napari_voxelwise import InputError
from napari_voxelwise.cli import main
from napari_voxelwise.formats.scores import Score, write_scores
from napari_voxelwise.mrsi.agreement import Ratings, compare, tables
from napari_voxelwise.mrsi.agreement.accuracy import accuracy


def table(patients, **rows):
    count = len(next(iter(rows.values())))
    return [
        Score(f"p{at * patients // count:02}", at, 0, 0, reader, "blinded", 0, value)
        for reader, row in rows.items()
        for at, value in enumerate(np.asarray(row, object).tolist())
    ]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.integers(1, 8))
def test_auc_curve_and_rates_are_those_of_scikit_learn(seed, patients):
    random = np.random.default_rng(seed)
    truth = random.integers(1, 6, 80)
    a, b = np.clip(truth + random.integers(-2, 3, (2, 80)), 1, 5)
    kept = np.arange(80) % 7 > 0
    with_rejects = [int(score) if keep else "reject" for score, keep in zip(b, kept, strict=True)]
    ratings = Ratings.from_scores(table(patients, truth=truth, a=a, b=with_rejects))
    ratio = a + random.normal(size=80)
    ratings = replace(ratings, measures={"a": ratio}).with_reference("truth")
    result, tumour = accuracy(ratings, ["a", "b"], "truth", samples=10), truth >= 4

    first, second = result.readers["voxels"]
    for each, row, where in (first, a, kept | True), (second, b, kept):
        auc, sensitivity, specificity = (interval.value for interval in each.performance)
        y, called = tumour[where], row[where] >= 4
        assert auc == pytest.approx(metrics.roc_auc_score(y, row[where]), abs=1e-12)
        assert sensitivity == pytest.approx(metrics.recall_score(y, called))
        assert specificity == pytest.approx(metrics.recall_score(~y, ~called))
        curve = metrics.roc_curve(y, row[where], drop_intermediate=False)[:2]
        np.testing.assert_allclose(each.curve, curve)
    assert first.measure_auc.value == pytest.approx(metrics.roc_auc_score(tumour, ratio))
    paired = [metrics.roc_auc_score(tumour[kept], row[kept]) for row in (a, b)]
    [difference] = result.differences["voxels"]
    assert difference.performance.auc.value == pytest.approx(paired[0] - paired[1])


def test_intervals_rest_on_patients_and_not_on_their_voxels():
    random = np.random.default_rng(0)
    truth = np.tile([5] * 5 + [1] * 15, 12)
    gain = np.repeat(random.normal(1.5, 1, 12), 20)
    row = np.clip(np.rint(2 + gain * (truth == 5) + random.normal(size=240)), 1, 5).astype(int)

    def interval(copies):
        scores = table(12, truth=truth.repeat(copies), a=row.repeat(copies))
        result = compare(Ratings.from_scores(scores), reference="truth")
        return result.accuracy.readers["voxels"][0].performance.auc

    auc = interval(1)
    assert interval(10) == pytest.approx(auc)
    drawn = [
        (20 * each[:, None] + np.arange(20)).ravel() for each in random.integers(12, size=(300, 12))
    ]
    sd = np.std([metrics.roc_auc_score(truth[at] == 5, row[at]) for at in drawn])
    # Student's t for 12 patients is 2.20, and the bootstrap's SD is short by sqrt(12 / 11).
    assert (auc.high - auc.low) / 2 == pytest.approx(2.20 * 1.044 * sd, rel=0.12)


def test_lesions_are_found_missed_and_invented():
    truth, seen = np.ones((2, 12, 3, 12), object)
    truth[0:2, 0, 0] = truth[2, 1, 1] = 5  # one lesion, joined at a corner
    truth[10, 0, 10] = truth[10, 0, 5] = 4
    seen[1, 0, 0], seen[3, 1, 1] = 5, 4  # found, and spilt over its edge
    seen[10, 0, 10], seen[10, 0, 5] = "reject", 3
    seen[1, 1, 10] = 4
    scores = [
        Score("p", *voxel, name, "anatomy", 0, volume[voxel])
        for name, volume in {"truth": truth, "e1": seen}.items()
        for voxel in np.ndindex(truth.shape)
    ]
    result = compare(Ratings.from_scores(scores), reference="TRUTH")
    found = tables.lesion_accuracy(result)
    row = dict(zip(found.columns, *found.rows, strict=True))
    assert (row["lesions"], row["sextants"], row["false_findings"]) == (3, 3, 1)
    assert (row["sensitivity"], row["specificity"]) == pytest.approx((1 / 3, 2 / 3))
    assert row["auc"] == pytest.approx(
        metrics.roc_auc_score([1, 1, 1, 0, 0, 0], [5, 0, 3, 4, 1, 1])
    )
    assert row["auc_low"] is None
    assert any("Fewer than 3 patients" in note for note in result.notes)


def test_a_perfect_reader_is_not_certain_and_a_reference_without_tumour_says_so():
    truth = [5, 1, 1] * 6
    ratings = Ratings.from_scores(table(6, truth=truth, a=truth, benign=[1] * 18))
    perfect = compare(ratings, ["a"], reference="truth").accuracy.readers["voxels"][0]
    assert perfect.performance.sensitivity == pytest.approx((1, 0.5407, 1), abs=1e-4)
    result = compare(ratings, reference="benign")
    assert tables.accuracy(result).rows[0][1:6] == [None, None, None, None, pytest.approx(2 / 3)]
    assert any("No tumour voxel of benign" in note for note in result.notes)
    with pytest.raises(InputError, match="no reference standard or reader named “x”"):
        compare(ratings, reference="x")
    unread = Ratings.from_scores(table(2, truth=["reject"] * 4, a=[1, 2, 3, 4]))
    assert tables.accuracy(compare(unread, reference="truth")).rows[0][1] is None


def test_the_command_takes_a_reader_of_a_table_as_the_reference(tmp_path):
    random = np.random.default_rng(1)
    truth = np.tile([1, 2, 3, 4, 5, 1], 20)
    a, b = np.clip(truth + random.integers(-2, 3, (2, 120)), 1, 5)
    write_scores(tmp_path / "s.csv", table(6, **{"<h>": truth, "a": a, "$b$": b}))
    command = ["agreement", str(tmp_path / "s.csv"), "--out", str(tmp_path / "out")]
    assert main([*command, "--reference", "<h>", "--figures", "svg"]) == 0
    rows = list(csv.DictReader((tmp_path / "out/accuracy.csv").read_text().splitlines()))
    assert list(rows[0])[:6] == [
        "reader",
        "auc",
        "auc_low",
        "auc_high",
        "sensitivity",
        "specificity",
    ]
    for row, scores in zip(rows, (a, b), strict=True):
        assert float(row["auc"]) == pytest.approx(metrics.roc_auc_score(truth >= 4, scores))
        assert 0.5 < float(row["auc_low"]) < float(row["auc"]) < float(row["auc_high"]) < 1
    assert (tmp_path / "out/kendall_tau.csv").read_text().startswith("reader,a,$b$\n")
    assert "<h>" not in (tmp_path / "out/report.html").read_text()
    assert "<svg" in (tmp_path / "out/figures/roc_voxels.svg").read_text()
    assert main([*command, "--overwrite"]) == 0
    assert not (tmp_path / "out/accuracy.csv").exists()
