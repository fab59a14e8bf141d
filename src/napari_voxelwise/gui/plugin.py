"""Ways into the widget: napari's reader and samples, and `voxelwise view`."""

import gc
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from napari_voxelwise import ivim
from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.detect.kinds import kind_of
from napari_voxelwise.gui.startup import require_screen
from napari_voxelwise.gui.viewer.compat import preload
from napari_voxelwise.gui.viewer.docks import PLUGIN, show_docked
from napari_voxelwise.ivim import opening
from napari_voxelwise.ivim.exam import Exam
from napari_voxelwise.ivim.loading import read_scan
from napari_voxelwise.ivim.opening import SAMPLES
from napari_voxelwise.mrsi.loading import is_spectroscopy
from napari_voxelwise.mrsi.study import SUFFIX, Study

WIDGET = "IVIM fitting"
NO_LAYERS = [(None,)]


def get_reader(path: str | list[str]) -> Callable[[Any], list[Any]] | None:
    return read if any(map(kind_of, _paths(path))) else None


def read(path: str | list[str]) -> list[Any]:
    """The widget opens the files, and napari adds their layers. With no window, just the series."""
    if (viewer := _window()) is None:
        return [_series_layer(Exam.of(read_scan(_paths(path))))]
    scoring = viewer.window.dock_widgets.get(f"{SCORING_WIDGET} ({PLUGIN})")
    if (
        scoring is not None
        and scoring.state.preview
        and scoring.previews.take_image(_paths(path)[0])
    ):
        return NO_LAYERS
    widget = show_widget(viewer)
    layers = widget.layers_from(partial(widget.open_paths, _paths(path)))
    if not layers and widget.message.is_error and not widget.opening.drops:
        raise InputError(widget.message.text())
    return layers or NO_LAYERS


def sample(kind: str) -> list[Any]:
    if (viewer := _window()) is None:
        return [_series_layer(opening.sample(kind, ivim.phantoms.make(kind)))]
    widget = show_widget(viewer)
    layers = widget.layers_from(partial(widget.opening.open_sample, kind))
    return layers or [widget.layers.placeholder()]


def _series_layer(exam: Exam) -> tuple[Any, ...]:
    from napari_voxelwise.gui.ivim.layers.maps import describe_series
    from napari_voxelwise.gui.viewer.layers import METADATA_KEY

    options = describe_series(exam) | exam.grid.placement(4)
    _, data, source = (options.pop(key) for key in ("kind", "data", "source"))
    return data, options | {"metadata": {METADATA_KEY: source}}, "image"


abdomen, head_neck, pelvis = (partial(sample, kind) for kind in SAMPLES)


def show_widget(viewer: Any) -> Any:
    return show_docked(viewer, WIDGET)


def run(paths: Sequence[Path]) -> None:
    """Show the paths, or the sample, in a new window until that is closed."""
    import napari

    viewer = napari.Viewer(title="Voxelwise", show=False, show_welcome_screen=False)
    widget = show_widget(viewer)
    widget.view_bar.mouse_action.setChecked(True)
    if paths:
        widget.open_paths(paths)
    else:
        widget.opening.open_sample("abdomen")
    viewer.show()
    _fill_screen(widget.window())
    # napari collects garbage whenever a layer is removed. This process is ours, so spare it
    # from going through everything that was imported: 0.2 s each time.
    preload()
    gc.freeze()
    napari.run()


def _fill_screen(window: Any) -> None:
    """napari's first window is too small for an image and a dock, or wider than a small screen."""
    window.setGeometry(window.screen().availableGeometry())
    window.showMaximized()


def _window() -> Any:
    import napari

    return napari.current_viewer()


def _paths(path: str | list[str]) -> list[Path]:
    return [Path(each) for each in (path if isinstance(path, list) else [path])]


# Ways into the widget: a dropped study file, napari's sample menu, and the command line.

SCORING_WIDGET = "MRSI scoring"


def get_study_reader(path: str | list[str]) -> Callable[[Any], list[Any]] | None:
    """A study goes by its name alone: opening it here would drop this process' lock on it."""
    if isinstance(path, str) and path.lower().endswith(SUFFIX):
        return read_study
    paths = [path] if isinstance(path, str) else path
    return read_spectra if all(is_spectroscopy(Path(each)) for each in paths) else None


def read_study(path: str) -> list[Any]:
    """The widget adds the layers, and only once the reader has chosen not to be blinded."""
    show_scoring_widget().files.open(Path(path))
    return [(None,)]


def read_spectra(path: str | list[str]) -> list[Any]:
    show_scoring_widget().previews.open(_paths(path))
    return [(None,)]


def open_sample() -> list[Any]:
    """napari wants a layer. It gets a patient who is not in the study, and so unblinds nobody."""
    import napari

    from napari_voxelwise.display import DisplayGrid
    from napari_voxelwise.mrsi import simulate

    t2 = simulate(shape=(4, 4, 4)).case.t2
    assert t2 is not None
    grid = DisplayGrid(t2.data.shape, t2.affine)
    data, name = grid.to_display(t2.data), "A simulated prostate"
    if napari.current_viewer() is None:
        return [(data, {"name": name, **grid.placement()}, "image")]
    widget = show_scoring_widget()
    widget.files.open_sample()
    return [widget.layers.offer_example(data, grid, name)]


def show_scoring_widget() -> Any:
    import napari

    viewer = napari.current_viewer()
    if viewer is None:
        raise InputError("A study opens in a napari window. In a script, use mrsi.Study.open.")
    return show_docked(viewer, SCORING_WIDGET)


def run_scoring(study: Study, reader: str | None, mode: str) -> None:
    """Show an open study in a new window, until that is closed."""
    require_screen()
    import napari

    viewer = napari.Viewer(title="Voxelwise", show_welcome_screen=False)
    widget = show_scoring_widget()
    _fill_screen(widget.window())
    widget.state.open(study)
    if reader is not None:
        widget.files.begin(reader, mode)
    gc.freeze()  # napari collects garbage whenever layers go; spare it all that was imported
    napari.run()
    del viewer
