"""The error of car-cluster beside that of car, and the time that clustering adds."""

from functools import partial

import numpy as np
from scipy import ndimage

from benchmarks.harness import best_time, print_table
from napari_voxelwise import ivim
from napari_voxelwise.ivim.engine.curves import gather
from napari_voxelwise.ivim.methods.car_cluster import cluster
from napari_voxelwise.ivim.models import IVIM
from napari_voxelwise.parallel import Pool

SEEDS = range(3)


def errors(phantom, maps):
    """Mean absolute errors in percent (2, 3): within a voxel of a border, and in the whole body."""
    body = phantom.labels > 0
    borders = body & (ndimage.morphological_gradient(phantom.labels, (3, 3, 1)) > 0)
    wrong = np.array([100 * abs(maps[name] / phantom.truth[name] - 1) for name in IVIM.names])
    return [wrong[:, where].mean(axis=1) for where in (borders, body)]


def accuracy():
    for kind in ivim.phantoms.KINDS:
        for snr in (20, 50):
            phantoms = [ivim.phantoms.make(kind, snr, seed, (128, 128, 1)) for seed in SEEDS]
            for method in ("car", "car-cluster"):
                fits = [ivim.fit(each.series, method, each.labels) for each in phantoms]
                found = np.mean(list(map(errors, phantoms, fits)), axis=0)
                counts = {maps.record["diagnostics"].get("clusters", "") for maps in fits}
                cells = ["{:.1f} / {:.1f} / {:.1f}".format(*row) for row in found]
                yield kind, snr, method, *cells, ", ".join(map(str, sorted(counts)))


def speed():
    for shape in [(128, 128, 1), (256, 256, 40)]:
        phantom = ivim.phantoms.make("abdomen", shape=shape)
        with Pool(1) as pool:
            curves = gather(phantom.series, phantom.labels > 0, phantom.series.b_values >= 0, pool)
            seconds = best_time(partial(cluster, curves, 0, pool))
        yield "×".join(map(str, shape)), f"{len(curves):,}", seconds, 1e6 * seconds / len(curves)


def main():
    columns = ["Phantom", "SNR", "Method", "At borders", "Everywhere", "Clusters"]
    print_table("Mean absolute error of D / f / D*, %", columns, list(accuracy()))
    print_table("Clustering alone, on one thread", ["Shape", "Voxels", "s", "µs a voxel"], speed())


if __name__ == "__main__":
    main()
