"""Finding where tissues meet, by adaptive weights smoothing of the decay shapes."""

from functools import partial

from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.engine.adaptive_kernels import VARIANCE
from napari_voxelwise.ivim.methods.adaptive.decay_shapes import DecayShapes
from napari_voxelwise.ivim.methods.adaptive.noise import shared_noise
from napari_voxelwise.ivim.methods.adaptive.padded_grid import Tolerance, Window
from napari_voxelwise.parallel import Pool
from napari_voxelwise.progress import Progress, part

# The constants of this package were tuned together; docs/adaptive.md says on what.
WIDTHS = (0.75, 1.1, 1.7, 2.5, 3.8, 5.7)
GROWING = Tolerance(6.3, 6.3, shape_slack=8e-5, level_slack=0.007, level_noise=1.5, plateau=0.6)
JOINING = Tolerance(1.2, 8.4, shape_slack=1e-9, level_slack=0.0016, level_noise=2, plateau=0)
JOIN_WIDTH, JOIN_AFTER = 0.55, (1.1, 2.5, 3.8, 5.7)


def find_borders(scene: DecayShapes, pool: Pool, progress: Progress) -> Array:
    """A guide that is smooth within tissues and sharp between them."""
    canvas, raw, grain = scene.canvas, scene.guide, scene.graininess
    # Squared, because short lags show only part of the correlation in real scans.
    correlated = scene.correlated_voxels**2

    def grow(window: Window, guide: Array, result: Array, batch: slice) -> None:
        """Average the data over a wider window, of voxels that have been alike so far."""
        found = canvas.average(window, batch, guide, guide, raw, scene.mass)
        found[:, VARIANCE] = grain * shared_noise(found[:, -1], found[:, VARIANCE], correlated)
        canvas.paint(result, batch, found[:, :-1])

    def join(window: Window, guide: Array, result: Array, batch: slice) -> None:
        """Let a voxel side with the nearest neighbours that best explain its own data."""
        found = canvas.average(window, batch, raw, guide, guide, scene.present)
        found[:, VARIANCE] /= 2
        canvas.paint(result, batch, found[:, :-1])

    joining = canvas.window(JOIN_WIDTH, JOINING._replace(own_noise=JOINING.own_noise * grain))
    steps = []
    for width in WIDTHS:
        steps.append(partial(grow, canvas.window(width, GROWING)))
        if width in JOIN_AFTER:
            steps.append(partial(join, joining))
    guide, result = raw.copy(), canvas.blank(raw.shape[1])
    guide[:, VARIANCE] *= grain
    for done, step in enumerate(steps):
        share = part(progress, done / len(steps), (done + 1) / len(steps))
        pool.map(partial(step, guide, result), canvas.batches, share, "Finding borders")
        guide, result = result, guide
    return guide
