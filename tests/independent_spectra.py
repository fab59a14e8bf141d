"""Prostate spectra that share no code, line shape or nuisance model with the product."""

from types import SimpleNamespace

import numpy as np
from scipy.linalg import expm

from napari_voxelwise.mrsi import Case

PROTOCOLS = {
    "1.5 T, TE 120": {"mhz": 63.87, "te": 0.12, "te1": 0.035, "points": 512, "sweep": 1250},
    "1.5 T, TE 130": {"mhz": 63.6, "te": 0.13, "te1": 0.065, "points": 1024, "sweep": 1000},
    "3 T, TE 75": {"mhz": 127.7, "te": 0.075, "te1": 0.022, "points": 1024, "sweep": 2000},
    "3 T, TE 100": {"mhz": 127.7, "te": 0.1, "te1": 0.05, "points": 400, "sweep": 1500},
    "3 T, TE 145": {"mhz": 123.2, "te": 0.145, "te1": 0.025, "points": 512, "sweep": 1250},
}
WATER_SHAPES = ("mixed", "Lorentzian", "Gaussian", "five lines", "eddy currents")


def random_train(kind, seed):
    """Arguments for `spectra`: a 3 T "semi-LASER" or "MLEV" sequence with timings drawn by lot."""
    random = np.random.default_rng(seed)
    if kind == "semi-LASER":
        te = random.choice([random.uniform(0.07, 0.11), random.uniform(0.13, 0.15)])
        echoes = te * random.dirichlet([5, 5, 5, 5])
    else:
        te, first, second = random.uniform([0.08, 0.014, 0.014], [0.13, 0.026, 0.026])
        pulses = random.choice([2, 4, 8])
        echoes = [first, second, *[(te - first - second) / pulses] * pulses]
    mhz = random.choice([123.2, 127.7])
    return {"mhz": mhz, "te": te, "te1": echoes[:-1], "points": 512, "sweep": 1250}


def citrate_fid(times, mhz, te, te1, coupling=16.1, protons=(2.6735, 2.5265)):
    """The density matrix of two spins through a train of spin echoes, relative to uncoupled spins.

    `te1` is the duration of the first echo, or a list of those of all echoes but the last.
    """
    pauli = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]]) / 2
    a = [np.kron(matrix, np.eye(2)) for matrix in pauli]
    b = [np.kron(np.eye(2), matrix) for matrix in pauli]
    zeeman = mhz * ((4.65 - protons[0]) * a[2] + (4.65 - protons[1]) * b[2])
    hamiltonian = 2 * np.pi * (zeeman + coupling * sum(p @ q for p, q in zip(a, b, strict=True)))
    state = a[0] + b[0]
    pulse = expm(-1j * np.pi * state)
    for echo in np.append(te1, te - np.sum(te1)):
        delay = expm(-0.5j * hamiltonian * echo)
        state = delay @ pulse @ delay @ state @ (delay @ pulse @ delay).conj().T
    energies, vectors = np.linalg.eigh(hamiltonian)
    detect = vectors.conj().T @ (a[0] + b[0] + 1j * (a[1] + b[1])) @ vectors
    weights = (vectors.conj().T @ state @ vectors) * detect.T / 2
    return np.exp(-1j * np.outer(times, energies[:, None] - energies)) @ weights.ravel()


