"""The state, shown as napari layers."""
