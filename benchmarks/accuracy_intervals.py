"""How often the 95 % intervals against a reference standard hold the true value.

Simulated patients differ in the size of their tumour and in how well it shows; one in four has
none. The true values are those of 3,000 such patients.

    python -m benchmarks.accuracy_intervals [STUDIES]
"""

import sys

import numpy as np

from napari_voxelwise.mrsi.agreement import Ratings
from napari_voxelwise.mrsi.agreement.accuracy import VOXELS, accuracy

SIZE = 120  # voxels of a patient


def simulated(patients: int, random: np.random.Generator) -> Ratings:
    sizes = random.lognormal(2.5, 0.7, patients).clip(1, 80) * (random.random(patients) < 0.75)
    tumour = np.arange(SIZE) < sizes[:, None]
    shown = random.normal(2, 0.4, (patients, 1)) + tumour * random.normal(1.7, 0.6, (patients, 1))
    codes = {
        name: np.rint(
            shown + random.normal(0, sd, shown.shape) + random.normal(0, 0.2, (patients, 1))
        )
        .clip(1, 5)
        .ravel()
        for name, sd in {"a": 0.7, "b": 1.1}.items()
    }
    voxels = np.argwhere(np.ones((patients, 4, 5, 6)))
    return Ratings(
        tuple(map(str, range(patients))),
        voxels,
        codes,
        references={"truth": 1.0 + 4 * tumour.ravel()},
    )


def intervals(ratings: Ratings, samples: int) -> np.ndarray:
    found = accuracy(ratings, ["a", "b"], "truth", samples)
    difference = found.differences[VOXELS][0].performance.auc
    return np.array([*found.readers[VOXELS][0].performance, difference])


def main(studies: int = 400) -> None:
    random = np.random.default_rng(0)
    truth = intervals(simulated(3000, random), 2)[:, 0]
    print("patients, then % covered: AUC, sensitivity, specificity, difference of two AUCs")
    for patients in (5, 10, 30):
        _, low, high = np.array(
            [intervals(simulated(patients, random), 200) for _ in range(studies)]
        ).T
        held = ((low <= truth[:, None]) & (truth[:, None] <= high)).sum(axis=1)
        print(patients, (100 * held / np.isfinite(low).sum(axis=1)).round(1))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
