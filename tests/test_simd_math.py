import numba
import numpy as np
from scipy import stats

from napari_voxelwise import simd, simd_math
from napari_voxelwise.simd import load, store


@numba.njit
def tabulate(table, generator):
    for block in range(len(table)):
        store(table, block, 1, 0, simd_math.exp(-load(table, block, 0, 0)))
        store(table, block, 2, 0, simd_math.log(load(table, block, 0, 0)))
        first, second = simd_math.normal_pair(generator)
        store(table, block, 3, 0, first)
        store(table, block, 4, 0, second)


def test_elementary_functions_match_numpy_and_scipy():
    x = np.geomspace(1e-7, 20, 160_000, dtype=np.float32)
    table = simd.pack(np.tile(x[:, None], 5))
    tabulate(table, np.random.SeedSequence(0).generate_state(64).reshape(1, 4, 16))
    _, exp, log, first, second = simd.unpack(table).T
    np.testing.assert_allclose(exp, np.exp(-x.astype(float)), rtol=2e-6)
    np.testing.assert_allclose(log, np.log(x.astype(float)), rtol=1e-6, atol=1e-6)
    for draws in (first, second, (first + second) / 2**0.5, (first[1:] - first[:-1])[::2] / 2**0.5):
        assert stats.kstest(draws, "norm").pvalue > 0.001
