"""Metabolite amplitudes, their bounds and CC/C, with a reason for every rejection."""

import json
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from napari_voxelwise import __version__
from napari_voxelwise.errors import InputError
from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi import preprocessing
from napari_voxelwise.mrsi.calibration import calibrate
from napari_voxelwise.mrsi.case import Case
from napari_voxelwise.mrsi.cleaning import Cleaned, clean
from napari_voxelwise.mrsi.fitters import FITTERS, Fitter
from napari_voxelwise.mrsi.metabolites import METABOLITES
from napari_voxelwise.mrsi.pipeline import (
    Pipeline,
    for_batches,
    realign,
    single_threaded_algebra,
)
from napari_voxelwise.mrsi.protocol import Protocol
from napari_voxelwise.mrsi.quality import MEASURES, judge, measure
from napari_voxelwise.mrsi.results import Quantification, VoxelFit
from napari_voxelwise.mrsi.solver import PHASE, SHIFT
from napari_voxelwise.progress import Progress, silent

ITERATIONS = 7


def quantify(
    case: Case,
    method: str = "time",
    threads: int | None = None,
    progress: Progress = silent,
    mask: Array | None = None,
) -> Quantification:
    """Clean, align and fit every voxel, or the non-zero ones of `mask` (x, y, z).

    `method` is a key of `FITTERS`. A voxel's result depends on neither `mask` nor `threads`.
    """
    fitter = _fitter(method)
    if mask is not None and np.shape(mask) != case.shape:
        raise InputError(f"The mask's shape is {np.shape(mask)}, not the spectra's {case.shape}.")
    message = "Fitting spectra"
    progress(0, message)
    wanted = np.ones(case.shape, bool) if mask is None else np.asarray(mask) != 0
    measures = {name: np.full(wanted.size, np.nan) for name in MEASURES}

    def set_up() -> tuple[Protocol, Pipeline]:
        protocol = calibrate(case)
        return protocol, Pipeline(case, replace(protocol, brain=False), fitter)

    def work(shared: tuple[Protocol, Pipeline], voxels: Array, cleaned: Cleaned) -> None:
        _, pipeline = shared
        fitted = pipeline.fit(cleaned.fids, ITERATIONS)
        for name, values in measure(pipeline, cleaned, fitted).items():
            measures[name][voxels] = values

    voxels = np.flatnonzero(wanted & case.data_mask())
    protocol, _ = for_batches(set_up, work, case, voxels, threads, progress, message)
    maps = {name: values.reshape(case.shape) for name, values in measures.items()}
    record = {
        "method": method,
        "version": __version__,
        "protocol": json.loads(json.dumps(asdict(protocol))),
        "notes": _notes(case, protocol),
    }
    return Quantification(judge(maps, wanted, case.frequency), case.affine, record)


def fit_voxel(
    case: Case,
    voxel: tuple[int, int, int],
    method: str = "time",
    record: dict[str, Any] | None = None,
) -> VoxelFit:
    """The curves behind one voxel of `quantify`, aligned and phased as by `preprocess`.

    With the `record` of a `Quantification` of this case, the protocol is not learned again.
    """
    fitter, ppm = _fitter(method), preprocessing.ppm_axis(case)
    if not all(0 <= index < length for index, length in zip(voxel, case.shape, strict=True)):
        raise InputError(f"Voxel {tuple(voxel)} is outside the grid of {case.shape}.")
    curves = np.zeros((1 + len(METABOLITES), len(ppm)), np.complex64)
    if (fid := case.fids[tuple(voxel)]).any() and np.isfinite(fid).all():
        with single_threaded_algebra():
            protocol = Protocol(**record["protocol"]) if record else calibrate(case)
            curves = _curves(case, int(np.ravel_multi_index(voxel, case.shape)), protocol, fitter)
    return VoxelFit(ppm, curves[0], dict(zip(METABOLITES, curves[1:], strict=True)))


def _curves(case: Case, voxel: int, protocol: Protocol, fitter: Fitter) -> Array:
    """(1 + metabolite, m): the data, then the components."""
    cleaned = clean(case, np.array([voxel]))
    fids = cleaned.fids
    shown = Pipeline(case, protocol, FITTERS["time"]).fit(fids, preprocessing.ITERATIONS)
    pipeline = Pipeline(case, replace(protocol, brain=False), fitter)
    fitted = pipeline.fit(fids, ITERATIONS)
    components = pipeline.components(fitted.solution.parameters, np.arange(fids.shape[1]))[0]
    signals = np.concatenate([preprocessing.without_baseline(pipeline, fitted), components])
    shift, phase = shown.solution.parameters[:, [SHIFT, PHASE]].T
    aligned = realign(signals, case, shown.shift + shift - fitted.shift, phase)
    return preprocessing.to_spectra(aligned) * cleaned.noise


def _fitter(method: str) -> Fitter:
    if method not in FITTERS:
        raise InputError(f"There is no fitter called {method!r}. Choose {', '.join(FITTERS)}.")
    return FITTERS[method]


def _notes(case: Case, protocol: Protocol) -> list[str]:
    if protocol.brain:
        return ["These look like brain spectra, for which CC/C has no meaning."]
    if not protocol.as_stated:
        return [
            "Citrate's shape fits no PRESS sequence of the stated echo time. The shape that fits "
            "best was used, so all ratios may be off by a common factor."
        ]
    if case.echo_time is None:
        return [
            "The file gives no echo time. Citrate's shape was estimated from the spectra, so all "
            "ratios may be off by a common factor."
        ]
    return []
