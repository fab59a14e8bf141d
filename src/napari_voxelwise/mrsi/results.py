"""What preprocessing and the fitters return."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from napari_voxelwise.geometry import Array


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
    """(x, y, z) radians of phase that were removed."""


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
