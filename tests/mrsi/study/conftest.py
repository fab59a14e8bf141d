import pytest

from napari_voxelwise import mrsi


@pytest.fixture
def study(study_path):
    with mrsi.Study.open(study_path) as opened:
        yield opened
