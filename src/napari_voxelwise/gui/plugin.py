"""napari's readers and samples, which lead into the widgets."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from napari_voxelwise import ivim
from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.detect.kinds import kind_of
from napari_voxelwise.gui.viewer.docks import FITTING, PLUGIN, SCORING, show_docked
from napari_voxelwise.ivim import opening
from napari_voxelwise.ivim.exam import Exam
from napari_voxelwise.ivim.loading import read_scan
from napari_voxelwise.ivim.opening import SAMPLES
from napari_voxelwise.mrsi.loading import is_spectroscopy
from napari_voxelwise.mrsi.study import SUFFIX

NO_LAYERS = [(None,)]


def get_reader(path: str | list[str]) -> Callable[[Any], list[Any]] | None:
    return read if any(map(kind_of, _paths(path))) else None


def read(path: str | list[str]) -> list[Any]:
    """The widget opens the files, and napari adds their layers. With no window, just the series."""
    if (viewer := _window()) is None:
        return [_series_layer(Exam.of(read_scan(_paths(path))))]
    scoring = viewer.window.dock_widgets.get(f"{SCORING} ({PLUGIN})")
    if (
        scoring is not None
        and scoring.state.preview
        and scoring.previews.take_image(_paths(path)[0])
    ):
        return NO_LAYERS
    widget = show_docked(viewer, FITTING)
    layers = widget.layers_from(partial(widget.open_paths, _paths(path)))
    if not layers and widget.message.is_error and not widget.opening.drops:
        raise InputError(widget.message.text())
    return layers or NO_LAYERS


def sample(kind: str) -> list[Any]:
    if (viewer := _window()) is None:
        return [_series_layer(opening.sample(kind, ivim.phantoms.make(kind)))]
    widget = show_docked(viewer, FITTING)
    layers = widget.layers_from(partial(widget.opening.open_sample, kind))
    return layers or [widget.layers.placeholder()]


def _series_layer(exam: Exam) -> tuple[Any, ...]:
    from napari_voxelwise.gui.ivim.layers.maps import describe_series
    from napari_voxelwise.gui.viewer.layers import METADATA_KEY

    options = describe_series(exam) | exam.grid.placement(4)
    _, data, source = (options.pop(key) for key in ("kind", "data", "source"))
    return data, options | {"metadata": {METADATA_KEY: source}}, "image"


abdomen, head_neck, pelvis = (partial(sample, kind) for kind in SAMPLES)


def _window() -> Any:
    import napari

    return napari.current_viewer()


def _paths(path: str | list[str]) -> list[Path]:
    return [Path(each) for each in (path if isinstance(path, list) else [path])]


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
    return show_docked(viewer, SCORING)
