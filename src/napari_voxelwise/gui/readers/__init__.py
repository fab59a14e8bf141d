"""The scoring widget's tabs for automatic readers, maps, assisted reading and agreement."""

from napari_voxelwise.gui.readers.tabs import ReaderTabs, add_tabs

__all__ = ["ReaderTabs", "add_tabs"]
