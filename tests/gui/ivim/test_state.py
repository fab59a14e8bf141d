"""The state and the rules behind it, without a window."""

import clinician
import numpy as np
import pytest

from napari_voxelwise import InputError, ivim
from napari_voxelwise.geometry import Roi
from napari_voxelwise.gui.ivim.state import State
from napari_voxelwise.ivim import opening, workspace
from napari_voxelwise.ivim.opening import Drop

LESION = clinician.box(slice(4, 9), slice(4, 9), slice(None)) > 0


@pytest.fixture
def state(series_path):
    made = State()
    made.open(opening.open_drops([Drop([series_path])], None).exam)
    made.choose(method="lsq-seg")
    return made


def fit(state, scope, slice_index=1):
    state.choose(scope=scope)
    state.add_fits(state.exam.fitted([state.request(state.method)], slice_index))
    return state.maps


def test_every_change_to_an_roi_is_undone_in_order(state):
    def described():
        return [(roi.name, roi.reader, int(roi.mask.sum())) for roi in state.rois]

    first, second = state.add_rois([Roi("a", LESION), Roi("a", ~LESION, reader="mk")])
    history = [[], described()]
    assert history[1] == [("a", "", 75), ("a (2)", "mk", 1365)]
    state.delete_rois(first.key)
    history.append(described())
    for mask in (LESION, LESION & (clinician.box(5, 5) > 0)):
        state.edit_roi(second.key, gesture=state, mask=mask)
    last = described()
    for expected in reversed(history):
        state.undo()
        assert described() == expected
    for _ in range(4):
        state.redo()
    assert described() == last == [("a (2)", "mk", 1)]
    with pytest.raises(ValueError, match="read-only"):
        state.rois[0].mask[0] = True


def test_a_smaller_fit_never_replaces_a_larger_one(state):
    state.add_rois([Roi("lesion", LESION)])
    in_rois = fit(state, "rois")
    assert fit(state, "slice").name == "lsq-seg (slice)"
    assert fit(state, "slice", 2).mask[..., 2].all()
    assert list(state.fits) == ["lsq-seg", "lsq-seg (slice)"]
    assert state.fits["lsq-seg"] is in_rois
    volume = fit(state, "volume")
    assert fit(state, "slice") is fit(state, "rois") is volume
    assert state.fits == {"lsq-seg": volume}


def test_two_settings_are_two_fits_and_both_are_saved(state, tmp_path):
    fit(state, "slice")
    state.choose(settings=ivim.METHODS["lsq-seg"].settings(b_threshold=500))
    second = fit(state, "slice")
    assert state.fits["lsq-seg"] is second
    state.add_rois([Roi("lesion", LESION, reader="mk")])
    path = tmp_path / "work.voxelwise"
    workspace.save_workspace(path, workspace.workspace_of(state.exam, state.choices))

    again, opened = State(), opening.open_drops([Drop([path])], None)
    again.open(opened.exam)
    again.restore(opened.choices)
    assert list(again.fits) == ["lsq-seg (b threshold 200)", "lsq-seg (b threshold 500)"]
    assert (again.maps.name, again.rois[0].reader) == (second.name, "mk")
    assert not again.unsaved
    assert not again.stale
    assert fit(again, "slice") is again.fits[second.name]


def test_stale_and_unsaved_follow_what_was_done_and_undone(state):
    (roi,) = state.add_rois([Roi("lesion", LESION)], stored=True)
    assert state.unsaved == []
    fit(state, "rois")
    state.edit_roi(roi.key, mask=np.roll(LESION, 1, 0))
    assert (state.unsaved, state.stale) == (["ROIs", "fits"], {"lsq-seg": "the ROIs changed"})
    state.undo()
    assert (state.unsaved, state.stale) == (["fits"], {})
    state.mark_stored(state.exam.key, state.exam.contents)
    state.correct(state.exam.scan.corrected([0, 25, 50, 100, 200, 500, 800]))
    assert state.unsaved == ["corrections to the volumes"]
    assert list(state.stale) == ["lsq-seg"]


def test_two_visits_keep_their_own_rois_and_fits(state, tmp_path):
    before = state.exam.key
    state.add_rois([Roi("lesion", LESION)])
    late = state.exam.fitted([state.request("adc")])
    later = clinician.write_series(tmp_path / "later.nii", s0=500)
    state.open(opening.open_drops([Drop([later])], None).exam, beside=True)
    state.add_fits(late, exam=before)
    assert (state.rois, state.fits, state.unsaved) == ([], {}, ["ROIs", "fits"])
    state.undo()
    assert (state.exam.key, state.rois, list(state.fits)) == (before, [], ["adc"])


def test_files_belong_to_the_series_that_they_came_with_or_after(state, series_path, tmp_path):
    liver, spleen = (
        Drop([clinician.write_image(tmp_path / f"{name}.nii", clinician.box(3, 3))])
        for name in ("liver", "spleen")
    )
    bare = Drop([clinician.write_series(tmp_path / "bare.nii", listed=False)])
    typed, series = Drop(b_values=clinician.B_VALUES), Drop([series_path])

    def names(*drops, present=None):
        opened = opening.open_drops(drops, present)
        return opened.exam is not None, [roi.name for rois in opened.rois.values() for roi in rois]

    assert names(liver, series, spleen) == (True, ["liver", "spleen"])
    assert names(liver, series, spleen, present=state.exam) == (True, ["spleen"])
    assert names(series, liver, bare, spleen, typed) == (True, ["spleen"])
    assert names(liver, present=state.exam) == (False, ["liver"])
    with pytest.raises(opening.NeedsBValues):
        names(bare, liver, present=state.exam)
    with pytest.raises(opening.NeedsSeries):
        names(Drop([*liver.paths, *spleen.paths][:1]))


def test_an_empty_roi_is_refused(state):
    state.new_roi()
    with pytest.raises(InputError, match="empty"):
        fit(state, "rois")
