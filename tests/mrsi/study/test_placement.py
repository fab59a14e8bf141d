import csv

import nibabel
import numpy as np
import pytest
from small_study import SHAPE

from napari_voxelwise import InputError
from napari_voxelwise.formats.nifti import write_image
from napari_voxelwise.geometry import Image, subdivide, transform
from napari_voxelwise.mrsi.study.placement import voxel_means


def test_a_histology_mask_is_placed_by_its_world_coordinates(study, tmp_path):
    shape, affine = subdivide(SHAPE, study.cases["case-01"].affine)
    mask = np.zeros(shape, np.uint8)
    mask[10:16, 10:15, 5:10] = 1  # a voxel, and a fifth of the next
    mask[24:27, 21:23, 11:13] = 2  # too small for half of any
    flipped = nibabel.Nifti1Image(mask, affine).as_reoriented([[1, -1], [0, 1], [2, -1]])
    flipped.to_filename(tmp_path / "Mustermann.nii")
    write_image(tmp_path / "empty.nii", Image(0 * mask, affine))
    study.add_reference_mask("case-01", tmp_path / "Mustermann.nii")
    study.add_reference_mask("case-02", tmp_path / "empty.nii")
    first, second = study.reference_maps("histology").values()
    assert np.argwhere(first == 5).tolist() == [[2, 2, 1], [5, 4, 2]]
    assert (second == 1).all()
    assert b"Mustermann" not in study.path.read_bytes()
    affine[:3, 3] += 500
    with pytest.raises(InputError, match="covers no voxel"):
        study.add_reference_mask("case-01", Image(mask, affine))


@pytest.mark.parametrize(
    "text",
    [
        "case,x,y,z,tumour\ncase-01,1,2,3,yes\ncase-01,2,2,3,0\ncase-01,3,2,3,\n",
        "case,x,y,z,tumour,score\ncase-01,1,2,3,1,7\ncase-01,1,2,3,0,\ncase-01,2,2,3,0,\n",
        "Biopsies\nTumor;Case;X;Y;Z\n1;CASE-01;1;2;3\nNo;case-01;2;2;3\n",
        "case,x,y,z,reader,score\ncase-01,1,2,3,Biopsy,5\ncase-01,2,2,3,Biopsy,1\n"
        "case-01,4,2,3,e1,5\n",
    ],
)
def test_a_reference_table_leaves_other_voxels_unknown(study, tmp_path, text):
    (tmp_path / "t.csv").write_text(text)
    assert study.import_reference(tmp_path / "t.csv", "biopsy") == ["case-01"]
    [codes] = study.reference_maps("biopsy").values()
    assert (codes[1, 2, 3], codes[2, 2, 3], np.count_nonzero(codes)) == (5, 1, 2)
    assert (study.readers(), study.scores(), study.history()) == ([], [], [])


@pytest.mark.parametrize("unit", [1, 1e3, 1e6])
def test_each_voxel_gets_the_mean_of_an_oblique_diffusion_map(study, tmp_path, unit):
    case = study.cases["case-01"]
    centres = transform(case.affine, np.argwhere(np.ones(SHAPE)))
    affine, (cos, sin) = np.diag([1.5, 1.5, 2, 1]), (np.cos(0.4), np.sin(0.4))
    affine[:2, :2] = 1.5 * np.array([[cos, -sin], [sin, cos]])
    affine[:3, 3] = centres.mean(axis=0) - affine[:3, :3] @ [50, 50, 25]
    world = transform(affine, np.argwhere(np.ones((100, 100, 50)))).reshape(100, 100, 50, 3)

    def true_d(points):
        return 1.3e-3 + (points - centres.mean(axis=0)) @ [6e-6, -3e-6, 4e-6]

    fitted = transform(np.linalg.inv(case.affine), world)[..., 0] < SHAPE[0] - 1.3
    write_image(tmp_path / "D.nii.gz", Image(unit * true_d(world) * fitted, affine))
    write_image(tmp_path / "f.nii.gz", Image((0.1 if unit == 1 else 10.0) * fitted, affine))
    assert study.add_underlays("case-01", tmp_path) == ["D", "f"]
    means = voxel_means(study.underlays("case-01")["D"], case).ravel()
    known = np.isfinite(means)
    np.testing.assert_array_equal(~known, np.indices(SHAPE)[0].ravel() == SHAPE[0] - 1)
    np.testing.assert_allclose(means[known], true_d(centres)[known], rtol=0.004)

    study.reading("an").score_region("case-01", [(3, 3, 2)], 2)
    study.export(tmp_path / "out")
    [row] = csv.DictReader((tmp_path / "out/scores.csv").read_text().splitlines())
    expected = true_d(centres).reshape(SHAPE)[3, 3, 2], 0.1
    assert (float(row["mean_D"]), float(row["mean_f"])) == pytest.approx(expected, rel=0.004)
    assert len((tmp_path / "out/diffusion.csv").read_text().splitlines()) == 1 + case.pool.sum()
    affine[2, 3] += 300
    with pytest.raises(InputError, match="no value within the spectra of case-01"):
        study.add_underlays("case-01", {"ADC": Image(true_d(world), affine)})
