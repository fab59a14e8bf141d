"""The anatomy of a simulated patient: gland, zones, lesions, fat, coil and shim."""

from dataclasses import dataclass

import numpy as np

from napari_voxelwise.geometry import Array, Image, Shape

SPAN = 96.0  # mm
T2_SHAPE = (128, 128, 32)


@dataclass(frozen=True, eq=False)
class Pelvis:
    """All maps are (x, y, z) on the spectroscopic grid."""

    affine: Array
    excited: Array
    t2: Image | None
    zone: Array  # 0 outside, 1 peripheral, 2 central
    lesion: Array  # 0, or the lesion's number
    peripheral: Array  # this and the next four: shares of a voxel, 0 to 1
    central: Array
    malignancy: Array
    fat: Array
    water: Array
    sensitivity: Array  # this and the next: 1 at the gland's centre
    shim: Array
    field: Array  # this and the next: smooth, with a standard deviation near 1
    phase: Array


@dataclass(frozen=True)
class _Lesion:
    centre: Array
    radii: Array
    grade: float


def draw_pelvis(
    shape: Shape, lesions: int | None, with_t2: bool, random: np.random.Generator
) -> Pelvis:
    """A gland that fills about a fifth of the grid, with large and small lesions in turn."""
    radii = np.array([40, 33, 37]) * random.uniform(0.93, 1.05, 3)
    affine, points = _grid(shape)
    peripheral, central = _zones(points, radii, softness=0.04)
    zone = np.where(peripheral + central > 0.5, np.where(peripheral > central, 1, 2), 0)
    count = int(random.integers(3, 6)) if lesions is None else lesions
    drawn = _place_lesions(count if zone.any() else 0, points, zone, random)
    lesion, malignancy = np.zeros(shape, np.uint8), np.zeros(shape)
    for number, one in enumerate(drawn, 1):
        share = _ellipsoid(points, one.centre, one.radii, softness=0.1)
        lesion[(share > 0.5) & (zone > 0)] = number
        malignancy = np.maximum(malignancy, one.grade * share)
    box = np.minimum(2 * radii + 6, SPAN)
    x, y, z = (_step(box[k] / 2 - abs(points[k]), 1.5) for k in range(3))
    excited = x * y * z
    distance = _distance(points, np.zeros(3), radii)
    return Pelvis(
        affine=affine,
        excited=np.diag([*box, 1.0]),
        t2=_t2(radii, drawn, random) if with_t2 else None,
        zone=zone.astype(np.uint8),
        lesion=lesion,
        peripheral=peripheral,
        central=central,
        malignancy=malignancy,
        fat=excited * (0.02 + _step(distance - 1.08, 0.05)),
        water=excited,
        sensitivity=_sensitivity(points),
        shim=np.exp(0.12 * _smooth(points, 40, random))
        * (1 + 0.3 * np.minimum(distance, 1.5) ** 4),
        field=_smooth(points, 50, random),
        phase=_smooth(points, 60, random),
    )


def _grid(shape: Shape) -> tuple[Array, list[Array]]:
    """The affine, and the voxel centres' x, y and z as arrays that broadcast together."""
    size = SPAN / np.array(shape)
    affine = np.diag([*size, 1.0])
    affine[:3, 3] = (size - SPAN) / 2
    axes = [(affine[k, 3] + size[k] * np.arange(shape[k])).astype(np.float32) for k in range(3)]
    return affine, list(np.meshgrid(*axes, indexing="ij", sparse=True))


def _step(value: Array, softness: float) -> Array:
    return 0.5 + 0.5 * np.tanh(value / (2 * float(softness)))


def _distance(points: list[Array], centre: Array, radii: Array) -> Array:
    return np.sqrt(sum(((points[k] - float(centre[k])) / float(radii[k])) ** 2 for k in range(3)))


def _ellipsoid(points: list[Array], centre: Array, radii: Array, softness: float) -> Array:
    return _step(1 - _distance(points, centre, radii), softness)


def _zones(points: list[Array], radii: Array, softness: float) -> tuple[Array, Array]:
    """Shares of peripheral zone, which cups the central gland from behind, and of the latter."""
    gland = _ellipsoid(points, np.zeros(3), radii, softness)
    core = _ellipsoid(points, radii * [0, 0.3, 0.12], radii * [0.7, 0.75, 0.85], softness)
    return gland * (1 - core), gland * core


def _place_lesions(
    count: int, points: list[Array], zone: Array, random: np.random.Generator
) -> list[_Lesion]:
    """Mostly in the peripheral zone, and apart from each other while there is room."""
    centres = np.stack(np.broadcast_arrays(*points), axis=-1)[zone > 0]
    weights = np.where(zone[zone > 0] == 1, 2.0, 1.0)
    lesions = []
    for number in range(count):
        small = number % 2 == 1 or number > 3
        radii = random.uniform(3.4, 5.4, 3) if small else random.uniform(12, 22, 3)
        centre = random.choice(centres, p=weights / weights.sum())
        if small:
            centre = centre + random.uniform(-2, 2, 3)
        weights[np.linalg.norm(centres - centre, axis=1) < radii.max() + 20] *= 1e-6
        lesions.append(_Lesion(centre, radii, random.uniform(0.75, 1)))
    return lesions


def _sensitivity(points: list[Array]) -> Array:
    """An endorectal coil behind the gland, with a surface array that keeps the front visible."""
    distance = _distance(points, np.array([0, -50, 0]), np.array([50, 50, 80]))
    return 0.4 + 1.2 / (1 + distance**2)


def _smooth(points: list[Array], scale: float, random: np.random.Generator) -> Array:
    """A random field of unit variance that changes over about `scale` millimetres."""
    waves = random.normal(0, 1.5 / scale, (8, 3)).tolist()
    ripples = [
        np.cos(x * points[0] + y * points[1] + z * points[2] + random.uniform(0, 2 * np.pi))
        for x, y, z in waves
    ]
    return np.sum(ripples, axis=0) / 2


def _t2(radii: Array, lesions: list[_Lesion], random: np.random.Generator) -> Image:
    affine, points = _grid(T2_SHAPE)
    peripheral, central = _zones(points, radii, softness=0.01)
    texture = _smooth(points, 4, random)
    gland = peripheral * (800 + 35 * texture) + central * (520 + 70 * texture)
    for one in lesions:
        share = _ellipsoid(points, one.centre, one.radii, softness=0.06)
        gland += 0.9 * one.grade * share * (260 * (peripheral + central) - gland)
    capsule = _ellipsoid(points, np.zeros(3), radii + 1.5, softness=0.01)
    rectum = _ellipsoid(points, np.array([0, -radii[1] - 13, 0]), np.array([15, 11, 300]), 0.04)
    muscle = _step(abs(points[0]) - float(radii[0]) - 4 + points[1] ** 2 / 400, 0.6)
    around = (380 + 30 * _smooth(points, 7, random)) * (1 - 0.65 * muscle) * (1 - 0.9 * rectum)
    image = (gland + 150 * (capsule - peripheral - central) + around * (1 - capsule)) * np.sqrt(
        _sensitivity(points)
    )
    noisy = abs(image + 18 * random.standard_normal(T2_SHAPE, np.float32))
    return Image(noisy.astype(np.int16), affine)
