"""The adaptive method's tuned constants. `python -m benchmarks.tune_adaptive` searches for them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    """Widths are SDs of Gaussian windows, in pixels.

    Tolerances multiply the noise variance of two voxels' shapes, and set how far these may differ
    before the neighbour's weight falls. Texture is a parameter's true variation between the
    neighbourhoods of one width and the next. Roughness is defined in noise.py.
    """

    # Both voxels' tolerance when finding borders; each one's when pooling.
    border_tolerance: float = 11.0
    own_tolerance: float = 3.0
    neighbour_tolerance: float = 40.0
    shape_tolerance: float = 0.0065  # a difference of unit shapes that never counts as a border
    wide: float = 7.6
    near: float = 3.3
    fine: float = 1.3

    # The prior's SD, as a share of a parameter's range.
    prior_sd: float = 0.2
    # The error that a model absorbs, as a multiple of the excess variance that it leaves.
    model_error: float = 0.48

    # The SD of texture in prior SDs: at least between the wide and near windows, and at most
    # where D's texture equals its noise.
    near_texture: float = 0.085
    most_texture: float = 0.1
    # The roughness, less 1, at which a parameter's texture counts as much as its noise.
    rough: float = 3.6
    # Above this roughness, D's texture over its noise rises quickly to about twice `d_texture`.
    smooth: float = 2.1
    d_texture: float = 1.2
    # The chi-square above which a voxel or a small cluster is followed, whatever the texture.
    outlier: float = 13.0

    # An interval's variance: these multiples of the wide fit's, and of the steps' squares.
    wide_variance: float = 1.4
    smoothing_bias: float = 0.16
    # Texture that the data cannot resolve: a share of what D's suggests, and of D's own noise.
    hidden_texture: float = 0.25
    hidden_d_texture: float = 0.024
    # The reduced chi-square of a voxel's own data at which its interval reaches halfway to them.
    own_evidence: float = 2.3


TUNING = Tuning()
