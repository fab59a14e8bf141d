import datetime
from dataclasses import replace

import numpy as np
import pytest
from revisiting import dice, revisit

from napari_voxelwise import ivim
from napari_voxelwise.geometry import Roi
from napari_voxelwise.ivim import visits
from napari_voxelwise.ivim.batch.visit_changes import first_visit
from napari_voxelwise.ivim.phantoms import add_noise


@pytest.fixture(scope="module")
def phantom():
    return ivim.phantoms.make("abdomen", 1e4, shape=(80, 80, 8))


def scanned(series, seed):
    noisy = add_noise(series.signal, 18, np.random.default_rng(seed))
    return replace(series, signal=noisy * (series.signal > 0))


def row_of(change, roi, parameter="D"):
    return next(row for row in change.rows if row[:2] == (roi, parameter))


def test_a_change_is_found_in_its_roi_and_none_in_another(phantom):
    series, (_, tumour, spleen, _) = phantom.series, phantom.rois
    treated = series.signal * np.exp(-0.4e-3 * series.b_values * tumour.mask[..., None])
    later, masks = revisit(replace(series, signal=treated), [tumour.mask, spleen.mask], 2, 12, 5)
    change = visits.compare_visits(scanned(series, 0), scanned(later, 1), [tumour, spleen])
    assert min(map(dice, masks, (roi.mask for roi in change.after_rois))) > 0.9
    changed, same = row_of(change, "tumour"), row_of(change, "spleen")
    assert changed.change == pytest.approx(0.4e-3, rel=0.2)
    assert 0 < changed.change_low < changed.change < changed.change_high
    assert (changed.significant, changed.carried, changed.fell) == (1, 1, 0)
    assert changed.rose > 0.7
    assert abs(same.change) < 0.05e-3
    assert same.rose + same.fell < 0.15


def test_another_grid_and_table_position_do_not_matter(phantom):
    series, liver = phantom.series, phantom.rois[0]
    affine = series.affine @ np.array([[0, -1, 0, 79], [1, 0, 0, 6], [0, 0, -1, 7], [0, 0, 0, 1]])
    affine[:3, 3] += (40, -25, 300)
    later = ivim.Series(
        series.signal[::-1, 6:, ::-1].transpose(1, 0, 2, 3) * 7, series.b_values, affine
    )
    found = visits.register_visits(scanned(series, 0), later, [liver])
    expected = liver.mask[::-1, 6:, ::-1].transpose(1, 0, 2)
    assert dice(found.carry([liver])[0].mask, expected) > 0.98
    back = found.to_before(later.signal[..., 0], 0)
    np.testing.assert_allclose(back[liver.mask], 7 * series.signal[liver.mask, 0], 1e-5)
    assert np.isnan(back[:, :5]).all()
    nudged = found.nudged((9, 0, 0))
    assert dice(nudged.carry([liver])[0].mask, np.roll(expected, -2, 1)) > 0.98
    assert nudged.similarity < found.similarity


@pytest.mark.parametrize("blank", [False, True])
def test_a_failed_registration_carries_nothing_but_drawn_rois_are_compared(phantom, blank):
    series, rois = phantom.series, phantom.rois[:1]
    other = scanned(replace(series, signal=series.signal * 0 + series.signal[50, 40, 4]), 0)
    other = replace(other, signal=other.signal * 0) if blank else other
    with pytest.raises(visits.RegistrationFailed):
        visits.compare_visits(series, other, rois)
    change = visits.compare_visits(series, other, rois, rois)
    assert np.isnan(change.map).all()
    assert "could not be registered" in change.notes[-1]


def test_an_outline_of_the_later_visit_gives_the_change_in_volume(phantom):
    series, liver = phantom.series, phantom.rois[0]
    smaller = Roi("mask_post", liver.mask & (np.arange(8) < 4))
    dated = [
        replace(series, metadata=replace(series.metadata, date=date, scanner=scanner))
        for date, scanner in ((datetime.date(2020, 1, 1), "A"), (datetime.date(2020, 2, 12), "B"))
    ]
    change = visits.compare_visits(*dated, [liver], [smaller])
    row = row_of(change, "liver", "volume")
    assert (row.after, row.carried, row.days) == (pytest.approx(smaller.mask.sum() * 121.5), 0, 42)
    assert row.percent == pytest.approx(100 * (smaller.mask.sum() / liver.mask.sum() - 1))
    assert "The scanner differs: A, then B." in change.notes


@pytest.mark.parametrize(
    ("kept", "model", "compared"),
    [
        ([0, 2, 5, 6, 7], "ivim", [0, 20, 100, 200, 400]),
        ([5, 7, 9], "adc", [100, 400, 800]),
    ],
)
def test_only_the_common_b_values_are_compared(phantom, kept, model, compared):
    series = phantom.series
    later = ivim.Series(series.signal[..., kept], series.b_values[kept], series.affine)
    change = visits.compare_visits(series, later, phantom.rois[:1])
    assert (change.model.name, change.before.b_values.tolist()) == (model, compared)
    assert abs(row_of(change, "liver").change) < 0.01e-3
    assert change.notes[0].startswith("The b-values differ")


def test_a_real_prostate_is_followed_and_another_patient_is_noticed(shared_data):
    series, other = (
        ivim.load_series(shared_data / "dwi" / name / "dicom")
        for name in ("siemens_trace_skyra", "siemens_one_series_per_b")
    )
    x, y, z = np.indices(series.shape)
    lesion = Roi("lesion", np.hypot(np.hypot(x - 42, y - 64), 1.5 * (z - 9)) < 5)
    later, (true,) = revisit(series, [lesion.mask], 3, bulge=6)
    found = visits.register_visits(series, later, [lesion])
    assert dice(found.carry([lesion])[0].mask, true) > 0.9
    assert dice(replace(found, deformation=None).carry([lesion])[0].mask, true) < 0.85
    assert visits.register_visits(series, other, [lesion]).failed


def test_a_single_real_slice_is_deformed_too(shared_data):
    folder = shared_data / "ivim/abdomen/volunteer2"
    series = ivim.load_series(folder / "dwi.nii.gz")
    liver = Roi("liver", ivim.load_mask(folder / "organs.nii.gz", series) == 2)
    later, (true,) = revisit(series, [liver.mask], 3, bulge=6)
    found = visits.register_visits(series, later, [liver])
    assert found.deformation is not None
    assert dice(found.carry([liver])[0].mask, true) > 0.92


@pytest.mark.parametrize(
    ("names", "first"),
    [
        (["post", "pre"], 1),
        (["week12", "week4", "day3"], 2),
        (["ses-10", "ses-02"], 1),
        (["ses-post", "ses-pre"], 1),
        (["week4", "baseline", "followup"], 1),
        (["2021-03-01", "20200505"], 1),
        (["visit2", "week1"], None),
        (["pre", "baseline"], None),
        (["week4", "post"], None),
        (["ses-a", "ses-b"], None),
        (["v1", "v1"], None),
    ],
)
def test_the_first_visit_is_told_by_its_name_and_never_guessed(names, first):
    assert first_visit(names) == first
