"""Remove water with hlsvdpropy and fit with pyAMARES, for each .npz file named.

A file holds `fids`, `mhz`, `dwell`, the true `shift` and `phase` and citrate's `lines` (ppm) and
`amplitudes`; the fit is spared the search for them. Prints the CPU seconds a spectrum of both
steps, and leaves the FIDs without water in FILE.npy.
"""

import csv
import json
import logging
import sys
import time
import warnings

import numpy as np

warnings.simplefilter("ignore")
logging.disable()
FITTED = 4


def without_water(fid, cycles_per_ppm):
    from hlsvdpropy import hlsvdpro

    _, _, frequency, damping, amplitude, phase, *_ = hlsvdpro(fid, 20, len(fid) // 2, sparse=True)
    water = abs(frequency) < 0.7 * cycles_per_ppm
    lines = np.exp(np.outer((damping + 2j * np.pi * frequency)[water], np.arange(len(fid))))
    return fid - (amplitude * np.exp(1j * phase))[water] @ lines


def prior_knowledge(given, path):
    """Three singlets, and citrate's four lines tied to its strongest."""
    order = np.argsort(-abs(given["amplitudes"]))
    offsets, amplitudes = 4.65 - given["lines"][order], given["amplitudes"][order]
    degrees, share = np.degrees(np.angle(amplitudes)), abs(amplitudes / amplitudes[0])
    others = (1, 2, 3)
    rows = [
        ["Index", "Cho", "PA", "Cr", "Cit", "Cit2", "Cit3", "Cit4"],
        ["Initial Values"],
        ["amplitude", 0.2, 0.1, 0.1, 0.2, *(f"Cit*{share[k]:.4f}" for k in others)],
        ["chemicalshift", 1.45, 1.55, 1.62, offsets[0]]
        + [f"Cit{(offsets[k] - offsets[0]) * given['mhz']:+.3f}Hz" for k in others],
        ["linewidth", 6, 10, "Cho", 6, "Cit", "Cit", "Cit"],
        ["phase", 0, "Cho", "Cho", *(f"Cho{angle:+.1f}" for angle in degrees)],
        ["g", *[0] * 7],
        ["Bounds"],
        ["amplitude", *["(0,"] * 7],
        [
            "chemicalshift",
            *(f"({x - 0.04:.3f},{x + 0.04:.3f})" for x in (1.45, 1.55, 1.62, *offsets)),
        ],
        ["linewidth", *["(1,25)"] * 7],
        ["phase", *["(-360,360)"] * 7],
        ["g", *["(0,1)"] * 7],
    ]
    with open(path, "w", newline="") as file:  # noqa: PTH123
        csv.writer(file).writerows(row + [""] * (8 - len(row)) for row in rows)
    return path


def run(name):
    import pyAMARES

    given = np.load(name)
    mhz, dwell, fids = float(given["mhz"]), float(given["dwell"]), given["fids"].astype(complex)
    without_water(fids[0], mhz * dwell)
    start = time.process_time()
    dry = np.array([without_water(fid, mhz * dwell) for fid in fids])
    removal = (time.process_time() - start) / len(fids)
    np.save(f"{name}.npy", dry)

    prior, seconds = prior_knowledge(given, f"{name}.csv"), []
    clock = np.arange(fids.shape[1]) * dwell * mhz
    for fid, shift, phase in zip(dry[:FITTED], given["shift"], given["phase"], strict=False):
        aligned = fid * np.exp(2j * np.pi * shift * clock - 1j * phase)
        job = pyAMARES.initialize_FID(aligned, prior, MHz=mhz, sw=1 / dwell, deadtime=0)
        start = time.process_time()
        pyAMARES.fitAMARES(job, job.initialParams, method="least_squares", ifplot=False)
        seconds.append(time.process_time() - start)
    return removal, float(np.median(seconds))


print(json.dumps([run(name) for name in sys.argv[1:]]))
