"""The signal models: least squares beside scipy and peers, the noise floor, the choice.

`python -m benchmarks.signal_models [speed] [floor] [choice] [motion]`; by default all.
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import best_time, is_wanted, print_table, run_peer
from napari_voxelwise import ivim
from tests import equations
from tests.breathing import displaced
from tests.equations import ABDOMEN_B, WIDE_B

PEERS = {"kurtosis": ("dipy==1.12.1", 3000), "triexp": ("ivimfit==0.1.7.2", 50)}
VOLUNTEERS = Path(__file__).parents[2] / "shared/data/ivim/abdomen"
PROSTATE_B = np.array([0, 50, 100, 200, 400, 800, 1200, 1600, 2000.0])


def speed(rng):
    rows = []
    for name, model in ivim.MODELS.items():
        b = equations.b_values(name)[equations.b_values(name) >= model.b_range[0]]
        truth = equations.tissues(name, 200 * 200, rng, 0.3)
        series = equations.scan(equations.curves(name, b, truth.reshape(200, 200, -1)), b, 40, rng)
        signal = series.signal.reshape(len(truth), -1) / 1e3
        fit = partial(ivim.fit, series, "lsq-full", np.ones(series.shape), threads=1, model=name)
        ours = 1e6 * best_time(fit) / len(truth)
        some = [partial(equations.scipy_rss, name, b, signal[k], truth[k]) for k in range(100)]
        scipy = 1e6 * sum(best_time(each, 1) for each in some) / len(some)
        shares = [
            100 * np.mean(equations.rss_ratios(name, 30, 400, rng, ignore) <= 1.01)
            for ignore in [True, False][: 1 + model.noise_floor]
        ]
        peer = ["", ""]
        if name in PEERS:
            requirement, count = PEERS[name]
            with tempfile.TemporaryDirectory() as scratch:
                np.savez(case := Path(scratch) / "case.npz", b=b, signal=signal[:count])
                peer = [requirement, 1e6 * run_peer("other_models", [requirement], name, case)]
        rows.append([name, ours, scipy, scipy / ours, *[*shares, ""][:2], *peer])
    columns = ["Model", "µs per voxel", "scipy", "Ratio", "Within 1 % (%)", "With the floor (%)"]
    print_table("lsq-full beside scipy and peers", [*columns, "Peer", "Its µs"], rows)


def floor(rng):
    rows = []
    plain = ivim.METHODS["lsq-full"].settings(ignore_floor=True)
    for name in ("kurtosis", "ivim-kurtosis"):
        for d in (1.0, 1.5, 2.0, 3.0):
            series = equations.scan(
                np.tile(np.exp(-WIDE_B * d / 1e3), (48, 48, 1)), WIDE_B, 30, rng
            )
            fit = partial(ivim.fit, series, mask=np.ones(series.shape), model=name)
            fits = fit("lsq-full", settings=plain), fit("lsq-full"), fit("adaptive")
            rows.append([name, d, *(round(float(np.median(maps["K"])), 2) for maps in fits)])
    columns = ["Model", "D", "lsq-full, floor ignored", "lsq-full", "adaptive"]
    print_table("Median K of Gaussian diffusion at SNR 30", columns, rows)


def choice(rng, count=100):
    rows, mask = [], np.ones((10, 5, 1))
    for b in (WIDE_B, ABDOMEN_B, PROSTATE_B):
        for model in ivim.supported_models(b):
            still, moved = (
                [
                    ivim.choose_model(equations.roi(model.name, b, rng, 40, motion), mask).best
                    for _ in range(count)
                ]
                for motion in (0, 0.02)
            )
            richer = sum(len(ivim.MODELS[best].names) > len(model.names) for best in moved)
            shares = (round(100 * n / count) for n in (still.count(model.name), richer))
            rows.append([f"{len(b)}, up to {b.max():g}", model.name, *shares])
    columns = ["b-values", "True model", "Chosen (%)", "With motion, a larger one chosen (%)"]
    print_table("The choice of model in ROIs of 50 voxels at SNR 40", columns, rows)


def motion(rng):
    cases = {"Abdomen phantom": ivim.phantoms.make("abdomen", shape=(96, 96, 1)).series}
    for folder in sorted(VOLUNTEERS.glob("volunteer*")):
        cases[folder.name] = ivim.load_series(folder / "dwi.nii.gz")
    rows = []
    for name, series in cases.items():
        body, shares = ivim.body_mask(series), []
        for each in (series, displaced(series, 1.5, int(rng.integers(1000)))[0]):
            found = ivim.choice_map(each, body)
            shares.append(100 * np.mean(found.best[body] == found.models.index("triexp") + 1))
        rows.append([name, *shares])
    columns = ["Scan", "As it is (%)", "With shifts of up to 1.5 voxels (%)"]
    print_table("Voxels of the choice map with three exponentials", columns, rows)


if __name__ == "__main__":
    for part in (speed, floor, choice, motion):
        if is_wanted(part.__name__):
            part(np.random.default_rng(2024))
