"""The report that compares fitting methods."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from napari_voxelwise.reports.comparison.report import Report

__all__ = ["Report"]


def __getattr__(name: str) -> Any:
    """The widget uses this package's wording and charts, and must not wait for matplotlib."""
    if name != "Report":
        raise AttributeError(name)
    from napari_voxelwise.reports.comparison.report import Report

    return Report
