import numpy as np
import pytest
from scipy import optimize, signal

from napari_voxelwise import mrsi
from napari_voxelwise.mrsi.fitting import kernels
from napari_voxelwise.mrsi.fitting.calibration import calibrate
from napari_voxelwise.mrsi.fitting.pipeline import Pipeline
from napari_voxelwise.mrsi.fitting.reference import find_peaks
from napari_voxelwise.mrsi.fitting.water_lipid import clean


def noise(random, *shape):
    return (random.normal(size=shape) + 1j * random.normal(size=shape)).astype(np.complex64)


@pytest.mark.parametrize("rows", [2, 7, 8])
def test_singular_values_are_those_of_lapack_beside_a_huge_line(rows):
    random = np.random.default_rng(rows)
    line = 1e4 * np.exp((0.1j - 0.01) * np.arange(200))
    fids, fourier = noise(random, 19, 200) + line, noise(random, rows, 40)
    hankel = np.lib.stride_tricks.sliding_window_view(fids, 40, axis=1)[:, :120:4]
    expected = np.linalg.svd(hankel[:, :-1] @ fourier.T, compute_uv=False)
    powers, _ = kernels.decompose(fids, fourier, 4, 30)
    np.testing.assert_allclose(np.sort(powers)[:, ::-1], expected**2, rtol=2e-3)


@pytest.mark.parametrize("method", mrsi.FITTERS)
def test_scipy_finds_no_better_fit_within_the_bounds(method):
    case = mrsi.simulate(3, shape=(6, 6, 4)).case
    pipeline = Pipeline(case, calibrate(case), mrsi.FITTERS[method])
    model, band, fids = pipeline.model, pipeline.band, clean(case, np.flatnonzero(case.gland)).fids
    fitted = pipeline.fit(fids, pipeline.match(fids), 20)
    fit, data = fitted.solution, band.observe(fitted.fids)

    def residuals(parameters, voxel):
        lines = model.envelopes(parameters[None], band.time_axis)[0] * pipeline.signals
        rest = (data[voxel] - parameters[:4] @ lines @ band.from_model) * fit.weights[voxel] ** 0.5
        return np.hstack([rest.real, rest.imag, (parameters - model.mean) * model.precision**0.5])

    for voxel in range(0, len(fids), 5):
        ours = np.clip(fit.parameters[voxel], model.low, model.high)
        scale, bounds = np.minimum(model.priors[-1], 1), (model.low, model.high)
        best = optimize.least_squares(
            residuals, ours, bounds=bounds, x_scale=scale, diff_step=1e-3, args=(voxel,)
        )
        assert (residuals(ours, voxel) ** 2).sum() == pytest.approx(2 * best.cost, abs=0.1)
        white = abs(fit.residual[voxel]) ** 2 @ fit.weights[voxel]
        assert white == pytest.approx((residuals(ours, voxel)[: -len(ours)] ** 2).sum(), rel=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_peaks_are_those_of_scipy(seed):
    values = np.random.default_rng(seed).normal(size=300).cumsum()
    expected = signal.find_peaks(values, height=values.mean(), prominence=1.5)[0]
    assert find_peaks(values, values.mean(), 1.5) == expected.tolist() != []
