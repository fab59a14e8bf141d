import itertools
import random
import shutil
from contextlib import ExitStack, suppress

import numpy as np
import pytest
from scipy import stats
from small_study import SHAPE, finish, late_patients

from napari_voxelwise import InputError, mrsi
from napari_voxelwise.geometry import Image
from napari_voxelwise.mrsi import preprocessing
from napari_voxelwise.mrsi.study import Plan, key_path
from napari_voxelwise.progress import Cancelled


def slab(study, case, start=1):
    mask = np.zeros(SHAPE, np.uint8)
    mask[start : start + 3, 1:5, 1:3] = 1
    return Image(mask, study.info(case).affine)


def test_two_copies_that_each_add_a_case_never_mix_the_patients(study_path, tmp_path):
    paths = [study_path, shutil.copy(study_path, tmp_path / "b")]
    names = []
    for number, path in enumerate(paths):
        mrsi.save_case(tmp_path / f"late{number}.nii", late_patients()[number])
        with mrsi.Study.open(path) as study:
            names += study.add_cases(tmp_path / f"late{number}.nii")
            study.reading("e1").score_region(names[-1], [(3, 3, 2)], number + 1)
            study.export(tmp_path / f"out{number}")
    with mrsi.Study.open(study_path) as study:
        with pytest.raises(InputError, match=f"a case named {names[1]}"):
            study.import_scores(tmp_path / "out1/scores.csv", overwrite=True)
        said = study.merge(paths[1]).describe()
        assert said.startswith(f"1 new score: 1 by e1 (anatomy). New cases: {names[1]}.")
        assert list(study.cases) == ["case-01", "case-02", *names]
        for number, name in enumerate(names):
            np.testing.assert_array_equal(study.case(name).fids, late_patients()[number].fids)
            assert study.score_maps("e1", "anatomy")[name][3, 3, 2] == number + 1
            assert f"{name},{tmp_path / f'late{number}.nii'}" in key_path(study_path).read_text()
    assert b"late0" not in study_path.read_bytes()


def test_a_patient_added_in_two_copies_is_one_case(study, tmp_path):
    with mrsi.Study.open(shutil.copy(study.path, tmp_path / "b")) as copy:
        [name] = study.add_cases(late_patients()[:1])
        _, same = copy.add_cases(late_patients()[1::-1])
        copy.reading("e2").score_region(same, [(3, 3, 2)], 4)
    study.merge(tmp_path / "b")
    assert len(study.cases) == 4
    assert [score[:4] for score in study.scores()] == [(name, 3, 3, 2)]


def test_every_file_is_checked_before_any_is_processed(study, study_sources, tmp_path, monkeypatch):
    monkeypatch.delattr(preprocessing, "preprocess_with_basis")
    bad = [late_patients()[0], tmp_path / "absent.nii", study_sources[0][1]]
    with pytest.raises(InputError, match=r"(?s)absent\.nii.*not spectroscopy"):
        mrsi.Study.create(tmp_path / "new", bad)
    with pytest.raises(InputError, match=r"(?s)absent\.nii.*same spectra as case-02"):
        study.add_cases([*bad, study_sources[1]])


def test_a_cancelled_addition_leaves_nothing(study):
    def cancel(_, message):
        if message == "Saving the study":
            raise Cancelled

    with pytest.raises(Cancelled):
        study.add_cases(late_patients()[:1], progress=cancel)
    study.refresh()
    assert (len(study.cases), study.events()) == (2, [])
    study.close()
    assert list(study.path.parent.iterdir()) == [study.path]


