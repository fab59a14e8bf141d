"""`voxelwise study auto`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from napari_voxelwise.cli.terminal import progress_bar
from napari_voxelwise.errors import InputError
from napari_voxelwise.mrsi import Study
from napari_voxelwise.mrsi.readers import METHODS, Options, run_readers

Flag = Annotated[bool, Parameter(negative="")]


def auto(
    study: Path,
    /,
    *,
    methods: Annotated[str, Parameter(alias="--method")] = ",".join(METHODS),
    thresholds: str | None = None,
    zone_thresholds: Annotated[tuple[str, ...], Parameter(negative="")] = (),
    per_zone: Flag = False,
    learn_from: str = "",
    simulated: Flag = False,
    seed: int = 0,
    threads: int | None = None,
) -> None:
    """Add automatic readers to a study. Each replaces its own earlier run.

    Parameters
    ----------
    study
        The study file.
    methods
        The readers to run, separated by commas.
    thresholds
        The CC/C from which a fitter scores 2, 3, 4 and 5, as in 0.6,0.8,1.1,1.8; or paper-ft,
        paper-f1 or paper-f2. Unless given, they are learned from people's scores.
    zone_thresholds
        Thresholds for one label of the gland mask, as in 2=0.7,0.9,1.2,2. May be repeated.
    per_zone
        Learn thresholds for each zone.
    learn_from
        The people to learn from, separated by commas. All, unless given.
    simulated
        Train pattern and context on simulation, even if the study has scores.
    seed
        The random seed for subsampling.
    threads
        All cores, unless given.
    """
    zones = {}
    for text in zone_thresholds:
        zone, _, cuts = text.partition("=")
        if not zone.strip().isdecimal():
            raise InputError(f"Give a zone's thresholds as in 2=0.7,0.9,1.2,2, not “{text}”.")
        zones[int(zone)] = cuts
    options = Options(thresholds, zones, per_zone, [learn_from], simulated, seed, threads)
    with Study.open(study) as opened, progress_bar() as progress:
        summaries = run_readers(opened, methods.replace(",", " ").split(), options, progress)
    for name, summary in summaries.items():
        print(f"{name}: {summary}")
