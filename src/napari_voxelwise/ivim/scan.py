"""A series as it was read, with the table of volumes in which the user corrects it."""

import hashlib
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats import bvals
from napari_voxelwise.formats.common.files import PathLike
from napari_voxelwise.formats.common.records import NO_METADATA, Metadata, Volume
from napari_voxelwise.geometry import Array, Image
from napari_voxelwise.ivim import signal_checks
from napari_voxelwise.ivim.series import Fact, FactKind, Series

# A file, typed text, or numbers.
BValues = PathLike | ArrayLike


class VolumeRow(NamedTuple):
    """`number` counts from 1; `mean_signal` is over the brighter part of the image."""

    number: int
    b_value: float
    source: str
    mean_signal: float
    include: bool
    remark: str


@dataclass(frozen=True, eq=False)
class Scan:
    """Every volume read, as an (x, y, z, n) `image`, and what now holds for each.

    `b_values` and `include` start as the `volumes` have them. `origin` has the (path, key) of each
    series that was read; none for data made in memory.
    """

    image: Image = field(repr=False)
    volumes: tuple[Volume, ...] = field(repr=False)
    notes: tuple[str, ...] = ()
    metadata: Metadata = field(default=NO_METADATA, repr=False)
    origin: tuple[tuple[Path, str], ...] = field(default=(), repr=False)
    b_values: tuple[float, ...] = ()
    include: tuple[bool, ...] = ()

    def __post_init__(self) -> None:
        if not self.b_values:
            b_values = tuple(volume.b_value or 0.0 for volume in self.volumes)
            object.__setattr__(self, "b_values", b_values)
        if not self.include:
            object.__setattr__(self, "include", tuple(not each.set_aside for each in self.volumes))

    @classmethod
    def from_series(cls, series: Series) -> Self:
        volumes = tuple(Volume(b_value, "given") for b_value in series.b_values.tolist())
        return cls(Image(series.signal, series.affine), volumes, series.notes, series.metadata)

    @property
    def has_b_values(self) -> bool:
        """Whether every volume came with one, and they are not all zero."""
        found = [volume.b_value for volume in self.volumes]
        return None not in found and any(found)

    def with_volumes(self, volumes: Sequence[Volume]) -> Self:
        """The same images described anew, without corrections."""
        return self._changed(volumes=tuple(volumes), b_values=(), include=())

    def corrected(
        self, b_values: BValues | None = None, include: Sequence[bool] | None = None
    ) -> Self:
        """A copy with other b-values, or other volumes included. Each lists every volume."""
        count = len(self.b_values)
        include = self.include if include is None else tuple(map(bool, include))
        if len(include) != count or not any(include):
            raise InputError(f"At least one of the {count} volumes must be included.")
        values = self.b_values if b_values is None else given_b_values(b_values, count)
        return self._changed(b_values=values, include=include)

    @cached_property
    def series(self) -> Series:
        """The included volumes, with every correction and doubt among its facts."""
        include = np.array(self.include)
        signal = self.image.data if include.all() else self.image.data.T[include].T
        b_values = np.array(self.b_values)[include]
        series = Series(signal, b_values, self.image.affine, self.notes, metadata=self.metadata)
        return series.noting(*self._corrections(), *self._doubts())

    @property
    def table(self) -> list[VolumeRow]:
        rows = []
        weak = self._weak_repeats()
        for index, volume in enumerate(self.volumes):
            b_value, source, remark = self.b_values[index], volume.source, volume.set_aside
            if b_value != volume.b_value:
                source = f"corrected from {volume.b_value:g}"
            if index in weak and not remark:
                remark = f"{weak[index]:.0%} weaker than b = {b_value:g}"
            mean = float(self.means[index])
            rows.append(VolumeRow(index + 1, b_value, source, mean, self.include[index], remark))
        return rows

    @property
    def warnings(self) -> list[str]:
        """Sentences on b-values that the signal contradicts."""
        return [fact.text for fact in self._doubts()]

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the pixels and their grid, by which saved work knows its data."""
        image = self.image
        # Of two positions it takes the sform, as the digests in saved work do.
        affine = (*self.metadata.placements, image.affine)[0]
        grid = (image.data.shape, (affine.round(2) + 0.0).tolist())
        digest = hashlib.sha256(repr(grid).encode())
        for volume in image.data.T:
            digest.update(np.ascontiguousarray(_magnitude(volume), "<f4").data)
        return digest.hexdigest()

    @cached_property
    def means(self) -> Array:
        """(n,): the mean signal of each volume, over the brighter part of the image."""
        data = self.image.data
        step = math.ceil(math.sqrt(math.prod(data.shape[:3]) / 50_000))
        sample = np.nan_to_num(_magnitude(data[::step, ::step]), posinf=0, neginf=0)
        sample = sample.reshape(-1, data.shape[3], order="F")
        brightness = sample.mean(axis=1, dtype=float)
        bright = brightness >= min(brightness.mean(), brightness.max())
        return sample[bright].mean(axis=0, dtype=float)

    def _changed(self, **fields: Any) -> Self:
        scan = replace(self, **fields)
        # These depend on the pixels alone, and are slow to find.
        kept = {"fingerprint", "means"} & set(vars(self))
        vars(scan).update({name: vars(self)[name] for name in kept})
        return scan

    def _weak_repeats(self) -> dict[int, float]:
        b_values = np.where(self.include, self.b_values, np.nan)
        traces = all(volume.isotropic for volume in self.volumes if volume.b_value)
        return signal_checks.weak_repeats(b_values, self.means, traces)

    def _doubts(self) -> list[Fact]:
        facts = []
        weak = self._weak_repeats()
        for b_value in dict.fromkeys(self.b_values[index] for index in weak):
            indices = [index for index in weak if self.b_values[index] == b_value]
            cause = "Some scanners report a small b-value as 0"
            cause = "The b-values may be wrong, or the patient moved" if b_value else cause
            text = (
                f"{_volumes(indices)} at b = {b_value:g} with up to "
                f"{max(weak[index] for index in indices):.0%} less signal than another. {cause}: "
                "check the protocol, and correct the table of volumes."
            )
            facts.append(Fact(FactKind.B_DOUBTFUL, text, tuple(indices)))
        if signal_checks.rises(*np.array([self.b_values, self.means])[:, np.array(self.include)]):
            text = (
                "The signal rises with b between some volumes. Check that the b-values are in "
                "the order of the volumes."
            )
            facts.append(Fact(FactKind.B_DOUBTFUL, text))
        return facts

    def _corrections(self) -> list[Fact]:
        changed = {}
        left_out: dict[str, list[int]] = {}
        for index, volume in enumerate(self.volumes):
            if not self.include[index]:
                left_out.setdefault(volume.set_aside or "by choice", []).append(index)
            elif self.b_values[index] != volume.b_value:
                changed[index] = f"{index + 1} from {volume.b_value:g} to {self.b_values[index]:g}"
        facts = [
            Fact(FactKind.VOLUMES_LEFT_OUT, f"{_volumes(group)} left out ({why}).", tuple(group))
            for why, group in left_out.items()
        ]
        if changed:
            text = f"b-values were corrected: volume {', '.join(changed.values())}."
            facts.append(Fact(FactKind.B_CORRECTED, text, tuple(changed)))
        return facts


def given_b_values(given: BValues, count: int) -> tuple[float, ...]:
    """`count` b-values from a file, typed text or numbers."""
    if is_file_name(given):
        values = bvals.read_bvals(given, count)  # type: ignore[arg-type]
    elif isinstance(given, str):
        values = bvals.parse_bvals(given, count)
    else:
        values = bvals.check_bvals(given, count)
    return tuple(values.tolist())


def is_file_name(given: BValues) -> bool:
    if not isinstance(given, str):
        return isinstance(given, os.PathLike)
    # Path.is_file raises on a typed list too long for a name.
    return os.path.isfile(given) or bool(bvals.FILE_NAME.search(given))  # noqa: PTH113


def _magnitude(data: Array) -> Array:
    return np.abs(data) if np.iscomplexobj(data) else data


def _volumes(indices: list[int]) -> str:
    numbers = ", ".join(str(index + 1) for index in indices)
    return f"Volume {numbers} is" if len(indices) == 1 else f"Volumes {numbers} are"
