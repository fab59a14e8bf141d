import clinician
import nibabel
import npe2
import numpy as np
import pytest
import scanner
from napari.settings import get_settings

from napari_voxelwise import InputError, ivim
from napari_voxelwise.cli import main
from napari_voxelwise.gui import plugin
from napari_voxelwise.gui.ivim.layers.convert import write_layers

PLUGIN = "napari-voxelwise"


def test_bad_files_are_named_and_cost_no_roi(
    fitting, settle, load, paint, series_path, answers, tmp_path
):
    load(series_path)
    drawn, series = paint(), fitting.state.series
    cut = clinician.write_series(tmp_path / "cut.nii")
    cut.write_bytes(cut.read_bytes()[:3000])
    far = clinician.AFFINE + np.eye(4, k=3) * 900
    mask = clinician.write_image(tmp_path / "far.nii", clinician.box(3, 3), far)
    short = clinician.write_series(tmp_path / "short.nii")
    short.with_suffix(".bval").write_text("0 100 800")
    (tmp_path / "letter.docx").write_text("Dear colleague")
    for path, cause in [
        (cut, "cut.nii"),
        (mask, "elsewhere in space"),
        (tmp_path / "letter.docx", "letter.docx"),
        (short, "3 b-values, but the series has 7 volumes"),
    ]:
        load(path)
        assert fitting.message.is_error
        assert cause in fitting.message.text()
        assert fitting.state.series is series
        assert np.array_equal(fitting.state.rois[0].mask, drawn)

    fitting.load_panel.b_values.field.setText("0, 10, 50, 100, 200, 500, 900")
    answers.give("ask", "Discard")
    fitting.load_panel.b_values.apply_button.click()
    settle()
    assert fitting.state.series.b_values.tolist() == [0, 10, 50, 100, 200, 500, 900]
    assert fitting.load_panel.b_values.isHidden()


def test_a_mask_waits_for_its_series_b_values(fitting, settle, load, answers, tmp_path):
    mask = clinician.write_image(tmp_path / "liver.nii", clinician.box(slice(2, 6), 3, 2))
    load(mask)
    assert "open next" in fitting.status.offer.line.text()
    load(clinician.write_series(tmp_path / "bare.nii", listed=False))
    assert "No b-values" in fitting.message.text()
    (tmp_path / "protocol.txt").write_text("\n".join(map(str, clinician.B_VALUES)))
    answers.give("open_file", tmp_path / "protocol.txt")
    fitting.load_panel.b_values.file_button.click()
    settle()
    (roi,) = fitting.state.rois
    assert roi.name == "liver"
    assert np.array_equal(roi.mask, clinician.box(slice(2, 6), 3, 2))
    assert fitting.state.exam.grid.voxel(fitting.viewer.dims.point)[2] == 2


def test_a_dropped_study_is_picked_joined_corrected_and_exported(
    fitting, settle, fit, answers, tmp_path
):
    truth, study = scanner.Truth.make(b_values=(0, 50, 100, 400, 800)), tmp_path / "study"
    for volume in range(5):
        images = scanner.changed(scanner.classic(truth.only(volume)), SeriesNumber=10 + volume)
        scanner.save(study / str(volume), images)
    scanner.save(study / "other", scanner.changed(scanner.classic(truth), SeriesNumber=20))
    scanner.save(study / "t2", scanner.anatomy(truth))
    answers.give("choose", [1, 2, 3, 4, 5])
    clinician.drop(fitting.viewer.window._qt_viewer, study)
    settle()
    np.testing.assert_allclose(fitting.state.series.signal, truth.signal)
    assert "and 4 more" in fitting.load_panel.summary.text()

    answers.give("open_folder", study)
    fitting.data_panel.anatomy_folder_button.click()
    settle()
    assert fitting.layers.images.underlay.name == "Anatomy"
    fitting.view_bar.anatomy_button.click()
    assert fitting.layers.images.underlay.name == "Diffusion series"
    clinician.drop(fitting, study / "t2")
    settle()
    assert fitting.layers.images.underlay.name == "Anatomy"

    fit()
    table = fitting.data_panel.table
    table.item(1, 1).setText("fifty")
    assert "fifty" in fitting.message.text()
    assert table.item(1, 1).text() == "50"
    table.item(1, 1).setText("25,5")
    table.item(3, 0).setCheckState(type(table.item(3, 0).checkState()).Unchecked)
    assert fitting.state.series.b_values.tolist() == [0, 25.5, 100, 800]
    assert len(fitting.layers.group.layers["series"].data) == 4
    assert "lsq-full" in fitting.state.stale
    assert "from 50 to 25.5" in fitting.facts.text.text()
    assert "from 50 to 25.5" in " ".join(fit("adc", "volume").record["notes"])

    fitting.data_panel.formats["parametric_map"].click()
    fitting.data_panel.bids.setText("sub-01")
    answers.give("open_folder", tmp_path / "out")
    fitting.data_panel.export_button.click()
    settle()
    assert list((tmp_path / "out").glob("sub-01_*param-D_*.nii.gz"))
    assert list((tmp_path / "out").rglob("*.dcm"))


