"""Preprocessing and fitting of spectra: `python -m benchmarks.spectra [accuracy] [speed]`.

The spectra come from the tests' simulation, which shares no model with the product.
"""

import tempfile
import time
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from scipy.stats import kendalltau

from benchmarks.harness import best_time, is_wanted, print_table, run_peer
from napari_voxelwise import mrsi
from napari_voxelwise.mrsi.fitting.water_lipid import clean
from napari_voxelwise.mrsi.metabolites import METABOLITES, citrate_lines
from tests.independent_spectra import PROTOCOLS, WATER_SHAPES, random_train, spectra, upright

PEERS = ["hlsvdpropy==2.0.2", "setuptools<81", "pyamares-xmris==0.5.0"]
SEED = 2025
TIMED = ("1.5 T, TE 120", "3 T, TE 145")  # both have 512 points
WATERS = (10, 100, 1000)
SHARED_WITH_PEER = 100


def agreement(fitted, truth):
    kept, ratio = ~fitted["rejected"].ravel(), fitted["ratio"].ravel()
    tau = kendalltau(ratio[kept], truth.ratio[kept]).statistic
    return float(tau), float(np.median(ratio[kept] / truth.ratio[kept]))


def percent(flags):
    return f"{100 * np.mean(flags):.1f}"


def bounds_over_scatter(fits, names):
    """The range, leaving out amplitudes that mostly rest at zero and so cannot scatter."""
    quotients = [
        np.nanmedian(fitted[f"{name}_crb"]) / np.nanstd(fitted[name])
        for fitted in fits
        for name in names
        if np.nanmedian(fitted[name] / fitted[f"{name}_crb"]) > 0.1
    ]
    return f"{min(quotients):.2f} to {max(quotients):.2f}"


def fitter_rows(name):
    make = partial(spectra, **PROTOCOLS[name], seed=SEED)
    mixed, tumours, fat = make(1000), make(500, ratios=(10, 1e4)), make(1000, lipid=20)
    noise = replace(fat.case, fids=fat.noise[:, None, None])
    fat.case.fids[100:, 0, 0] -= fat.metabolites[100:]
    repeats = [
        make(300, repeat=True, ratios=(ratio, ratio), snr=(snr, snr), seed=SEED + snr)
        for ratio, snr in ((0.4, 30), (1, 15), (2, 40))
    ]
    for method in mrsi.FITTERS:
        fit = partial(mrsi.quantify, method=method)
        fits = [fit(one.case) for one in repeats]
        yield (
            name,
            method,
            *agreement(fit(mixed.case), mixed),
            percent(~fit(tumours.case)["rejected"]),
            percent(fit(noise)["rejected"]),
            percent(fit(fat.case)["rejected"][100:]),
            bounds_over_scatter(fits, ["ratio"]),
            bounds_over_scatter(fits, METABOLITES),
        )


def accuracy():
    rows = []
    for name, protocol in PROTOCOLS.items():
        kinds = [spectra(1000, **protocol, ratios=r, seed=SEED) for r in ((0.15, 0.5), (2, 100))]
        rows.append((name, *(percent(upright(mrsi.preprocess(one.case), one)) for one in kinds)))
    print_table("Upright and aligned, %", ["Protocol", "Healthy", "Tumour"], rows)
    columns = ["Protocol", "Fitter", "Tau-b", "Quotient", "Tumours kept, %", "Noise rejected, %"]
    columns += ["Lipid rejected, %", "Bound / scatter: CC/C", "Amplitudes"]
    print_table("Fitters", columns, (row for name in PROTOCOLS for row in fitter_rows(name)))
    changes = {
        "SNR 30 to 100": {"snr": (30, 100)},
        "SNR 4 to 8": {"snr": (4, 8)},
        "Lipid 50, baseline 2, water 3,000": {"lipid": 50, "baseline": 2, "water": 3000},
        "256 points": {"points": 256},
        "Citrate 2 Hz wider than choline": {"citrate_width": 2},
        "J = 15.6 Hz": {"coupling": 15.6},
    }
    rows = []
    for label, change in changes.items():
        for name in TIMED:
            truth = spectra(1000, **PROTOCOLS[name] | change, seed=SEED)
            aligned = percent(upright(mrsi.preprocess(truth.case), truth))
            rows.append((label, name, aligned, *agreement(mrsi.quantify(truth.case), truth)))
    print_table("Other conditions", ["Change", "Protocol", "Upright, %", "Tau-b", "Quotient"], rows)
    sequences()


def sequences():
    """Cases whose timing, reference error and first-order phase are drawn by lot."""
    random, rows = np.random.default_rng(SEED), []
    for kind, faulty in product(("PRESS", "semi-LASER", "MLEV"), (False, True)):
        figures = []
        for seed in range(SEED, SEED + 20):
            press = list(PROTOCOLS.values())[seed % len(PROTOCOLS)]
            protocol = press if kind == "PRESS" else random_train(kind, seed)
            offset, delay = faulty * random.uniform(-1, 1, 2) * [1, 0.001]
            truth = spectra(100, **protocol, offset=offset, delay=delay, seed=seed)
            aligned = upright(mrsi.preprocess(truth.case), truth).mean()
            figures.append((100 * aligned, *agreement(mrsi.quantify(truth.case), truth)))
        low, high = np.min(figures, axis=0), np.max(figures, axis=0)
        errors = "up to 1 ppm and 1 ms" if faulty else "none"
        rows.append((kind, errors, f"{low[0]:.0f}", low[1], f"{low[2]:.2f} to {high[2]:.2f}"))
    columns = ["Sequence", "Errors", "Lowest upright, %", "Lowest tau-b", "Quotient"]
    print_table("Twenty cases of 100 voxels in each row", columns, rows)


