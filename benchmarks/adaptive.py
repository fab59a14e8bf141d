"""The accuracy of `adaptive`: beside the best peer, on hard cases, and on real repeats.

The first and last tables need the reference phantoms and the public scans in ../shared.
"""

import importlib
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import hard_cases, ivim_peers
from benchmarks.hard_cases import coverage, errors, split_halves
from benchmarks.harness import print_table
from napari_voxelwise import ivim
from napari_voxelwise.ivim.phantoms import Phantom

SHARED = Path(__file__).resolve().parents[2] / "shared"
UNSEEN_SEEDS = range(500, 510)
NAMES = ("D", "f", "Dstar")


def three(values, digits=1):
    return " / ".join(f"{value:.{digits}f}" for value in values)


def beside_the_peer():
    sys.path.append(str(SHARED / "phantoms"))
    reference, rows = importlib.import_module("phantoms"), []
    for snr in (20, 40):
        made = [reference.make("anatomy", snr, seed) for seed in UNSEEN_SEEDS]
        affine = np.diag([1.094, 1.094, 4, 1])
        series = [ivim.Series(each.signal, each.b_values, affine) for each in made]
        with tempfile.TemporaryDirectory() as scratch:
            folders = [
                ivim_peers.write_case(Path(scratch) / str(k), series[k], each.labels > 0)
                for k, each in enumerate(made)
            ]
            ivim_peers.ivim_mri("mppca", *folders)
            peers = [dict(zip(NAMES, np.load(f / "mppca.npy"), strict=True)) for f in folders]
        ours = [ivim.fit(one, mask=each.labels) for one, each in zip(series, made, strict=True)]
        for region, label in (("body", 1), ("lesions", reference.LESION)):
            scored = [Phantom(None, each.labels >= label, [], each.truth) for each in made]
            own, peer = (np.array(list(map(errors, fits, scored))) for fits in (ours, peers))
            ratios, held = (own / peer).mean(axis=1), np.array(list(map(coverage, ours, scored)))
            ratio = f"{ratios.mean():.2f} ({ratios.max():.2f})"
            covered = f"{three(held.mean(axis=0), 0)} ({held.min():.1f} to {held.max():.1f})"
            rows.append((snr, region, three(own.mean(0)), three(peer.mean(0)), ratio, covered))
    columns = ["SNR", "Region", "Error, %", "Peer's error, %", "Ratio (worst seed)", "Coverage, %"]
    print_table("Anatomy phantoms: D / f / D*", columns, rows)


def where_it_could_lose():
    rows = []
    for name, make in hard_cases.CASES.items():
        case = make(np.random.default_rng(UNSEEN_SEEDS[0]))
        everywhere = np.ones(case.series.shape)
        fits = [ivim.fit(case.series, m, everywhere) for m in ("adaptive", "gauss-seg", "lsq-seg")]
        found = [three(errors(maps, case)) for maps in fits]
        rows.append((name, *found, three(coverage(fits[0], case), 0)))
    columns = ["Case", "adaptive", "gauss-seg", "lsq-seg", "Coverage, %"]
    print_table("Hard cases: error in % of D / f / D*", columns, rows)


def on_real_repeats():
    rows = []
    for folder in sorted(SHARED.glob("data/ivim/abdomen/volunteer*")):
        series = ivim.load_series(folder / "dwi.nii.gz")
        for region in ("body", "organs"):
            mask = ivim.load_mask(folder / f"{region}.nii.gz", series) > 0
            (apart, miss), peer = (split_halves(series, mask, m) for m in ("adaptive", "lsq-seg"))
            ratios = three(apart / peer[0], 2), f"{miss / peer[1]:.3f}"
            rows.append((folder.name[-1], region, three(apart, 0), *ratios))
    columns = ["Volunteer", "Region", "Disagreement, %", "Over lsq-seg's", "Prediction error ratio"]
    print_table("Split halves of real abdomens: D / f / D*", columns, rows)


def main():
    where_it_could_lose()
    if SHARED.is_dir():
        beside_the_peer()
        on_real_repeats()


if __name__ == "__main__":
    main()
