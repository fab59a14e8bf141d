"""`voxelwise study`: create, score, merge and export an MRSI reader study."""

import sys
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from napari_voxelwise.cli.terminal import progress_bar
from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.scores import ADJUDICATION, ANATOMY, BLINDED, PRACTICE, timestamp
from napari_voxelwise.gui.window import run_scoring
from napari_voxelwise.mrsi.study import Study, key_path
from napari_voxelwise.mrsi.study.study import SAMPLE_CASES

app = App(name="study", default_parameter=Parameter(negative=()))
app.command(
    "napari_voxelwise.cli.study_auto:auto", name="auto", help="Run automatic readers on a study."
)
for _name, _help in {
    "exclude": "Take a case out of every reading and result.",
    "include": "Bring an excluded case back.",
    "replace": "Replace a case's T2 image or gland mask.",
    "diffusion": "Give a case diffusion maps.",
    "reference": "Import histology or biopsy as a reference standard.",
    "rename": "Rename a reader.",
    "join": "Make two readers one.",
    "withdraw": "Take a reader out of every result.",
    "reinstate": "Bring a withdrawn reader back.",
    "protocol": "Fix the subsample and repeats of all blinded readings.",
}.items():
    app.command(f"napari_voxelwise.cli.study_amend:{_name}", name=_name, help=_help)
Files = Annotated[list[Path] | None, Parameter(consume_multiple=True)]


@app.command
def create(
    study: Path,
    /,
    *cases: Path,
    t2: Files = None,
    gland: Files = None,
    seed: int = 0,
    threads: int | None = None,
) -> None:
    """Preprocess spectroscopy files into a new study.

    Parameters
    ----------
    study
        The file to make, such as prostate.mrsistudy. An existing one is never replaced.
    cases
        NIfTI-MRS, Siemens DICOM or RDA, or Philips SDAT: one file for each patient.
    t2
        A T2 image for each case, in the same order; "none" where there is none.
    gland
        A gland mask for each case, in the same order; "none" where there is none.
    seed
        Fixes the blinded readings' subsample and orders.
    threads
        By default, one for each core.
    """
    sources = zip(cases, _beside(cases, t2, "--t2"), _beside(cases, gland, "--gland"), strict=True)
    with progress_bar() as progress, Study.create(study, sources, seed, threads, progress) as made:
        summary, warnings = made.summary(), made.warnings(cases)
    print(f"{study}: {summary}\nKeep {key_path(study)} private: it names the source files.")
    for warning in warnings:
        print(warning, file=sys.stderr)


@app.command
def add(
    study: Path, /, *cases: Path, t2: Files = None, gland: Files = None, threads: int | None = None
) -> None:
    """Add cases to a study. Readings in progress keep their scores.

    Parameters
    ----------
    study
        The study file.
    cases
        One spectroscopy file for each patient.
    t2
        A T2 image for each case, in the same order; "none" where there is none.
    gland
        A gland mask for each case, in the same order; "none" where there is none.
    threads
        By default, one for each core.
    """
    sources = zip(cases, _beside(cases, t2, "--t2"), _beside(cases, gland, "--gland"), strict=True)
    with progress_bar() as progress, Study.open(study) as opened:
        names = opened.add_cases(sources, threads, progress)
        summary, warnings = opened.summary(), opened.warnings(cases)
    print(f"Added {', '.join(names)}. {study}: {summary}")
    for warning in warnings:
        print(warning, file=sys.stderr)


@app.command
def sample(study: Path, /, *, cases: int = SAMPLE_CASES) -> None:
    """Make a study of simulated patients.

    Parameters
    ----------
    study
        The file to make.
    cases
        How many patients.
    """
    with progress_bar() as progress, Study.create_sample(study, cases, progress) as made:
        summary = made.summary()
    print(f"{study}: {summary}")


