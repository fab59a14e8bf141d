"""The list of fitting methods."""

from napari_voxelwise.ivim.methods import bayesian, car_cluster, least_squares
from napari_voxelwise.ivim.methods.adaptive import method as adaptive

METHODS = {
    method.name: method
    for method in (
        adaptive.ADAPTIVE,
        least_squares.ADC,
        least_squares.LSQ_FULL,
        least_squares.LSQ_SEG,
        bayesian.GAUSS_FULL,
        bayesian.GAUSS_SEG,
        bayesian.CAR,
        car_cluster.CAR_CLUSTER,
    )
}
DEFAULT_METHOD = adaptive.ADAPTIVE.name
