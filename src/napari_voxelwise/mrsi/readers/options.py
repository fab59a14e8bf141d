"""What an automatic reader is asked, and what it answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from napari_voxelwise.errors import InputError
from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.readers.thresholds import Cuts, parse_cuts

SIMULATED = "trained on simulation"


@dataclass(frozen=True)
class Options:
    """`thresholds` and the values of `zone_thresholds` are four ratios or a preset's name.

    Without them the fitters learn theirs, for each zone if `per_zone`. `teachers` are the people to
    learn from (default: all). `simulated` trains the classifiers on simulation despite any scores.
    """

    thresholds: str | Sequence[float] | None = None
    zone_thresholds: Mapping[int, str | Sequence[float]] = field(default_factory=dict)
    per_zone: bool = False
    teachers: Sequence[str] = ()
    simulated: bool = False
    seed: int = 0
    threads: int | None = None

    def __post_init__(self) -> None:
        if self.seed < 0:
            raise InputError("The seed cannot be negative.")
        if any(zone < 1 for zone in self.zone_thresholds):
            raise InputError("Zones are the labels of the gland mask, from 1.")
        if self.per_zone and self.thresholds is not None:
            raise InputError("Thresholds are either learned for each zone or given, not both.")
        self.given_cuts()

    def given_cuts(self) -> dict[int, Cuts]:
        """By zone; 0 stands for the whole gland."""
        given = {0: self.thresholds, **self.zone_thresholds}
        return {zone: parse_cuts(cuts) for zone, cuts in given.items() if cuts is not None}


@dataclass(frozen=True, eq=False)
class Result:
    """Named maps by case, and how they were made: `summary` in words and `settings` as JSON."""

    maps: dict[str, dict[str, Array]]
    summary: str
    settings: dict[str, Any]
    label: str = ""