def water_left(dry, truth):
    """Root mean square in noise SDs: of the error at 2.3-3.4 ppm, and of all at 4.25-5.05 ppm."""
    case = truth.case
    ppm = 4.65 - np.fft.fftfreq(dry.shape[1], case.dwell) / case.frequency
    scale = truth.sigma[:, None] * np.sqrt(2 * dry.shape[1])
    error = np.fft.fft(dry - truth.metabolites - truth.noise)[:, abs(ppm - 2.85) < 0.55] / scale
    left = np.fft.fft(dry - truth.metabolites)[:, abs(ppm - 4.65) < 0.4] / scale
    return [float(np.sqrt(np.mean(abs(values) ** 2))) for values in (error, left)]


def by_peers(protocol, waters, count):
    """Cases with each of `waters`, the peer's FIDs without water, and both peers' seconds."""
    lines, amplitudes = citrate_lines(protocol["mhz"], protocol["te"], protocol["te1"])
    known = {"mhz": protocol["mhz"], "lines": lines, "amplitudes": amplitudes}
    make = partial(spectra, count, **protocol, lipid=0, baseline=0, seed=SEED)
    truths = [
        make(water_shape=shape, water=water) for shape, water in product(WATER_SHAPES, waters)
    ]
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{number}.npz") for number in range(len(truths))]
        for file, truth in zip(files, truths, strict=True):
            given = {"fids": truth.case.flat_fids, "shift": truth.shift, "phase": truth.phase}
            np.savez(file, dwell=truth.case.dwell, **known, **given)
        seconds = np.median(run_peer("hlsvd_amares", PEERS, *files), axis=0).tolist()
        return truths, [np.load(f"{file}.npy") for file in files], seconds


def water_removal():
    rows = []
    for name in TIMED:
        truths, theirs, _ = by_peers(PROTOCOLS[name], WATERS, SHARED_WITH_PEER)
        figures = []
        for truth, other in zip(truths, theirs, strict=True):
            ours = clean(truth.case, np.arange(SHARED_WITH_PEER))
            figures.append(
                [water_left(dry, truth) for dry in (ours.fids * ours.noise[:, None], other)]
            )
        by_shape = np.reshape(figures, (len(WATER_SHAPES), len(WATERS), 2, 2))
        for shape, values in zip(WATER_SHAPES, by_shape, strict=True):
            cells = [*values[..., 0], values[..., 1].max(axis=0)]
            rows.append((name, shape, *(f"{a:.3f} ({b:.3f})" for a, b in cells)))
    columns = ["Protocol", "Water", *(f"Error, {water:,} x" for water in WATERS), "Most left"]
    print_table("Water removal, in noise SDs (hlsvdpropy's in brackets)", columns, rows)


def beside_peers():
    rows = []
    for name in TIMED:
        removal, amares = by_peers(PROTOCOLS[name], [100], 10)[2]
        case = spectra(4096, **PROTOCOLS[name], seed=SEED).case
        jobs = [("preprocess", partial(mrsi.preprocess, case, 1), removal)]
        for method in mrsi.FITTERS:
            jobs.append(
                (f"quantify, {method}", partial(mrsi.quantify, case, method, 1), removal + amares)
            )
        for label, job, peer in jobs:
            ours = best_time(job, 2) / 4096
            rows.append((name, label, 1e3 * ours, 1e3 * peer, peer / ours))
    print_table(
        "A 512-point spectrum among 4,096, beside hlsvdpropy (plus pyAMARES for fits)",
        ["Protocol", "Step", "Ours, ms", "Peers, ms", "Times faster"],
        rows,
    )


def scaling(folder):
    rows = []
    for shape, points in (
        ((8, 8, 6), 512),
        ((16, 16, 16), 512),
        ((16, 16, 16), 2048),
        ((40, 32, 32), 512),
    ):
        path = folder / f"{shape[0]}-{points}.nii"
        mrsi.save_case(path, mrsi.simulate(shape=shape, points=points).case)
        wall = partial(best_time, repeats=1 + (np.prod(shape) < 1000), clock=time.perf_counter)
        case = replace(mrsi.load_case(path), first_echo=None)
        record = mrsi.quantify(case, mask=np.zeros(shape)).record
        jobs = [partial(mrsi.load_case, path)]
        jobs += [
            partial(step, case, threads=n)
            for step in (mrsi.preprocess, mrsi.quantify)
            for n in (1, 2)
        ]
        jobs += [partial(mrsi.fit_voxel, case, (4, 4, 3), record=record)]
        rows.append((f"{np.prod(shape):,} x {points}", *map(wall, jobs)))
    columns = [
        "Spectra",
        "Load",
        "Preprocess",
        "Two threads",
        "Quantify",
        "Two threads",
        "One voxel's curves",
    ]
    print_table("Whole cases, wall-clock seconds", columns, rows)


def main():
    if is_wanted("speed"):
        beside_peers()
        with tempfile.TemporaryDirectory() as folder:
            scaling(Path(folder))
    if is_wanted("accuracy"):
        accuracy()
        water_removal()


if __name__ == "__main__":
    main()
