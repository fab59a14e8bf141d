"""The visits in a cohort's folder, each with its series and masks. Nothing is guessed or dropped.

Every file and folder ends in a `Visit`, which may be one with a problem, or in `Cohort.unused`.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats import bvals, nifti
from napari_voxelwise.formats.detect import kinds
from napari_voxelwise.formats.dicom.packed import is_archive
from napari_voxelwise.ivim.batch import names
from napari_voxelwise.ivim.batch.names import Name
from napari_voxelwise.ivim.batch.visit import (
    AMBIGUOUS,
    NO_SERIES,
    SAME_NAME,
    Refusal,
    Visit,
    is_other_contrast,
)
from napari_voxelwise.ivim.export import RECORD, bids_prefix

MARKER = "batch.json"
# A mask in a template's space would land in the wrong place.
OWN_SPACES = {"dwi", "orig", "individual", "T1w", "T2w"}
BIDS_FOLDERS = {"code", "derivatives", "docs", "logs", "phenotype", "sourcedata", "stimuli"}
UNREAD = (*kinds.UNREAD_IMAGES, *kinds.UNREAD_ARCHIVES)
# The words of each patient's name, and that patient's series.
Patients = dict[tuple[str, ...], list[tuple[Name, Visit]]]


@dataclass
class Cohort:
    """`unused` gives the reason for each file or folder that belongs to no visit."""

    visits: list[Visit] = field(default_factory=list)
    unused: dict[Path, str] = field(default_factory=dict)


def find_cohort(folder: Path, out: Path, pattern: str | None = None, split: bool = True) -> Cohort:
    """From a BIDS tree, and from a folder or a series file for each patient.

    Masks are the files whose names match `pattern`, or by default say that they are masks. With
    `split`, a patient's folder gives several visits if the names within it say so.
    """
    if not folder.is_dir():
        raise InputError(f"There is no folder at {folder}.")
    finder = _Finder(folder, pattern, split)
    entries = []
    for entry in _entries(folder):
        if entry == out or _is_results(entry):
            finder.cohort.unused[entry] = "results of a batch"
        else:
            entries.append(entry)
    if any(folder.glob("sub-*/**/dwi/*_dwi.nii*")):
        entries = finder.take_bids(entries)
    finder.take_by_name(entries)
    if not finder.cohort.visits:
        raise InputError(f"{folder} holds neither a folder nor a diffusion series for any patient.")
    by_name: dict[str, Visit] = {}
    for visit in finder.cohort.visits:
        first = by_name.setdefault(visit.name.casefold(), visit)
        if first is not visit:
            cause = f"{first.series.name} and {visit.series.name} would have one name. Rename one."
            first.fail(*visit.problem or (SAME_NAME, cause))
    return Cohort([by_name[name] for name in sorted(by_name)], finder.cohort.unused)


class _Finder:
    def __init__(self, root: Path, pattern: str | None, split: bool) -> None:
        self.root, self.pattern, self.split = root, pattern, split
        self.cohort = Cohort()
        self._named: list[tuple[Name, Visit]] = []
        self._waiting: list[tuple[str, Path]] = []  # masks, each with the name to pair it by
        self._stems: dict[Path, dict[str, list[Path]]] = {}

    def take_bids(self, entries: list[Path]) -> list[Path]:
        """Add each subject's runs, and return the entries that are no part of the tree."""
        derived = self.root / "derivatives"
        pipelines = [each for each in _entries(derived) if each.is_dir() and not _is_results(each)]
        subjects: dict[str, list[Path]] = defaultdict(list)
        for tree in (self.root, derived, *pipelines):
            for folder in sorted(tree.glob("sub-*/")):
                subjects[folder.name] += _files(folder)
        inherited, taken = list(self.root.glob("*.bval")), set()
        for subject, files in subjects.items():
            folder = self.root / subject
            masks = [
                file
                for file in files
                if not nifti.stem(file).endswith("_dwi")
                and self._is_mask(file)
                and (self.pattern or kinds.MASK_WORD.search(file.name.rpartition("_")[2]))
            ]
            runs = [
                file
                for file in files
                if folder in file.parents
                and file.parent.name == "dwi"
                and file.name.endswith(("_dwi.nii", "_dwi.nii.gz"))
                and _entities(file, self.root).get("part", "mag") == "mag"
            ]
            if runs:
                lists = [
                    *inherited,
                    *(f for f in files if f.suffix == ".bval" and folder in f.parents),
                ]
                self._add_subject(folder, runs, masks, lists)
                taken.add(folder)
            elif masks and not folder.exists():
                self._add_orphan(subject, masks[0])
            else:  # its folder is tried as any patient's
                self._waiting += [(mask.name, mask) for mask in masks if folder not in mask.parents]
        taken |= {*inherited, *(self.root / name for name in BIDS_FOLDERS)}
        return [entry for entry in entries if entry not in taken]

    def take_by_name(self, entries: list[Path]) -> None:
        """p01/ or p01_dwi.nii.gz, with p01_mask.nii.gz beside it or in a folder such as masks/."""
        others, dicom = [], []
        for entry in entries:
            stem = nifti.stem(entry)
            if entry.is_dir():
                if names.is_mask_folder(entry.name):
                    self._wait("", entry, [file for file in _files(entry) if self._is_mask(file)])
                else:
                    self._add_folder(entry)
            elif self._is_mask(entry):
                self._waiting.append((stem, entry))
            elif not self._is_series(entry):
                others.append(entry)
            elif kinds.format_of(entry) or is_archive(entry) or _has_series_word(stem):
                name = re.sub(r"[-_. ](dwi|ivim|diffusion)$|\.tar$", "", stem, flags=re.IGNORECASE)
                self._add(name, entry, self._partners(entry))
            else:
                dicom.append(entry)
        if dicom:
            cause = f"DICOM files such as {dicom[0].name} need a folder for each patient."
            self._add_orphan("dicom", dicom[0], cause)
        patients = self._by_patient()
        for text, mask in self._waiting:
            self._pair(text, mask, patients)
        self._account_for(others, patients)
        for visit in self.cohort.visits:
            visit.files += [file for mask in visit.masks for file in self._partners(mask)]

    def _add_subject(
        self, folder: Path, runs: list[Path], masks: list[Path], lists: list[Path]
    ) -> None:
        own = []
        for run in runs:
            entities, name = _entities(run, self.root), bids_prefix(run) or folder.name
            session = f"ses-{entities['ses']}" if "ses" in entities else ""
            parts = set(nifti.stem(run).split("_"))
            files = [each for each in lists if set(each.stem.split("_")) <= parts]
            visit = Visit(name, folder.name, session, run, [*self._partners(run), *files])
            if _contradicts(run, self.root):
                visit.fail(AMBIGUOUS, f"The name of {run.name} and its folder disagree.")
            own.append((entities, visit))
        sessions = {visit.visit for _, visit in own}
        for session_folder in sorted(folder.glob("ses-*/")):
            if session_folder.name in sessions:
                continue
            if (session_folder / "dwi").exists():
                cause = f"{session_folder.name}/dwi holds no file named like *_dwi.nii.gz."
                name, problem = f"{folder.name}_{session_folder.name}", Refusal(NO_SERIES, cause)
                missing = Visit(
                    name, folder.name, session_folder.name, session_folder, problem=problem
                )
                self.cohort.visits.append(missing)
            else:
                self.cohort.unused[session_folder] = "a session without diffusion"
        for mask in masks:
            said = _entities(mask, self.root)
            # Runs of one session share its coordinates; sessions do not.
            fitting = [
                visit
                for entities, visit in own
                if all(said[key] == entities[key] for key in said.keys() & entities.keys())
                and ("ses" in entities if "ses" in said else len(sessions) == 1)
            ]
            if said.get("space", "dwi") not in OWN_SPACES:
                self.cohort.unused[mask] = "a mask in a template's space"
            elif fitting and not _contradicts(mask, self.root):
                for visit in fitting:
                    visit.masks.append(mask)
            elif "ses" in said and f"ses-{said['ses']}" not in sessions and "" not in sessions:
                self._add_orphan(f"{folder.name}_ses-{said['ses']}", mask)
            else:
                _refuse(mask, (visit for _, visit in own))
        self.cohort.visits += [visit for _, visit in own]

    def _add_folder(self, folder: Path) -> None:
        """One visit, or one for each subfolder or series file that is named after a visit."""
        files = _files(folder)
        masks = self._masks_among(files, folder)
        patient = set(names.words(folder.name))

        def is_visit(entry: Path) -> bool:
            if not (said := Name.of(entry.name)).visits or entry in masks:
                return False
            if entry.is_dir():
                return {*said.patient, *said.others} <= patient
            return bool(kinds.format_of(entry)) and self._is_series(entry)

        parts = list(filter(is_visit, _entries(folder))) if self.split else []
        outside = [file for file in files if not any(map(file.is_relative_to, parts))]
        if len({names.visits_in(part.name) for part in parts}) < max(2, len(parts)) or any(
            file not in masks and self._is_series(file) for file in outside
        ):
            self._add(folder.name, folder, files, masks)
            return
        for part in parts:
            said = "_".join(names.VISIT.findall(part.name))
            inner = [file for file in files if part in file.parents] if part.is_dir() else outside
            own = [mask for mask in masks if part in mask.parents]
            self._add(f"{folder.name}_{said}", part, [*inner, part], own)
        loose = [mask for mask in masks if not any(map(mask.is_relative_to, parts))]
        self._wait(folder.name, folder, loose)

    def _add(self, name: str, series: Path, files: list[Path], masks: Sequence[Path] = ()) -> None:
        said = Name.of(name)
        said = said if said.patient else Name(tuple(names.words(name)), (), frozenset())
        pattern = r"[\W_]+".join(map(re.escape, said.patient))
        patient = found[0] if (found := re.search(pattern, name, re.IGNORECASE)) else name
        when = "_".join(names.VISIT.findall(name)) if said.visits else ""
        visit = Visit(name, patient or name, when, series, files, list(masks))
        self.cohort.visits.append(visit)
        self._named.append((said, visit))

    def _add_orphan(self, name: str, path: Path, cause: str = "") -> None:
        cause = cause or f"No diffusion series goes with {path.name}. Add one, or move the file."
        self.cohort.visits.append(Visit(name, name, "", path, problem=Refusal(NO_SERIES, cause)))

    def _wait(self, patient: str, folder: Path, masks: list[Path]) -> None:
        for mask in masks:
            within = mask.relative_to(folder)
            self._waiting.append((f"{patient}/{within.parent}/{nifti.stem(within)}", mask))

    def _by_patient(self) -> Patients:
        """p01_b counts as a series of p01, where there is a p01. A mask may be of either."""
        known = {said.patient for said, _ in self._named}
        patients = defaultdict(list)
        for said, visit in self._named:
            own = said.patient
            end = next((end for end in range(1, len(own)) if own[:end] in known), len(own))
            patients[own[:end]].append(
                (Name(own[:end], own[end:] + said.others, said.visits), visit)
            )
        for own, visits in patients.items():
            for _, visit in visits:
                for mask in visit.masks:
                    other, _ = _owner(nifti.stem(mask), patients)
                    if other and other != own and re.search(r"[^\W\d]\d", "".join(other)):
                        visit.fail(AMBIGUOUS, f"{mask.name} is named after another patient.")
        return dict(patients)

    def _pair(self, text: str, mask: Path, patients: Patients) -> None:
        patient, rest = _owner(text, patients)
        if not patient and len(patients) == 1 and all(map(names.is_region_word, rest)):
            patient = next(iter(patients))
        if not patient:
            self._add_orphan(_patient_in(text), mask)
            return
        own, visits = patients[patient], names.visits_in(text)
        rest = [word for word in rest if word not in patient]
        # A number after "lesion" counts lesions.
        telling = {
            word
            for before, word in zip(["", *rest], rest, strict=False)
            if not (word.isdigit() and names.ANATOMY.fullmatch(before))
        }

        def fits(said: Name) -> bool:
            unknown = [w for w in rest if w not in said.others and not names.is_region_word(w)]
            if len(own) > 1:
                alike = [other for other, _ in own if other.visits == visits]
                finer = any(set(other.others) > set(said.others) for other in alike)
                named = said.visits == visits and set(said.others) <= telling
                return named and not (finer and unknown)
            # p01_2_mask and p01_b_mask are of a series that is missing.
            extends = rest and rest[0] in unknown and (len(rest[0]) == 1 or rest[0].isdigit())
            named = set(said.others) <= telling or not unknown
            return named and not extends and visits in (said.visits, frozenset())

        fitting = [visit for said, visit in own if fits(said)]
        if len(fitting) == 1:
            fitting[0].masks.append(mask)
        else:
            _refuse(mask, (visit for _, visit in own))

    def _account_for(self, files: list[Path], patients: Patients) -> None:
        """Give b-value files to the visits that may read them, and list what is left."""
        visits = self.cohort.visits
        used = {file for visit in visits for file in visit.files}
        used.update(file for _, mask in self._waiting for file in self._partners(mask))
        for file in files:
            if file in used:
                continue
            stem, is_list = nifti.stem(file), bvals.is_list(file) or "bvec" in file.name
            patient, _ = _owner(stem, patients)
            is_data = is_list or kinds.format_of(file) or file.name.lower().endswith(UNREAD)
            if is_list and (patient or not re.match(r"(?![Bb]).*\d", stem)):
                for visit in [visit for _, visit in patients[patient]] if patient else visits:
                    visit.files.append(file)
            elif is_data and not patient and re.search(r"\d", _patient_in(stem)):
                self._add_orphan(_patient_in(stem), file)
            else:
                self.cohort.unused[file] = "neither a diffusion series nor a mask"

    def _masks_among(self, files: list[Path], folder: Path) -> list[Path]:
        masks = [file for file in files if self._is_mask(file)]
        for inner in dict.fromkeys(file.parent for file in files if not self.pattern):
            is_dicom = inner != folder and names.is_mask_folder(inner.name)
            if is_dicom and all(mask.parent != inner for mask in masks):
                masks += [inner] * (kinds.kind_of(inner) == "series")
        # The ROIs exported with an earlier fit serve only where there are no others.
        drawn = [
            path for path in masks if not any((up / RECORD).exists() for up in path.parents[:2])
        ]
        return drawn or [path for path in masks if nifti.is_nifti(path)] or masks

    def _is_mask(self, path: Path) -> bool:
        if self.pattern and not fnmatch(path.name.lower(), self.pattern.lower()):
            return False
        if not (_is_image(path) or path.name.lower().endswith(kinds.UNREAD_IMAGES)):
            with suppress(OSError):
                return kinds.is_dicom_regions(path)
            return False
        among_masks = names.is_mask_folder(path.parent.name) and not is_other_contrast(path)
        if not (self.pattern or among_masks or names.says_mask(nifti.stem(path))):
            return False
        return not (kinds.kind_of(path) == "series" and bvals.find_bvals(path))

    def _is_series(self, path: Path) -> bool:
        if kinds.format_of(path) and (not _is_image(path) or is_other_contrast(path)):
            return False
        return kinds.kind_of(path) == "series"

    def _partners(self, path: Path) -> list[Path]:
        """The files of its name, such as a header's pixels, b-values and a table of labels."""
        if path.is_dir():
            return _files(path)
        if path.parent not in self._stems:
            stems = self._stems[path.parent] = defaultdict(list)
            for entry in _entries(path.parent):
                if not entry.is_dir():
                    stems[_bare(entry)].append(entry)
        return list(self._stems[path.parent][_bare(path)])


