"""Each IVIM method through `ivim.fit` beside its fastest peer, on one thread each."""

import tempfile
from functools import partial
from pathlib import Path

from benchmarks import ivim_peers
from benchmarks.harness import best_time, print_table
from napari_voxelwise import ivim

# Method, peer, and the ratio aimed at.
PAIRS = [
    ("lsq-full", "osipy", 10),
    ("lsq-seg", "ivim-mri seg", 10),
    ("gauss-full", "ivim-mri bayes", 400),
    ("gauss-seg", "ivim-mri bayes", 400),
    ("car", "ivim-mri spatial", 150),
    ("adaptive", "our car", 1),
]


def main():
    ivim.warm_up()
    rows = []
    for kind, shape in [("head-neck", (128, 128, 1)), ("abdomen", (96, 96, 1))]:
        phantom = ivim.phantoms.make(kind, snr=40, seed=11, shape=shape)
        mask = phantom.labels > 0
        with tempfile.TemporaryDirectory() as scratch:
            case = ivim_peers.write_case(Path(scratch) / kind, phantom.series, mask)
            # osipy is given no mask, so its time is spread over the air too.
            peers = {"osipy": ivim_peers.osipy(case) / mask.size}
            for name, repeats in [("seg", 3), ("bayes", 1), ("spatial", 1)]:
                seconds = min(ivim_peers.ivim_mri(name, *[case] * repeats))
                peers[f"ivim-mri {name}"] = seconds / mask.sum()
        for method, peer, target in PAIRS:
            ours = (
                best_time(partial(ivim.fit, phantom.series, method, mask, threads=1)) / mask.sum()
            )
            if method == "car":
                peers["our car"] = ours
            rows.append(
                (kind, method, ours * 1e6, peer, peers[peer] * 1e6, peers[peer] / ours, target)
            )
    columns = ["Phantom", "Method", "µs a voxel", "Peer", "Its µs", "Ratio", "Target"]
    print_table("IVIM methods beside their peers", columns, rows)


if __name__ == "__main__":
    main()
