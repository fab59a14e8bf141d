import numpy as np
import pytest
from nifti_mrs.nifti_mrs import NIFTI_MRS
from scipy.stats import kendalltau

from napari_voxelwise import InputError, mrsi
from napari_voxelwise.geometry import resample


def test_a_patient_has_zones_lesions_and_recoverable_ratios():
    simulated = mrsi.simulate(3)
    case, truth = simulated.case, simulated.truth
    gland = case.gland > 0
    assert case.fids.shape == (16, 16, 16, 512)
    assert 700 < gland.sum() < 1100
    assert case.excited_mask()[gland].all()
    sizes = np.bincount(truth["lesion"].ravel())[1:]
    assert sizes.min() <= 4 < 15 < sizes.max()
    assert set(truth["score"][gland]) == {1, 2, 3, 4, 5}
    t2 = resample(case.t2, case.shape, case.affine, order=1)
    assert t2[truth["tumour"]].mean() < 0.7 * t2[(truth["zone"] == 1) & ~truth["tumour"]].mean()

    ratio = mrsi.quantify(case, mask=gland)["ratio"][gland]
    assert np.nanmedian(ratio / truth["ratio"][gland]) == pytest.approx(1, abs=0.1)
    assert kendalltau(ratio, truth["ratio"][gland], nan_policy="omit").statistic > 0.5


def test_written_cases_are_valid_nifti_mrs_and_read_back(tmp_path):
    options = {"count": 2, "seed": 5, "shape": (6, 5, 4), "frequency": 123.2, "points": 256}
    paths = mrsi.write_cohort(tmp_path, **options)
    made = [simulated.case for simulated in mrsi.cohort(**options)]
    assert not np.array_equal(made[0].fids, made[1].fids)
    for files, case in zip(paths, made, strict=True):
        read = mrsi.load_case(*files)
        for field in ("fids", "affine", "gland", "excited", "dwell", "first_echo", "simulated"):
            np.testing.assert_allclose(getattr(read, field), getattr(case, field), rtol=1e-6)
        np.testing.assert_array_equal(NIFTI_MRS(files[0])[:].conj(), case.fids)
    with pytest.raises(InputError, match="already exists"):
        mrsi.write_cohort(tmp_path, **options)


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 2, 2), (8, 8, 1)])
def test_any_grid_will_do(shape):
    assert mrsi.simulate(shape=shape, snr=np.inf).case.shape == shape
