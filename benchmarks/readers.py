"""Automatic readers and agreement: `python -m benchmarks.readers [accuracy] [speed]`.

The speed tables need a display (or `xvfb-run`).
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.harness import best_time, command_time, is_wanted, print_table
from benchmarks.scoring import Driver, noisy_scores
from napari_voxelwise import mrsi
from napari_voxelwise.formats.scores import write_scores
from napari_voxelwise.mrsi.agreement import Ratings, compare
from napari_voxelwise.mrsi.fitting.calibration import calibrate
from napari_voxelwise.mrsi.readers.classifiers import Example, predict, train
from napari_voxelwise.mrsi.readers.features import Features, patterns_of
from napari_voxelwise.mrsi.readers.simulated import acquisition_of, simulated_examples
from napari_voxelwise.mrsi.readers.training import TrainingLabels
from napari_voxelwise.progress import silent

PATIENTS, SEED = 20, 2024
FIELDS = {
    "1.5 T, TE 120": ({}, (3, 4, 6, 10, 20)),
    "3 T, TE 145": ({"frequency": 123.2, "echo_time": 0.145}, (4, 6)),
}


def read_cohort(snr, options):
    """Each patient's features and truth, for the voxels of the gland."""
    patients = []
    for patient in mrsi.cohort(PATIENTS, SEED, snr=snr, **options):
        case, gland = patient.case, patient.case.gland > 0
        spectra = mrsi.preprocess(replace(case, fids=case.fids * gland[..., None]))
        truth = {name: values[gland] for name, values in patient.truth.items()}
        truth["seen"] = spectra.snr[gland]
        patients.append((Features(patterns_of(spectra, gland, case.gland, case.affine)), truth))
    return patients


def left_out_models(patients, context):
    """A model for each patient, trained on the others' true tumours."""
    examples = [Example(f, t["tumour"] * 1.0, np.ones(len(t["tumour"]))) for f, t in patients]
    cases, models = range(len(patients)), {}
    for taught, held_out in TrainingLabels([], dict.fromkeys(cases)).folds(cases):
        models |= dict.fromkeys(held_out, train([examples[case] for case in taught], context))
    return [models[case] for case in cases]


def judge(patients, models):
    """Errors, false positives, the share scored, and whether each small lesion was found.

    The single-voxel model must call every voxel, rejected or not. A voxel that the context reader
    rejects counts as called healthy.
    """
    errors, false, kept, found = 0, 0, [], []
    for (features, truth), model in zip(patients, models, strict=True):
        prediction = predict(model, features)
        called = prediction.tumour > 0.5
        errors += (called != truth["tumour"]).sum()
        false += (called & ~truth["tumour"]).sum()
        kept.append(prediction.kept.mean())
        lesions = (truth["lesion"] == number for number in np.unique(truth["lesion"])[1:])
        found += [called[lesion].any() for lesion in lesions if lesion.sum() <= 4]
    return errors, false, f"{np.mean(kept):.0%}", f"{sum(found)}/{len(found)}"


def accuracy():
    rows = {"the built-in simulation": [], "the cohort's other patients": []}
    for field, (options, snrs) in FIELDS.items():
        case = mrsi.simulate(shape=(8, 8, 8), **options).case
        acquisition = acquisition_of(case, calibrate(case))
        examples = simulated_examples(acquisition, None, silent)
        built_in = [[train(examples, context)] * PATIENTS for context in (False, True)]
        for snr in snrs:
            patients = read_cohort(snr, options)
            seen = np.median(np.concatenate([truth["seen"] for _, truth in patients]))
            own = [left_out_models(patients, context) for context in (False, True)]
            for table, models in zip(rows.values(), (built_in, own), strict=True):
                single, context = (judge(patients, each) for each in models)
                cells = [f"{a}, {b}" for a, b in zip(single, context, strict=True)]
                table.append([field, snr, f"{seen:.1f}", f"{context[0] / single[0]:.2f}", *cells])
    voxels = np.concatenate([truth["tumour"] for _, truth in patients])
    columns = ["Protocol", "snr", "Peak/noise", "Error ratio", "Errors", "False positives"]
    for source, table in rows.items():
        print_table(
            f"Pattern, context: trained on {source}; {PATIENTS} unseen simulated patients, "
            f"{len(voxels):,} voxels, {voxels.sum():,} of them tumour",
            [*columns, "Scored", "Lesions of 1-4 voxels found"],
            table,
        )


