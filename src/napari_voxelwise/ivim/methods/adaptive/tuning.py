"""The adaptive method's tuned constants. `python -m benchmarks.tune_adaptive` searches for them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    """Widths are SDs of Gaussian windows, in pixels.

    A tolerance is the squared difference of two decay shapes, in units of its noise variance, at
    which a neighbour's weight falls to 1 / e. Texture is the variance of a parameter between the
    neighbourhoods of one width and the next. Roughness is defined in noise.py.
    """

    # Finding borders and pooling.
    border_tolerance: float = 6.0
    own_tolerance: float = 3.8
    neighbour_tolerance: float = 41.0
    shape_tolerance: float = 0.0059  # a difference of unit shapes that never counts as a border
    wide: float = 7.2
    near: float = 3.2
    fine: float = 1.2

    # The prior's SD, as a share of a parameter's range.
    prior_sd: float = 0.2
    # The error that a model absorbs, as a multiple of the excess variance that it leaves.
    model_error: float = 0.45

    # The SD of texture in prior SDs: between the wide and near windows, and at most.
    near_texture: float = 0.09
    most_texture: float = 0.15
    # The roughness, less 1, at which a parameter's texture counts as much as its noise.
    rough: float = 4.2
    # Above this roughness, D's texture over its noise rises quickly to about twice `d_texture`.
    smooth: float = 1.9
    d_texture: float = 1.1
    # The chi-square above which a voxel or a small cluster is followed, whatever the texture.
    outlier: float = 11.0

    # An interval's variance: these multiples of the wide fit's, and of the near step's square.
    wide_variance: float = 1.1
    smoothing_bias: float = 0.15
    # Texture that the data cannot resolve, as a share of what D's texture suggests.
    hidden_texture: float = 0.5
    # The chi-square of a voxel's own data at which its interval reaches halfway to them.
    own_evidence: float = 6.0


TUNING = Tuning()
