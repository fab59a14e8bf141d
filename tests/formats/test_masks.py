"""What counts as a mask, and what its labels are called."""

import nibabel
import nrrd
import numpy as np
import pytest
import scanner
from scanner import Truth
from scipy import ndimage

from napari_voxelwise import InputError, ivim
from napari_voxelwise.formats.common.files import read_text
from napari_voxelwise.formats.detect.rois import PlacedRois
from napari_voxelwise.formats.nifti import write_image, write_rois
from napari_voxelwise.geometry import Image
from napari_voxelwise.ivim.loading import mask_or_anatomy, place_rois

TRUTH = Truth.make((24, 20, 5))
SERIES = ivim.Series(TRUTH.signal, TRUTH.b_values, TRUTH.affine)
GLAND, LESION = np.zeros((2, *SERIES.shape), bool)
GLAND[2:18, 1:15, 1:4] = LESION[3:5, 2:5, 2] = True
LABELS = (3 * GLAND + 4 * LESION).astype(np.int16)


def written(folder, data, kind="nii"):
    if kind == "nrrd":
        placed = {"space directions": TRUTH.lps[:3, :3].T, "space origin": TRUTH.lps[:3, 3]}
        nrrd.write(str(folder / "a.nrrd"), data, {"space": "LPS", **placed})
    else:
        write_image(folder / "a.nii", Image(data, TRUTH.affine))
    return folder / f"a.{kind}"


@pytest.mark.parametrize("kind", ["nii", "nrrd"])
@pytest.mark.parametrize(
    ("outside", "inside"),
    [
        (0, 255),
        (0, 0.004),
        (0, 0.3),
        (0, 737.65),
        (0, -1),
        (0, 5e9),
        (np.nan, 1),
        (-1024, -1023),
        (-1024, 0),
        (0.2, 0.7),
        (100, 200),
    ],
)
def test_any_two_values_make_a_mask(tmp_path, kind, outside, inside):
    path = written(tmp_path, np.where(GLAND, inside, outside).astype(np.float32), kind)
    (roi,) = mask_or_anatomy(path, SERIES).rois
    assert np.array_equal(roi.mask, GLAND)


@pytest.mark.parametrize(("slope", "intercept"), [(737.65, 0), (0.01, 0), (2, 0), (1.5, -7)])
def test_labels_under_the_scaling_of_their_image(tmp_path, slope, intercept):
    image = nibabel.Nifti1Image(LABELS, TRUTH.affine)
    image.header.set_slope_inter(slope, intercept)
    image.to_filename(tmp_path / "a.nii")
    assert np.array_equal(mask_or_anatomy(tmp_path / "a.nii", SERIES).label_map(), LABELS)


@pytest.mark.parametrize("full", [1, 255])
def test_an_interpolated_mask_counts_from_one_half(tmp_path, full):
    blurred = ndimage.gaussian_filter(GLAND.astype(float), (0.7, 0.8, 0))
    path = written(tmp_path, np.round(full * blurred, 3 * (full == 1)))
    assert np.array_equal(mask_or_anatomy(path, SERIES).label_map() > 0, blurred >= 0.5)


@pytest.mark.parametrize("scale", [1, 1 / 4000, 1 / 40, 1e-7])
def test_anatomy_of_any_range_is_no_mask(tmp_path, scale):
    data = TRUTH.signal[..., 0] * scale
    data = np.rint(data) if scale > 0.01 else data
    assert np.array_equal(mask_or_anatomy(written(tmp_path, data), SERIES).data, data)


def test_public_images_are_told_apart(shared_data):
    series = ivim.load_series(shared_data / "dwi/siemens_trace_skyra")
    assert isinstance(mask_or_anatomy(shared_data / "anatomy/prostate_t2", series), Image)
    for path in shared_data.glob("ivim/abdomen/*/*.nii.gz"):
        if nibabel.load(path).ndim == 3:
            series = ivim.load_series(path.with_name("dwi.nii.gz"))
            assert isinstance(mask_or_anatomy(path, series), PlacedRois)


