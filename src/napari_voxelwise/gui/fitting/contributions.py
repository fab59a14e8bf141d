"""Ways into the widget: napari's reader and samples, and `voxelwise view`."""

import gc
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from napari_voxelwise import ivim
from napari_voxelwise.formats.kinds import kind_of
from napari_voxelwise.gui.docks import show_docked
from napari_voxelwise.gui.fitting.placed import preload, series_layer_data
from napari_voxelwise.ivim.loading import read_scan
from napari_voxelwise.ivim.scan import Scan

WIDGET = "IVIM fitting"
SAMPLES = {
    "abdomen": "Simulated abdomen",
    "head-neck": "Head-and-neck phantom",
    "pelvis": "Pelvis phantom",
}
NO_LAYERS = [(None,)]


def kind_of_drop(path: Path) -> str | None:
    """As `kinds.kind_of`, or "b-values"."""
    listing = path.suffix.lower() in (".txt", ".csv", "") and "bval" in path.name.lower()
    if path.is_file() and (listing or path.suffix.lower() in (".bval", ".bvals")):
        return "b-values"
    return kind_of(path)


def get_reader(path: str | list[str]) -> Callable[[Any], list[Any]] | None:
    return read if any(map(kind_of_drop, _paths(path))) else None


def read(path: str | list[str]) -> list[Any]:
    """The widget loads in a worker and adds the layers. With no window, return the series."""
    if (viewer := _window()) is None:
        return [(*series_layer_data(read_scan(_paths(path))), "image")]
    show_widget(viewer).drops.add(_paths(path), patience=0.25)
    return NO_LAYERS


def sample(kind: str) -> list[Any]:
    """napari wants a layer at once; the widget then takes it over, with the ROIs and the truth."""
    phantom = ivim.phantoms.make(kind)
    if (viewer := _window()) is not None:
        show_widget(viewer).opening.open_sample(kind, phantom)
    return [(*series_layer_data(Scan.from_series(phantom.series)), "image")]


abdomen, head_neck, pelvis = (partial(sample, kind) for kind in SAMPLES)


def show_widget(viewer: Any) -> Any:
    return show_docked(viewer, WIDGET)


def run(paths: Sequence[Path]) -> None:
    """Show the paths, or the sample, in a new window until that is closed."""
    import napari

    viewer = napari.Viewer(title="Voxelwise", show=False, show_welcome_screen=False)
    widget = show_widget(viewer)
    if paths:
        widget.open_paths(paths)
    else:
        widget.opening.open_sample("abdomen")
    viewer.show()
    widget.window().showMaximized()  # napari's first window is too small for an image and a dock
    # napari collects garbage whenever a layer is removed. This process is ours, so spare it
    # from going through everything that was imported: 0.2 s each time.
    preload()
    gc.freeze()
    napari.run()


def _window() -> Any:
    import napari

    return napari.current_viewer()


def _paths(path: str | list[str]) -> list[Path]:
    return [Path(each) for each in (path if isinstance(path, list) else [path])]