def test_a_blinded_reading_takes_in_a_case_without_showing_which(study):
    readings = [study.reading(f"e{n}", blinded=True, subsample=48, repeats=0.25) for n in range(12)]
    for reading, _ in itertools.product(readings, range(19)):
        reading.score(2)
    given = dict(readings[0].given)
    [name] = study.add_cases(late_patients()[:1])
    assert (readings[0].done, readings[0].total, readings[0].given) == (19, 60 + 30, given)
    assert (
        len({frozenset(each.items) for each in [*readings, study.reading("late", True, 48, 0.25)]})
        == 1
    )
    first = [[item for item in each.items[19:] if not item.repeat] for each in readings]
    places = [(at / len(row), item.case == name) for row in first for at, item in enumerate(row)]
    new, old = ([place for place, is_new in places if is_new == wanted] for wanted in (True, False))
    assert stats.ks_2samp(new, old).pvalue > 1e-6
    assert np.mean(new) == pytest.approx(np.mean(old), abs=0.12)

    readings[0].score(3)
    expected = readings[0].items[20:]
    study.close()
    with mrsi.Study.open(study.path) as again:
        shown = finish(again.reading("e0", blinded=True))
    assert shown == expected
    order = readings[0].items
    assert all(
        item._replace(repeat=0) in order[:at] for at, item in enumerate(order) if item.repeat
    )


def test_an_excluded_case_leaves_everything_but_the_history(study, tmp_path):
    reading = study.reading("e1", blinded=True, subsample=10)
    order = finish(reading)
    study.exclude_case("case-01", "quality")
    assert reading.items == [item for item in order if item.case == "case-02"]
    assert (reading.done, len(study.scores()), len(study.history())) == (5, 5, 10)
    study.export(tmp_path)
    assert "case-01" not in (tmp_path / "scores.csv").read_text()
    assert (tmp_path / "history.csv").read_text().count("excluded case") == 5
    with pytest.raises(InputError, match="only case"):
        study.exclude_case("case-02")
    study.include_case("case-01")
    assert (reading.items, reading.done) == (order, 10)


def test_a_new_mask_and_t2_keep_the_scores(study):
    blinded, anatomy = study.reading("e1", blinded=True), study.reading("an")
    for _ in range(9):
        blinded.score(4)
    mask, t2 = slab(study, "case-01"), study.t2("case-01")
    study.replace_gland("case-01", mask)
    study.replace_t2("case-01", Image(t2.data + 1, t2.affine))
    np.testing.assert_array_equal(study.case("case-01").gland, mask.data)
    np.testing.assert_array_equal(study.case("case-01").t2.data, t2.data + 1)
    assert sum(item.case == "case-01" for item in anatomy.items) == 24
    assert blinded.done == len(study.scores()) == 9
    assert set(blinded.items) == set(anatomy.items) | set(blinded.given)
    study.replace_t2("case-01", None)
    assert study.t2("case-01") is None


def test_a_renamed_reader_keeps_scores_that_arrive_under_the_old_name(study, tmp_path):
    reading = study.reading("ana", blinded=True, subsample=8)
    reading.score(1)
    study.export(tmp_path)
    with mrsi.Study.open(shutil.copy(study.path, tmp_path / "b")) as copy:
        copy.reading("ANA", blinded=True).score(2)
    study.rename_reader("ana", "Anna")
    assert study.merge(tmp_path / "b").scores == {("Anna", "blinded"): 1}
    assert study.import_scores(tmp_path / "scores.csv") == 0
    assert (reading.reader, study.progress()) == ("Anna", [("Anna", "blinded", 2, 8)])
    study.reading("ana").score(5)  # someone else
    assert [(s.reader, s.score) for s in study.scores()] == [("Anna", 1), ("Anna", 2), ("ana", 5)]


def test_joined_readers_lose_no_score_and_a_withdrawn_one_does_not_count(study):
    study.reading("e1").score(3)
    mistyped = study.reading("el")
    mistyped.score(5)
    mistyped.undo()
    mistyped.skip()
    mistyped.score(4)
    study.rename_reader("el", "E1")
    assert [(score.reader, score.score) for score in study.scores()] == [("e1", 3), ("e1", 4)]
    mistyped.score(2)
    assert study.reading("e1").done == 3
    study.withdraw_reader("e1")
    assert (study.scores(), study.progress(), len(study.history())) == ([], [], 5)
    with pytest.raises(InputError, match="withdrawn"):
        study.reading("e1")
    study.reinstate_reader("e1")
    assert len(study.scores()) == 3


