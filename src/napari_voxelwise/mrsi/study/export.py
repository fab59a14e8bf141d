"""A study's scores and measurements as CSV and NIfTI files."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats import nifti
from napari_voxelwise.formats import scores as scale
from napari_voxelwise.formats.common.files import PathLike, refuse_existing, writing
from napari_voxelwise.formats.scores import ADJUDICATION, AUTOMATIC, Score, timestamp, write_scores
from napari_voxelwise.formats.tables import write_csv
from napari_voxelwise.geometry import Array, Image
from napari_voxelwise.mrsi.metabolites import METABOLITES
from napari_voxelwise.mrsi.study import consensus
from napari_voxelwise.mrsi.study.placement import voxel_means
from napari_voxelwise.mrsi.study.store import Store
from napari_voxelwise.progress import Progress, silent

MAPS = ("ratio", "lower_bound", "probability", *METABOLITES)
COLUMNS = (
    *("ratio", "lower_bound", "probability", "reason", "ratio_crb"),
    *(f"{name}{end}" for name in METABOLITES for end in ("", "_crb")),
    *("snr", "linewidth"),
)
LEGEND = {code: scale.describe(value) for code, value in scale.VALUES.items()}
Table = tuple[Sequence[str], list[Sequence[object]]]
Annotated = tuple[Image, Mapping[str, Any]]


def write_maps(
    folder: PathLike,
    stem: str,
    maps: Mapping[str, Array],
    affine: Array,
    about: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> list[Path]:
    """Write those of `maps` (x, y, z) that are in `MAPS`, each as STEM_NAME.nii.gz."""
    files = _measured(Path(folder), stem, maps, affine, about or {})
    refuse_existing(files, overwrite)
    with writing(folder, progress):
        for path, (image, annotation) in files.items():
            nifti.write_image(path, image, overwrite, annotation)
    return list(files)


def export(
    store: Store,
    folder: Path,
    references: bool,
    overwrite: bool,
    progress: Progress,
    record: Callable[[], None],
) -> list[Path]:
    """`record` is called once nothing is in the way, and before the events are written."""
    progress(0, "Collecting scores")
    scores, history, labels = store.scores(), store.history(), _labels(store)
    # A run by an earlier version may hold ratios of a case that is not prostate.
    measured = {
        (run, case): store.run_maps(run, case)
        for run in store.runs()
        for case in store.cases
        if store.verdict(case).prostate
    }
    means = {
        case: {f"mean_{k}": voxel_means(v, info) for k, v in store.underlays(case).items()}
        for case, info in store.cases.items()
    }
    maps = _images(store, folder, labels, measured)
    tables: dict[str, Table] = {
        "legend.csv": (["value", "meaning"], [(0, "not scored"), *LEGEND.items()])
    }
    if any(means.values()):
        tables["diffusion.csv"] = _diffusion(store, means)
    if any(mode == ADJUDICATION for _, mode in store.readers()):
        tables["consensus.csv"] = _listed({consensus.CONSENSUS: consensus.study_consensus(store)})
    if references and store.references():
        tables["reference.csv"] = _listed({n: store.reference_maps(n) for n in store.references()})
    paths = [folder / name for name in ("scores.csv", "history.csv", "events.csv", *tables)]
    refuse_existing([*paths, *maps], overwrite)
    record()
    events = [(timestamp(event.time), *event[1:]) for event in store.events()]
    with writing(folder, progress) as transaction:
        if overwrite:
            for place in ("maps", "measurements"):
                transaction.remove(filter(_is_exported, folder.glob(f"{place}/*.nii.gz")))
        progress(0.2, "Writing tables")
        extra = {"label": [labels[s.reader, s.mode, s.case] for s in scores]}
        extra |= _left_out(store, scores)
        run_of = [(s.reader, s.case) if s.mode == AUTOMATIC else None for s in scores]
        numbers = _columns(COLUMNS, measured, run_of, scores)
        numbers |= _columns(_names(means), means, [s.case for s in scores], scores)
        write_scores(paths[0], scores, overwrite, extra | numbers)
        write_scores(paths[1], history, overwrite, _left_out(store, history))
        write_csv(paths[2], ["time", "reader", "mode", "event"], events, overwrite)
        for name, (columns, rows) in tables.items():
            write_csv(folder / name, columns, rows, overwrite)
        for number, (path, (image, annotation)) in enumerate(maps.items()):
            progress(0.7 + 0.3 * number / len(maps), "Writing maps")
            nifti.write_image(path, image, overwrite, annotation)
    return [*paths, *maps]


def _images(
    store: Store,
    folder: Path,
    labels: Mapping[tuple[str, str, str], str],
    measured: Mapping[tuple[str, str], Mapping[str, Array]],
) -> dict[Path, Annotated]:
    files: dict[Path, Annotated] = {}
    for (reader, mode), stem in _file_stems(store.readers()).items():
        for case, codes in store.score_maps(reader, mode).items():
            about = {"reader": reader, "mode": mode, "label": labels[reader, mode, case]}
            affine, name = store.cases[case].affine, f"{case}_{stem}"
            if codes.any():
                image = Image(codes.astype(np.uint8), affine)
                files[folder / "maps" / f"{name}.nii.gz"] = image, about | {"values": LEGEND}
            if mode == AUTOMATIC:
                maps = measured.get((reader, case), {})
                files |= _measured(folder / "measurements", name, maps, affine, about)
    return files


def _measured(
    folder: Path, stem: str, maps: Mapping[str, Array], affine: Array, about: Mapping[str, Any]
) -> dict[Path, Annotated]:
    return {
        folder / f"{stem}_{name}.nii.gz": (
            Image(maps[name].astype(bool if name == "lower_bound" else np.float32), affine),
            {**about, "map": name},
        )
        for name in MAPS
        if name in maps
    }


def _is_exported(path: Path) -> bool:
    """Whether an export wrote this file, which a later one then replaces or removes."""
    with suppress(InputError):
        return "reader" in (nifti.read_annotation(nifti.open_nifti(path)) or ())
    return False


def _labels(store: Store) -> dict[tuple[str, str, str], str]:
    """What must be said wherever the scores of a (reader, mode, case) appear."""
    runs, labels = store.runs(), {}
    for reader, mode in store.readers():
        words = [
            runs[reader].label if mode == AUTOMATIC and reader in runs else "",
            "consensus" if store.is_consensus(reader, mode) else "",
        ]
        for name, case in store.cases.items():
            said = [*words, "simulated cases" if case.simulated else ""]
            labels[reader, mode, name] = "; ".join(filter(None, said))
    return labels


def _left_out(store: Store, scores: Sequence[Score]) -> dict[str, list[str]]:
    reasons = store.left_out(scores)
    return {scale.LEFT_OUT: reasons} if any(reasons) else {}


def _names(means: Mapping[str, Mapping[str, Array]]) -> list[str]:
    return sorted({name for maps in means.values() for name in maps})


def _columns(
    names: Sequence[str],
    maps: Mapping[Any, Mapping[str, Array]],
    keys: Sequence[object],
    voxels: Sequence[Sequence[Any]],
) -> dict[str, list[object]]:
    """Each row's value in the `maps` under its key. `voxels` begin with case, x, y and z."""
    columns: dict[str, list[object]] = {}
    for name in names:
        lists = {key: named[name].tolist() for key, named in maps.items() if name in named}
        if lists:
            columns[name] = [
                _rounded(lists[key][at[1]][at[2]][at[3]]) if key in lists else None
                for key, at in zip(keys, voxels, strict=True)
            ]
    return columns


