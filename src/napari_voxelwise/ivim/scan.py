"""A series as it was read, with the table of volumes in which the user corrects it."""

import hashlib
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats import bvals
from napari_voxelwise.formats.common.files import PathLike
from napari_voxelwise.formats.common.records import DicomSource, Stack, Volume
from napari_voxelwise.geometry import Array, Image
from napari_voxelwise.ivim.series import Series

# A file, typed text, or numbers.
BValues = PathLike | ArrayLike
# Perfusion takes some 3 % of the signal by b = 10; the mean of a volume is steadier than that.
DECAY = 0.025


@dataclass(frozen=True, eq=False)
class LoadedSeries(Series):
    """A series that knows its DICOM files, if it came from any."""

    dicom: DicomSource | None = field(default=None, repr=False)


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
    """Every volume read, and the `b_values` and `include` that now hold for each.

    `origin` has the (path, key) of each series that was read; none for data made in memory.
    """

    stack: Stack = field(repr=False)
    b_values: tuple[float, ...]
    include: tuple[bool, ...]
    origin: tuple[tuple[Path, str], ...] = field(default=(), repr=False)

    @classmethod
    def of(cls, stack: Stack, origin: Sequence[tuple[Path, str]] = ()) -> Self:
        """Uncorrected. Every volume has a b-value."""
        b_values = tuple(volume.b_value or 0.0 for volume in stack.volumes)
        include = tuple(not volume.set_aside for volume in stack.volumes)
        return cls(stack, b_values, include, tuple(origin))

    @classmethod
    def from_series(cls, series: Series) -> Self:
        volumes = tuple(Volume(b_value, "given") for b_value in series.b_values.tolist())
        image = Image(series.signal, series.affine)
        return cls.of(Stack(image, volumes, series.notes, dicom_of(series)))

    def corrected(
        self, b_values: BValues | None = None, include: Sequence[bool] | None = None
    ) -> Self:
        """A copy with other b-values, or other volumes included. Each lists every volume."""
        count = len(self.b_values)
        include = self.include if include is None else tuple(map(bool, include))
        if len(include) != count or not any(include):
            raise InputError(f"At least one of the {count} volumes must be included.")
        values = self.b_values if b_values is None else given_b_values(b_values, count)
        scan = replace(self, b_values=values, include=include)
        # These depend on the pixels alone, and are slow to find.
        kept = {"fingerprint", "_means"} & set(vars(self))
        vars(scan).update({name: vars(self)[name] for name in kept})
        return scan

    @cached_property
    def series(self) -> LoadedSeries:
        """The included volumes, with every correction recorded in its notes."""
        image, include = self.stack.image, np.array(self.include)
        signal = image.data if include.all() else image.data.T[include].T
        notes = (*self.stack.notes, *self._corrections(), *self.warnings)
        b_values = np.array(self.b_values)[include]
        notes = tuple(dict.fromkeys(notes))
        return LoadedSeries(signal, b_values, image.affine, notes, self.stack.dicom)

    @property
    def table(self) -> list[VolumeRow]:
        rows = []
        decayed = self._decayed()
        for index, volume in enumerate(self.stack.volumes):
            b_value = self.b_values[index]
            source = volume.source
            if b_value != volume.b_value:
                source = f"corrected from {volume.b_value:g}"
            remark = f"{decayed[index]:.0%} weaker than b = 0" if index in decayed else ""
            mean, include = float(self._means[index]), self.include[index]
            rows.append(
                VolumeRow(index + 1, b_value, source, mean, include, volume.set_aside or remark)
            )
        return rows

    @property
    def warnings(self) -> list[str]:
        """Sentences on b-values that the signal contradicts."""
        warnings = []
        if decayed := self._decayed():
            warnings.append(
                f"{_volumes(list(decayed))} at b = 0 with up to {max(decayed.values()):.0%} less "
                "signal than another. Some scanners report a small b-value as 0: check the "
                "protocol, and correct the table of volumes."
            )
        b_values, means = np.array([self.b_values, self._means])[:, np.array(self.include)]
        far_higher = b_values[:, None] > 2 * b_values + 150
        if (far_higher & (means[:, None] > 1.1 * means) & (means > 0)).any():
            warnings.append(
                "The signal rises with b between some volumes. Check that the b-values are in "
                "the order of the volumes."
            )
        return warnings

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the pixels and their grid, by which saved work knows its data."""
        image = self.stack.image
        grid = (image.data.shape, (image.affine.round(2) + 0.0).tolist())
        digest = hashlib.sha256(repr(grid).encode())
        for volume in image.data.T:
            digest.update(np.ascontiguousarray(_magnitude(volume), "<f4").data)
        return digest.hexdigest()

    @cached_property
    def _means(self) -> Array:
        data = self.stack.image.data
        step = math.ceil(math.sqrt(math.prod(data.shape[:3]) / 50_000))
        sample = np.nan_to_num(_magnitude(data[::step, ::step]), posinf=0, neginf=0)
        sample = sample.reshape(-1, data.shape[3], order="F")
        brightness = sample.mean(axis=1, dtype=float)
        bright = brightness >= min(brightness.mean(), brightness.max())
        return sample[bright].mean(axis=0, dtype=float)

    def _decayed(self) -> dict[int, float]:
        """The fraction of signal lost by each b = 0 volume that lies well below the others.

        Breathing scatters true repeats too; those at other b-values show by how much.
        """
        b_values = np.where(self.include, self.b_values, np.nan)
        zeros = np.flatnonzero(b_values == 0)
        if len(zeros) < 2 or not (top := self._means[zeros].max()) > 0:
            return {}
        repeats = [self._means[b_values == b] for b in np.unique(b_values[b_values > 0])]
        scatters = [means.std(ddof=1) / top for means in repeats if len(means) > 1]
        zeros = zeros[np.argsort(-self._means[zeros])]
        losses = 1 - self._means[zeros] / top
        below = np.cumsum(np.diff(losses, prepend=0) > max(DECAY, 2 * np.median(scatters or 0))) > 0
        return dict(sorted(zip(zeros[below].tolist(), losses[below].tolist(), strict=True)))

    def _corrections(self) -> list[str]:
        changed = []
        left_out: dict[str, list[int]] = {}
        for index, volume in enumerate(self.stack.volumes):
            if not self.include[index]:
                left_out.setdefault(volume.set_aside or "by choice", []).append(index)
            elif self.b_values[index] != volume.b_value:
                changed.append(f"{index + 1} from {volume.b_value:g} to {self.b_values[index]:g}")
        notes = [f"{_volumes(group)} left out ({why})." for why, group in left_out.items()]
        if changed:
            notes.append(f"b-values were corrected: volume {', '.join(changed)}.")
        return notes


def dicom_of(series: Series) -> DicomSource | None:
    return series.dicom if isinstance(series, LoadedSeries) else None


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