def test_a_mask_as_a_folder_of_dicom_images(tmp_path):
    series = ivim.load_series(scanner.save(tmp_path / "dwi", scanner.classic(TRUTH)))
    images = scanner.anatomy(Truth(GLAND[..., None], (0,), TRUTH.lps), RescaleSlope=1.7)
    folder = scanner.save(tmp_path / "mask", images)
    for source in (folder, images[0].filename):
        assert np.array_equal(ivim.load_mask(source, series), GLAND)
        assert np.array_equal(mask_or_anatomy(source, series).label_map(), GLAND)
    scanner.save(folder, scanner.changed(images, PatientID="other"))
    with pytest.raises(InputError, match="different patient"):
        ivim.load_mask(folder, series)


def test_labels_keep_their_numbers_through_volumes_and_saving(tmp_path):
    drawn = np.zeros((*SERIES.shape, 7), np.int16)
    drawn[:, :, :2, 0], drawn[:, :, 2:, 6] = 100 * LABELS[:, :, :2], 100 * LABELS[:, :, 2:]
    rois = ivim.load_rois(written(tmp_path, drawn), SERIES)
    assert [roi.name for roi in rois] == ["ROI 300", "ROI 700"]
    write_rois(tmp_path / "saved.nii", rois, TRUTH.affine)
    assert np.array_equal(nibabel.load(tmp_path / "saved.nii").dataobj, 100 * LABELS)


@pytest.mark.parametrize(("volumes", "names"), [(3, ["ROI 1", "ROI 3"]), (7, ["ROI 1"])])
def test_binary_volumes_are_rois_unless_they_follow_the_series(tmp_path, volumes, names):
    drawn = np.zeros((*SERIES.shape, volumes), bool)
    drawn[..., 0], drawn[..., 2] = GLAND, LESION
    assert [roi.name for roi in ivim.load_rois(written(tmp_path, drawn), SERIES)] == names


def test_a_mask_between_two_slices_does_not_vanish(tmp_path):
    thin = TRUTH.affine @ nibabel.affines.from_matvec(np.diag([1, 1, 0.5]), [0, 0, 1.6])
    write_image(tmp_path / "a.nii", Image(LESION[..., 2:3], thin))
    placed = place_rois(tmp_path / "a.nii", SERIES)
    assert np.array_equal(placed.label_map(), LESION)
    assert "nearest voxels" in placed.notes[0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "table",
    [
        "Index\tName\n7\tLäsion\n",
        "index,name\r\n7,Läsion\r\n,\r\n\r\n",
        'My labels\n\nname ; INDEX;volume\n"Läsion" ; 7,0;2,5\n;3;\n',
    ],
)
def test_label_tables_as_people_save_them(tmp_path, table, encoding):
    (tmp_path / "a.tsv").write_bytes(table.encode(encoding))
    rois = ivim.load_rois(written(tmp_path, LABELS), SERIES)
    assert [roi.name for roi in rois] == ["ROI 3", "Läsion"]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("id\tname\n7\ta\n", "no column named index"),
        ("index\tname\n7\ta\n7\tb\n", "line 3: label 7"),
    ],
)
def test_a_faulty_label_table_is_named(tmp_path, table, cause):
    (tmp_path / "a.tsv").write_text(table)
    with pytest.raises(InputError, match=cause):
        ivim.load_rois(written(tmp_path, LABELS), SERIES)


NAMES = {
    "cp1252": "Müller Jörg François José Søren Åsa Björn Zoë Renée Núñez Gonçalves Strauß Héloïse "
    "Niccolò João Þór Jürgen Mäkinen Peña Šimon O\u2019Brien Süß Éric Conceição "
    "Hämäläinen Jääskeläinen "
    "Größe Ólafsdóttir Æbelø Çelik Íñigo Noël Lefèvre Weiß Ångström Güçlü",
    "utf-8": "Müller Dvořák Łukasz Иванов 山田 Jääskeläinen Güçlü Åsa",
}


@pytest.mark.parametrize("rows", [1, 8, 200])
def test_names_in_excels_csv(tmp_path, rows):
    garbled = []
    for encoding, names in NAMES.items():
        for name in names.split():
            text = "case,x,y,z,reader,score\r\n" + f"case-01,1,2,1,{name},3\r\n" * rows
            (tmp_path / "a.csv").write_bytes(text.encode(encoding))
            garbled += [name] * (read_text(tmp_path / "a.csv", 1) != text)
    assert garbled == []
