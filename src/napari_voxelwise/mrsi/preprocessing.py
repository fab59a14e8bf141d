"""From raw FIDs to spectra that can be read."""

import numpy as np

from napari_voxelwise.mrsi.case import Case
from napari_voxelwise.mrsi.metabolites import citrate_lines
from napari_voxelwise.mrsi.results import Spectra
from napari_voxelwise.progress import Progress, silent


def preprocess(case: Case, threads: int | None = None, progress: Progress = silent) -> Spectra:
    """Align and phase every voxel by the template that matches it best."""
    times, count = case.times, 2 * len(case.times)
    fids = case.fids.reshape(-1, len(times))
    ppm, amplitudes = citrate_lines(case.frequency, case.echo_time or 0, case.first_echo or 0)
    citrate = amplitudes @ np.exp(2j * np.pi * case.hertz(ppm)[:, None] * times)
    choline = np.exp(2j * np.pi * case.hertz(3.2) * times)
    shifts = np.linspace(-0.2, 0.2, 81)
    ramps = np.exp(-2j * np.pi * case.frequency * shifts[:, None] * times)
    window = np.exp(-20 * times) * (1 - np.exp(-((times / 0.02) ** 2)))
    shapes = np.array([citrate + 0.2 * choline, citrate + choline, choline]) * window
    shapes /= np.linalg.norm(shapes, axis=1, keepdims=True)
    scores = fids @ (shapes[:, None] * ramps).reshape(-1, len(times)).T.conj().astype(fids.dtype)
    best = abs(scores).argmax(axis=1)
    progress(0.5, "Preparing spectra")
    phase = np.angle(scores[np.arange(len(best)), best])
    fids = fids * ramps[best % 81].conj() * np.exp(-1j * phase)[:, None]
    fids[:, 0] /= 2
    values = np.fft.fftshift(np.fft.fft(fids, count), axes=1)[:, ::-1].astype(np.complex64)
    axis = case.centre - np.fft.fftshift(np.fft.fftfreq(count, case.dwell))[::-1] / case.frequency
    noise = fids[:, -len(times) // 4 :].real.std(axis=1) * np.sqrt(len(times)) + 1e-30
    snr = values[:, (axis > 2.3) & (axis < 3.4)].real.max(axis=1) / noise
    maps = (one.reshape(case.shape) for one in (noise, snr, shifts[best % 81], phase))
    return Spectra(axis, values.reshape(*case.shape, -1), case.frequency, *maps)