@app.command
def score(
    study: Path,
    /,
    *,
    reader: str | None = None,
    blinded: bool = False,
    adjudicate: bool = False,
    practice: bool = False,
    subsample: int | None = None,
    repeats: float = 0.0,
    balance_by: str | None = None,
) -> None:
    """Open a study in the MRSI scoring widget.

    Parameters
    ----------
    study
        The study file.
    reader
        Begin or resume this reader's reading at once.
    blinded
        Show only spectra, in random order.
    adjudicate
        Decide the voxels where other readers disagree, worst first.
    practice
        Score with feedback, which never counts.
    subsample
        Blinded: read this many spectra, drawn equally from each case.
    repeats
        Blinded: the fraction of spectra shown a second time, unannounced.
    balance_by
        Draw the subsample equally from each score that this other reader gave.
    """
    if not blinded and (subsample is not None or repeats or balance_by):
        raise InputError("--subsample, --repeats and --balance-by need --blinded.")
    chosen = {BLINDED: blinded, ADJUDICATION: adjudicate, PRACTICE: practice}
    mode, *more = [mode for mode, given in chosen.items() if given] or [ANATOMY]
    if more or (mode != ANATOMY and reader is None):
        raise InputError(
            "Give at most one of --blinded, --adjudicate and --practice. It needs --reader."
        )
    with Study.open(study) as opened:
        if blinded and reader is not None:
            opened.reading(reader, True, subsample, repeats, balance_by)
        run_scoring(opened, reader, mode)


@app.command
def status(study: Path, /) -> None:
    """Show who has scored how much, and what was recorded. No score is shown.

    Parameters
    ----------
    study
        The study file.
    """
    with Study.open(study, read_only=True) as opened:
        print(opened.summary(), *opened.warnings(), sep="\n")
        for reader, mode, done, total in opened.progress():
            print(f"{reader} ({mode}): {done:,}" + (f" of {total:,}" if total else ""))
        for event in opened.events():
            who = f" {event.reader} ({event.mode})" if event.reader else ""
            print(f"{timestamp(event.time)}{who}: {event.what}")


@app.command
def merge(study: Path, /, *copies: Path) -> None:
    """Add to a study everything that its copies hold. The copies are not changed.

    Parameters
    ----------
    study
        The study to add to.
    copies
        Copies of it that other readers have scored.
    """
    if not copies:
        raise InputError("Name the study, and then at least one copy to merge into it.")
    with Study.open(study) as opened:
        for copy in copies:
            print(f"{copy}: {opened.merge(copy).describe()}")


@app.command(name="import")
def import_scores(
    study: Path,
    table: Path,
    /,
    *,
    reversed_scale: Annotated[bool, Parameter(name="--reversed")] = False,
    overwrite: bool = False,
) -> None:
    """Add scores from a CSV file.

    Parameters
    ----------
    study
        The study to add to.
    table
        Columns case, x, y, z, reader and score; optionally mode and repeat.
    reversed_scale
        In the file, 1 is tumour and 5 is no tumour.
    overwrite
        Let the file's scores replace different ones in the study. The history keeps both.
    """
    with Study.open(study) as opened:
        print(f"{table}: {opened.import_scores(table, reversed_scale, overwrite):,} new scores")


@app.command
def export(study: Path, /, *, out: Path, references: bool = False, overwrite: bool = False) -> None:
    """Write the scores and measurements as CSV, and as NIfTI maps for each case and reader.

    Parameters
    ----------
    study
        The study file.
    out
        The folder to write to.
    references
        Also write the reference standards.
    overwrite
        Replace an earlier export in that folder.
    """
    with progress_bar() as progress, Study.open(study, read_only=True) as opened:
        written = opened.export(out, overwrite, progress, references)
    print(f"Wrote {len(written)} files to {out}")


def _beside(cases: tuple[Path, ...], files: list[Path] | None, option: str) -> list[Path | None]:
    if files is None:
        return [None] * len(cases)
    if len(files) != len(cases):
        raise InputError(
            f"There are {len(cases)} cases but {len(files)} files after {option}. Give one for "
            'each case, in the same order, or "none".'
        )
    return [None if str(file).lower() == "none" else file for file in files]
