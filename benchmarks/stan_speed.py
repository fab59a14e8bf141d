"""The built-in engine beside our own Stan models: the same voxels, each engine's defaults."""

import argparse
import os
import time
from functools import partial

import numpy as np

from benchmarks.harness import best_time, print_table
from napari_voxelwise import ivim
from napari_voxelwise.ivim import stan
from napari_voxelwise.ivim.models import IVIM
from napari_voxelwise.ivim.stan.models import StanModel
from napari_voxelwise.ivim.stan.sampling import models_of

METHODS = [name for name, method in ivim.METHODS.items() if "stan" in method.engines]


def cpu_seconds():
    """With that of finished child processes. Windows does not count them, so there: the clock."""
    return time.perf_counter() if os.name == "nt" else sum(os.times()[:4])


def gap(native, reference, name):
    """The RMS difference of posterior means in posterior SDs; a 95 % interval spans 3.92."""
    sd = (reference[f"{name}_high"] - reference[f"{name}_low"]) / 3.92
    return float(np.sqrt(np.nanmean(((native[name] - reference[name]) / sd) ** 2)))


def main(arguments=()):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=12, help="voxels along the phantom's side")
    phantom = ivim.phantoms.make(
        "head-neck", 40, 5, (parser.parse_args(arguments).size,) * 2 + (1,)
    )
    voxels, times, gaps = phantom.labels.size, [], []
    for method in METHODS:
        settings = ivim.METHODS[method].settings()
        for name in models_of(settings):
            StanModel.read(name).compile()
        fit = partial(ivim.fit, phantom.series, method, phantom.labels, threads=1)
        native, ours, start = fit(), best_time(fit, 5), cpu_seconds()
        reference = fit(engine="stan")
        theirs, expected = cpu_seconds() - start, stan.estimate_seconds(settings, voxels, threads=1)
        times.append((method, ours * 1e3, theirs, expected, theirs / ours))
        gaps.append((method, *(f"{gap(native, reference, name):.2f}" for name in IVIM.names)))
    columns = ["Method", "Built-in, ms", "Stan, s", "Its estimate, s", "Ratio"]
    print_table(f"CPU time for {voxels} voxels, without compilation", columns, times)
    print_table(
        "RMS difference between the engines, in posterior SDs", ["Method", "D", "f", "D*"], gaps
    )


if __name__ == "__main__":
    main(None)
