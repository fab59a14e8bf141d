from dataclasses import replace

import independent_spectra
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from napari_voxelwise import mrsi
from napari_voxelwise.mrsi.fitting.calibration import calibrate
from napari_voxelwise.mrsi.readers.classifiers import predict, train
from napari_voxelwise.mrsi.readers.features import Features, patterns_of
from napari_voxelwise.mrsi.readers.logistic import fit_logistic, sigmoid
from napari_voxelwise.mrsi.readers.simulated import acquisition_of, simulated_examples
from napari_voxelwise.progress import silent


def patterns(case, mask=None):
    mask = np.ones(case.shape, bool) if mask is None else mask
    spectra = mrsi.preprocess(replace(case, fids=case.fids * mask[..., None]))
    return patterns_of(spectra, mask, case.gland, case.affine)


@pytest.fixture(scope="module")
def models():
    case = mrsi.simulate(shape=(6, 6, 6)).case
    examples = simulated_examples(acquisition_of(case, calibrate(case)), 1, silent)
    return {kind: train(examples, kind == "context") for kind in ("pattern", "context")}


@pytest.fixture(scope="module")
def faint():
    return [
        (patterns(p.case, p.case.gland > 0), p.truth["tumour"][p.case.gland > 0])
        for p in mrsi.cohort(3, seed=7, snr=4)
    ]


def test_the_logistic_fit_matches_scikit_learn():
    random = np.random.default_rng(0)
    features = random.normal(size=(300, 5))
    targets = np.round(4 * sigmoid(features @ [3, -2, 0, 1, 0] + random.normal(size=300))) / 4
    # A graded target is a tumour and a healthy voxel with those weights. Halving them doubles
    # the penalty.
    expected = LogisticRegression(fit_intercept=False, tol=1e-10).fit(
        np.vstack([features] * 2), np.repeat([1, 0], 300), np.r_[targets, 1 - targets] / 2
    )
    assert fit_logistic(features, targets, 2) == pytest.approx(expected.coef_[0], abs=1e-3)


def test_context_halves_the_errors_on_unseen_faint_patients(models, faint):
    errors = {
        kind: sum(((predict(model, Features(p)).tumour > 0.5) != truth).sum() for p, truth in faint)
        for kind, model in models.items()
    }
    assert errors["context"] <= errors["pattern"] / 2
    assert errors["context"] < sum(truth.sum() for _, truth in faint) / 3


def test_context_does_not_trust_the_phase_of_unrelated_neighbours(models, faint):
    random, errors = np.random.default_rng(0), {"pattern": 0, "context": 0}
    for read, truth in faint:
        scrambled = Features(replace(read, phase=random.uniform(-np.pi, np.pi, len(truth))))
        for kind, model in models.items():
            errors[kind] += ((predict(model, scrambled).tumour > 0.5) != truth).sum()
    assert errors["context"] < 0.7 * errors["pattern"]


def test_noise_is_rejected_and_the_gain_does_not_matter(models):
    patient = mrsi.simulate(3, shape=(9, 9, 9))
    empty = patient.truth["snr"] < 0.1
    read, amplified = (
        Features(patterns(replace(patient.case, fids=patient.case.fids * gain)))
        for gain in (1, 1e-6)
    )
    for model in models.values():
        found = predict(model, read)
        assert found.kept[empty.ravel()].mean() < 0.05
        assert found.kept[patient.truth["snr"].ravel() > 8].mean() > 0.95
        assert np.nanmedian(abs(found.tumour - predict(model, amplified).tumour)) < 1e-3


def test_the_simulation_teaches_something_true_of_other_spectra(models):
    protocol = independent_spectra.PROTOCOLS["1.5 T, TE 120"]
    for ratios, tumour in ((0.15, 0.45), False), ((1.5, 6), True):
        case = independent_spectra.spectra(100, ratios=ratios, **protocol).case
        found = predict(models["pattern"], Features(patterns(case)))
        assert found.kept.mean() > 0.9
        assert np.mean((found.tumour[found.kept] > 0.5) == tumour) > 0.95
