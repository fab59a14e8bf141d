"""The quality classifier, the single-voxel tumour model and the context model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.readers.features import DETECTABLE, Features
from napari_voxelwise.mrsi.readers.logistic import fit_logistic, sigmoid

Model = dict[str, Array]
"""Plain numbers: `centres` and `quality`, then `pattern`, or `evidence` and `context`."""

CENTRES = 96
KERNEL_WIDTH = 1.2
# The log odds of a usable spectrum far from every example, so that the unfamiliar is rejected.
UNFAMILIAR = -3.0


@dataclass(frozen=True, eq=False)
class Example:
    """A case to learn from. `tumour` and `usable` (n,) run from 0 to 1, and are NaN if unknown."""

    features: Features
    tumour: Array
    usable: Array

    @cached_property
    def without_rejected(self) -> tuple[Features, Array]:
        """Features and `tumour` as the context model meets them: no bad voxel is a neighbour."""
        unread = np.isnan(self.usable) & ~self.features.faint
        kept = np.isfinite(self.tumour) | unread | self.features.faint_tissue
        return Features(self.features.patterns.only(kept)), self.tumour[kept]


class Prediction(NamedTuple):
    """All (n,): the probabilities of tumour and of a usable spectrum, and the voxels to score."""

    tumour: Array
    quality: Array
    kept: Array


def train_quality(examples: Sequence[Example]) -> Model:
    points, usable = _known([e.features.quality for e in examples], [e.usable for e in examples])
    centres = _choose_centres(points)
    quality = fit_logistic(_kernel(points, centres), usable, 0.05, offset=UNFAMILIAR)
    return {"centres": centres, "quality": quality}


def train(examples: Sequence[Example], context: bool) -> Model:
    return train_quality(examples) | train_tumour(examples, context)


def train_tumour(examples: Sequence[Example], context: bool) -> Model:
    if not context:
        spectra, tumour = [e.features.pattern for e in examples], [e.tumour for e in examples]
        return {"pattern": fit_logistic(*_known(spectra, tumour), 1)}
    labelled = (e.without_rejected for e in examples if np.isfinite(e.tumour).any())
    cases, targets = zip(*labelled, strict=True)
    evidence = fit_logistic(*_known([case.evidence for case in cases], targets), 10)
    combined = [case.context(case.evidence @ evidence) for case in cases]
    return {"evidence": evidence, "context": fit_logistic(*_known(combined, targets), 0.1)}


def predict(model: Model, features: Features) -> Prediction:
    quality = sigmoid(UNFAMILIAR + _kernel(features.quality, model["centres"]) @ model["quality"])
    kept = (quality >= 0.5) & (features.patterns.power > 1 + DETECTABLE)
    if "context" not in model:
        return Prediction(sigmoid(features.pattern @ model["pattern"]), quality, kept)
    kept |= features.faint_tissue
    tumour = np.full(len(kept), np.nan)
    if kept.any():
        read = Features(features.patterns.only(kept))
        tumour[kept] = sigmoid(read.context(read.evidence @ model["evidence"]) @ model["context"])
    return Prediction(tumour, quality, kept)


def _known(features: Sequence[Array], targets: Sequence[Array]) -> tuple[Array, Array]:
    rows = [one[np.isfinite(target)] for one, target in zip(features, targets, strict=True)]
    return np.vstack(rows), np.concatenate([target[np.isfinite(target)] for target in targets])


def _kernel(points: Array, centres: Array) -> Array:
    distances = (points**2).sum(1)[:, None] + (centres**2).sum(1) - 2 * points @ centres.T
    return np.exp(-distances / (2 * KERNEL_WIDTH**2))


def _choose_centres(points: Array) -> Array:
    """Centres drawn as in k-means++, so that rare artefacts get some too."""
    random, chosen, distances = np.random.default_rng(0), [0], np.full(len(points), np.inf)
    columns = points.T.copy()
    for _ in range(CENTRES - 1):
        distances = np.minimum(distances, ((columns - points[chosen[-1], :, None]) ** 2).sum(0))
        if distances.any():
            chosen.append(random.choice(len(points), p=distances / distances.sum()))
    return points[chosen]
