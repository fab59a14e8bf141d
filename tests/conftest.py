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
        pytest.skip("../shared/data is absent")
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