def test_a_fixed_protocol_holds_in_every_copy(study, tmp_path):
    study.reading("early", blinded=True, subsample=4)
    assert study.fix_protocol(Plan(10, 0.2)) == ["early"]
    with pytest.raises(InputError, match="fixed: 10 spectra, 20 % repeated"):
        study.reading("e1", blinded=True, subsample=5)
    with mrsi.Study.open(shutil.copy(study.path, tmp_path / "b")) as copy:
        copy.reading("e2", blinded=True).score(1)
    study.add_cases(late_patients()[:1])
    study.reading("e1", blinded=True)
    study.merge(tmp_path / "b")
    one, other = (study.reading(name, blinded=True).items for name in ("e1", "e2"))
    assert (len(one), set(one)) == (18, set(other))
    assert one != other


NAMES = ("e1", "E1", "e2", "an", "x")


def act(study, dice):
    """One thing that a lead or a reader might do. What the study refuses does not happen."""
    case, reader = dice.choice(list(study.case_rows)), dice.choice(NAMES)
    t2 = Image(np.full(SHAPE, dice.random()), study.info(case).affine)
    mask = slab(study, case, dice.randrange(4))
    actions = [
        lambda: study.add_cases([dice.choice(late_patients())]),
        lambda: study.exclude_case(case),
        lambda: study.include_case(case),
        lambda: study.replace_t2(case, t2),
        lambda: study.replace_gland(case, mask),
        lambda: study.add_reference_mask(case, mask),
        lambda: study.add_underlays(case, {"D": t2}),
        lambda: study.withdraw_reader(reader),
        lambda: study.reinstate_reader(reader),
        lambda: study.fix_protocol(Plan(dice.randrange(4, 9), 0.3)),
        lambda: study.add_run("ft", {case: {"score": mask.data}}),
        lambda: study.reading(reader).undo(),
        lambda: study.adjudication(reader).score(3),
        *[lambda: study.rename_reader(reader, dice.choice(NAMES))] * 3,
        *[lambda: study.reading(reader, blinded=True).score(dice.randint(1, 5))] * 3,
        *[lambda: study.reading(reader).score_region(case, [(3, 3, 2)], dice.randint(1, 5))] * 3,
    ]
    with suppress(InputError):
        dice.choice(actions)()


def by_patient(study):
    """The history, with each case known by its signal and not by its name."""
    signal = {name: study.case(name).fids[3, 3, 2, 0] for name in study.case_rows}
    return {(signal[score.case], *score[1:4], *score[5:]) for score in study.history()}


def everything(study):
    cases = [
        (name, case.pool.tobytes(), study.t2(name).data.tobytes(), study.case(name).fids.tobytes())
        for name, case in study.cases.items()
    ]
    maps = [study.underlays(name)["D"].data for name in study.cases if study.underlays(name)]
    maps += study.reference_maps("histology").values()
    readings = [study.reading(name, blinded=True) for name in sorted(study.plans())]
    return (
        (cases, list(study.excluded), [each.tobytes() for each in maps], study.protocol),
        (study.history(), study.scores(), study.events(), study.withdrawn, study.progress()),
        [(reading.items, reading.current) for reading in readings],
    )


@pytest.mark.parametrize("seed", range(6))
def test_amendments_and_merges_give_the_same_study_in_any_order(study_path, tmp_path, seed):
    dice = random.Random(seed)
    paths = [shutil.copy(study_path, tmp_path / name) for name in "abc"]
    with ExitStack() as stack:
        copies = [stack.enter_context(mrsi.Study.open(path)) for path in paths]
        for _ in range(70):
            one, other = dice.sample(copies, 2)
            if dice.random() < 0.07:
                one.merge(shutil.copy(other.path, tmp_path / "sent"))
            else:
                act(one, dice)
        given = set().union(*map(by_patient, copies))
    outcomes = []
    for first, *rest in itertools.permutations(paths):
        with mrsi.Study.open(shutil.copy(first, tmp_path / "merged")) as study:
            study.progress()
            for path in rest:
                study.merge(path)
            assert study.merge(first) == 0
            assert by_patient(study) == given
            outcomes.append(everything(study))
    assert all(outcome == outcomes[0] for outcome in outcomes)
