import pytest

from napari_voxelwise import InputError, ivim
from napari_voxelwise.cli import main
from napari_voxelwise.ivim import stan
from napari_voxelwise.ivim.stan.models import EDITED, FULL, STEP_1, StanModel


def pretend_cmdstan(folder, version):
    (folder / "bin").mkdir(parents=True)
    (folder / "makefile").write_text(f"CMDSTAN_VERSION := {version}\n")
    for name in ("stansummary", "stansummary.exe"):
        (folder / "bin" / name).touch()


def test_without_cmdstan_only_stan_is_refused(without_cmdstan):
    phantom = ivim.phantoms.make("head-neck", shape=(4, 4, 1))
    assert ivim.fit(phantom.series, "car", phantom.labels).mask.all()
    with pytest.raises(stan.StanMissing, match="voxelwise install-stan"):
        ivim.fit(phantom.series, "car", phantom.labels, engine="stan")


def test_the_command_installs_once(conda_stand_in, without_cmdstan, capsys):
    assert main(["install-stan"]) == main(["install-stan"]) == 0
    (call,) = conda_stand_in.read_text().splitlines()
    assert "--override-channels --channel conda-forge cmdstan" in call
    assert stan.find_cmdstan().folder.is_relative_to(without_cmdstan)
    assert "CmdStan 2.99.0 is ready" in capsys.readouterr().out


def test_a_broken_off_installation_is_not_used_and_can_be_repeated(conda_stand_in, capsys):
    conda_stand_in.with_suffix(".offline").touch()
    assert main(["install-stan"]) == 2
    assert "could not be installed.\nNo network" in capsys.readouterr().err
    assert not stan.is_installed()
    conda_stand_in.with_suffix(".offline").unlink()
    assert stan.install().version == "2.99.0"


def test_a_cmdstan_of_the_users_own_is_found(without_cmdstan, monkeypatch, tmp_path):
    pretend_cmdstan(without_cmdstan / ".cmdstan" / "cmdstan-2.30.1", "2.30.1")
    assert not stan.is_installed()
    pretend_cmdstan(without_cmdstan / ".cmdstan" / "cmdstan-2.38.0", "2.38.0")
    assert stan.find_cmdstan().version == "2.38.0"
    monkeypatch.setenv("CMDSTAN", str(tmp_path / "named"))
    with pytest.raises(InputError, match="CMDSTAN names"):
        stan.find_cmdstan()
    pretend_cmdstan(tmp_path / "named", "2.37.0")
    assert stan.find_cmdstan().version == "2.37.0"


def test_an_edit_gives_a_new_program_to_the_models_that_it_touches(
    conda_stand_in, monkeypatch, tmp_path
):
    mine = tmp_path / "my models"
    assert main(["install-stan", "--copy-models", str(mine)]) == 0
    before = {name: StanModel.read(name).program for name in (FULL, STEP_1)}
    monkeypatch.setenv(EDITED, str(mine))
    graph = mine / "shared" / "graph.standata"
    graph.write_text("// mine\n" + graph.read_text())
    assert StanModel.read(FULL).program == before[FULL]
    assert StanModel.read(STEP_1).program != before[STEP_1]
    assert [StanModel.read(name).is_edited for name in before] == [False, True]

    assert main(["install-stan", "--copy-models", str(mine)]) == 2
    assert graph.read_text().startswith("// mine")
    graph.unlink()
    with pytest.raises(InputError, match=r"does not hold shared/graph\.standata"):
        StanModel.read(STEP_1)
