"""The report that compares fitting methods."""

from napari_voxelwise.reports.comparison.report import Report

__all__ = ["Report"]
