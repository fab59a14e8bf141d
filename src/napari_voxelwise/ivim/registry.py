"""The list of fitting methods."""

from napari_voxelwise.ivim.methods import bayesian, least_squares

METHODS = {
    method.name: method
    for method in (
        least_squares.ADC,
        least_squares.LSQ_FULL,
        least_squares.LSQ_SEG,
        bayesian.GAUSS_FULL,
        bayesian.GAUSS_SEG,
        bayesian.CAR,
    )
}
DEFAULT_METHOD = "lsq-seg"
