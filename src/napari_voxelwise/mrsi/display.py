"""A voxel as a reader sees it: one of four views, with the reader's own adjustments."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from napari_voxelwise.formats.scores import VALUES, describe
from napari_voxelwise.geometry import Array, Image
from napari_voxelwise.mrsi.case import Case, VoxelFit
from napari_voxelwise.mrsi.metabolites import METABOLITES
from napari_voxelwise.mrsi.preprocessing import ppm_axis, to_spectra
from napari_voxelwise.mrsi.quantification import fit_voxel
from napari_voxelwise.mrsi.study import Study, StudyCase
from napari_voxelwise.mrsi.study.events import Kind

PIVOT = 3.0  # ppm
SHOWN_PPM, METABOLITE_PPM, THUMBNAIL_PPM = (1.8, 3.9), (2.3, 3.5), (2.1, 3.6)
MARKS = {"choline": "Cho", "polyamines": "PA", "creatine": "Cr", "citrate": "Cit"}
CURVE_COLOURS = ("#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#999999")
POINTS_IN_VIEW = 600
TITLES = {
    "ratio": "CC/C",
    "probability": "P(tumour)",
    "score": "Scores",
    **{name: name.capitalize() for name in METABOLITES},
    "linewidth": "Linewidth (Hz)",
    "snr": "SNR",
    "quality": "P(usable)",
}
FIXED_LIMITS = {"ratio": (0.0, 2.0), "probability": (0.0, 1.0), "quality": (0.0, 1.0)}
Voxel = tuple[int, int, int]


class View(Enum):
    """All but the first are of the signal as it was loaded."""

    PROCESSED = "Processed"
    UNPROCESSED = "Unprocessed"
    MAGNITUDE = "Magnitude"
    FID = "FID"

    def next(self) -> "View":
        views = list(View)
        return views[(views.index(self) + 1) % len(views)]


@dataclass(frozen=True)
class Adjustment:
    """As for `adjust`, and a `shift` of the peaks towards higher ppm."""

    phase: float = 0
    slope: float = 0
    shift: float = 0
    broadening: float = 0


@dataclass(frozen=True, eq=False)
class Trace:
    """Real curves (m,) over `x`, which is in ppm or, for a FID, in ms.

    `noise` is the SD of the noise in `data`. `limits` are the values that a plot should span.
    """

    x: Array
    data: Array
    extras: dict[str, Array]
    noise: float
    limits: tuple[float, float]


@dataclass(frozen=True, eq=False)
class Overlay:
    """A map (x, y, z) over the shown case: floats within `limits`, or else score `CODES`."""

    title: str
    values: Array
    limits: tuple[float, float] | None = None
    like_scores: bool = False


class ShownCase(ABC):
    """A case's signals for display, wherever they are kept."""

    info: StudyCase

    @property
    @abstractmethod
    def case(self) -> Case: ...

    @property
    @abstractmethod
    def t2(self) -> Image | None: ...

    @property
    @abstractmethod
    def maps(self) -> Mapping[str, Array]:
        """The (x, y, z) fields of `Spectra`: noise, snr and, if it is known, borrowed."""

    @property
    @abstractmethod
    def prostate(self) -> bool: ...

    @property
    @abstractmethod
    def warning(self) -> str: ...

    @property
    def underlay_names(self) -> list[str]:
        return []

    def underlays(self) -> dict[str, Image]:
        """Diffusion maps, each on its own grid."""
        return {}

    @abstractmethod
    def slice(self, z: int) -> Array:
        """Processed spectra (x, y, m), on `info.ppm`."""

    def spectrum(self, voxel: Voxel) -> Array:
        return np.asarray(self.slice(voxel[2])[voxel[:2]])

    def thumbnails(self, voxels: list[Voxel], broadening: float) -> Array:
        """Real curves (voxels, points), from left to right over the metabolites."""
        ppm, values = self.info.ppm, np.array([self.spectrum(voxel) for voxel in voxels])
        curves = adjust(values, ppm, self.info.frequency, broadening=broadening).real
        low, high = THUMBNAIL_PPM if self.prostate else SHOWN_PPM
        return curves[:, (ppm > low) & (ppm < high)][:, ::-1]

    def fit(self, voxel: Voxel, record: dict[str, Any]) -> VoxelFit:
        """The curves of the fit that a `Quantification`'s `record` describes."""
        return fit_voxel(self.case, voxel, record["method"], record)

    def trace(
        self,
        voxel: Voxel,
        view: View,
        adjustment: Adjustment,
        window: tuple[float, float] = SHOWN_PPM,
        fit: VoxelFit | None = None,
    ) -> Trace:
        """Smooth curves across `window`, in ppm. A `fit` belongs to the processed view only."""
        noise = float(self.maps["noise"][voxel])
        if view is View.FID:
            return _fid_trace(self.case, voxel, adjustment, noise)
        if view is not View.PROCESSED:
            ppm, values = ppm_axis(self.case), {"": to_spectra(self.case.fids[voxel])}
        elif fit is None:
            ppm, values = self.info.ppm, {"": self.spectrum(voxel)}
        else:
            ppm, values = fit.ppm, {"": fit.data, "fit": fit.fit, **fit.components}
        frequency, broadening = self.info.frequency, adjustment.broadening
        broadened = adjust(np.nan_to_num([*values.values()]), ppm, frequency, 0, 0, broadening)
        x, smooth = interpolate(ppm + adjustment.shift, broadened, window)
        phased = adjust(smooth, x, frequency, adjustment.phase, adjustment.slope)
        real = abs(phased) if view is View.MAGNITUDE else phased.real
        curves = dict(zip(values, real, strict=True))
        data, among_peaks = curves.pop(""), (x > METABOLITE_PPM[0]) & (x < METABOLITE_PPM[1])
        if curves:
            # Drawn below the rest, where it hides no peak.
            residual = data - curves["fit"]
            drop = residual[among_peaks].max(initial=0) - data[among_peaks].min(initial=0)
            curves["residual"] = residual - drop
        # Broadening damps the noise over the acquisition, whose length the spacing gives.
        decay = np.pi * broadening / ((ppm[1] - ppm[0]) * frequency)
        noise *= np.sqrt(-np.expm1(-decay) / decay) if decay else 1
        everything = np.array([data, *curves.values()])
        low, high = everything.min(initial=-2 * noise), everything.max(initial=2 * noise)
        if self.prostate and np.allclose(window, SHOWN_PPM):
            # Lipid or water at the edge may run off the plot; it must not dwarf the metabolites.
            peaks = everything[:, among_peaks]
            least, most = peaks.min(initial=-2 * noise), peaks.max(initial=2 * noise)
            low, high = max(low, least - (most - least) / 2), min(high, most + (most - least) / 2)
        return Trace(x, data, curves, noise, (low, high))

    def caption(self, voxel: Voxel, blinded: bool) -> str:
        """The noise level is the same throughout a case, and would tell a blinded reader which."""
        parts = [f"SNR {self.maps['snr'][voxel]:.0f}"]
        if not blinded:
            parts.append(f"noise SD {self.maps['noise'][voxel]:.3g}")
        if "borrowed" in self.maps and self.maps["borrowed"][voxel]:
            parts.append("phase and shift from its neighbours")
        return ", ".join(parts)


