"""The change from each patient's first visit to the later ones, where the names give the order."""

import hashlib
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from napari_voxelwise.formats.common.files import write_text
from napari_voxelwise.ivim import visits
from napari_voxelwise.ivim.batch import names
from napari_voxelwise.ivim.batch.changes import FINGERPRINTS
from napari_voxelwise.ivim.batch.task import FAILED, Outcome, Task
from napari_voxelwise.ivim.models import ADC
from napari_voxelwise.progress import Progress, part

VERSION = 1
KEPT = "change.json"
COLUMNS = ("subject", "before_visit", "after_visit", *visits.COLUMNS)
NO_ORDER = "No change was computed, because the names do not give the order of the visits."
NO_CHANGE = "The change from the first visit could not be computed."
FIRST = re.compile("pre(op|rt|tx|treatment)?|baseline|before|test")
LAST = re.compile("post(op|rt|tx|treatment)?|after|followup|fu|retest|rescan")
DAYS = {"day": 1, "week": 7, "wk": 7, "month": 30}


def first_visit(visit_names: Sequence[str]) -> int | None:
    """The index of the earliest, unless the names leave that open."""
    ranks: list[tuple[int, str, int]] = []
    for name in visit_names:
        if len(said := names.visits_in(name)) != 1:
            return None
        word = re.sub("^ses(?!sion)", "", next(iter(said)))
        if numbered := re.fullmatch(r"([a-z]*)(\d+)", word):
            unit, number = numbered[1], int(numbered[2])
            ranks.append((1, "day" if unit in DAYS else unit, number * DAYS.get(unit, 1)))
        elif FIRST.fullmatch(word) or LAST.fullmatch(word):
            ranks.append((2 * bool(LAST.fullmatch(word)), "", 0))
        else:
            return None
    first, *later = sorted(ranks)
    if first[0] == later[0][0] and (first == later[0] or any(r[1] != first[1] for r in later)):
        return None
    return ranks.index(first) if first[0] < 1 or later[-1][0] < 2 else None


def compare_cohort(
    tasks: Sequence[Task], outcomes: Sequence[Outcome], progress: Progress
) -> tuple[list[Outcome], list[list[Any]]]:
    """The outcomes with notes on the change, and the rows of `COLUMNS`."""
    by_name = {outcome.label.name: outcome for outcome in outcomes}
    patients: dict[str, list[Task]] = {}
    for task in sorted(tasks, key=lambda task: task.label.name):
        if task.visit.visit:
            patients.setdefault(task.visit.patient.casefold(), []).append(task)

    def note(task: Task, notes: Sequence[str]) -> None:
        outcome = by_name[task.label.name]
        by_name[task.label.name] = replace(outcome, notes=(*outcome.notes, *notes))

    rows = []
    for done, own in enumerate(patients.values()):
        if len(own) < 2:
            continue
        if (index := first_visit([task.visit.visit for task in own])) is None:
            note(own[0], [NO_ORDER])
            continue
        first = own.pop(index)
        for later in own if first.visit.masks else ():
            if FAILED not in (by_name[task.label.name].status for task in (first, later)):
                share = part(progress, done / len(patients), (done + 1) / len(patients))
                found = _change(first, later, share)
                note(later, found["notes"])
                rows += [[*first.label[1:], later.label.visit, *row] for row in found["rows"]]
    return list(by_name.values()), rows


def _change(first: Task, later: Task, progress: Progress) -> dict[str, Any]:
    """Its rows and notes, which the later visit's folder keeps while both visits are unchanged."""
    try:
        prints = (json.loads((task.folder / FINGERPRINTS).read_bytes()) for task in (first, later))
        inputs = [visits.COLUMNS, *(each["inputs"]["contents"] for each in prints)]
        key = {
            "format_version": VERSION,
            "inputs": hashlib.sha256(ascii(inputs).encode()).hexdigest(),
        }
        with suppress(OSError, ValueError, AttributeError):
            kept = json.loads((later.folder / KEPT).read_bytes())
            if key.items() <= kept.items() and not later.redo:
                return kept
        (before, old), (after, new) = (task.load(part(progress, 0, 0)) for task in (first, later))
        model = ADC.name if later.job.method == ADC.name else later.job.model
        threads = later.threads
        change = visits.compare_visits(before, after, old, new, None, model, threads, progress)
        found = key | {"rows": change.rows, "notes": change.notes}
        write_text(later.folder / KEPT, json.dumps(found), overwrite=True)
    except visits.CannotCompare as error:
        return {"rows": [], "notes": [NO_CHANGE, str(error)]}
    except Exception:  # whatever is wrong with one patient, the rest go on
        return {"rows": [], "notes": [NO_CHANGE]}
    return found
