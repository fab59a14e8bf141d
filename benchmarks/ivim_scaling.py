"""How IVIM fits scale: `python -m benchmarks.ivim_scaling [speed] [samplers]`.

The second part fits the largest series by the sampled methods, which takes minutes.
"""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import numpy as np
import psutil

from benchmarks.harness import best_time, is_wanted, print_table
from napari_voxelwise import ivim

wall_time = partial(best_time, clock=time.perf_counter)
SAMPLED = [name for name, method in ivim.METHODS.items() if "stan" in method.engines]


def by_threads(series, method):
    """Seconds on one thread and on two, in turns, so that both meet the same load."""
    fit = partial(ivim.fit, series, method, np.ones(series.shape, bool), 0)
    turns = range(1 if method in SAMPLED else 5)
    return np.min([[wall_time(partial(fit, n), 1) for n in (1, 2)] for _ in turns], axis=0)


def threads_and_voxels():
    small, large = (ivim.phantoms.make("head-neck", shape=(128, 128, n)).series for n in (1, 10))
    rows = []
    for method in ivim.METHODS:
        one, ten = (by_threads(series, method) for series in (small, large))
        rows.append((method, one[1], one[0] / one[1], ten[1], ten[0] / ten[1], ten[0] / one[0]))
    columns = ["Method", "One slice, s", "Gain of 2 threads", "Ten slices, s", "Gain of 2 threads"]
    print_table("128 x 128 slices, every voxel", [*columns, "Ten over one"], rows)


def fit_largest(method):
    """Seconds and peak GB, in a process of its own."""
    b = np.array([0, 10, 20, 30, 40, 50, 75, 100, 150, 200, 300, 400, 500, 600, 800, 1000.0])
    truth, rng = (
        ivim.phantoms.make("head-neck", shape=(256, 256, 1)).truth,
        np.random.default_rng(0),
    )
    clean = ivim.models.signal(b, 1, *truth.values())[:, :, 0]
    signal = np.empty((256, 256, 40, len(b)), np.float32, order="F")
    for k in range(40):
        signal[:, :, k] = ivim.phantoms.add_noise(clean, 1 / 40, rng)
    series, peak, start = ivim.Series(signal, b, np.diag([1.5, 1.5, 5, 1])), 0, time.perf_counter()
    with ThreadPoolExecutor(1) as thread:
        fitting = thread.submit(ivim.fit, series, method)
        while not fitting.done():
            peak = max(peak, psutil.Process().memory_info().rss)
            time.sleep(0.02)
    return method, fitting.result().record["voxels"], time.perf_counter() - start, peak / 1e9


def memory(methods):
    fresh = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, fresh, max_tasks_per_child=1) as processes:
        rows = list(processes.map(fit_largest, methods))
    print_table("A 256 x 256 x 40 x 16 series", ["Method", "Voxels", "Seconds", "Peak GB"], rows)


def main():
    ivim.warm_up()
    if is_wanted("speed"):
        threads_and_voxels()
        memory([name for name in ivim.METHODS if name not in SAMPLED])
    if is_wanted("samplers"):
        memory(SAMPLED)


if __name__ == "__main__":
    main()