def _owner(text: str, patients: Patients) -> tuple[tuple[str, ...], list[str]]:
    """The patient with whose words a name begins, perhaps after "mask", and the other words."""
    said = Name.of(text)
    for own in [*said.patient, *said.others], names.words(text):
        for start, word in enumerate(own):
            for end in range(start + 1, len(own) + 1):
                if tuple(own[start:end]) in patients:
                    return tuple(own[start:end]), own[end:]
            if not (names.is_region_word(word) or word.startswith("bval")):
                break
    return (), [*said.patient, *said.others]


def _patient_in(text: str) -> str:
    """A name for files that belong to no known patient."""
    own = names.WORD.findall(text)
    kept = [
        word
        for word in own
        if not names.is_region_word(lower := word.lower())
        and not (lower in names.SERIES_WORDS or names.OTHER_CONTRASTS.fullmatch(lower))
    ]
    return "_".join(kept or own)


def _refuse(mask: Path, visits: Iterable[Visit]) -> None:
    cause = (
        f"The name of {mask.name} does not tell which series it belongs to. "
        "Name it like that series, or choose the masks with --mask."
    )
    for visit in visits:
        visit.fail(AMBIGUOUS, cause)


def _entities(path: Path, root: Path) -> dict[str, str]:
    """BIDS's key-value pairs, from the subject's and session's folders and then the file's name."""
    folders = [part for part in path.parent.relative_to(root).parts if part[:4] in ("sub-", "ses-")]
    return dict(re.findall(r"([a-z]+)-([A-Za-z0-9]+)", "_".join([*folders, path.name])))


