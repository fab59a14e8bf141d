import numpy as np
import pytest
from scipy import ndimage

from napari_voxelwise import ivim

SETTINGS = ivim.METHODS["car-cluster"].settings


def errors(maps, phantom, where):
    return np.array([abs(maps[p] / phantom.truth[p] - 1)[where].mean() for p in ("D", "f")])


@pytest.mark.parametrize("seed", range(3))
def test_borders_are_sharper_than_by_car_at_no_cost_elsewhere(seed):
    phantom = ivim.phantoms.make("abdomen", 50, seed, (72, 72, 1))
    labels, body = phantom.labels, phantom.labels > 0
    borders = body & (ndimage.morphological_gradient(labels, (3, 3, 1)) > 0)
    car, clustered = (ivim.fit(phantom.series, name, body) for name in ("car", "car-cluster"))
    assert (errors(clustered, phantom, borders) < 0.8 * errors(car, phantom, borders)).all()
    assert (errors(clustered, phantom, body) < errors(car, phantom, body)).all()


@pytest.mark.parametrize("asked", [0, 3])
def test_three_rings_are_found(asked):
    phantom = ivim.phantoms.make("head-neck", 80, shape=(36, 36, 1))
    maps = ivim.fit(
        phantom.series, "car-cluster", phantom.labels, settings=SETTINGS(clusters=asked)
    )
    assert maps.record["diagnostics"]["clusters"] == 3
    # Muscle decays fastest, and the parotid slowest.
    assert (maps["clusters"] == np.array([0, 3, 1, 2])[phantom.labels]).mean() > 0.9


def test_one_tissue_is_one_cluster_and_gives_car():
    phantom = ivim.phantoms.make("head-neck", 40, shape=(36, 36, 1))
    car, clustered = (
        ivim.fit(phantom.series, name, phantom.labels == 1) for name in ("car", "car-cluster")
    )
    assert np.nanmax(clustered["clusters"]) == 1
    assert np.isnan(clustered["clusters"][phantom.labels != 1]).all()
    np.testing.assert_array_equal(car["D"], clustered["D"])


@pytest.mark.parametrize("asked", [0, 5])
@pytest.mark.parametrize("voxels", [np.s_[2, 2], np.s_[2, 2:4], np.s_[::3, ::3], np.s_[:, :]])
@pytest.mark.parametrize("snr", [40, 1e9])
def test_tiny_scattered_and_noiseless_rois(voxels, asked, snr):
    phantom = ivim.phantoms.make("head-neck", snr, shape=(8, 8, 1))
    mask = np.zeros((8, 8, 1), bool)
    mask[voxels] = True
    maps = ivim.fit(phantom.series, "car-cluster", mask, settings=SETTINGS(clusters=asked))
    found = np.unique(maps["clusters"][mask])
    assert found.tolist() == list(range(1, len(found) + 1))
    if mask.sum() > 1:
        assert np.median(abs(maps["D"] / phantom.truth["D"] - 1)[mask]) < 0.25
    else:  # one voxel cannot tell its own noise, so it leans on the prior
        assert maps["D_low"][mask] < phantom.truth["D"][mask] < maps["D_high"][mask]


def test_bad_values_and_units_leave_the_clusters_of_other_voxels():
    phantom = ivim.phantoms.make("head-neck", 80, shape=(30, 30, 1))
    signal = phantom.series.signal * 1000
    signal[3, 3, 0, 0] = signal[15, 15, 0, 4:] = signal[20, 20] = np.nan
    signal[8, 8] *= 1e4
    signal[9, 20] *= 1e-4
    spoilt = ivim.Series(signal, phantom.series.b_values, phantom.series.affine)
    clean, maps = (ivim.fit(s, "car-cluster", phantom.labels) for s in (phantom.series, spoilt))
    assert np.isnan(maps["clusters"]).sum() == 1
    assert (maps["clusters"] == clean["clusters"]).mean() > 0.97


def test_threads_do_not_change_the_maps():
    phantom = ivim.phantoms.make("abdomen", shape=(64, 64, 6))
    settings = SETTINGS(warm_up=60, iterations=160)
    one, three = (
        ivim.fit(phantom.series, "car-cluster", phantom.labels, threads=n, settings=settings)
        for n in (1, 3)
    )
    for name in one:
        np.testing.assert_array_equal(one[name], three[name])


def test_d_star_does_not_run_away_in_tiny_lesions():
    lesions = np.zeros((40, 40, 1), bool)
    lesions[3::6, 3::6] = lesions[4::6, 3::6] = True
    b_values = np.array([0, 50, 100, 200, 400, 800])
    clean = ivim.models.signal(b_values, 1, np.where(lesions, 0.6e-3, 1.8e-3), 0.2, 0.05)
    signal = ivim.phantoms.add_noise(clean, 0.025, np.random.default_rng(0))
    maps = ivim.fit(ivim.Series(signal, b_values, np.eye(4)), "car-cluster", np.ones(lesions.shape))
    assert maps["Dstar"][lesions].max() < 0.1
    assert maps["D"][lesions].mean() == pytest.approx(0.6e-3, rel=0.15)
