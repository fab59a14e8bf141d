import numpy as np
from scipy import integrate, stats

from napari_voxelwise import compiled
from napari_voxelwise.ivim.engine import slab


def test_shared_scales_follow_their_conditional_distribution():
    compiled.load(slab.__name__)
    for terms, squares, floor in [(6, 0.02, 1e-4), (40, 0.01, 0.02), (0, 0.0, 0.02)]:
        s = np.geomspace(floor, 30, 100_000)
        density = stats.gamma(0.25).pdf(s) * s**-terms * np.exp(-squares / 2 / s**2)
        cdf = integrate.cumulative_trapezoid(density, s, initial=0)
        draws = [slab.draw_scale(terms, squares, 0.25, floor, seed) for seed in range(2000)]
        assert stats.kstest(np.interp(draws, s, cdf / cdf[-1]), "uniform").statistic < 0.05
