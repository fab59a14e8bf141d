import threading

import pytest
from qtpy.QtWidgets import QWidget

from napari_voxelwise import InputError
from napari_voxelwise.formats.common.files import atomic_path
from napari_voxelwise.gui.widgets.tasks import TaskRunner


@pytest.fixture
def tasks(qtbot):
    parent = QWidget()
    qtbot.addWidget(parent)
    runner = TaskRunner(parent)
    runner.heard = []
    runner.failed.connect(runner.heard.append)
    runner.cancelled.connect(lambda: runner.heard.append("cancelled"))
    runner.finish = lambda: qtbot.waitUntil(lambda: runner.idle, timeout=20_000) or runner.heard
    yield runner
    del parent


def refuse(progress):
    raise InputError("No such series.")


def test_a_new_task_replaces_the_last_and_waiting_actions_follow_in_order(tasks):
    go = threading.Event()
    tasks.run(lambda _: go.wait() and "first", tasks.heard.append)
    tasks.run(lambda _: go.wait() and "second", tasks.heard.append)
    tasks.when_free(lambda: tasks.run(lambda _: "third", tasks.heard.append))
    tasks.when_free(lambda: tasks.heard.append("fourth"))
    go.set()
    assert tasks.finish() == ["second", "third", "fourth"]


def test_errors_go_to_their_handler_or_else_to_the_user(tasks):
    tasks.run(refuse, print, on={InputError: lambda error: tasks.heard.append(type(error))})
    assert tasks.finish() == [InputError]
    tasks.refresh(lambda: refuse, tasks.heard.append)
    assert tasks.finish() == [InputError, None, "No such series."]


def test_live_requests_merge_and_a_restart_drops_the_running_one(tasks, qtbot):
    go, prepared = threading.Event(), []

    def prepare():
        prepared.append(count := len(prepared) + 1)
        return lambda _: go.wait() and count

    tasks.refresh(prepare, tasks.heard.append)
    qtbot.waitUntil(lambda: bool(prepared))
    for _ in range(5):
        tasks.refresh(prepare, tasks.heard.append, restart=True)
    go.set()
    assert tasks.finish() == [2]


@pytest.mark.parametrize("in_time", [True, False])
def test_cancel_tells_the_truth_about_a_file(tasks, answers, tmp_path, qtbot, in_time):
    (path := tmp_path / "work").write_text("yesterday")
    writing, go = threading.Event(), threading.Event()

    def write(overwrite, progress):
        with atomic_path(path, overwrite) as partial:
            partial.write_text("today")
            writing.set()
            go.wait()
            if in_time:
                progress(1, "Saving")

    answers.give("ask", "Replace")
    tasks.write(write, lambda _: tasks.heard.append("saved"))
    qtbot.waitUntil(writing.is_set)
    tasks.cancel()
    go.set()
    outcome = tasks.finish(), path.read_text()
    assert outcome == ((["cancelled"], "yesterday") if in_time else (["saved"], "today"))
