"""Seeded random use of the widget. After each action, screen, table and export must agree."""

import csv
import random

import clinician
import nibabel
import numpy as np
import pytest

from napari_voxelwise.gui.widgets import dialogs
from napari_voxelwise.ivim.export import export_fit
from napari_voxelwise.reports.roi_summary import NAME


class User:
    """Each `do_` method is an action. It returns True if it may remove or replace work."""

    def __init__(self, widget, seed, folder, monkeypatch):
        self.widget, self.viewer, self.state = widget, widget.viewer, widget.state
        self.random, self.folder, self.asked = random.Random(seed), folder, False
        self.series = [clinician.write_series(folder / f"{n}.nii", s0=n) for n in (500, 900)]
        self.mask = clinician.write_image(folder / "liver.nii", clinician.box(slice(2, 9), 3, ...))
        monkeypatch.setattr(dialogs, "ask", self.answer)
        monkeypatch.setattr(dialogs, "save_file", lambda *_: folder / "work.voxelwise")
        monkeypatch.setattr(dialogs, "open_files", lambda *_: [self.random.choice(self.series)])

    def answer(self, parent, question, answers):
        answer = self.random.choice([*answers, None])
        self.asked |= answer is not None
        return answer

    def do_stroke(self):
        self.widget.roi_panel.tools.buttons["brush"].click()
        where = [self.random.randrange(size) for size in self.state.exam.grid.shape]
        self.viewer.layers.selection.active.paint(where, 1)

    def do_new_roi(self):
        self.widget.roi_panel.new_button.click()
        self.do_stroke()

    def do_edit(self):
        menu = self.widget.roi_panel.edit_menu
        clinician.pick(menu, self.random.choice(["next slice", "Fill between", "Duplicate"]))

    def do_select(self):
        self.widget.roi_panel.list.setCurrentRow(self.random.randrange(len(self.state.rois) or 1))

    def do_delete_and_undo(self):
        if self.state.rois:
            self.widget.roi_panel.delete_button.click()
            self.widget.roi_panel.undo_button.click()

    def do_undo(self):
        self.widget.roi_panel.undo_button.click()
        return True

    def do_delete_layer(self):
        layer = self.random.choice(list(self.viewer.layers))
        self.viewer.layers.remove(layer)
        return layer.name in [roi.name for roi in self.state.rois]

    def do_move_layer(self):
        layer = self.random.choice(list(self.viewer.layers))
        layer.translate = layer.translate + 4

    def do_fit(self):
        panel = self.widget.fit_panel
        panel.method.setCurrentText(self.random.choice(["ADC", "lsq-seg", "adaptive"]))
        panel.scope.buttons[self.random.choice(["rois", "slice", "volume"])].click()
        panel.fit_button.click()

    def do_show_other(self):
        bar = self.widget.map_bar
        if self.state.fits:
            bar.fit.setCurrentIndex(self.random.randrange(bar.fit.count()))
            self.random.choice(list(bar.maps.buttons.values())).click()

    def do_change_view(self):
        bar = self.widget.view_bar
        self.random.choice([bar.panes_button, *bar.planes.buttons.values()]).click()
        bar.b_value.setCurrentIndex(self.random.randrange(2))

    def do_correct(self):
        self.widget.data_panel.table.item(1, 1).setText(str(self.random.choice([15, 20, 25])))

    def do_change_slice(self):
        self.viewer.dims.set_current_step(1, self.random.randrange(3))

    def do_drop_mask(self):
        self.widget.open_paths([self.mask])

    def do_open(self):
        saved = list(self.folder.glob("*.voxelwise"))
        self.widget.open_paths([self.random.choice([*self.series, *saved])])

    def do_open_visit(self):
        self.widget.open_tab("Change")
        if self.state.visits:
            self.random.choice(list(self.widget.visits.views.buttons.values())).click()
        else:
            self.widget.visits.file_button.click()

    def do_switch_visit(self):
        self.widget.open_tab(self.random.choice(["Fit", "Change"]))
        if self.state.visits:
            self.random.choice(list(self.widget.visit_switch.buttons.values())).click()

    def do_nudge(self):
        if self.state.visits:
            self.widget.open_tab("Change")
            self.random.choice(self.widget.visits.nudges).stepUp()

    def do_close_visit(self):
        if self.state.visits:
            self.widget.open_tab("Change")
            self.widget.visits.close_button.click()

    def do_save(self):
        self.widget.save_button.click()

    def do_close_dock(self):
        self.viewer.window.remove_dock_widget(self.widget)
        _, self.widget = self.viewer.window.add_plugin_dock_widget(
            "napari-voxelwise", "IVIM fitting"
        )


