"""Running automatic readers over a study."""

from collections.abc import Sequence
from typing import NamedTuple

from napari_voxelwise import __version__
from napari_voxelwise.errors import InputError
from napari_voxelwise.mrsi.fitting.pipeline import single_threaded_algebra
from napari_voxelwise.mrsi.readers.options import Options
from napari_voxelwise.mrsi.readers.pattern import Classifiers
from napari_voxelwise.mrsi.readers.ratio import PAPER, read_by_ratio
from napari_voxelwise.mrsi.readers.training import Teaching
from napari_voxelwise.mrsi.study import Study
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
    """Score every case by each method, and return a summary for each new reader, by its name.

    A reader is stored whole when it finishes, in place of its earlier run. A label is part of the
    name, so that no table, map or export can show the scores without it.
    """
    options, methods = options or Options(), list(dict.fromkeys(methods))
    if not methods or not set(methods) <= set(METHODS):
        raise InputError(f"Choose one or more of the automatic readers {', '.join(METHODS)}.")
    progress(0, "Collecting scores")
    teaching = Teaching.from_study(study, options.teachers)
    classifiers = Classifiers(study, teaching, options)
    summaries = {}
    for number, method in enumerate(methods):
        name = METHODS[method].reader
        step = _named(part(progress, number / len(methods), (number + 1) / len(methods)), name)
        if method in PAPER:
            result = read_by_ratio(study, method, name, teaching, options, step)
        else:
            with single_threaded_algebra():
                result = classifiers.read(method, step)
        step(1, "Saving")
        name = f"{name} ({result.label})" if result.label else name
        about = {"method": method, "version": __version__, "seed": options.seed}
        settings = about | {"summary": result.summary} | result.settings
        study.add_run(name, result.maps, result.label, settings)
        summaries[name] = result.summary
    return summaries


def _named(progress: Progress, name: str) -> Progress:
    return lambda fraction, message: progress(fraction, f"{name}: {message}")
