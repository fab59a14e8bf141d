import gc
from collections import deque

import pytest
from qtpy.QtCore import QEvent

from napari_voxelwise.gui.ivim.widget import FittingWidget
from napari_voxelwise.gui.viewer.compat import load_units, preload
from napari_voxelwise.gui.widgets import dialogs

DIALOGS = (
    "open_file",
    "open_files",
    "open_folder",
    "save_file",
    "ask",
    "ask_text",
    "choose",
    "pick_colour",
)


class Answers:
    """Stands in for the user at modal dialogs: `answers.give("open_file", path)`."""

    def __init__(self):
        self.waiting = deque()
        self.asked = []

    def give(self, dialog, answer):
        self.waiting.append((dialog, answer))

    def fake(self, dialog):
        def reply(parent, text, options=(), *args, **kwargs):
            self.asked.append(text)
            assert self.waiting, f"Unexpected dialog {dialog}: {text}"
            expected, answer = self.waiting.popleft()
            assert expected == dialog, f"Expected {expected}, but got {dialog}: {text}"
            if dialog == "ask" and answer is not None:
                assert answer in options
            return answer

        return reply


@pytest.fixture(autouse=True)
def answers(monkeypatch):
    """A dialog without a prepared answer fails the test, and so does an answer left over."""
    user = Answers()
    for dialog in DIALOGS:
        monkeypatch.setattr(dialogs, dialog, user.fake(dialog))
    yield user
    assert not user.waiting, f"Never asked: {list(user.waiting)}"


@pytest.fixture(autouse=True)
def user_folders(monkeypatch, tmp_path_factory):
    """Keep autosaves and preferences out of the real user's folders."""
    home = tmp_path_factory.mktemp("user")
    for variable in ("XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CONFIG_HOME", "VOXELWISE_DATA_DIR"):
        monkeypatch.setenv(variable, str(home / variable))
    return home


@pytest.fixture(scope="session", autouse=True)
def _quick_collections():
    """napari collects garbage at every removed layer; keep the imported modules out of that."""
    preload()
    load_units()
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _no_leaked_widgets(qapp):
    """Once a test's windows are closed, none of our widgets may be left."""

    def ours():
        qapp.sendPostedEvents(None, QEvent.Type.DeferredDelete)
        return [w for w in qapp.allWidgets() if type(w).__module__.startswith("napari_voxelwise")]

    before = set(map(id, ours()))
    yield
    if ours():
        gc.collect()
    assert not [type(each).__name__ for each in ours() if id(each) not in before]


@pytest.fixture
def viewer(make_napari_viewer):
    """A napari window, not shown. Call `viewer.show()` for real clicks or screenshots."""
    return make_napari_viewer()


@pytest.fixture
def fitting(viewer, qtbot):
    """The IVIM fitting widget, docked as from napari's menu."""
    widget = FittingWidget(viewer)
    viewer.window.add_dock_widget(widget, name="IVIM fitting (napari-voxelwise)")
    return widget


@pytest.fixture
def settle(fitting, qtbot):
    """Call it to wait until the fitting widget's jobs are done and its layers are up to date."""

    def wait():
        qtbot.wait(1)
        qtbot.waitUntil(lambda: not fitting.busy, timeout=120_000)

    return wait
