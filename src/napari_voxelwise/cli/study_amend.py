"""The commands of `voxelwise study` that amend a running study."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from napari_voxelwise.errors import InputError
from napari_voxelwise.mrsi.study import Plan, Study
from napari_voxelwise.mrsi.study.amendments import HISTOLOGY


def exclude(study: Path, case: str, /, *, reason: str = "other") -> None:
    """Take a case out of every reading and result. Its scores stay in the history.

    Parameters
    ----------
    study
        The study file.
    case
        The case's pseudonym.
    reason
        One of quality, ineligible, consent, duplicate and other.
    """
    with _amending(study) as opened:
        opened.exclude_case(case, reason)


def include(study: Path, case: str, /) -> None:
    """Bring an excluded case back, with its scores.

    Parameters
    ----------
    study
        The study file.
    case
        The case's pseudonym.
    """
    with _amending(study) as opened:
        opened.include_case(case)


def replace(
    study: Path, case: str, /, *, t2: Path | None = None, gland: Path | None = None
) -> None:
    """Replace a case's T2 image or gland mask. No score is lost.

    Parameters
    ----------
    study
        The study file.
    case
        The case's pseudonym.
    t2
        The new T2 image, or "none".
    gland
        The new gland mask, or "none".
    """
    if not (t2 or gland):
        raise InputError("Give the new file after --t2 or --gland.")
    with _amending(study) as opened, opened.database.transaction():
        if t2:
            opened.replace_t2(case, _or_none(t2))
        if gland:
            opened.replace_gland(case, _or_none(gland))


def diffusion(study: Path, case: str, /, *maps: str) -> None:
    """Give a case diffusion maps, as underlays and for each voxel's mean in the export.

    Parameters
    ----------
    study
        The study file.
    case
        The case's pseudonym.
    maps
        The folder that `voxelwise fit` wrote, or files by name, as in D=d.nii.gz f=f.nii.gz;
        or "none" to remove the case's maps.
    """
    is_folder = len(maps) == 1 and ("=" not in maps[0] or Path(maps[0]).is_dir())
    named = {name: file for name, _, file in (each.partition("=") for each in maps)}
    with _amending(study) as opened:
        if maps == ("none",):
            opened.remove_underlays(case)
        else:
            opened.add_underlays(case, maps[0] if is_folder else named)


def reference(
    study: Path,
    file: Path,
    /,
    *,
    case: str | None = None,
    name: str = HISTOLOGY,
    reversed_scale: Annotated[bool, Parameter(name="--reversed", negative="")] = False,
) -> None:
    """Import histology or biopsy as a reference standard, which readers do not see.

    Parameters
    ----------
    study
        The study file.
    file
        A table with the columns case, x, y, z and tumour (yes or no) or score. With --case, a mask
        of that case's tumours, "none" if it has none, or "unknown" to remove what was imported.
    case
        The pseudonym of the case that the mask belongs to.
    name
        The reference standard's name.
    reversed_scale
        In the table's scores, 1 is tumour and 5 is no tumour.
    """
    if case is None and file.name.lower().endswith((".nii", ".gz", ".nrrd", ".dcm")):
        raise InputError("A mask belongs to one case. Name that after --case.")
    with _amending(study) as opened:
        if case is None:
            opened.import_reference(file, name, reversed_scale)
        elif str(file) == "unknown":
            opened.remove_reference(case, name)
        else:
            opened.add_reference_mask(case, _or_none(file), name)


def rename(study: Path, old: str, new: str, /) -> None:
    """Rename a reader, also in copies that are merged in later.

    Parameters
    ----------
    study
        The study file.
    old
        The reader's present name.
    new
        A name that no other reader has.
    """
    with _amending(study) as opened:
        if (other := opened.reader_name(new)) in set(opened.roster.names) - {
            opened.reader_name(old)
        }:
            raise InputError(f"{other} is another reader. If they are one person, use study join.")
        opened.rename_reader(old, new)


def join(study: Path, reader: str, into: str, /) -> None:
    """Make two readers one, for good. Of two scores for one item, the later stands.

    Parameters
    ----------
    study
        The study file.
    reader
        The name that goes, such as a mistyped one.
    into
        The name that stays.
    """
    with _amending(study) as opened:
        if opened.reader_name(into) not in opened.roster.names:
            raise InputError(
                f"There is no reader named “{into}”. For a new name, use study rename."
            )
        opened.rename_reader(reader, into)


def withdraw(study: Path, reader: str, /) -> None:
    """Take a reader out of every result. The scores stay in the history.

    Parameters
    ----------
    study
        The study file.
    reader
        The reader's name.
    """
    with _amending(study) as opened:
        opened.withdraw_reader(reader)


def reinstate(study: Path, reader: str, /) -> None:
    """Bring a withdrawn reader back.

    Parameters
    ----------
    study
        The study file.
    reader
        The reader's name.
    """
    with _amending(study) as opened:
        opened.reinstate_reader(reader)


def protocol(
    study: Path,
    /,
    *,
    subsample: int | None = None,
    repeats: float = 0.0,
    balance_by: str | None = None,
) -> None:
    """Fix the spectra and repeats of every blinded reading that begins from now on.

    Parameters
    ----------
    study
        The study file.
    subsample
        Read this many spectra, drawn equally from each case. All, unless given.
    repeats
        The fraction of spectra shown a second time, unannounced.
    balance_by
        Draw the subsample equally from each score that this reader gave.
    """
    with _amending(study) as opened:
        others = opened.fix_protocol(Plan(subsample, repeats, balance_by))
    if others:
        print(f"Begun with another plan, which they keep: {', '.join(others)}.", file=sys.stderr)


@contextmanager
def _amending(study: Path) -> Iterator[Study]:
    """Open a study, and say afterwards what was recorded."""
    with Study.open(study) as opened:
        before = len(opened.events())
        yield opened
        for event in opened.events()[before:]:
            print(f"{study}: {event.what}")


def _or_none(file: Path) -> Path | None:
    return None if str(file).lower() == "none" else file
