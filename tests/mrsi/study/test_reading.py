import time
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from small_study import finish, fresh_copy

from napari_voxelwise import InputError, mrsi
from napari_voxelwise.formats.scores import WORDS, Item
from napari_voxelwise.mrsi.study.order import Plan, draw, reading_order, shuffle


def gland(study):
    return {
        Item(name, *voxel)
        for name, case in study.cases.items()
        for voxel in np.argwhere(case.gland).tolist()
    }


@pytest.mark.parametrize("blinded", [False, True])
def test_a_reading_shows_every_gland_voxel_once(study, blinded):
    started = time.time()
    reading = study.reading("e1", blinded=blinded)
    shown = finish(reading, 4)
    assert Counter(shown) == Counter(gland(study))
    scores = study.scores()
    assert [score.item for score in scores] == shown
    mode = "blinded" if blinded else "anatomy"
    assert {(s.reader, s.mode, s.repeat, s.score) for s in scores} == {("e1", mode, 0, 4)}
    assert all(started <= s.time <= time.time() + 1 and 0 <= s.seconds < 60 for s in scores)
    with pytest.raises(InputError, match="finished"):
        reading.score(1)


def test_each_reader_has_an_order_of_their_own_in_every_copy(study, tmp_path, tmp_path_factory):
    first, second = (study.reading(name, blinded=True).items for name in ("e1", "e2"))
    assert first != second
    assert len({item.case for item in first[:12]}) == 2
    with mrsi.Study.open(fresh_copy(tmp_path_factory, tmp_path / "copy")) as copy:
        assert copy.reading(" e2 ", blinded=True).items == second


def test_readers_share_a_subsample_and_its_hidden_repeats(study):
    first, second = (study.reading(name, True, subsample=20, repeats=0.25) for name in "ab")
    assert set(first.items) == set(second.items)
    assert Counter(item.case for item in first.items if not item.repeat) == {
        "case-01": 10,
        "case-02": 10,
    }
    while first.current:
        first.score(5 if first.current.repeat else 1)
    assert Counter((s.repeat, s.score) for s in study.scores()) == {(0, 1): 20, (1, 5): 5}
    assert max(codes.max() for codes in study.score_maps("a", "blinded").values()) == 1
    assert study.reading("b", blinded=True).total == 25
    with pytest.raises(InputError, match="has begun with another"):
        study.reading("b", blinded=True, subsample=5)


def test_a_subsample_can_balance_another_readers_scores(study):
    expert = study.reading("an")
    for _ in range(4):
        expert.score(5)
    finish(expert, 1)
    items = study.reading("e1", True, subsample=8, balance_by="an").items
    assert Counter(expert.given[item] for item in items) == {1: 4, 5: 4}


@given(st.integers(1, 300), st.floats(0, 1), st.integers(0, 2**32), st.integers(0, 9))
def test_a_repeat_comes_after_its_first_showing(count, repeats, seed, reader):
    rows = shuffle(
        draw([np.ones((count, 1, 1), int)], Plan(repeats=repeats), [seed]), [seed, reader]
    )
    place = {(x, again): at for at, (_, x, _, _, again) in enumerate(rows.tolist())}
    assert len(place) == len(rows) == count + round(repeats * count)
    assert all(place[x, 0] < at for (x, again), at in place.items() if again)


@given(st.permutations(range(3)), st.tuples(*[st.sampled_from([-1, 1])] * 3))
def test_with_anatomy_the_order_is_the_same_on_screen_however_the_file_is_stored(axes, signs):
    affine = np.eye(4)
    affine[:3, :3] = np.diag([6.0, 6, 9])[:, axes] * signs
    world = reading_order(np.ones((3, 3, 3), bool), affine) @ affine[:3, :3].T
    assert world.tolist() == sorted(world.tolist(), key=lambda ras: (-ras[2], -ras[1], -ras[0]))


def test_skip_back_and_undo(study):
    reading = study.reading("e1", blinded=True)
    first, second, third = reading.items[:3]
    reading.skip()
    reading.score(2)
    reading.back()
    assert reading.current == second
    reading.score(3)
    assert (reading.current, dict(reading.given)) == (third, {second: 3})
    reading.undo()
    assert (reading.current, dict(reading.given)) == (second, {second: 2})
    reading.undo()
    assert study.scores() == []
    assert [score.score for score in study.history()] == [2, 3, 2, None]
    assert finish(reading)[-1] == first


def test_a_region_is_scored_and_undone_at_once_even_after_reopening(study, study_path):
    reading = study.reading("an")
    reading.score(1)
    reading.score_region("case-01", np.argwhere(np.ones((7, 6, 4))), "outside")
    assert reading.current.case == "case-02"
    study.close()
    with mrsi.Study.open(study_path) as again:
        assert len(again.scores()) == 7 * 6 * 4
        again.reading("an").undo()
        assert [score.score for score in again.scores()] == [1]


def test_a_case_is_finished_before_the_next_begins(study):
    reading = study.reading("an")
    reading.go_to([item for item in reading.items if item.case == "case-01"][-1])
    reading.score(1)
    assert reading.current == reading.items[0]


def test_an_order_can_be_set_with_anatomy_only(study):
    reading = study.reading("an")
    wanted = [reading.items[-1], Item("case-01", 0, 0, 0), reading.items[5]]
    reading.set_order(wanted)
    assert finish(reading)[:4] == [*wanted, reading.items[0]]
    with pytest.raises(InputError, match="no voxel"):
        reading.go_to(Item("case-01", -1, 0, 0))
    with pytest.raises(InputError, match="blinded"):
        study.reading("e1", blinded=True).go_to(wanted[0])


@pytest.mark.parametrize("value", [0, 6, 2.5, True, "tumour", None, [1]])
def test_only_scores_are_taken(study, value):
    reading = study.reading("e1")
    with pytest.raises(InputError, match="1 to 5"):
        reading.score(value)
    assert (reading.current, study.history()) == (reading.items[0], [])


def test_a_clock_set_back_does_not_revive_an_old_score(study, monkeypatch):
    reading = study.reading("e1")
    reading.score(1)
    reading.back()
    monkeypatch.setattr(time, "time", lambda: 1e9)
    reading.score(5)
    assert [score.score for score in study.scores()] == [5]


def test_consensus_and_early_unblinding_are_recorded(study):
    study.reading("an").mark_consensus()
    study.reading("e1", blinded=True).score(1)
    study.reading("e1")
    finish(study.reading("e2", blinded=True, subsample=2))
    study.reading("e2")
    assert [(event.reader, event.what) for event in study.events()] == [
        ("an", "marked as a consensus"),
        ("e1", "opened the anatomy before the end"),
    ]
    assert study.is_consensus("an", "anatomy")
    assert not study.is_consensus("e1", "anatomy")


def test_any_story_ends_as_a_plain_stack_of_dictionaries_would(study):
    readers = iter(range(10_000))

    @given(st.lists(st.sampled_from([*WORDS, "skip", "back", "undo", "undo", "resume"])))
    def play(story):
        reading = study.reading(f"r{next(readers)}", blinded=True, subsample=5, repeats=0.4)
        states = [{}]
        for step in story:
            if step == "resume":
                reading.resume(reading.items)
            elif step not in WORDS:
                getattr(reading, step)()
                states = states[: -1 if step == "undo" and states[1:] else None]
            elif reading.current:
                states.append(states[-1] | {reading.current: step})
                reading.score(step)
        stored = {s.item: s.score for s in study.scores() if s.reader == reading.reader}
        assert stored == reading.given == states[-1]
        assert reading.done == len(stored)
        assert reading.current is not None or len(stored) == 7

    play()
