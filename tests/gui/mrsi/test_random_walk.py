"""Whatever a reader does, the screen, the study and its export agree, and blinding holds."""

import csv
import random

import numpy as np
import pytest
from qtpy.QtCore import QEvent, Qt
from qtpy.QtWidgets import QApplication

from napari_voxelwise.formats.scores import CODES, describe
from napari_voxelwise.gui.mrsi.layers.case import PALETTE
from napari_voxelwise.gui.widgets import dialogs

ARROWS = [Qt.Key.Key_Left, Qt.Key.Key_Down, Qt.Key.Key_PageUp, Qt.Key.Key_PageDown]


class Walk:
    """Keeps its own account of the scores, from the keys alone."""

    def __init__(self, reader, path, seed):
        self.reader, self.path, self.random = reader, path, random.Random(seed)
        self.widget, self.state, self.actions = reader.widget, reader.state, {}

    def expected(self):
        return {
            (*who, item): value
            for who, actions in self.actions.items()
            for items, value in actions
            for item in items
        }

    def score(self):
        state, value = self.state, self.random.choice([1, 2, 3, 4, 5, "reject"])
        if self.widget.pad.isVisible():
            items = [state.item]
            if state.region is not None:
                items = [
                    state.item._replace(x=x, y=y, z=z) for x, y, z in np.argwhere(state.region)
                ]
            who = state.reading.reader.lower(), state.reading.mode
            self.actions.setdefault(who, []).append((items, value))
        self.reader.press(str(value)[0])

    def undo(self):
        if self.widget.pad.isVisible():
            del self.actions.get((self.state.reading.reader.lower(), self.state.reading.mode), [])[
                -1:
            ]
        self.reader.press("u")

    def move(self):
        self.reader.press(self.random.choice([*"sbvv", *ARROWS]))

    def select(self):
        if self.state.case and self.state.reading:
            self.state.select(np.indices(self.state.case.shape)[0] == self.random.randrange(7))

    def change_reader(self):
        if self.state.reading:
            self.reader.click(self.widget.leave_button)
        self.widget.tabs.setCurrentIndex(0)
        self.reader.begin(self.random.choice(["e1", "E1", "e2"]), self.random.random() < 0.4)

    def change_tab(self):
        self.widget.tabs.setCurrentIndex(self.random.choice([0, 0, 0, 1, 2, 3, 4]))

    def change_case(self):
        if self.widget.anatomy.isVisible():
            self.widget.anatomy.cases.textActivated.emit(f"case-0{self.random.randint(1, 2)}")

    def delete_layer(self):
        if self.reader.viewer.layers:
            self.reader.viewer.layers.remove(self.random.choice(self.reader.viewer.layers))
            self.reader.press("v")

    def reopen(self):
        self.reader.menu("close")
        self.reader.menu("open", open_file=self.path)

    def check(self):
        widget, state, layers = self.widget, self.state, self.widget.layers.layers
        stored = {(s.reader.lower(), s.mode, s.item): s.score for s in state.study.scores()}
        assert stored == self.expected()
        assert not widget.message.is_error, widget.message.text()
        assert set(self.reader.viewer.layers) == set(layers.values())
        if state.case is None:
            assert not layers
        else:
            assert layers["t2"].name == f"{state.item.case} T2"
            assert state.grid.voxel(self.reader.viewer.dims.point)[2] == state.item.z
        if state.reading is None:
            return
        who = state.reading.reader.lower(), state.reading.mode
        given = stored.get((*who, state.item))
        assert widget.pad.given.text() == (f"Given: {describe(given)}" if given else "Not scored")
        if state.case and widget.pad.isVisible():
            codes = np.zeros(state.case.shape, int)
            for (*by, item), value in stored.items():
                if (*by, item.case) == (*who, state.item.case):
                    codes[item.voxel] = CODES[value]
            assert np.array_equal(layers["scores"].data, PALETTE[state.grid.to_display(codes)])


@pytest.mark.parametrize("seed", [1, 2])
def test_a_random_walk(reader, study_path, tmp_path, monkeypatch, seed):
    monkeypatch.setattr(dialogs, "ask", lambda parent, question, answers: answers[0])
    walk = Walk(reader, study_path, seed)
    weights = {walk.score: 8, walk.undo: 2, walk.move: 4, walk.select: 1, walk.change_reader: 2}
    weights |= {walk.change_tab: 2, walk.change_case: 1, walk.delete_layer: 1, walk.reopen: 0.4}
    for action in [walk.change_reader, *walk.random.choices([*weights], [*weights.values()], k=70)]:
        action()
        reader.settle()
        walk.check()
    walk.reopen()
    reader.menu("export", open_folder=tmp_path / "out")
    with (tmp_path / "out/scores.csv").open(encoding="utf-8-sig") as file:
        exported = [row["score"] for row in csv.DictReader(file)]
    assert sorted(exported) == sorted(map(str, walk.expected().values()))
    assert len(exported) > 10
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    windows = [each for each in QApplication.topLevelWidgets() if each.isVisible()]
    assert windows == [reader.window]
    vars(walk).clear()
