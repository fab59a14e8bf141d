"""One examination, and what preprocessing and the fitters make of it."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.geometry import Array, Image, Shape

WATER_PPM = 4.65
FEWEST_POINTS = 64
MOST_POINTS = 2**14
MOST_SAMPLES = 2**28  # 64 x 64 x 32 voxels of 2,048 points: 2 GB


@dataclass(frozen=True, eq=False)
class Case:
    """Proton spectra on a grid. It holds nothing that identifies a patient.

    As in NIfTI-MRS, a line at `ppm` rotates as exp(2 pi i (centre - ppm) frequency t).
    """

    fids: Array
    """(x, y, z, n) complex64, coils combined and repeats averaged."""
    affine: Array
    """(4, 4), from voxels to RAS millimetres."""
    dwell: float
    """Seconds between points."""
    frequency: float
    """The spectrometer's, in MHz."""
    centre: float = WATER_PPM
    """The chemical shift at the middle of the sweep, in ppm."""
    echo_time: float | None = None
    """TE in seconds; estimated from citrate's shape when None."""
    first_echo: float | None = None
    """The part of TE, in seconds, that the first PRESS echo takes; estimated when None."""
    excited: Array | None = None
    """(4, 4), from the cube -0.5 to 0.5 to the excited volume in RAS millimetres."""
    t2: Image | None = None
    """The anatomy, on its own grid."""
    gland: Array | None = None
    """(x, y, z) integer labels on the grid of `fids`: 0 outside the gland, one label a zone."""
    simulated: bool = False

    def __post_init__(self) -> None:
        fids = np.asarray(self.fids)
        if fids.ndim != 4 or not np.iscomplexobj(fids) or not fids.size:
            raise InputError("Spectroscopy data must be complex, with axes x, y, z and time.")
        check_size(fids.shape)
        object.__setattr__(self, "fids", np.ascontiguousarray(fids, np.complex64))
        object.__setattr__(self, "affine", np.asarray(self.affine, float))
        self._check_protocol()
        if self.gland is not None and self.gland.shape != self.shape:
            raise InputError("The gland mask is not on the grid of the spectra.")

    def _check_protocol(self) -> None:
        if not 1 < self.frequency < 1500:
            raise InputError(f"A spectrometer frequency of {self.frequency:g} MHz is not credible.")
        if not 0 < self.dwell < math.inf:
            raise InputError("The dwell time is missing, so the spectra have no ppm axis.")
        if not spans_metabolites(self.centre, self.dwell, self.frequency):
            half_sweep = 0.5 / (self.dwell * self.frequency)
            raise InputError(
                f"With a dwell time of {self.dwell:g} s the spectra span "
                f"{self.centre - half_sweep:.4g} to {self.centre + half_sweep:.4g} ppm, which is "
                "no range for choline and citrate. Check the dwell time and its unit."
            )
        if self.echo_time is not None and not 0 <= self.echo_time < 2:
            raise InputError(f"An echo time of {self.echo_time:g} s is not credible.")
        if self.first_echo is not None and not 0 <= self.first_echo <= (self.echo_time or 0):
            raise InputError("The first echo must lie between zero and the echo time.")

    @property
    def shape(self) -> Shape:
        """The grid: (x, y, z)."""
        return self.fids.shape[:3]

    @property
    def times(self) -> Array:
        """(n,) seconds."""
        return np.arange(self.fids.shape[3]) * self.dwell

    @property
    def flat_fids(self) -> Array:
        """(voxels, n)."""
        return self.fids.reshape(-1, self.fids.shape[3])

    def data_mask(self) -> Array:
        """(x, y, z), false where a FID is all zero or holds values that are not numbers."""
        parts = self.fids.view(np.float32)
        largest = np.maximum(parts.max(axis=3), -parts.min(axis=3))
        return np.asarray((largest > 0) & np.isfinite(largest))

    def excited_mask(self) -> Array:
        """(x, y, z), true where a voxel's centre is excited.

        It is true everywhere if the excited volume is not known, or holds no voxel's centre.
        """
        if self.excited is None:
            return np.ones(self.shape, bool)
        inside = inside_box(self.excited, self.shape, self.affine)
        return np.asarray(inside | ~inside.any())


def inside_box(box: Array, shape: Shape, affine: Array) -> Array:
    """(x, y, z), true where a voxel's centre lies in `box`, which is as `Case.excited`."""
    x, y, z = np.ogrid[: shape[0], : shape[1], : shape[2]]
    inside = np.ones(shape, bool)
    for row in (np.linalg.inv(box) @ affine)[:3]:
        inside &= abs(row[0] * x + row[1] * y + row[3] + row[2] * z) <= 0.5 + 1e-6
    return inside


