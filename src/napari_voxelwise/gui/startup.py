"""What a command checks before it opens a window. Qt itself would abort the process."""

import os
import sys

from napari_voxelwise.errors import InputError

SCREEN_VARIABLES = ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")


def require_screen() -> None:
    if sys.platform == "linux" and not any(map(os.environ.get, SCREEN_VARIABLES)):
        raise InputError("There is no display to open a window on. `voxelwise fit` needs none.")
    try:
        import qtpy  # noqa: F401
    except ImportError as error:
        raise InputError(
            f"Qt could not be loaded ({error}). Install it with: pip install PyQt6"
        ) from None
