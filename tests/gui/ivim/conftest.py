import clinician
import pytest

from napari_voxelwise.ivim.maps import method_label


@pytest.fixture
def series_path(tmp_path):
    return clinician.write_series(tmp_path / "dwi.nii")


@pytest.fixture
def load(fitting, settle):
    def open_paths(*paths):
        fitting.open_paths(paths)
        settle()

    return open_paths


@pytest.fixture
def fit(fitting, settle):
    def press(method="lsq-full", scope=None):
        fitting.fit_panel.method.setCurrentText(method_label(method))
        if scope:
            fitting.fit_panel.scope.buttons[scope].click()
        fitting.fit_panel.fit_button.click()
        settle()
        return fitting.state.maps

    return press


@pytest.fixture
def paint(fitting, settle):
    """Start an ROI with one dab of the brush, at an index of the displayed array."""

    def dab(where=(1, 8, 8)):
        fitting.roi_panel.new_button.click()
        fitting.viewer.layers.selection.active.paint(where, 1)
        settle()
        return fitting.state.active_roi.mask.copy()

    return dab
