"""Choosing a signal model, and comparing several."""

import clinician
import equations
import numpy as np
import pytest
from equations import WIDE_B


def offered(fitting):
    box = fitting.fit_panel.model
    return [box.itemText(index) for index in range(box.count())]


@pytest.fixture
def prostate(tmp_path, load):
    """Kurtosis on the left and none on the right, with an ROI in each."""
    values = np.tile([1.2, 0.14, 25, 0.9], (24, 20, 1))
    values[12:, :, 3] = 0
    clean = equations.curves("ivim-kurtosis", WIDE_B, values)
    signal = equations.scan(clean, WIDE_B, 80, np.random.default_rng(0)).signal.repeat(3, axis=2)
    np.savetxt(tmp_path / "high.bval", WIDE_B[None])
    labels = clinician.box(slice(1, 9), slice(4, 16)) + 2 * clinician.box(
        slice(15, 23), slice(4, 16)
    )
    load(
        clinician.write_image(tmp_path / "high.nii", signal),
        clinician.write_image(tmp_path / "mask.nii", labels),
    )


def test_the_list_follows_the_b_values_and_the_method(fitting, load, fit, tmp_path):
    load(clinician.write_series(tmp_path / "few.nii", (50, 400, 800)))
    assert fit("lsq-full").parameter("D").label == "ADC"
    assert offered(fitting) == ["ADC", "Stretched exponential"]
    fitting.state.open(None)
    load(clinician.write_series(tmp_path / "more.nii"))
    assert fitting.fit_panel.model.currentText() == "IVIM"
    assert "Kurtosis" not in offered(fitting)
    fitting.fit_panel.method.setCurrentText("car")
    assert offered(fitting) == ["IVIM"]
    assert "IVIM only" in fitting.fit_panel.summary.text()


def test_a_model_brings_its_own_maps(fitting, prostate, fit):
    fitting.fit_panel.method.setCurrentText("lsq-seg")
    fitting.fit_panel.model.setCurrentText("IVIM-kurtosis")
    maps = fit("lsq-seg")
    assert list(fitting.map_bar.maps.buttons) == ["D", "f", "Dstar", "K", "fDstar"]
    assert np.median(maps["K"][fitting.state.rois[0].mask]) == pytest.approx(0.9, abs=0.1)


def test_compare_says_which_model_the_data_support(fitting, prostate, settle, viewer):
    viewer.show()
    fitting.open_tab("Compare")
    tab = fitting.compare
    for name, box in tab.boxes.items():
        box.setChecked(name == "lsq-seg")
    tab.model_boxes["ivim-kurtosis"].click()
    tab.compare_button.click()
    settle()
    view = fitting.pane.view
    assert list(view.slice.map_grid.rows) == ["lsq-seg (ivim)", "lsq-seg (ivim-kurtosis)"]
    left, right = tab.model_choice.verdicts.text().splitlines()[1:]
    assert left.endswith(": IVIM-kurtosis (> 99 %)")
    assert ": IVIM (" in right
    tab.views.buttons["models"].click()
    settle()
    assert view.slice.map_grid.columns[0].categories == ("IVIM", "IVIM-kurtosis")
    best = view.slice.map_grid.rows[""][0]
    assert [np.median(best[roi.mask]) for roi in fitting.state.rois] == [2, 1]