def check_agreement(widget, folder):
    state, exam, maps = widget.state, widget.state.exam, widget.state.maps
    layers = {layer.name: layer for layer in widget.viewer.layers}
    assert not any(layer.translate.any() for layer in layers.values())
    np.testing.assert_array_equal(
        layers["Diffusion series"].data.T[::-1, ::-1, ::-1], exam.series.signal
    )
    for roi in exam.rois[:10]:
        np.testing.assert_array_equal(layers[roi.name].data.T[::-1, ::-1, ::-1], roi.mask)
    assert exam.live_fit is None or exam.live_fit.maps.name not in exam.stale
    if maps is None or not exam.drawn:
        return
    export_fit(folder, exam.series, maps, exam.drawn, overwrite=True)
    shown = [layer for layer in widget.layers.group.of_role("map").values() if layer.visible]
    assert len(shown) == (state.overlay is not None)
    for layer in shown:
        exported = nibabel.load(folder / f"{state.overlay}.nii.gz").get_fdata()
        scale = maps.parameter(state.overlay).display_scale
        np.testing.assert_allclose(layer.data.T[::-1, ::-1, ::-1], scale * exported, rtol=1e-5)
    rows = csv.DictReader((folder / "rois.csv").read_text("utf-8-sig").splitlines())
    rows, label = [row for row in rows if row["parameter"] == "D"], maps.parameter("D").label
    lines = widget.table.lines
    for roi, row, own, of_map in zip(exam.drawn, rows, lines[::2], lines[1::2], strict=True):
        covered = (roi.mask & maps.mask).sum()
        assert own.cells[NAME].startswith(f"{roi.name}\n")
        assert (f"{covered} of {roi.mask.sum()}" in of_map.remark) == (covered < roi.mask.sum())
        assert ("stale" in of_map.remark) == (maps.name in state.stale)
        for line, column in ((own, "estimate"), (of_map, "mean"))[: 1 + bool(covered)]:
            on_screen = float(line.cells[label].split()[0])
            assert on_screen == pytest.approx(1e3 * float(row[column]), rel=0.006)


def check_nothing_lost(before, exam):
    """Strokes only add, and a fit only gives way to one of the same method."""
    if exam is None:
        assert not before.unsaved
        return
    masks = {roi.key: roi.mask for roi in exam.rois}
    assert all((masks[roi.key] >= roi.mask).all() for roi in before.outlined)
    for old in (each for each in before.fits if not each.live):
        heirs = [new for new in exam.fits if new.request == old.request]
        assert heirs
        if old.request.scope == "volume" and old.is_of(exam.series):
            assert any(new.covers(old.mask) for new in heirs)


@pytest.mark.parametrize("seed", range(2))
def test_screen_table_and_export_agree_and_no_work_is_lost(
    fitting, qtbot, tmp_path, monkeypatch, seed
):
    user = User(fitting, seed, tmp_path, monkeypatch)
    actions = [name for name in dir(user) if name.startswith("do_")] + ["do_fit", "do_stroke"] * 2
    for _ in range(50):
        before, user.asked = dict(user.state.exams), False
        action = user.random.choice(actions) if before else "do_open"
        print(action)
        removes = getattr(user, action)()
        qtbot.waitUntil(lambda: not user.widget.busy, timeout=120_000)
        for key, exam in before.items() if not (removes or user.asked) else ():
            check_nothing_lost(exam, user.state.exams.get(key))
        if user.state.exam:
            check_agreement(user.widget, tmp_path / "export")