def test_a_finer_t2_lies_on_the_series_slices(fitting, load, series_path, tmp_path):
    affine = np.array([[-0.5, 0, 0, 40], [0, 0.5, 0, -30], [0, 0, 2, 0], [0, 0, 0, 1]])
    world = nibabel.affines.apply_affine(affine, np.moveaxis(np.indices((150, 120, 14)), 0, -1))
    ramp = (500.3 + world @ [1, 3, 7]).astype(np.float32)
    load(clinician.write_image(tmp_path / "t2.nii", ramp, affine), series_path)
    layer, grid = fitting.viewer.layers["Anatomy"], fitting.state.exam.grid
    assert tuple(layer.scale) == (5, 0.5, 0.5)
    assert fitting.viewer.dims.nsteps[1] == 3
    voxel = (5.125, 7.375, 1)
    index = tuple(np.rint(layer.world_to_data(grid.position(voxel))).astype(int))
    place = nibabel.affines.apply_affine(clinician.AFFINE, voxel)
    assert layer.data[index] == pytest.approx(500.3 + place @ [1, 3, 7], abs=0.01)


@pytest.mark.parametrize("napari_order", [True, False])
def test_an_open_layer_and_its_labels(fitting, settle, fit, series_path, napari_order):
    signal, labels = nibabel.load(series_path).get_fdata(), clinician.box(slice(2, 6), 3)
    source = fitting.viewer.add_image(signal.T if napari_order else signal, name="raw", rgb=False)
    fitting.viewer.add_labels(labels.T if napari_order else labels, name="mine")
    clinician.pick(fitting.load_panel.other_menu, "raw")
    settle()
    fitting.load_panel.b_values.field.setText(" ".join(map(str, clinician.B_VALUES)))
    fitting.load_panel.b_values.apply_button.click()
    settle()
    assert not source.visible
    assert fitting.layers.letters.shown == ""
    expected = np.where(labels, clinician.true_d(), np.nan)
    np.testing.assert_allclose(fit()["D"], expected, rtol=0.01)


def test_the_users_own_shapes_and_labels_become_rois(fitting, settle, load, fit, series_path):
    viewer, state = fitting.viewer, fitting.state
    load(series_path)
    get_settings().experimental.triangulation_backend = "pure_python"  # numba takes 10 s
    shapes = viewer.add_shapes(ndim=4, name="drawn")  # as napari's button makes it: scale 1
    corners = [(1.5, 2.5, 1), (6.5, 2.5, 1), (6.5, 9.5, 1), (1.5, 9.5, 1)]
    shapes.add_rectangles([[(0, *state.exam.grid.position(corner)) for corner in corners]])
    assert "Use as ROIs" in fitting.status.offer.buttons
    assert np.array_equal(fit().mask, clinician.box(slice(2, 7), slice(3, 10)))

    viewer.layers.selection.active = fitting.layers.group.layers["series"]
    viewer._new_labels()
    labels = viewer.layers[-1]
    labels.data[4, 0, 0, 0], labels.data[0, 2, 19, 22] = 1, 7
    clinician.pick(fitting.roi_panel.import_menu, labels.name)
    settle()
    assert [np.argwhere(roi.mask).tolist() for roi in state.rois[1:]] == [
        [[23, 19, 2]],
        [[1, 0, 0]],
    ]

    viewer.layers.remove(fitting.layers.rois.layer(state.rois[0].key))
    settle()
    assert len(state.rois) == 2
    fitting.roi_panel.undo_button.click()
    assert state.rois[0].mask.sum() == 35


