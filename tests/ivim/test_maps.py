import equations
import numpy as np
import pytest
from equations import ABDOMEN_B
from hypothesis import given
from hypothesis import strategies as st

from napari_voxelwise import ivim
from napari_voxelwise.ivim.grids import SparseGrids
from napari_voxelwise.ivim.maps import Flag, flag_words, named_apart, parameters_of

IVIM_METHODS = [name for name, method in ivim.METHODS.items() if "ivim" in method.served]
ALL = np.ones((12, 12, 1))


def tissue(values, b=ABDOMEN_B, snr=100):
    b = np.array(b, float)
    clean = equations.curves("ivim", b, np.tile(values, (12, 12, 1)))
    return equations.scan(clean, b, snr, np.random.default_rng(0))


def flagged(maps, flag):
    return maps["flags"].astype(int) & flag > 0


@pytest.mark.parametrize("method", IVIM_METHODS)
def test_a_residual_far_above_the_noise_is_flagged(method):
    series = tissue([1.1, 0.2, 15])
    series.signal[:3, :3, :, 6] *= 1.5
    maps = ivim.fit(series, method, ALL)
    assert maps.record["noise_sd"] == pytest.approx(10, rel=0.15)
    poor = flagged(maps, Flag.POOR_FIT)
    assert poor[:3, :3].all()
    assert not poor[4:].any()


def test_what_all_voxels_share_is_not_taken_for_noise():
    maps = ivim.fit(tissue([1.1, 0.4, 50]), "adc", ALL)
    assert maps.record["noise_sd"] == pytest.approx(10, rel=0.15)
    assert flagged(maps, Flag.POOR_FIT).all()


@pytest.mark.parametrize("method", ["gauss-full", "gauss-seg", "car", "car-cluster"])
def test_an_f_above_the_cap_is_named(method):
    maps = ivim.fit(tissue([1.3, 0.69, 28]), method, ALL)
    assert maps.at_bound("f").mean() > 0.95
    assert maps.at_bound("fDstar").mean() > 0.95
    assert not maps.at_bound("D").any()
    assert "f is at its bound" in flag_words(maps, (5, 5, 0))


@pytest.mark.parametrize("method", ["lsq-seg", "gauss-full", "gauss-seg", "car"])
def test_d_star_is_undetermined_only_without_low_b_values(method):
    blind = ivim.fit(tissue([1.1, 0.15, 60], [0, 0, 150, 400, 600, 800], 60), method, ALL)
    assert blind.undetermined_share("Dstar") > 0.7
    assert blind.undetermined_share("D") < 0.05
    seeing = ivim.fit(tissue([1.1, 0.2, 15], snr=200), method, ALL)
    assert seeing.undetermined_share("Dstar") < 0.1


def test_fits_are_named_by_what_differs():
    series, settings = tissue([1.1, 0.2, 15]), ivim.METHODS["lsq-seg"].settings(b_threshold=400)
    fits = [
        ivim.fit(series, "lsq-seg"),
        ivim.fit(series, "lsq-seg", settings=settings),
        ivim.fit(series, "lsq-full"),
        ivim.fit(series, "lsq-full", model="stretched"),
        *[ivim.fit(series, "adc")] * 2,
    ]
    named = named_apart(fits)
    assert [maps.label for maps in named] == [
        "lsq-seg (b threshold 200)",
        "lsq-seg (b threshold 400)",
        "lsq-full (ivim)",
        "lsq-full (stretched)",
        "ADC",
        "ADC #2",
    ]
    assert [maps.name for maps in named_apart(named)] == [maps.name for maps in named]
    assert (named[4].name, named[4].parameters) == ("adc", ("D",))
    assert [parameters_of(some)["D"].label for some in (fits[4:], fits)] == ["ADC", "D or ADC"]


def test_a_record_of_version_1_describes_itself():
    maps = ivim.fit(tissue([1.1, 0.2, 15]), "adc")
    record = {key: maps.record[key] for key in ("method", "parameters")}
    old = ivim.Maps({key: maps[key] for key in ("D", "S0", "flags")}, maps.affine, record)
    assert (old.model, old.parameter("D")) == ("adc", maps.parameter("D"))
    np.testing.assert_array_equal(old.predict(ABDOMEN_B), maps.predict(ABDOMEN_B))
    assert not old.undetermined("D").any()


@pytest.mark.parametrize("order", "CF")
def test_the_maps_within_some_voxels_are_those_of_the_grids(order):
    series, rng = ivim.phantoms.make("abdomen", shape=(24, 20, 3)).series, np.random.default_rng(0)
    series.signal[:5] = 0
    fitted, asked = (np.array(rng.random(series.shape) < p, order=order) for p in (0.05, 0.5))
    maps = ivim.fit(series, "lsq-seg", fitted)
    before, where = maps.within(np.nonzero(asked)), np.nonzero(asked)
    np.testing.assert_array_equal(maps.mask, fitted)
    assert (maps["flags"][:5][fitted[:5]] == ivim.Flag.NO_SIGNAL).all()
    for name in maps:
        np.testing.assert_array_equal(before[name], maps[name][where], strict=True)
        np.testing.assert_array_equal(before[name], maps.within(where)[name])


@given(
    st.permutations(range(3)),
    st.tuples(*(st.slices(size).map(lambda s: slice(s.start, s.stop)) for size in (6, 5, 4))),
    st.sampled_from([0, 0.3, 1]),
)
def test_a_box_of_sparse_maps_is_that_part_of_the_grids(axes, box, share):
    rng = np.random.default_rng(0)
    whole = np.where(rng.random((6, 5, 4)) < share, rng.random((6, 5, 4), np.float32), np.nan)
    stored = whole.transpose(axes)
    voxels = np.flatnonzero(np.isfinite(stored))
    grids = SparseGrids({"D": stored.ravel()[voxels]}, voxels, stored.shape, axes)
    np.testing.assert_array_equal(grids.within(box)["D"], whole[box], strict=True)
    np.testing.assert_array_equal(grids["D"], whole)
    np.testing.assert_array_equal(grids.within(box)["D"], whole[box])
