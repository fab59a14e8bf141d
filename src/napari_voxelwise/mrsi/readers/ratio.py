"""A fitter as a reader: its CC/C, cut into scores."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.scores import REJECT_CODE
from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.readers.fits import Maps, StudyFits
from napari_voxelwise.mrsi.readers.options import Options, Result
from napari_voxelwise.mrsi.readers.thresholds import PRESETS, Cuts, learn_cuts, listed, score_ratios
from napari_voxelwise.mrsi.readers.training import TrainingLabels
from napari_voxelwise.mrsi.study import Study
from napari_voxelwise.parallel import Pool
from napari_voxelwise.progress import Progress, part

PAPER = {"time": "paper-ft", "frequency": "paper-f1", "lines": "paper-f2"}


def read_by_ratio(
    study: Study,
    method: str,
    fits: StudyFits,
    labels: TrainingLabels,
    options: Options,
    progress: Progress,
) -> Result:
    zones = {
        case: np.zeros(about.shape, int) if about.gland is None else about.gland
        for case, about in study.cases.items()
    }
    zone_labels = sorted({int(label) for zone in zones.values() for label in np.unique(zone)} - {0})
    given = options.given_cuts()
    if absent := given.keys() - {0, *zone_labels}:
        raise InputError(f"No gland mask in this study has a zone labelled {min(absent)}.")
    maps, records = fits.of(method, part(progress, 0, 0.9))
    if 0 in given:
        cuts, summary = dict.fromkeys(maps, given), f"Thresholds as given: {listed(given[0])}."
    elif learned := _learn(
        maps,
        zones,
        zone_labels if options.per_zone else [],
        labels,
        options,
        part(progress, 0.9, 1),
    ):
        cuts = {case: learned[case] | given for case in maps}
        median = np.median([each[0] for each in cuts.values()], axis=0)
        summary = f"Thresholds {labels.describe()} (median {listed(median.tolist())})."
        if options.per_zone:
            summary += " Each zone with low and high scores of its own has its own thresholds."
    else:
        preset = PRESETS[PAPER[method]]
        cuts = dict.fromkeys(maps, {0: preset} | given)
        summary = (
            f"The paper's thresholds ({listed(preset)}), which are only indicative for this "
            "fitter. Learning needs low and high scores in at least two patients."
        )
    summary += "".join(f" Zone {zone}: {listed(given[zone])}." for zone in given if zone)
    for case, named in maps.items():
        scores = score_ratios(named["ratio"], zones[case], cuts[case])
        codes = np.where(named["rejected"], REJECT_CODE, scores)
        named["score"] = (codes * study.cases[case].pool * study.verdict(case).prostate).astype(
            np.int8
        )
    # JSON has no infinity: null is a class that no ratio reaches.
    stored = {
        case: {zone: [cut if cut < math.inf else None for cut in four] for zone, four in by.items()}
        for case, by in cuts.items()
    }
    cases_by_note: dict[str, list[str]] = {}
    for case, record in records.items():
        for note in record["notes"] if study.verdict(case).prostate else ():
            cases_by_note.setdefault(note, []).append(case)
    notes = [
        note if len(cases) == len(records) else f"{', '.join(cases)}: {note}"
        for note, cases in cases_by_note.items()
    ]
    return Result(maps, " ".join([summary, *notes]), {"thresholds": stored, "fits": records})


def _learn(
    maps: Maps,
    zones: Mapping[str, Array],
    zone_labels: Sequence[int],
    labels: TrainingLabels,
    options: Options,
    progress: Progress,
) -> dict[str, dict[int, Cuts]] | None:
    """Cuts by case and zone; None if some patient's cannot be learned from the others."""
    examples = {}
    for case, given in labels.by_case.items():
        known = np.isfinite(given.score + maps[case]["ratio"])
        examples[case] = np.stack([maps[case]["ratio"], given.score, zones[case]])[:, known]

    def learn(training: list[str]) -> dict[int, Cuts]:
        ratio, score, zone = np.hstack([np.empty((3, 0)), *(examples[case] for case in training)])
        within = {0: np.ones(len(zone), bool)} | {label: zone == label for label in zone_labels}
        return {
            label: found
            for label, chosen in within.items()
            if (found := learn_cuts(ratio[chosen], score[chosen], options.seed))
        }

    folds = list(labels.folds(list(maps)))
    with Pool(options.threads) as pool:
        cuts = pool.map(learn, [training for training, _ in folds], progress, "Learning thresholds")
    learned = {case: each for (_, cases), each in zip(folds, cuts, strict=True) for case in cases}
    return learned if all(0 in each for each in cuts) else None