def spans_metabolites(centre: float, dwell: float, frequency: float) -> bool:
    """Whether a sweep is credible and holds choline and citrate; units as in `Case`."""
    half_sweep = 0.5 / (dwell * frequency)
    return centre - half_sweep < 2.3 and 3.4 < centre + half_sweep < 1000


def check_size(shape: Shape) -> None:
    """Refuse (x, y, z, n, ...) data too short to hold a spectrum or too large to work on."""
    if not FEWEST_POINTS <= shape[3] <= MOST_POINTS:
        raise InputError(
            f"A spectrum needs {FEWEST_POINTS} to {MOST_POINTS:,} points; these have {shape[3]:,}."
        )
    if math.prod(shape) > MOST_SAMPLES:
        raise InputError(
            f"The data hold {math.prod(shape):,} points in all; the limit is {MOST_SAMPLES:,}."
        )


# For each cause: a voxel's reason for rejection, and the end of a sentence about the case.
CAUSES = {
    "water": ("water reference", "looks like a water reference, with no prostate metabolites"),
    "brain": (
        "brain spectra",
        "looks like brain, or a brain phantom: it shows N-acetylaspartate at 2.0 ppm",
    ),
    "mirrored": (
        "mirrored spectra",
        "has mirrored spectra: its FIDs were probably conjugated when the file was converted",
    ),
    "hump": (
        "a hump in place of citrate",
        "has a hump at 2.6 ppm that does not have the shape of citrate",
    ),
    "other": (
        "not prostate spectra",
        "has peaks that choline, creatine and citrate do not explain, as a phantom would",
    ),
    "empty": ("no metabolites in the case", "shows neither choline nor citrate above the noise"),
}


@dataclass(frozen=True)
class Verdict:
    """Whether a case holds prostate spectra. `cause` is empty if so, else a key of `CAUSES`."""

    cause: str = ""

    @property
    def prostate(self) -> bool:
        return not self.cause

    @property
    def reason(self) -> str:
        """The cause in a few words."""
        return self._wording[0] if self.cause else ""

    def describe(self, name: str = "This case") -> str:
        """Sentences for the user about the case called `name`; empty for a prostate case."""
        if self.prostate:
            return ""
        return (
            f"{name} {self._wording[1]}. It can be viewed, but gets no ratio and no automatic "
            "score, and is left out of training and agreement."
        )

    @property
    def _wording(self) -> tuple[str, str]:
        return CAUSES.get(self.cause, CAUSES["other"])


@dataclass(frozen=True, eq=False)
class Spectra:
    """Spectra without water, aligned, phased and baseline-corrected."""

    ppm: Array
    """(m,) evenly spaced and ascending, over the whole sweep."""
    values: Array
    """(x, y, z, m) complex64; the real part is the absorption spectrum."""
    frequency: float
    """The spectrometer's, in MHz."""
    noise: Array
    """(x, y, z) standard deviation of the noise in the real part of `values`."""
    snr: Array
    """(x, y, z) height of the tallest metabolite peak over `noise`; about 3 for noise alone."""
    shift: Array
    """(x, y, z) ppm by which the raw peaks lay too high."""
    phase: Array
    """(x, y, z) radians of phase that were removed, at choline's position."""
    delay: float = 0
    """The first-order phase that was removed, as seconds by which sampling began late."""
    borrowed: Array | None = None
    """(x, y, z) true where a voxel was too weak to be aligned by its own signal.

    None for spectra from a study of format version 1, where every voxel was aligned by itself.
    """
    verdict: Verdict = Verdict()


@dataclass(frozen=True, eq=False)
class Quantification(Mapping[str, Array]):
    """A fitter's maps, each (x, y, z), by name.

    - `choline`, `polyamines`, `creatine`, `citrate`: amplitudes, in the units of the FIDs.
    - The same names with `_crb`: Cramer-Rao bounds, as standard deviations in those units.
    - `ratio`, `ratio_crb`: (choline + polyamines + creatine) / citrate; NaN where rejected.
    - `lower_bound`: true where citrate is lost in the noise, so that `ratio` is "at least".
    - `linewidth` (Hz, at half height) and `snr`.
    - `rejected` (boolean) and `reason` (a few words; empty where the fit is kept).
    """

    maps: dict[str, Array]
    affine: Array
    record: dict[str, Any]
    """How the maps were made, as JSON types. `record["notes"]` holds sentences for the user."""

    def __getitem__(self, name: str) -> Array:
        return self.maps[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.maps)

    def __len__(self) -> int:
        return len(self.maps)


@dataclass(frozen=True, eq=False)
class VoxelFit:
    """One voxel's fit for display. Every curve is (m,) complex, on the scale of `Spectra`."""

    ppm: Array
    data: Array
    """The spectrum less the fitted baseline."""
    components: dict[str, Array]
    """By metabolite."""

    @property
    def fit(self) -> Array:
        return sum(self.components.values(), 0 * self.data)

    @property
    def residual(self) -> Array:
        return self.data - self.fit
