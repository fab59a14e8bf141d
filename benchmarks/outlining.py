"""How well growing and filling between slices recover known shapes.

    python -m benchmarks.outlining [tune]

A simulated user presses near a lesion's middle and drags to its edge, in a random direction within
the slice. The weights of growing are tuned on other scans and phantoms than those reported.
"""

import sys
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from benchmarks import real_scans
from benchmarks.harness import print_table
from napari_voxelwise import geometry, ivim
from napari_voxelwise.ivim.outlining import grow, growing

LIVER_RADII, PROSTATE_RADII = (9, 12, 15), (6, 8, 10)  # mm


class Trial(NamedTuple):
    image: np.ndarray
    affine: np.ndarray
    truth: np.ndarray
    seed: tuple
    radius: float

    def dice(self, weights=growing.WEIGHTS, drag=1):
        found = grow([self.image], self.affine, self.seed, drag * self.radius, weights)
        return dice(found, self.truth)


def dice(one, other):
    return 2 * np.count_nonzero(one & other) / (np.count_nonzero(one) + np.count_nonzero(other))


def gesture(image, affine, truth, rng):
    """The press is off by a fifth of the radius (SD), and the drag's length by a tenth."""
    size, voxels = geometry.voxel_size(affine), np.argwhere(truth)
    radius = (3 * len(voxels) * size.prod() / 4 / np.pi) ** (1 / 3)
    aim = voxels.mean(axis=0) * size + rng.normal(0, 0.2 * radius / np.sqrt(3), 3)
    seed = voxels[np.linalg.norm(voxels * size - aim, axis=1).argmin()]
    angle, lengths = rng.uniform(0, 2 * np.pi), np.arange(0, 4 * radius, 0.1)
    path = seed + lengths[:, None] * [np.cos(angle), np.sin(angle), 0] / size
    edge = lengths[ndimage.map_coordinates(truth, path.T, order=0).argmin()]
    box = geometry.bounding_box(truth, np.ceil(4 * radius / size).astype(int))
    seed = tuple(seed - [span.start for span in box])
    return Trial(image[box].copy(), affine, truth[box].copy(), seed, edge * rng.normal(1, 0.1))


def lesion(organ, affine, radius, rng, lobes=0.15):
    """A turned ellipsoid, its axes up to a quarter off `radius` and its surface lobulated."""
    size = geometry.voxel_size(affine)
    depth = ndimage.distance_transform_edt(organ, size)
    centre = rng.choice(np.argwhere(depth >= min(0.7 * radius, 0.7 * depth.max())))
    offsets = np.moveaxis(np.indices(organ.shape), 0, -1) - centre - rng.uniform(-0.5, 0.5, 3)
    turn = np.linalg.qr(rng.normal(size=(3, 3)))[0]
    points = (offsets * size) @ turn / (radius * rng.uniform(0.75, 1.25, 3))
    distance = np.linalg.norm(points, axis=-1)
    near = distance < 2
    waves = np.cos(
        points[near] / distance[near, None] @ rng.normal(0, 2, (3, 6)) + rng.random(6) * 7
    )
    distance[near] /= 1 + lobes * waves.sum(axis=1) / np.sqrt(3)
    return distance <= 1


def images(series):
    """What the panes show: the mean image of the highest b-value, and the ADC."""
    b = series.b_values
    adc = ivim.fit(series, "adc", np.ones(series.shape, bool))["D"]
    return {"high b": series.signal[..., b == b.max()].mean(axis=-1), "ADC": adc}


def added(series, organ, radii, count, seed, blur=0):
    """Trials by kind of image, on lesions whose D is lowered in a real scan.

    `blur` is the SD in voxels by which the lesion fades into the tissue around it.
    """
    rng, trials = np.random.default_rng(seed), {}
    box = geometry.bounding_box(organ, 20)
    series, organ = ivim.Series(series.signal[box], series.b_values, series.affine), organ[box]
    for radius in np.resize(radii, count):
        truth = lesion(organ, series.affine, radius, rng)
        share = ndimage.gaussian_filter(truth.astype(np.float32), blur, mode="nearest")
        change = real_scans.with_lesion(series, share > 0).signal - series.signal
        changed = replace(series, signal=series.signal + share[..., None] * change)
        for name, image in images(changed).items():
            trials.setdefault(name, []).append(gesture(image, series.affine, truth, rng))
    return trials


