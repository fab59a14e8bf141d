import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial import distance

from napari_voxelwise import InputError, geometry, ivim
from napari_voxelwise.geometry import Roi, voxels_of
from napari_voxelwise.ivim import decay as inspection
from napari_voxelwise.ivim import maps as trust
from napari_voxelwise.ivim import models, statistics
from napari_voxelwise.ivim.statistics import COLUMNS, longest_diameter, roi_table
from napari_voxelwise.reports import colours


@pytest.fixture(scope="module")
def phantom():
    return ivim.phantoms.make("abdomen", 20, shape=(40, 36, 3))


@pytest.fixture(scope="module")
def fits(phantom):
    return [ivim.fit(phantom.series, name, phantom.labels) for name in ("lsq-full", "gauss-seg")]


def test_every_column_matches_numpy_and_scipy(phantom, fits):
    rois = [phantom.rois[0], Roi("all, with air", np.ones(phantom.series.shape, bool))]
    truth = phantom.truth | {"fDstar": phantom.truth["f"] * phantom.truth["Dstar"]}
    rows = iter(roi_table(fits, rois, phantom.truth))
    assert COLUMNS[:7] == ("roi", "method", "parameter", "voxels", "mean", "sd", "median")
    for roi in rois:
        inside = roi.mask & (phantom.labels > 0)
        for maps in fits:
            for name in models.IVIM.parameters:
                values = maps[name][inside].astype(float)
                errors = values - truth[name][inside]
                row = next(rows)
                assert row[:4] == (roi.name, maps.method, name, inside.sum())
                assert row[4:20] == pytest.approx(
                    (
                        *(values.mean(), values.std(), np.median(values), stats.variation(values)),
                        *np.percentile(values, [5, 25, 75, 95]),
                        *(stats.skew(values), stats.kurtosis(values)),
                        *(maps["rmse"][inside].mean(), (maps["flags"][inside] != 0).mean()),
                        *(roi.mask.sum(), roi.mask.sum() * 9 * 10 * 6),
                        *(errors.mean(), np.abs(errors).mean()),
                    ),
                    rel=1e-5,
                )
                assert (row.minimum, row.p10) == pytest.approx(np.percentile(values, [0, 10]))


def test_each_model_s_own_estimate_is_in_the_table(phantom):
    series, roi = phantom.series, phantom.rois[0]
    slice_only = roi.mask & (np.arange(3) == 1)
    fits = [ivim.fit(series, "lsq-seg", slice_only), ivim.fit(series, "adc")]
    rows = roi_table(fits, [roi], series=series, stale={"adc": "the ROIs changed"})
    for row in rows:
        own = ivim.fit_roi(series, roi.mask, row.model)
        assert row[22:25] == (own[row.parameter], *own.interval(row.parameter))
    assert [(row.model, row.fitted_voxels, row.stale) for row in rows[-2:]] == [
        ("ivim", slice_only.sum(), ""),
        ("adc", roi.mask.sum(), "the ROIs changed"),
    ]


@given(st.integers(0, 999), st.sampled_from([(2, 2, 5), (5, 1, 1), (1, 2, 3)]))
def test_the_longest_diameter_is_that_of_the_furthest_pair_in_a_slice(seed, size):
    mask = np.random.default_rng(seed).random((7, 6, 5)) < 0.3
    affine = np.diag([*size, 1.0])
    axis = geometry.slice_axis(mask.shape, affine)
    pixel = np.delete(size, axis)
    planes = np.moveaxis(mask, axis, 0)
    furthest = max(distance.pdist(np.argwhere(plane) * pixel).max(initial=0) for plane in planes)
    found = longest_diameter(np.nonzero(mask), mask.shape, affine)
    assert pixel.min() - 1e-9 <= found - furthest <= pixel.max() + 1e-9


