import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from napari_voxelwise import InputError
from napari_voxelwise.mrsi.readers.thresholds import learn_cuts, parse_cuts, score_ratios


@pytest.mark.parametrize(
    "typed",
    [
        "0.5,0.8,1.2,2",
        " 0.5, 0.8, 1.2, 2.0",
        "0,5; 0,8; 1,2; 2",
        "0,5 0,8\t1,2 2",
        [0.5, 0.8, 1.2, 2],
    ],
)
def test_thresholds_as_people_type_them(typed):
    assert parse_cuts(typed) == (0.5, 0.8, 1.2, 2)


@pytest.mark.parametrize(
    "typed", ["", "1 2 3", "1 2 2 3", "0 1 2 3", "1 2 3 inf", "1 2 nan 4", "0,5,0,8,1,2,2", "paper"]
)
def test_other_text_is_refused(typed):
    with pytest.raises(InputError, match="four rising"):
        parse_cuts(typed)


@given(st.text("0123456789.,; e-", max_size=20))
def test_no_text_raises_anything_else(typed):
    try:
        cuts = parse_cuts(typed)
    except InputError:
        return
    assert 0 < cuts[0] < cuts[1] < cuts[2] < cuts[3]


def test_a_zone_has_its_own_thresholds():
    cuts = {0: parse_cuts("Paper-FT"), 2: (1, 2, 3, 4)}
    ratio, zone = np.array([0.88, 0.89, 0.89, 5, 5, 6]), np.array([1, 1, 2, 1, 2, 0])
    assert score_ratios(ratio, zone, cuts).tolist() == [1, 2, 1, 4, 5, 5]


def test_learned_cuts_lie_midway_however_unequal_the_classes():
    random = np.random.default_rng(0)
    scores = np.repeat([1.0, 2, 3, 4, 5], [40_000, 2000, 2000, 2000, 2000])
    ratio = scores + random.normal(0, 0.4, len(scores))
    # Without the subsampling, the first cut would lie near 2.
    assert learn_cuts(ratio, scores) == pytest.approx([1.5, 2.5, 3.5, 4.5], abs=0.12)


def test_unused_classes_stay_unused_and_healthy_scores_alone_teach_nothing():
    ratio = np.repeat([1.0, 3.0], 5)
    assert learn_cuts(ratio, np.repeat([1.0, 5], 5)) == (2, 2, 2, 2)
    assert learn_cuts(ratio, np.repeat([2.0, 4], 5)) == (0, 2, 2, math.inf)
    assert learn_cuts(ratio, np.repeat([1.0, 2], 5)) is None
