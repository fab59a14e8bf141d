"""Where the plugin keeps files of its own."""

import os
from pathlib import Path

import platformdirs


def data_folder() -> Path:
    """The user's data folder, or VOXELWISE_DATA_DIR if that is set."""
    chosen = os.environ.get("VOXELWISE_DATA_DIR")
    return Path(chosen) if chosen else platformdirs.user_data_path("napari-voxelwise")
