import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform
from scipy.stats import kendalltau
from sklearn.metrics import cohen_kappa_score, confusion_matrix

from napari_voxelwise import InputError
from napari_voxelwise.formats.scores import Score
from napari_voxelwise.mrsi.agreement import Ratings, compare, measures, tables

# Zechmann, Menze et al., Tables 3 and 4.
EXPERTS = [
    [315, 86, 15, 0, 0],
    [28, 317, 7, 2, 0],
    [1, 11, 83, 0, 1],
    [0, 2, 13, 44, 6],
    [0, 0, 0, 7, 80],
]
FITTERS = [
    [392, 3, 7, 0, 0],
    [9, 228, 9, 9, 0],
    [1, 8, 144, 7, 0],
    [3, 5, 21, 109, 1],
    [0, 0, 2, 16, 44],
]


def records(patients=2, mode="blinded", repeat=0, **readers):
    return [
        Score(f"P{x % patients}", x, 0, 0, reader, mode, repeat, score)
        for reader, scores in readers.items()
        for x, score in enumerate(scores)
    ]


def ratings(patients=2, **readers):
    return Ratings.from_scores(records(patients, **readers))


def noisy(truth, sd, random):
    return np.clip(np.rint(truth + random.normal(0, sd, len(truth))), 1, 5).astype(int).tolist()


@pytest.mark.parametrize(
    ("table", "tau", "kappa", "equal", "apart"),
    [(EXPERTS, 0.8207, 0.8423, 839, 21), (FITTERS, 0.9203, 0.9044, 917, 27)],
)
def test_the_papers_tables(table, tau, kappa, equal, apart):
    first, second = np.indices((5, 5)).reshape(2, -1).repeat(np.ravel(table), 1) + 1
    (pair,) = compare(ratings(a=first, b=second)).pairs
    assert pair.table.tolist() == table
    assert (pair.tau, pair.kappa()) == pytest.approx((tau, kappa), abs=5e-5)
    assert (pair.equal, pair.two_or_more_apart) == (equal, apart)


@given(st.lists(st.tuples(*[st.sampled_from([1, 2, 3, 4, 5, "reject"])] * 3), min_size=1))
def test_measures_match_scipy_and_scikit_learn_or_are_explained(rows):
    result = compare(ratings(**dict(zip("abc", zip(*rows, strict=True), strict=True))), samples=5)
    shared = np.array([row for row in rows if "reject" not in row]).reshape(-1, 3)
    pair = result.pairs[0]
    if len(shared) < 3 or 0 in np.ptp(shared[:, :2], axis=0):
        assert tables.square(result, result.tau).rows[0][2] is None
        assert any("Too few" in note or "constant" in note for note in result.notes)
        return
    a, b, _ = shared.T
    labels = [1, 2, 3, 4, 5]
    assert pair.tau == pytest.approx(kendalltau(a, b).statistic)
    assert pair.table.tolist() == confusion_matrix(a, b, labels=labels).tolist()
    for power, weights in (1, "linear"), (2, "quadratic"):
        assert pair.kappa(power) == pytest.approx(
            cohen_kappa_score(a, b, labels=labels, weights=weights)
        )


def test_tau_takes_the_voxels_of_all_readers_and_the_pairs_own_tau_takes_theirs():
    random = np.random.default_rng(0)
    truth = random.uniform(1, 5, 200)
    a, b, c = (noisy(truth, 0.8, random) for _ in range(3))
    result = compare(ratings(a=a, b=b, c=[*c[:50], "outside", "reject"]))
    assert result.overlap.tolist() == [[200, 200, 50], [200, 200, 50], [50, 50, 50]]
    assert result.tau[0, 1] == pytest.approx(kendalltau(a[:50], b[:50]).statistic)
    assert result.pairwise_tau[0, 1] == pytest.approx(kendalltau(a, b).statistic)
    assert "Without c, the other readers share 200 voxels instead of 50." in result.notes


def test_a_mean_is_a_reader_whose_halves_count_for_tau():
    random = np.random.default_rng(1)
    truth = random.uniform(1, 5, 200)
    a, b, c = (noisy(truth, 0.8, random) for _ in range(3))
    result = compare(ratings(a=a, b=b, c=c).with_mean(["a", "b"], "ab"), ["c", "ab"])
    assert result.tau[0, 1] == pytest.approx(kendalltau(c, np.add(a, b)).statistic)
    assert result.against == "ab"


