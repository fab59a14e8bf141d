import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

SHARED = Path(__file__).resolve().parents[2] / "shared"

settings.register_profile("quick", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared_data():
    """Public scanner files, which are kept outside the project."""
    if not (SHARED / "data").is_dir():
        absent = pytest.fail if os.environ.get("VOXELWISE_REQUIRE_DATA") else pytest.skip
        absent("../shared/data is absent")
    return SHARED / "data"


@pytest.fixture
def study_path(tmp_path, tmp_path_factory):
    """An unscored study of two small simulated cases."""
    import small_study

    return small_study.fresh_copy(tmp_path_factory, tmp_path / "trial.mrsistudy")


@pytest.fixture
def study_sources(tmp_path_factory):
    """The (spectra, T2, gland) files that `study_path` was made from."""
    import small_study

    return small_study.template(tmp_path_factory.getbasetemp())[1]


@pytest.fixture(scope="session")
def cmdstan():
    """The real CmdStan. In CI its absence is a failure."""
    from napari_voxelwise.ivim import stan

    if not stan.is_installed() and not os.environ.get("CI"):
        pytest.skip("CmdStan is absent: run `voxelwise install-stan`")
    return stan.find_cmdstan()


@pytest.fixture
def without_cmdstan(monkeypatch, tmp_path):
    """A computer on which CmdStan was never installed. Gives the folder that it would go into."""
    monkeypatch.delenv("CMDSTAN", raising=False)
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    for variable in ("HOME", "USERPROFILE", "XDG_CACHE_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def conda_stand_in(without_cmdstan, monkeypatch, tmp_path):
    """A micromamba that needs no network. It notes its arguments in the file that this gives."""
    if os.name == "nt":
        pytest.skip("The stand-in is a shell script")
    tool = tmp_path / "tools" / "micromamba"
    tool.parent.mkdir()
    tool.write_text(
        '#!/bin/sh\necho "$@" >> "$0.calls"\nmkdir -p "$4/bin/cmdstan/bin"\ncd "$4/bin/cmdstan"\n'
        'echo "CMDSTAN_VERSION := 2.99.0" > makefile\ntouch bin/stansummary\n'
        'if [ -e "$0.offline" ]; then echo "No network"; exit 1; fi\n'
    )
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tool.parent), prepend=os.pathsep)
    return tool.with_suffix(".calls")
