import re

import numpy as np
from qtpy.QtCore import QEvent, Qt
from qtpy.QtWidgets import QAbstractItemView, QAbstractSlider, QApplication, QComboBox
from small_study import PATIENTS, SHAPE

from napari_voxelwise import mrsi
from napari_voxelwise.formats.scores import Item
from napari_voxelwise.geometry import Image

GETTERS = [
    "text",
    "toolTip",
    "statusTip",
    "whatsThis",
    "windowTitle",
    "title",
    "accessibleName",
    "toPlainText",
]


def everything_shown(reader):
    """Every text, tooltip and slider position that can be seen or hovered over."""
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    viewer, plot = reader.viewer, reader.widget.spectrum.plot
    found = [viewer.title, viewer.status, viewer.help, viewer.tooltip.text, plot.viewRange()]
    found += [
        each.text
        for each in viewer.canvas.overlays.values()
        if each.visible and hasattr(each, "text")
    ]
    parts = [*QApplication.allWidgets(), *plot.scene().items()]
    for part in filter(lambda each: each.isVisible(), parts):
        found += [getattr(part, name)() for name in GETTERS if callable(getattr(part, name, 0))]
        if isinstance(part, QComboBox | QAbstractItemView) and (model := part.model()):
            found += [model.index(row, 0).data() for row in range(model.rowCount())]
        if isinstance(part, QAbstractSlider):
            found.append(f"slider at {part.value()}")
    return {str(each) for each in found}


def test_a_blinded_reading_by_keyboard_resumes_in_place(reader, study_path):
    start, state = reader.widget.start, reader.state
    start.subsample.setValue(10)
    start.repeats.setValue(20)
    reader.begin("e1", blinded=True)
    items = state.reading.items
    reader.press(*"5r", "s", "1", Qt.Key.Key_Backspace, "2", "4", "u", Qt.Key.Key_Left)
    assert (reader.scores(), state.item) == ([5, "reject", 2], items[4])
    reader.menu("close")

    reader.menu("open", open_file=study_path)
    assert start.readings.item(0).text() == "e1, blinded: 3 of 12"
    reader.begin("E1", blinded=True)
    assert state.item == items[4]
    reader.press(*"3" * 12)
    assert [score.item for score in state.study.scores()][3:] == [*items[4:], items[2]]
    assert "finished" in reader.widget.message.text()
    reader.click(reader.widget.leave_button)
    reader.widget.tabs.setCurrentIndex(1)
    assert state.study.events() == []


def test_nothing_on_screen_betrays_a_blinded_spectrum(reader):
    widget, state, viewer = reader.widget, reader.state, reader.viewer
    maps = {"score": np.full(SHAPE, 5, np.int8), "ratio": np.full(SHAPE, 7.77)}
    state.study.add_run("robot", dict.fromkeys(state.study.cases, maps))
    for name, case in state.study.cases.items():
        state.study.add_reference_mask(name, Image(case.pool, case.affine))
        state.study.add_underlays(name, {"D": Image(np.full(SHAPE, 1e-3), case.affine)})
    reader.begin("expert")
    state.show_underlay("D")
    reader.press(*"545")
    for tab in (*range(1, widget.tabs.count()), 0):
        widget.tabs.setCurrentIndex(tab)
        reader.settle()
    state.go_to(Item("case-02", 3, 3, 2))
    reader.settle()
    viewer.mouse_over_canvas = True
    viewer.cursor.position = state.grid.position((3, 3, 2))
    viewer.update_status_from_cursor()
    leak = re.compile(
        rf"case-\d|{PATIENTS}|simulated-\d|trial|expert|robot|7\.77|CC/C|\bratio\b|\bT2\b|Scores"
        r"|\d+, \d+, \d+|S–I|histology|mm²|noise SD"
    )
    assert len([text for text in everything_shown(reader) if leak.search(text)]) > 5

    own = viewer.add_image(np.ones((4, 4)), name="case-01 T2, opened by the user")
    reader.click(widget.leave_button)
    widget.start.repeats.setValue(50)
    reader.begin("e1", blinded=True)
    screens, heights = [], set()
    for key in "1234b5ro" * 3:
        reader.press(key)
        own_words = {widget.pad.progress.text(), widget.pad.given.text()}
        caption = widget.spectrum.caption.toPlainText()
        assert re.fullmatch(r"\nSNR \d+\n(phase and[a-z ]+\n)?Grey band: noise ±2 SD", caption)
        screens.append(everything_shown(reader) - own_words - {caption})
        ppm, curve = widget.spectrum.curve.getData()
        heights.add(0.3 < np.ptp(curve[(ppm > 2.3) & (ppm < 3.5)]) < 1)
    assert [text for text in screens[0] if leak.search(text)] == []
    # Whatever the words, nothing but the progress, the curve and its SNR differs between spectra.
    assert set.union(*screens) - set.intersection(*screens) == set()
    assert (heights, state.reading.done) == ({True}, 18)
    assert list(viewer.layers) == [own]
    assert not reader.window.centralWidget().isVisible()
    assert not widget.spectrum.plot.getAxis("left").isVisible()
    assert [name for name, action in widget.menu_actions.items() if action.isEnabled()] == ["close"]
    widget.tabs.setCurrentIndex(1)
    assert widget.tabs.currentIndex() == 0
    for shown in (False, True):
        widget.parent().setVisible(shown)
        reader.settle()
        assert reader.window.centralWidget().isVisible() != shown
    reader.menu("close")
    assert own.name in everything_shown(reader)
    assert reader.window.centralWidget().width() > 300


def test_unblinding_early_asks_and_is_recorded(reader, answers, study_path, tmp_path):
    widget, state = reader.widget, reader.state
    reader.begin("e1", blinded=True)
    answers.give("ask", None)
    reader.click(widget.leave_button)
    assert (state.blinded, state.study.events()) == (True, [])
    answers.give("ask", "Leave blinded mode")
    reader.click(widget.leave_button)

    answers.give("ask", None)
    widget.tabs.setCurrentIndex(1)
    answers.give("ask", None)
    reader.begin("e1")
    reader.menu("export", ask=None)
    assert (widget.tabs.currentIndex(), state.reading, len(reader.viewer.layers)) == (0, None, 0)

    answers.give("ask", "Continue")
    widget.tabs.setCurrentIndex(1)
    widget.tabs.setCurrentIndex(2)
    widget.tabs.setCurrentIndex(0)
    answers.give("ask", "Continue")
    reader.begin("e1")
    reader.menu("close")
    with mrsi.Study.open(study_path) as study:
        assert [event[1:] for event in study.events()] == [
            ("e1", "blinded", "left blinded mode before the end"),
            ("e1", "blinded", "someone opened the results before the end"),
            ("e1", "blinded", "opened the anatomy before the end"),
        ]