def simulated(seeds, snr):
    """Trials on the larger of the simulated abdomen's two tumours."""
    trials = {}
    for seed in seeds:
        phantom, rng = ivim.phantoms.make("abdomen", snr, seed), np.random.default_rng(seed)
        parts, _ = ndimage.label(next(roi.mask for roi in phantom.rois if roi.name == "tumour"))
        truth = parts == np.bincount(parts[parts > 0]).argmax()
        for name, image in images(phantom.series).items():
            made = [gesture(image, phantom.series.affine, truth, rng) for _ in range(3)]
            trials.setdefault(name, []).extend(made)
    return trials


def trials(tuning):
    number, count = (1, 30) if tuning else (2, 30)
    series, organs, _ = real_scans.abdomen(number)
    sets = {
        "Simulated tumour, SNR 40": simulated([100] if tuning else range(4), 40),
        "Simulated tumour, SNR 15": simulated([101] if tuning else range(4), 15),
        "Liver (one slice)": added(
            series, organs == real_scans.LIVER, LIVER_RADII, count // 2, number
        ),
        "Prostate": added(*real_scans.prostate(number), PROSTATE_RADII, count, number),
        "Prostate, blurred border": added(
            *real_scans.prostate(number), PROSTATE_RADII, count // 2, 3, 0.6
        ),
    }
    if not tuning:
        series, organs, _ = real_scans.abdomen(3)
        liver = organs == real_scans.LIVER
        sets["Another liver (one slice)"] = added(series, liver, LIVER_RADII, count // 2, 4)
    return {f"{name}, {kind}": own for name, each in sets.items() for kind, own in each.items()}


def tune():
    """One weight at a time, in ever smaller steps."""
    every = [trial for each in trials(tuning=True).values() for trial in each]

    def score(weights):
        return np.mean([trial.dice(weights) for trial in every])

    best = growing.WEIGHTS
    highest = score(best)
    for factor in (1.5, 1.5, 1.2):
        for name, value in best._asdict().items():
            change = factor**0.1 if name == "fullness" else factor
            for changed in (value * change, value / change):
                tried = best._replace(**{name: round(changed, 3)})
                if (reached := score(tried)) > highest:
                    best, highest = tried, reached
                    break
        print(f"{highest:.3f}", best)


def growing_rows():
    for name, own in trials(tuning=False).items():
        scores = np.array(
            [[each.dice(drag=drag) for drag in (1, 0.7, 0.85, 1.2, 1.4)] for each in own]
        )
        first, best = scores[:, 0], scores.max(axis=1)
        yield [name, len(own), *(f"{x:.2f}" for x in (first.mean(), best.mean(), best.min()))]


def filling_rows():
    """Every second slice is kept, with the first and the last, as a user would draw them."""
    phantom = ivim.phantoms.make("abdomen", shape=(128, 128, 24))
    masks = [(f"Simulated {roi.name}", roi.mask, phantom.series) for roi in phantom.rois]
    rng, everywhere = np.random.default_rng(0), np.ones(phantom.series.shape, bool)
    for radius in (15, 25):
        shape = lesion(everywhere, phantom.series.affine, radius, rng)
        masks.append((f"Lobulated lesion, radius {radius} mm", shape, phantom.series))
    for name, mask, series in masks:
        held = np.flatnonzero(mask.any(axis=(0, 1)))
        drawn = mask.copy()
        drawn[..., held[1:-1:2]] = False
        filled, gaps = ivim.fill_between_slices(drawn, series), np.s_[..., held[1:-1:2]]
        yield [
            name,
            len(held),
            f"{dice(filled, mask):.3f}",
            f"{dice(filled[gaps], mask[gaps]):.3f}",
        ]


def main():
    columns = ["Lesion and image", "Trials", "One drag", "Best of five lengths", "Its lowest"]
    print_table("Growing: mean Dice", columns, list(growing_rows()))
    columns = ["Mask", "Slices", "Whole mask", "Filled slices alone"]
    print_table("Filling every second slice: Dice", columns, list(filling_rows()))


if __name__ == "__main__":
    tune() if sys.argv[1:] == ["tune"] else main()
