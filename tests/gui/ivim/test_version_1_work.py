from test_version_1 import FITS, ROIS, described, unpack


def test_saved_work_of_version_1_comes_back_as_it_was_left(fitting, load, tmp_path):
    load(unpack(tmp_path) / "work.voxelwise")
    state = fitting.state
    assert described(state.rois) == ROIS
    assert set(state.fits) == set(FITS)
    for method, (_, setting, value) in FITS.items():
        assert getattr(state.settings[method], setting) == value
    assert (state.method, state.maps.name, state.overlay) == ("lsq-seg", "lsq-seg", "f")
    assert "by up to 2.0 voxels" in state.series.notes[-1]
    assert list(state.stale) == ["lsq-full"]  # fitted before the motion correction