def spectra(
    count=200,
    *,
    mhz,
    te,
    te1,
    points,
    sweep,
    ratios=(0.15, 4),
    snr=(8, 30),
    water=100,
    water_shape="mixed",
    lipid=5,
    baseline=0.3,
    repeat=False,
    coupling=16.1,
    citrate_width=0,
    polyamine_width=2,
    offset=0,
    delay=0,
    seed=0,
):
    """Voxels in a row, each with its own phase, shift and shape; the header omits `te1`.

    `ratios` and `snr` are ranges; `snr` is the tallest magnitude peak over the noise. `water`,
    `lipid` and `baseline` are typical heights relative to that peak. With `repeat` the voxels
    differ in their noise alone, and with `repeat="tissue"` in their noise and nuisance.
    The two widths are extra Hz. All peaks lie `offset` ppm too high, and sampling starts `delay`
    seconds after the echo's top.
    """
    random = np.random.default_rng(seed)
    t = np.arange(points) / sweep + delay

    def draw(low, high):
        return np.resize(random.uniform(low, high, 1 if repeat else count), count)[:, None]

    def line(ppm, lorentz=0, gauss=0):
        decay = np.pi * lorentz * abs(t) + (np.pi * gauss * t) ** 2 / (4 * np.log(2))
        return np.exp(2j * np.pi * (4.65 - ppm) * mhz * t - decay)

    def height(fids):
        return abs(np.fft.fft(fids, 4 * points)).max(axis=1, keepdims=True)

    ratio = np.exp(draw(*np.log(ratios)))
    cancer = ratio / (1 + ratio)
    shares = np.array([draw(0.8, 1.2) * (0.3 + 2 * cancer**2), draw(0.1, 0.6) * (1 - cancer)])
    shares = np.array([*shares, draw(0.15, 0.35)])
    choline, polyamines, creatine = cancer * shares / shares.sum(axis=0)
    multiplet = (line(3.07) + 2 * line(3.10) + line(3.13)) / 4 * line(4.65, polyamine_width)
    citrate = citrate_fid(t, mhz, te, te1, coupling) * line(4.65 + draw(-0.008, 0.008), draw(0, 1))
    citrate = citrate * line(4.65, citrate_width)
    clean = (
        choline * line(3.2 + draw(-0.005, 0.005), draw(0, 1))
        + polyamines * multiplet
        + creatine * line(3.03, draw(0, 1))
        + (1 - cancer) * citrate
    )
    # Two unequal compartments make the lines lopsided.
    width, gaussian = draw(0.7, 1.4) * (3 + mhz / 35), draw(0, 0.9)
    shape = line(4.65, width * (1 - gaussian), width * np.sqrt(gaussian))
    skew = draw(-0.5, 0.5) * width / mhz
    shape = shape * (0.75 * line(4.65 + skew / 4) + 0.25 * line(4.65 - 3 * skew / 4))
    clean = clean * shape
    peak = height(clean)

    repeat = repeat is True

    def nuisance(fid, size):
        return fid / height(fid) * peak * size * draw(0.2, 1.8) * np.exp(1j * draw(0, 7))

    if water_shape == "Lorentzian":
        wet = nuisance(line(draw(4.6, 4.75), draw(4, 12)), water)
    elif water_shape == "Gaussian":
        wet = nuisance(line(draw(4.6, 4.75), 1, draw(5, 14)), water)
    elif water_shape == "five lines":
        parts = (line(draw(4.45, 4.85), draw(2, 10), draw(0, 8)) for _ in range(5))
        wet = sum(nuisance(part, water / 2) for part in parts)
    else:
        wet = nuisance(line(draw(4.6, 4.75), draw(1, 4)) * shape, water)
        wet += nuisance(line(draw(4.5, 4.8), draw(2, 6), draw(5, 14)), water / 3)
    if water_shape == "eddy currents":
        wet *= np.exp(1j * draw(-1, 1) * np.exp(-t / draw(0.02, 0.1)))
    fat = line(draw(1.25, 1.4), 0.1 * mhz, 0.15 * mhz) + 0.2 * line(0.9, 0.15 * mhz)
    fat = fat + draw(0, 0.15) * line(2.06, 0.15 * mhz) + draw(0, 0.1) * line(2.26, 5, 0.14 * mhz)
    rest = nuisance(fat, lipid) + nuisance(line(draw(2, 3.8), 0, draw(0.6, 1.5) * mhz), baseline)
    shift, phase = offset + draw(-0.16, 0.16), draw(-np.pi, np.pi)
    distortion = line(4.65 + shift) * np.exp(1j * phase)
    phase = phase + 2 * np.pi * (4.65 - 3.2 - shift) * mhz * delay  # choline's
    sigma = peak / (np.exp(draw(*np.log(snr))) * np.sqrt(points))
    noise = sigma * (random.normal(size=clean.shape) + 1j * random.normal(size=clean.shape))
    fids = (clean + wet + rest) * distortion + noise
    return SimpleNamespace(
        case=Case(fids[:, None, None], np.diag([6, 6, 6, 1]), 1 / sweep, mhz, echo_time=te),
        clean=clean,
        metabolites=clean * distortion,
        water=wet * distortion,
        noise=noise,
        sigma=sigma[:, 0],
        ratio=ratio[:, 0],
        shift=shift[:, 0],
        phase=phase[:, 0],
        choline=choline[:, 0],
        citrate=1 - cancer[:, 0],
        linewidth=width[:, 0],
    )


def upright(prepared, truth):
    """Whether each voxel's phase is within 30 degrees, and its shift within 0.03 ppm."""
    turned = np.angle(np.exp(1j * (prepared.phase.ravel() - truth.phase)))
    return (abs(turned) < np.radians(30)) & (abs(prepared.shift.ravel() - truth.shift) < 0.03)