def test_naparis_reader_samples_and_save(viewer, qtbot, answers, series_path, tmp_path):
    mask = clinician.write_image(tmp_path / "liver.nii", clinician.box(slice(2, 6), 3))
    image, labels = viewer.open([mask, series_path], plugin=PLUGIN, opacity=0.9)
    assert (image.data.shape, image.opacity, labels.data.sum()) == ((7, 3, 20, 24), 0.9, 4)
    widget = viewer.window.dock_widgets["IVIM fitting (napari-voxelwise)"]
    qtbot.waitUntil(lambda: not widget.busy, timeout=60_000)
    widget.state.choose(method="lsq-full")
    widget.fit_panel.fit_button.click()
    qtbot.waitUntil(lambda: not widget.busy, timeout=120_000)

    assert viewer.layers[0] is image
    viewer.layers["D (10⁻³ mm²/s)"].save(str(tmp_path / "map.nii.gz"))
    saved = nibabel.load(tmp_path / "map.nii.gz")
    np.testing.assert_allclose(saved.affine, clinician.AFFINE)
    np.testing.assert_allclose(saved.get_fdata(), widget.state.maps["D"], rtol=1e-6)
    viewer.layers.save(str(tmp_path / "all.nii.gz"))
    series = ivim.load_series(tmp_path / "all_Diffusion_series.nii.gz")
    np.testing.assert_array_equal(series.signal, widget.state.series.signal)
    (roi,) = ivim.load_rois(tmp_path / "all_rois.nii.gz", series)
    assert (roi.name, roi.colour) == ("liver", widget.state.rois[0].colour)
    assert np.array_equal(roi.mask, clinician.box(slice(2, 6), 3))
    with pytest.raises(InputError, match="already exists"):
        write_layers(
            str(tmp_path / "all.nii.gz"), [each.as_layer_data_tuple() for each in viewer.layers]
        )

    answers.give("ask", None)
    count = len(viewer.layers)
    viewer.open_sample(PLUGIN, "pelvis")
    qtbot.waitUntil(lambda: not widget.busy, timeout=60_000)
    assert (len(viewer.layers), list(widget.state.fits)) == (count, ["lsq-full"])
    answers.give("ask", "Discard")
    viewer.open_sample(PLUGIN, "pelvis")
    qtbot.waitUntil(lambda: not widget.busy, timeout=60_000)
    names = [layer.name for layer in viewer.layers]
    assert names == ["Diffusion series", "muscle", "prostate", "tumour"]
    assert widget.state.exam.truth["D"].shape == widget.state.series.shape
    assert not widget.state.fits


def test_without_a_window_the_manifest_still_gives_layers(series_path, tmp_path):
    manifest = npe2.PluginManifest.from_distribution(PLUGIN)
    manifest.validate_imports()
    ((data, options, kind),) = plugin.get_reader(str(series_path))(str(series_path))
    assert (data.shape, options["scale"], kind) == ((7, 3, 20, 24), (1, 5, 2, 2), "image")
    assert plugin.head_neck()[0][0].shape == (9, 1, 128, 128)
    (tmp_path / "photos").mkdir()
    assert plugin.get_reader(str(tmp_path / "photos")) is None


def test_view_refuses_a_missing_path(capsys, tmp_path):
    assert main(["view", str(tmp_path / "absent.nii")]) == 2
    assert "absent.nii" in capsys.readouterr().err


def test_a_mask_never_lands_on_the_last_patient(fitting, settle, load, series_path, tmp_path):
    load(series_path)
    first = fitting.state.series
    load(clinician.write_series(tmp_path / "next.nii", s0=500, listed=False))
    load(clinician.write_image(tmp_path / "liver.nii", clinician.box(slice(2, 6), 3)))
    assert (fitting.state.series, fitting.state.rois) == (first, [])
    fitting.load_panel.b_values.field.setText(" ".join(map(str, clinician.B_VALUES)))
    fitting.load_panel.b_values.apply_button.click()
    settle()
    assert fitting.state.series.signal.max() == 500
    assert [roi.name for roi in fitting.state.rois] == ["liver"]


@pytest.mark.parametrize("by_napari", [False, True])
def test_a_series_opens_from_the_3d_view(fitting, load, settle, series_path, tmp_path, by_napari):
    load(series_path)
    fitting.viewer.dims.ndisplay = 3
    other = clinician.write_series(tmp_path / "next.nii", s0=500)
    if by_napari:
        fitting.viewer.open(other, plugin=PLUGIN)
        settle()
    else:
        load(other)
    assert fitting.viewer.dims.ndisplay == 2
    assert [layer.data.max() for layer in fitting.viewer.layers] == [500]


def test_what_is_shown_is_what_is_fitted(fitting, settle, load, paint, fit, series_path):
    viewer, state = fitting.viewer, fitting.state
    load(series_path)
    own = viewer.add_labels(np.zeros(state.exam.grid.shape, "u1"), scale=state.exam.grid.scale)
    own.paint((1, 5, 5), 1)
    first = fit().mask
    own.visible = True
    own.paint((2, 14, 16), 1)
    own.translate = (0, 0, 4)
    settle()
    on_screen = state.exam.grid.from_display(np.roll(own.data, 2, axis=2) > 0)
    assert on_screen.sum() > first.sum()
    assert np.array_equal(fit().mask, on_screen)

    layer = fitting.layers.rois.layer(state.rois[0].key)
    layer.mode, layer.affine = "transform", np.eye(4) + 60 * np.eye(4, k=2) * [0, 0, 0, 1]
    settle()
    assert layer.data_to_world((0, 0, 0)) == (0, 0, 0)
    assert layer.mode == "pan_zoom"
