"""A fitter as a reader: its CC/C, cut into scores."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from napari_voxelwise import __version__, mrsi
from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.scores import REJECT_CODE
from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.readers.options import Options, Result
from napari_voxelwise.mrsi.readers.thresholds import PRESETS, Cuts, learn_cuts, listed, score_ratios
from napari_voxelwise.mrsi.readers.training import Teaching
from napari_voxelwise.mrsi.study import Study
from napari_voxelwise.progress import Progress, part

PAPER = {"time": "paper-ft", "frequency": "paper-f1", "lines": "paper-f2"}
Maps = dict[str, dict[str, Array]]


def read_by_ratio(
    study: Study, method: str, name: str, teaching: Teaching, options: Options, progress: Progress
) -> Result:
    zones = {
        case: np.zeros(about.shape, int) if about.gland is None else about.gland
        for case, about in study.cases.items()
    }
    labels = sorted({int(label) for zone in zones.values() for label in np.unique(zone)} - {0})
    given = options.given_cuts()
    if absent := given.keys() - {0, *labels}:
        raise InputError(f"No gland mask in this study has a zone labelled {min(absent)}.")
    maps, records = _fits(study, method, name, options.threads, part(progress, 0, 0.9))
    if 0 in given:
        cuts, summary = dict.fromkeys(maps, given), f"Thresholds as given: {listed(given[0])}."
    elif learned := _learn(
        maps, zones, labels if options.per_zone else [], teaching, options, part(progress, 0.9, 1)
    ):
        cuts = {case: learned[case] | given for case in maps}
        median = np.median([each[0] for each in cuts.values()], axis=0)
        summary = f"Thresholds {teaching.describe()} (median {listed(median.tolist())})."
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
        named["score"] = (codes * study.cases[case].pool).astype(np.int8)
    # JSON has no infinity: null is a class that no ratio reaches.
    stored = {
        case: {zone: [cut if cut < math.inf else None for cut in four] for zone, four in by.items()}
        for case, by in cuts.items()
    }
    notes = dict.fromkeys(note for record in records.values() for note in record["notes"])
    return Result(maps, " ".join([summary, *notes]), {"thresholds": stored, "fits": records})


def _fits(
    study: Study, method: str, name: str, threads: int | None, progress: Progress
) -> tuple[Maps, dict[str, Any]]:
    """Each case's maps and record. A study's spectra never change, so earlier fits still hold."""
    run = study.runs().get(name)
    if run and run.settings.get("version") == __version__:
        return {case: study.run_maps(name, case) for case in study.cases}, run.settings["fits"]
    maps, records = {}, {}
    for number, (case, about) in enumerate(study.cases.items()):
        step = part(progress, number / len(study.cases), (number + 1) / len(study.cases))
        fitted = mrsi.quantify(study.case(case), method, threads, progress=step, mask=about.pool)
        maps[case], records[case] = dict(fitted), fitted.record
    return maps, records


def _learn(
    maps: Maps,
    zones: Mapping[str, Array],
    labels: Sequence[int],
    teaching: Teaching,
    options: Options,
    progress: Progress,
) -> dict[str, dict[int, Cuts]] | None:
    """Cuts by case and zone; None if some patient's cannot be learned from the others."""
    examples = {}
    for case, lesson in teaching.lessons.items():
        known = np.isfinite(lesson.score + maps[case]["ratio"])
        examples[case] = np.stack([maps[case]["ratio"], lesson.score, zones[case]])[:, known]
    learned: dict[str, dict[int, Cuts]] = {}
    for teachers, pupils in teaching.folds(list(maps)):
        progress(len(learned) / len(maps), "Learning thresholds")
        ratio, score, zone = np.hstack([np.empty((3, 0)), *(examples[case] for case in teachers)])
        within = {0: np.ones(len(zone), bool)} | {label: zone == label for label in labels}
        cuts = {
            label: found
            for label, chosen in within.items()
            if (found := learn_cuts(ratio[chosen], score[chosen], options.seed))
        }
        if 0 not in cuts:
            return None
        learned |= dict.fromkeys(pupils, cuts)
    return learned
