"""Each IVIM method through `ivim.fit` beside its fastest peer, on one thread each."""

import tempfile
from functools import partial
from pathlib import Path

from benchmarks import ivim_peers
from benchmarks.harness import best_time, print_table
from napari_voxelwise import ivim

# Each method with its peer.
PAIRS = [
    ("lsq-full", "osipy"),
    ("lsq-seg", "ivim-mri seg"),
    ("gauss-full", "ivim-mri bayes"),
    ("gauss-seg", "ivim-mri bayes"),
    ("car", "ivim-mri spatial"),
    ("adaptive", "our car"),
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
        for method, peer in PAIRS:
            fit = partial(ivim.fit, phantom.series, method, mask, threads=1)
            flags, ours = fit()["flags"][mask].astype(int), best_time(fit) / mask.sum()
            if method == "car":
                peers["our car"] = ours
            times = ours * 1e6, peer, peers[peer] * 1e6, peers[peer] / ours
            rows.append((kind, method, *times, 100 * (flags & ivim.Flag.NOT_CONVERGED > 0).mean()))
    columns = ["Phantom", "Method", "µs per voxel", "Peer", "Its µs", "Ratio", "Not converged, %"]
    print_table("IVIM methods beside their peers", columns, rows)


if __name__ == "__main__":
    main()