def _diffusion(store: Store, means: Mapping[str, Mapping[str, Array]]) -> Table:
    voxels = [
        (case, *voxel)
        for case, info in store.cases.items()
        if means[case]
        for voxel in np.argwhere(info.pool).tolist()
    ]
    columns = _columns(_names(means), means, [voxel[0] for voxel in voxels], voxels)
    rows = zip(voxels, *columns.values(), strict=True)
    return ["case", "x", "y", "z", *columns], [(*voxel, *rest) for voxel, *rest in rows]


def _listed(maps: Mapping[str, Mapping[str, Array]]) -> Table:
    """Maps of `CODES` by name and case, as a table of scores."""

    def rows() -> Iterator[Sequence[object]]:
        for name, by_case in maps.items():
            for case, codes in by_case.items():
                for voxel in np.argwhere(codes).tolist():
                    value = scale.VALUES[int(codes[tuple(voxel)])]
                    yield case, *voxel, name, value, scale.WORDS[value]

    return [*scale.REQUIRED, "meaning"], list(rows())


def _rounded(value: object) -> object:
    return float(f"{value:.6g}") if isinstance(value, float) else value


def _file_stems(readers: Sequence[tuple[str, str]]) -> dict[tuple[str, str], str]:
    """Names that are safe on every file system, and differ even where case is ignored."""
    stems, taken = {}, set()
    for reader in readers:
        stem = base = "_".join(re.sub(r"[^\w-]+", "-", part)[:30] for part in reader)
        number = 1
        while stem.casefold() in taken:
            number += 1
            stem = f"{base}-{number}"
        taken.add(stem.casefold())
        stems[reader] = stem
    return stems
