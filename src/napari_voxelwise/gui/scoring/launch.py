"""Ways into the widget: a dropped study file, napari's sample menu, and the command line."""

import gc
from collections.abc import Callable
from pathlib import Path
from typing import Any

from napari_voxelwise.errors import InputError
from napari_voxelwise.gui.docks import show_docked
from napari_voxelwise.gui.startup import require_screen
from napari_voxelwise.mrsi.study import SUFFIX, Study
from napari_voxelwise.mrsi.study.sources import is_spectroscopy

WIDGET = "MRSI scoring"


def get_reader(path: str | list[str]) -> Callable[[Any], list[Any]] | None:
    """A study goes by its name alone: opening it here would drop this process' lock on it."""
    if isinstance(path, str) and path.lower().endswith(SUFFIX):
        return read_study
    paths = [path] if isinstance(path, str) else path
    return read_spectra if all(is_spectroscopy(Path(each)) for each in paths) else None


def read_study(path: str) -> list[Any]:
    """The widget adds the layers, and only once the reader has chosen not to be blinded."""
    show_widget().files.open(Path(path))
    return [(None,)]


def read_spectra(path: str | list[str]) -> list[Any]:
    show_widget().files.gather([Path(each) for each in ([path] if isinstance(path, str) else path)])
    return [(None,)]


def open_sample() -> list[Any]:
    """napari wants a layer. It gets a patient who is not in the study, and so unblinds nobody."""
    import napari

    from napari_voxelwise.display import DisplayGrid
    from napari_voxelwise.gui.scoring.layers import EXAMPLE
    from napari_voxelwise.mrsi.simulation import simulate

    if napari.current_viewer() is not None:
        widget = show_widget()
        widget.sharing.take_canvas()
        widget.files.open_sample()
    t2 = simulate(shape=(4, 4, 4)).case.t2
    assert t2 is not None
    grid = DisplayGrid(t2.data.shape, t2.affine)
    options = {"name": "A simulated prostate", "metadata": {EXAMPLE: True}, **grid.placement()}
    return [(grid.to_display(t2.data), options, "image")]


def show_widget() -> Any:
    import napari

    viewer = napari.current_viewer()
    if viewer is None:
        raise InputError("A study opens in a napari window. In a script, use mrsi.Study.open.")
    return show_docked(viewer, WIDGET)


def run(study: Study, reader: str | None, blinded: bool) -> None:
    """Show an open study in a new window, until that is closed."""
    require_screen()
    import napari

    viewer = napari.Viewer(title="Voxelwise", show_welcome_screen=False)
    widget = show_widget()
    widget.window().showMaximized()
    widget.state.open(study)
    if reader is not None:
        widget.begin(reader, blinded)
    gc.freeze()  # napari collects garbage whenever layers go; spare it all that was imported
    napari.run()
    del viewer
