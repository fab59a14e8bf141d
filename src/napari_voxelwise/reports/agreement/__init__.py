"""The report on agreement between MRSI readers."""

from napari_voxelwise.reports.agreement.report import write_agreement

__all__ = ["write_agreement"]