def _contradicts(path: Path, root: Path) -> bool:
    return not _entities(path.with_name("_"), root).items() <= _entities(path, root).items()


def _is_image(path: Path) -> bool:
    """Of a header and its pixels, only the header counts."""
    return bool(kinds.format_of(path)) and path.suffix.lower() not in (".rec", ".img")


def _has_series_word(name: str) -> bool:
    return not names.SERIES_WORDS.isdisjoint(names.words(name))


def _is_results(folder: Path) -> bool:
    """A batch's folder, or one that holds nothing but such folders."""
    if (folder / MARKER).exists():
        return True
    inner = [entry for entry in _entries(folder) if not entry.name.endswith(".key.csv")]
    return bool(inner) and all((entry / MARKER).exists() for entry in inner)


def _bare(path: Path) -> str:
    return re.sub(r"\.(nii|seg)$", "", nifti.stem(path).lower())


def _entries(folder: Path) -> list[Path]:
    with suppress(OSError):  # reading the series reports it, as this patient's failure alone
        return sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    return []


def _files(folder: Path) -> list[Path]:
    """With broken links, as DataLad leaves for what was not fetched, so that those fail."""
    with suppress(InputError, OSError):
        links = filter(Path.is_symlink, folder.rglob("[!.]*"))
        broken = [link for link in links if kinds.format_of(link) and not link.exists()]
        return [*map(Path, kinds.list_files(folder)), *sorted(broken)]
    return []
