import numpy as np
import pytest

from napari_voxelwise import InputError, ivim
from napari_voxelwise.formats.nifti import read_image, write_image
from napari_voxelwise.geometry import Image
from napari_voxelwise.ivim.importing import find_maps


@pytest.fixture(scope="module")
def work():
    phantom = ivim.phantoms.make("abdomen", 200, shape=(24, 20, 2))
    return phantom.series, ivim.fit(phantom.series, "lsq-seg")


@pytest.mark.parametrize(
    ("names", "d_unit", "f_unit"),
    [("D f Dstar", 1, 1), ("sub1_Dt sub1_PF sub1_Dp", 1e3, 100), ("d_map Fivim D_star", 1e6, 1)],
)
def test_names_units_and_convention_of_another_tool(work, tmp_path, names, d_unit, f_unit):
    series, ours = work
    theirs = ours["D"] * d_unit, ours["f"] * f_unit, (ours["D"] + ours["Dstar"]) * d_unit
    flipped = series.affine @ [[-1, 0, 0, 23], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
    for name, values in zip(names.split(), theirs, strict=True):
        write_image(tmp_path / f"{name}.nii.gz", Image(np.nan_to_num(values)[::-1], flipped))
    maps = ivim.import_maps(series, tmp_path, "Other", "sum")
    assert (maps.name, maps.model) == ("Other", "ivim")
    for name in (*ours.parameters, "S0", "rmse"):
        np.testing.assert_allclose(maps[name], ours[name], rtol=1e-3)
    assert "D was therefore subtracted from its D*." in maps.record["notes"]
    assert str(tmp_path) not in str(maps.record)


def test_the_parameters_decide_the_model(work):
    series, ours = work
    maps = ivim.import_maps(series, {"D": ours["D"] * 1e-6})
    assert maps.parameter("D").label == "ADC"
    np.testing.assert_allclose(maps["D"], ours["D"], rtol=1e-5)


@pytest.mark.parametrize(
    ("change", "convention", "cause"),
    [
        (lambda m: m, None, "State the convention"),
        (lambda m: m | {"D": m["D"] * 1e4}, "sum", "no usual unit"),
        (lambda m: m | {"f": m["f"] * 1e3}, "sum", "no usual unit"),
        (lambda m: m | {"f": m["f"][1:]}, "sum", "has shape"),
        (lambda m: m | {"D": m["D"] * 0}, "sum", "no value within"),
        (lambda m: {"f": m["f"]}, "sum", "One of these sets"),
    ],
)
def test_what_cannot_be_known_is_refused(work, change, convention, cause):
    series, ours = work
    given = change({name: ours[name] for name in ("D", "f", "Dstar")})
    with pytest.raises(InputError, match=cause):
        ivim.import_maps(series, given, convention=convention)


def test_files_are_told_apart_by_name(tmp_path):
    for name in ("D", "D_low", "ADC", "f_Dstar", "fDstar", "S0", "._D"):
        (tmp_path / f"{name}.nii").touch()
    assert find_maps(tmp_path) == {"D": tmp_path / "D.nii"}
    (tmp_path / "D_2.nii").touch()
    with pytest.raises(InputError, match="Both"):
        find_maps(tmp_path)


def test_a_public_toolbox_s_maps(shared_data):
    folder = shared_data / "ivim/spinal_cord"
    series = ivim.load_series(folder / "dwi_rl.nii.gz", folder / "bval_rl.txt")
    theirs = ivim.import_maps(series, folder / "reference_maps_rl", convention="separate")
    ours = ivim.fit(series, "lsq-full", theirs.mask)
    stored = read_image(folder / "reference_maps_rl/Fivim_map.nii.gz").data
    np.testing.assert_array_equal(theirs["f"][theirs.mask], stored[theirs.mask])
    assert np.nanmedian(theirs["D"]) == pytest.approx(0.356e-3, rel=0.01)
    # No other fit has a lower residual than least squares.
    assert np.mean((theirs["rmse"] >= 0.99 * ours["rmse"])[theirs.mask]) > 0.97
