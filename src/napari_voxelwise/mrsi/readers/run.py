"""Running automatic readers over a study."""

from collections.abc import Sequence
from typing import NamedTuple

from napari_voxelwise.errors import InputError
from napari_voxelwise.mrsi.readers.fits import StudyFits
from napari_voxelwise.mrsi.readers.options import Options
from napari_voxelwise.mrsi.readers.pattern import Classifiers
from napari_voxelwise.mrsi.readers.ratio import PAPER, read_by_ratio
from napari_voxelwise.mrsi.readers.training import TrainingLabels
from napari_voxelwise.mrsi.study import Study
from napari_voxelwise.mrsi.study.records import MADE_BY
from napari_voxelwise.parallel import single_threaded_algebra
from napari_voxelwise.progress import Progress, part, silent


class AutomaticReader(NamedTuple):
    """`reader` is its name in a study."""

    reader: str
    summary: str


METHODS = {
    "time": AutomaticReader("time fit", "CC/C from a time-domain fit with prior knowledge."),
    "frequency": AutomaticReader(
        "frequency fit", "CC/C from a frequency-domain fit of a basis set."
    ),
    "lines": AutomaticReader("lines fit", "CC/C from a frequency-domain fit of free line shapes."),
    "pattern": AutomaticReader(
        "pattern", "A tumour probability from each magnitude spectrum alone."
    ),
    "context": AutomaticReader(
        "context", "A probability that also weighs neighbours and place in the gland."
    ),
}


def run_readers(
    study: Study,
    methods: Sequence[str] = tuple(METHODS),
    options: Options | None = None,
    progress: Progress = silent,
) -> dict[str, str]:
    """Score every prostate case by each method, and return each new reader's summary by name.

    A reader is stored whole when it finishes, in place of its earlier run. A label is part of the
    name, so that no table, map or export can show the scores without it.
    """
    options, methods = options or Options(), list(dict.fromkeys(methods))
    if not methods or not set(methods) <= set(METHODS):
        raise InputError(f"Choose one or more of the automatic readers {', '.join(METHODS)}.")
    progress(0, "Collecting scores")
    labels = TrainingLabels.from_study(study, options.teachers)
    fits = StudyFits(study, [method for method in methods if method in PAPER], options.threads)
    classifiers = Classifiers(study, labels, options)
    left_out = [study.verdict(case).describe(case) for case in study.cases]
    summaries = {}
    for number, method in enumerate(methods):
        name = METHODS[method].reader
        step = _named(part(progress, number / len(methods), (number + 1) / len(methods)), name)
        with single_threaded_algebra():
            if method in PAPER:
                result = read_by_ratio(study, method, fits, labels, options, step)
            else:
                result = classifiers.read(method, step)
        step(1, "Saving")
        name = f"{name} ({result.label})" if result.label else name
        about = {"method": method, **MADE_BY, "seed": options.seed}
        summaries[name] = " ".join(filter(None, [result.summary, *left_out]))
        settings = about | {"summary": summaries[name]} | result.settings
        study.add_run(name, result.maps, result.label, settings)
    return summaries


def _named(progress: Progress, name: str) -> Progress:
    return lambda fraction, message: progress(fraction, f"{name}: {message}")
