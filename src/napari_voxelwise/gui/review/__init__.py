"""The fitting widget's ROI table and its Inspect, Compare and Trust tabs."""

from typing import Any


def add_tabs(widget: Any) -> None:
    """Add them to a `FittingWidget`, which keeps their coordinator as `review`."""
    from napari_voxelwise.gui.review.coordinator import Review  # it imports the widget's parts

    widget.review = Review(widget)
