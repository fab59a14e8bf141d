"""Prostate MRSI: cases, preprocessing, readers, studies and agreement."""

from napari_voxelwise.mrsi.study import Study

__all__ = ["Study"]
