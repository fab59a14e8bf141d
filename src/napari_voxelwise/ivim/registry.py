"""The list of fitting methods."""

from napari_voxelwise.ivim.methods import least_squares

METHODS = {
    method.name: method
    for method in (
        least_squares.ADC,
        least_squares.LSQ_FULL,
        least_squares.LSQ_SEG,
    )
}
DEFAULT_METHOD = "lsq-seg"