def test_bootstraps_match_a_plain_loop():
    random = np.random.default_rng(2)
    truth, patient = random.uniform(1, 5, 400), np.arange(400) % 8
    a = np.array(noisy(truth, 0.3, random))
    b = np.array(noisy(truth, np.where(patient < 2, 4, 0.3), random))
    bootstraps = compare(ratings(8, a=a, b=b), samples=600).bootstraps

    def spread(draw):
        return np.std([kendalltau(a[k], b[k]).statistic for k in (draw() for _ in range(600))])

    by_voxel = spread(lambda: random.integers(400, size=400))
    by_patient = spread(lambda: np.concatenate([np.arange(p, 400, 8) for p in random.choice(8, 8)]))
    assert bootstraps["voxels"].sd[0, 1] == pytest.approx(by_voxel, rel=0.15)
    assert bootstraps["patients"].sd[0, 1] == pytest.approx(by_patient, rel=0.15)
    assert by_patient > 2 * by_voxel


@given(st.integers(0, 1000), st.integers(3, 9))
def test_single_linkage_matches_scipy_and_scaling_recovers_a_plane(seed, count):
    distances = pdist(np.random.default_rng(seed).random((count, 2)))
    _, nodes = hierarchy.to_tree(hierarchy.linkage(distances, "single"), rd=True)
    expected = {frozenset(node.pre_order()): node.dist for node in nodes[count:]}
    assert measures.single_linkage(squareform(distances)) == pytest.approx(expected)
    points, share = measures.scaling(squareform(distances))
    assert pdist(points) == pytest.approx(distances)
    assert share == pytest.approx(1)


def test_the_consensus_keeps_real_groups_and_none_among_identical_readers():
    random = np.random.default_rng(3)
    truth = random.uniform(1, 5, 500)
    people, machines = (truth + random.normal(0, 1, 500) for _ in range(2))
    same = noisy(machines, 0.2, random)
    e1, e2 = (noisy(people, 0.3, random) for _ in range(2))
    result = compare(ratings(5, e1=e1, f1=same, e2=e2, f2=same, f3=same))
    assert set(result.consensus) == {frozenset(g) for g in ({0, 2}, {1, 3, 4}, range(5))}
    assert result.bootstraps["patients"].support[frozenset({0, 2})] == 1


def test_repeats_count_only_within_a_reader_and_modes_are_separate_readers():
    first, again = [1, 2, 3, 4, 5, 5], [1, 3, 3, 5, 4, "reject"]
    scores = records(e1=first) + records(repeat=1, e1=again) + records(mode="anatomy", e1=first)
    result = compare(Ratings.from_scores(scores))
    assert result.readers == ["e1 (blinded)", "e1 (anatomy)"]
    assert result.tau[0, 1] == 1
    (own,) = result.intra_reader
    assert (own.first, own.voxels, own.equal) == ("e1 (blinded)", 5, 2)
    assert own.tau == pytest.approx(kendalltau(first[:5], again[:5]).statistic)


def test_a_single_patient_keeps_the_voxel_bootstrap():
    result = compare(ratings(1, a=[1, 2, 3, 4] * 10, b=[1, 3, 2, 4] * 10))
    assert list(result.bootstraps) == ["voxels"]
    assert "single patient" in result.notes[0]


def test_one_reader_needs_repeats():
    with pytest.raises(InputError, match="only a"):
        compare(ratings(a=[1, 2, 3]))
    scores = records(a=[1, 2, 3]) + records(repeat=1, a=[1, 2, 4])
    assert compare(Ratings.from_scores(scores)).intra_reader[0].tau == 1


def test_names_may_hold_commas():
    known = ratings(**{"Doe, J": [1], "e2": [1]})
    assert known.names_in("e2, Doe, J,typo") == ["e2", "Doe, J", "typo"]


@pytest.mark.parametrize(("large", "small"), [(2, 0), (4, 0), (2, 6)])
def test_too_few_patients_give_no_sd_over_patients(large, small):
    random = np.random.default_rng(4)
    truth = random.uniform(1, 5, 400)
    scores = records(large, a=noisy(truth, 0.5, random), b=noisy(truth, 0.5, random))
    scores = [s._replace(case=f"small {s.x}") if s.x < small else s for s in scores]
    result = compare(Ratings.from_scores(scores), ["A", "b"])
    assert list(result.bootstraps) == ["voxels"]
    assert f"come from {large} patients, too few" in " ".join(result.notes)
    row = dict(zip(tables.pairs(result).columns, *tables.pairs(result).rows, strict=True))
    assert row["tau_sd_patients"] is None
