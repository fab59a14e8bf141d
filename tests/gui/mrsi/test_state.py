"""The rules of scoring, without a window."""

import numpy as np
import pytest

from napari_voxelwise import InputError, mrsi
from napari_voxelwise.formats.scores import Item
from napari_voxelwise.gui.mrsi.state import ScoringState, Unblinding
from napari_voxelwise.mrsi.display import Overlay, View
from napari_voxelwise.mrsi.study.order import Plan


@pytest.fixture
def state(study_path):
    made = ScoringState()
    made.open(mrsi.Study.open(study_path))
    yield made
    made.open(None)


def test_a_blinded_reading_gives_no_case_and_takes_no_choice(state):
    state.begin("e1", "blinded", Plan(6))
    first = state.item
    state.go_to(Item("case-01", 3, 3, 2))
    state.step((0, 0, 1))
    assert (state.item, state.case, state.grid) == (first, None, None)
    with pytest.raises(InputError, match="with anatomy"):
        state.guide("context")
    state.begin("E1", "blinded", Plan(20))
    assert (state.reading.reader, state.reading.total) == ("e1", 6)


def test_going_back_gives_the_score_but_a_hidden_repeat_does_not(state):
    state.begin("e1", "blinded", Plan(4, repeats=1.0))
    while not state.item.repeat:
        state.request(5)
    assert state.given is None
    state.request("back")
    assert state.given == 5


def test_a_view_lasts_until_the_next_score(state):
    state.begin("an", "anatomy")
    for request in ("view", "view", "skip"):
        state.request(request)
    assert state.view is View.MAGNITUDE
    state.request(1)
    assert state.view is View.PROCESSED


def test_nothing_of_one_case_stays_over_another(state):
    state.begin("an", "anatomy")
    ones = np.ones(state.case.shape, bool)
    state.display(overlay=Overlay("CC/C", ones, (0, 1)), fit={}, region=ones)
    state.go_to_case("case-02")
    assert (state.overlay, state.fit, state.region) == (None, None, None)


def test_seeing_results_is_recorded_once_for_whoever_is_at_risk(state):
    for reader in ("e1", "e2"):
        state.begin(reader, "blinded")
    state.set_reading(None)
    assert sorted(state.readers_at_risk(Unblinding.RESULTS)) == ["e1", "e2"]
    for _ in range(2):
        state.record_unblinding(Unblinding.RESULTS)
    assert state.readers_at_risk(Unblinding.RESULTS) == []
    assert sorted(event.reader for event in state.study.events()) == ["e1", "e2"]
    state.begin("an", "anatomy")
    assert state.readers_at_risk(Unblinding.EXPORT) == []