def agreement_speed(folder):
    rows, random = [], np.random.default_rng(0)
    for readers, cases in (2, 1), (8, 10), (12, 30):
        truths = {f"P{case}": random.integers(1, 6, (10, 10, 10)) for case in range(cases)}
        scores = noisy_scores(truths, readers)
        write_scores(folder / "scores.csv", scores, overwrite=True)
        python = best_time(lambda s=scores: compare(Ratings.from_scores(s)), 2, time.perf_counter)
        command = command_time(
            "agreement", folder / "scores.csv", "--out", folder, "--overwrite", repeats=1
        )
        rows.append([readers, f"{1000 * cases:,}", python, command])
    print_table(
        "Agreement with both bootstraps: seconds (wall clock)",
        ["Readers", "Voxels", "Python, statistics", "Command, from CSV to report"],
        rows,
    )


PROGRAM = """
import sys, time
from napari_voxelwise import mrsi
from napari_voxelwise.mrsi.readers import run_readers
with mrsi.Study.open(sys.argv[1]) as study:
    for _ in range(2):
        start = time.perf_counter()
        run_readers(study)
        print(time.perf_counter() - start)
"""


def through_python(path, driver):
    """`run_readers` on the open study, in a new process."""
    output = subprocess.check_output([sys.executable, "-c", PROGRAM, path])
    return [*map(float, output.split()), "", ""]


def through_command(path, driver):
    runs = [command_time("study", "auto", path, repeats=1) for _ in range(2)]
    return [*runs, "", command_time("agreement", path, "--out", path.parent, repeats=1)]


def through_widget(path, driver):
    widget = driver.widget
    driver.run(lambda: widget.files.open(path))
    tabs = widget.readers

    def show(title):
        widget.tabs.setCurrentIndex(1 + list(tabs.tabs).index(title))

    driver.run(lambda: show("Automatic"))
    times = [driver.run(tabs.automatic.run_button.click) for _ in range(2)]
    times.append(driver.run(lambda: show("Maps")))
    times.append(
        driver.run(lambda: show("Agreement")) + driver.run(tabs.agreement.report_button.click)
    )
    driver.run(widget.files.close)
    return times


def readers_speed(folder):
    rows, driver = [], Driver()
    for count, shape, readers in (1, (8, 8, 4), 0), (10, (16,) * 3, 0), (10, (16,) * 3, 2):
        path = folder / f"{count}.mrsistudy"
        if not path.exists():
            patients = list(mrsi.cohort(count, 11, shape=shape))
            mrsi.Study.create(path, [patient.case for patient in patients]).close()
        with mrsi.Study.open(path) as study:
            truths = {c: p.truth["score"] for c, p in zip(study.cases, patients, strict=True)}
            if readers:
                write_scores(folder / "people.csv", noisy_scores(truths, readers))
                study.import_scores(folder / "people.csv")
        size = f"{sum(np.count_nonzero(truth) for truth in truths.values()):,}"
        ways = {"Python": through_python, "Command": through_command, "Widget": through_widget}
        for name, way in ways.items():
            with tempfile.TemporaryDirectory() as temporary:
                copy = Path(shutil.copy(path, temporary))
                with copy.open("r+b") as file:
                    os.fsync(file)  # or the first reader to be saved would wait for the whole copy
                times = way(copy, driver)
            rows.append([size, "people" if readers else "simulation", name, *times])
    driver.viewer.close()
    print_table(
        "All five automatic readers: seconds (wall clock; the command from start to exit)",
        ["Voxels", "Learning from", "Through", "First run", "Again", "Maps", "Agreement report"],
        rows,
    )


def main():
    if is_wanted("accuracy"):
        accuracy()
    if is_wanted("speed"):
        with tempfile.TemporaryDirectory() as temporary:
            agreement_speed(Path(temporary))
            readers_speed(Path(temporary))


if __name__ == "__main__":
    main()
