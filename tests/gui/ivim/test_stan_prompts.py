import numpy as np
import pytest

from napari_voxelwise.gui.ivim.actions.fit import BUILT_IN
from napari_voxelwise.ivim import stan
from napari_voxelwise.ivim.stan.models import FULL, StanModel


@pytest.fixture
def choose_stan(fitting, load, paint, series_path):
    def choose():
        load(series_path)
        paint()
        panel = fitting.fit_panel
        panel.method.setCurrentText("gauss-full")
        panel.settings_button.click()
        panel.engine.setCurrentText("Stan (reference, slow)")
        return fitting.status.offer

    return choose


def test_a_missing_cmdstan_is_explained_and_installed(
    fitting, choose_stan, fit, settle, conda_stand_in
):
    offer = choose_stan()
    assert "voxelwise install-stan" in offer.line.text()
    assert fit("gauss-full") is None
    offer.buttons["Install CmdStan"].click()
    settle()
    assert stan.is_installed()
    # The fit goes on: with models to compile, it is long enough to ask about.
    assert "Stan will take" in offer.line.text()
    offer.buttons[BUILT_IN].click()
    settle()
    assert fitting.state.maps.record["engine"] == "native"


def test_a_long_run_waits_for_a_yes_and_shows_its_diagnostics(
    fitting, choose_stan, fit, settle, cmdstan, monkeypatch
):
    StanModel.read(FULL).compile()
    monkeypatch.setattr(stan, "LONG_SECONDS", 1)
    offer, inputs = choose_stan(), fitting.fit_panel.form.inputs
    assert inputs["iterations"].native.isHidden()
    assert inputs["stan_iterations"].value == 1000
    inputs["stan_warm_up"].native.setValue(150)
    inputs["stan_iterations"].native.setValue(100)
    assert fit("gauss-full") is None
    offer.buttons["Run Stan"].click()
    settle()
    record = fitting.state.maps.record
    assert (record["engine"], record["settings"]["stan_iterations"]) == ("stan", 100)
    assert "R-hat" in fitting.message.text()


def test_the_clusters_become_a_layer(fitting, load, fit, settle, series_path):
    load(series_path)
    maps = fit("car-cluster", "slice")
    fitting.map_bar.maps.buttons["clusters"].click()
    settle()
    assert np.nanmax(fitting.layers.group.of_role("map")["clusters"].data) == np.nanmax(
        maps["clusters"]
    )