class StoredCase(ShownCase):
    """A case of a study. Only what is shown is read."""

    def __init__(self, study: Study, name: str) -> None:
        self._study, self.info = study, study.cases[name]
        self._slice = lru_cache(maxsize=32)(lambda z: study.spectra_slice(name, z))

    @cached_property
    def case(self) -> Case:
        return self._study.case(self.info.name)

    @cached_property
    def t2(self) -> Image | None:
        return self._study.t2(self.info.name)

    @cached_property
    def maps(self) -> Mapping[str, Array]:
        return self._study.spectra_maps(self.info.name)

    @property
    def prostate(self) -> bool:
        return self._study.verdict(self.info.name).prostate

    @cached_property
    def warning(self) -> str:
        return self.info.warning(self._study.verdict(self.info.name))

    @property
    def underlay_names(self) -> list[str]:
        return list(self._study.amendments(Kind.UNDERLAY, self.info.name))

    def underlays(self) -> dict[str, Image]:
        return self._study.underlays(self.info.name)

    def slice(self, z: int) -> Array:
        return self._slice(z)


def adjust(
    values: Array,
    ppm: Array,
    frequency: float,
    phase: float = 0,
    slope: float = 0,
    broadening: float = 0,
) -> Array:
    """Complex spectra (..., m), on any evenly spaced stretch `ppm`, rephased and smoothed.

    `phase` is in degrees, `slope` in degrees per ppm from 3 ppm, `broadening` in Hz of Lorentzian
    width and `frequency` in MHz.
    """
    if broadening > 0:
        # Mirrored, so that one end of a cropped spectrum does not leak into the other.
        mirrored = np.concatenate([values, values[..., ::-1]], axis=-1)
        lags = np.fft.fftfreq(mirrored.shape[-1], abs(ppm[1] - ppm[0]) * frequency)
        decayed = np.fft.ifft(mirrored) * np.exp(-np.pi * broadening * abs(lags))
        values = np.fft.fft(decayed)[..., : len(ppm)]
    return values * np.exp(1j * np.radians(phase + slope * (ppm - PIVOT)))


