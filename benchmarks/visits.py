"""Two visits, made by moving real scans: `python -m benchmarks.visits [accuracy] [speed]`."""

import numpy as np

from benchmarks import real_scans as scans
from benchmarks.harness import best_time, is_wanted, print_table
from napari_voxelwise import ivim
from napari_voxelwise.geometry import Roi
from napari_voxelwise.ivim import visits
from tests.revisiting import dice, revisit

SEEDS = range(10, 14)


def moved_scans():
    """By 15 mm and 8 degrees, with a lesion added to the later visit or without."""
    cases = {f"prostate {number}": (*scans.prostate(number), 3) for number in (1, 2)}
    for number in (1, 2, 3):
        series, organs, _ = scans.abdomen(number)
        cases[f"liver {number}"] = series, organs == scans.LIVER, 1
    for name, (series, organ, slices) in cases.items():
        overlaps, unchanged, recovered = [], [], []
        for seed in SEEDS:
            mask = next(scans.lesions(organ, 4, 1, seed, 2 * slices))
            for source, found in (
                (series, unchanged),
                (scans.with_lesion(series, mask), recovered),
            ):
                later, (true,) = revisit(source, [mask], seed)
                change = visits.compare_visits(series, later, [Roi("lesion", mask)], threads=1)
                overlaps.append(dice(change.after_rois[0].mask, true))
                before, after = change.estimates[0]
                found.append(after["D"] - before["D"])
        shares = np.array(recovered) / scans.D_CHANGE
        kept = f"{shares.mean():.0%} ({shares.min():.0%} to {shares.max():.0%})"
        yield name, float(min(overlaps)), 1e3 * float(np.abs(unchanged).max()), kept


def half_scans():
    for number in (1, 2, 3):
        series, organs, _ = scans.abdomen(number)
        masks = [m for radius in scans.RADII for m in scans.lesions(organs > 0, radius, 12, 7)]
        rois = [Roi(str(index), mask) for index, mask in enumerate(masks)]
        first, second = scans.halves(series)
        change = visits.compare_visits(
            first, revisit(second, masks[:1], number)[0], rois, threads=1
        )
        shares = [
            np.mean([row.significant for row in change.rows if row.parameter == name])
            for name in ("D", "f", "Dstar")
        ]
        voxels = np.mean(change.map[np.isfinite(change.map)] != 0)
        yield number, len(rois), *(f"{share:.0%}" for share in (*shares, voxels))


def registration_time():
    phantom = ivim.phantoms.make("abdomen", shape=(128, 128, 20))
    later, _ = revisit(phantom.series, [phantom.rois[1].mask])
    rois = phantom.rois[:2]
    return best_time(lambda: visits.register_visits(phantom.series, later, rois, 1).carry(rois), 2)


if __name__ == "__main__":
    if is_wanted("accuracy"):
        columns = ["Scan", "Lowest Dice", "Largest change of an unchanged D", "Added change found"]
        print_table("Moved scans", columns, moved_scans())
        columns = ["Volunteer", "ROIs", "D", "f", "D*", "Voxels"]
        print_table("Significant changes between half-scans", columns, half_scans())
    if is_wanted("speed"):
        print_table("128 x 128 x 20, one thread", ["CPU seconds"], [[registration_time()]])
