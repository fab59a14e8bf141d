import numpy as np
import pytest
from independent_spectra import PROTOCOLS, spectra

from napari_voxelwise.formats.nifti_mrs import Acquisition
from napari_voxelwise.mrsi.combination import combine

PROTOCOL = PROTOCOLS["3 T, TE 145"]
TIMES = np.arange(512) / 1250


def average(repeats):
    """(voxel, n) from (voxel, n, repeat)."""
    data = repeats[:, None, None].astype(np.complex64)
    stored = Acquisition(data, ("DIM_DYN",), np.eye(4), 1 / 1250, 123.2, 4.65, *[None] * 3, False)
    return combine(stored)[:, 0, 0]


def noise(random, *shape):
    return random.normal(size=(*shape, 2)).view(complex)[..., 0]


def share_kept(mean, signal):
    """Of `signal` (voxel, n), at whichever frequency and phase it has in `mean`."""
    overlap = abs(np.fft.fft(mean * signal.conj(), 8192)).max(axis=1)
    return np.mean(overlap / (abs(signal) ** 2).sum(axis=1))


@pytest.mark.parametrize(
    ("voxels", "water", "snr", "own_drift"),
    [(1, 1, 20, False), (1, 0, 20, False), (60, 0, 3, False), (20, 1, 5, True)],
    ids=["one voxel", "no water", "a faint grid", "each voxel its own"],
)
def test_drifting_repeats_keep_their_signal(voxels, water, snr, own_drift):
    random = np.random.default_rng(1)
    truth = spectra(voxels, **PROTOCOL, snr=(snr, snr), water=20)
    hertz, phase = random.uniform(-1, 1, (2, voxels if own_drift else 1, 1, 12))
    drift = np.exp(2j * np.pi * 10 * hertz * TIMES[:, None] + 2j * phase)
    metabolites = truth.metabolites / truth.sigma[:, None]
    signal = metabolites + water * truth.water / truth.sigma[:, None]
    repeats = signal[..., None] * drift + noise(random, voxels, 512, 12)
    assert share_kept(repeats.mean(axis=2), signal) < 0.6
    assert share_kept(average(repeats), signal) == pytest.approx(1, abs=0.05)


def test_unsteady_water_suppression_does_not_turn_the_metabolites():
    random = np.random.default_rng(2)
    truth = spectra(1, **PROTOCOL, snr=(6, 6), water=5)
    water = truth.water[..., None] * np.exp(1j * random.uniform(-2, 2, 32))
    repeats = (truth.metabolites[..., None] + water) / truth.sigma + noise(random, 1, 512, 32)
    kept = share_kept(average(repeats), truth.metabolites / truth.sigma)
    assert kept == pytest.approx(
        share_kept(repeats.mean(axis=2), truth.metabolites / truth.sigma), abs=0.05
    )


def test_noise_is_not_aligned_with_noise():
    repeats = noise(np.random.default_rng(3), 50, 512, 16)
    np.testing.assert_allclose(average(repeats), repeats.mean(axis=2), atol=1e-5)