def interpolate(ppm: Array, values: Array, window: tuple[float, float]) -> tuple[Array, Array]:
    """Spectra (..., m) at so many points across `window` that no straight segment shows.

    The FID is filled with more zeros, so the curve passes through every stored point.
    """
    count, step = len(ppm), ppm[1] - ppm[0]
    factor = int(np.clip(np.ceil(POINTS_IN_VIEW * step / (window[1] - window[0])), 1, 64))
    places = np.arange(count * factor) / factor
    # The line between the two ends is taken out, or their difference would ring.
    first, rise = values[..., :1], (values[..., -1:] - values[..., :1]) / (count - 1)
    fid = np.fft.fft(values - first - rise * np.arange(count))
    # The FID fills the first half, so the zeros go into the middle of the second.
    fid = np.insert(fid, [3 * count // 4] * (count * (factor - 1)), 0, axis=-1)
    smooth, fine = factor * np.fft.ifft(fid) + first + rise * places, ppm[0] + step * places
    kept = (fine >= window[0] - step) & (fine <= min(window[1] + step, ppm[-1]))
    return fine[kept], smooth[..., kept]


def _fid_trace(case: Case, voxel: Voxel, adjustment: Adjustment, noise: float) -> Trace:
    rate = np.pi * (adjustment.broadening + 2j * adjustment.shift * case.frequency)
    factors = np.exp(1j * np.radians(adjustment.phase) - rate * case.times)
    fid = np.nan_to_num(case.fids[voxel]) * factors
    limits = min(fid.real.min(), 0), abs(fid).max()
    extras = {"magnitude": abs(fid)}
    return Trace(1000 * case.times, fid.real, extras, noise / np.sqrt(len(fid)), limits)


def limits_of(name: str, values: Array) -> tuple[float, float]:
    """The range in which to colour a map."""
    positive = values[np.isfinite(values) & (values > 0)]
    return FIXED_LIMITS.get(name, (0.0, float(np.quantile(positive, 0.99)) if positive.size else 1))


def describe_voxel(maps: Mapping[str, Array], voxel: tuple[int, int, int]) -> str:
    """The score, if `maps` have one, and the numbers or the reason behind it."""
    at = {name: values[voxel].item() for name, values in maps.items()}
    if not at.get("score", True):
        return "not scored."
    verdict = describe(VALUES[at["score"]]) if "score" in at else "no ratio" * at["rejected"]
    parts = [verdict + (f" ({at['reason']})" if at.get("reason") else "")] if verdict else []
    known = {name for name, value in at.items() if isinstance(value, float) and np.isfinite(value)}
    if "probability" in known:
        parts.append(f"tumour probability {at['probability']:.2f}")

    def measured(name: str) -> str:
        bound = f"\u00a0±\u00a0{at[f'{name}_crb']:.2g}" if f"{name}_crb" in known else ""
        return f"{at[name]:.3g}{bound}"

    if "ratio" in known:
        at_least = f"at least {at['ratio']:.3g}"
        parts.append(f"CC/C {at_least if at.get('lower_bound') else measured('ratio')}")
    if {"linewidth", "snr"} <= known:
        parts.append(f"linewidth {at['linewidth']:.1f} Hz; fitted SNR {at['snr']:.0f}")
    amplitudes = ", ".join(f"{name} {measured(name)}" for name in METABOLITES if name in known)
    return "\n".join(f"{line}." for line in ("; ".join(parts), amplitudes.capitalize()) if line)
