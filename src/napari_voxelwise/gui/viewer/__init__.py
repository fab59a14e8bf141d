"""What both widgets do to napari's viewer."""
