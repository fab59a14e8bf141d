import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

from napari_voxelwise.parallel import Pool


def fewest_blas_threads():
    np.eye(2) @ np.eye(2)
    counts = [each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"]
    return min(counts, default=None)


def test_blas_has_one_thread_until_the_last_of_two_overlapping_pools_is_left():
    with threadpool_limits(2, "blas"):
        before = fewest_blas_threads()
        first = Pool().__enter__()
        with Pool():
            first.__exit__()
            assert fewest_blas_threads() == (before and 1)
        assert fewest_blas_threads() == before
