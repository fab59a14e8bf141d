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
    border_tolerance: float = 12.0
    pooling_tolerance: float = 40.0
    shape_tolerance: float = 0.01  # a difference of unit shapes that never counts as a border
    wide: float = 8.0
    near: float = 3.0
    fine: float = 1.2

    # The prior's SD, as a share of a parameter's range or in its natural logarithm.
    prior_sd: float = 0.15
    log_prior_sd: float = 0.8
    # The error that a model absorbs, as a multiple of the excess variance that it leaves.
    model_error: float = 1.0

    # The SD of texture in prior SDs: between the wide and near windows, and at most.
    near_texture: float = 0.15
    most_texture: float = 0.3
    # Finer texture over noise variance is a slope times log(roughness / smooth).
    smooth: float = 1.35
    d_slope: float = 1.0
    other_slope: float = 0.3
    # The chi-square above which a voxel or a small cluster is followed, whatever the texture.
    outlier: float = 6.0

    # An interval's variance: these multiples of the wide fit's and of the finer steps'.
    wide_variance: float = 1.0
    step_variance: float = 1.0
    # The chi-square of a voxel's own data at which its interval reaches halfway to them.
    own_evidence: float = 8.0


TUNING = Tuning()