def test_empty_and_single_voxel_rois_have_rows(phantom):
    maps = ivim.fit(phantom.series, "adc")
    empty, single = np.zeros((2, *phantom.series.shape), bool)
    single[20, 18, 1] = True
    nothing, one = roi_table([maps], [Roi("none", empty), Roi("one", single)])
    assert nothing.voxels == 0
    assert np.isnan([nothing.mean, one.skewness, one.mae]).all()
    assert (one.voxels, one.sd, one.median) == (1, 0, maps["D"][20, 18, 1])
    with pytest.raises(InputError, match="shape"):
        roi_table([maps], [Roi("elsewhere", single[1:])], phantom.truth)


@given(st.permutations([0, 1, 2]), st.booleans(), st.integers(0, 99))
def test_voxels_are_found_in_any_memory_layout(order, flip, seed):
    mask = (np.random.default_rng(seed).random((4, 1, 6)) > 0.5).transpose(order)
    mask = mask[::-1] if flip else mask
    assert sorted(np.transpose(voxels_of(mask)).tolist()) == np.argwhere(mask).tolist()


def test_agreement_follows_the_textbook_formulas(phantom, fits):
    liver = phantom.rois[0]
    x, y = (maps["D"][liver.mask].astype(float) for maps in fits)
    found = statistics.agreement(*fits, "D", liver)
    lin = 2 * np.cov(x, y, ddof=0)[0, 1] / (x.var() + y.var() + (x.mean() - y.mean()) ** 2)
    limits = stats.norm.interval(0.95, np.mean(y - x), np.std(y - x, ddof=1))
    assert (found.low, found.high, found.concordance) == pytest.approx((*limits, lin), rel=1e-3)
    assert statistics.agreement(fits[0], fits[0], "f", liver).concordance == 1


def test_wild_estimates_do_not_set_a_scale():
    values = np.r_[np.linspace(10, 50, 900), np.full(100, 1000), np.nan]
    assert 50 <= colours.upper_limit([values]) <= 200
    assert 50 <= statistics.plotted_range([values[:-1]])[1] <= 150


def test_a_voxel_shows_its_estimates_intervals_and_residuals(phantom, fits):
    voxel = tuple(np.argwhere(phantom.rois[0].mask)[5])
    decay = inspection.voxel_decay(phantom.series, fits, voxel)
    for maps, trace in zip(fits, decay.traces, strict=True):
        assert trace.values["Dstar"] == maps["Dstar"][voxel]
        assert np.sqrt(np.mean(trace.residual**2)) == pytest.approx(maps["rmse"][voxel], rel=1e-3)
        assert trace.curve[0] == pytest.approx(maps["S0"][voxel])
    assert not decay.traces[0].limits
    assert decay.traces[1].limits["f"] == (fits[1]["f_low"][voxel], fits[1]["f_high"][voxel])
    assert not inspection.voxel_decay(phantom.series, fits, (0, 0, 0)).traces


def test_an_roi_that_is_not_fitted_yet_gets_a_preview(phantom):
    liver = phantom.rois[0].mask
    part = ivim.fit(phantom.series, "adc", liver & (np.arange(3) == 1))
    decay = inspection.roi_decay(phantom.series, [part], liver, preview=True)
    mean, preview, partial = decay.traces
    np.testing.assert_allclose(decay.signal, phantom.series.signal[liver].mean(axis=0), rtol=1e-5)
    assert mean.values == {"D": ivim.fit_roi(phantom.series, liver, "adc")["D"]}
    assert preview.values["D"] == pytest.approx(phantom.truth["D"][liver].mean(), rel=0.05)
    assert partial.curve is None
    assert "% of the ROI" in partial.remarks[0]
    assert 95 < decay.histograms("D")[1][inspection.PREVIEW].sum() < 100.001


def test_thresholds_combine(fits):
    maps = fits[1]
    noisy = maps["rmse"] > 0.04 * maps["S0"]
    wide = maps["f_high"] - maps["f_low"] > maps["f"]
    assert noisy.any()
    assert (wide & ~noisy).any()
    hidden = trust.unreliable(maps, {"rmse": 4, "interval": 100, "flags": 0}, "f")
    np.testing.assert_array_equal(hidden, noisy | wide | (maps["flags"] > 0))
