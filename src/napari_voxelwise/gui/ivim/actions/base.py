"""What every action is given."""

from qtpy.QtCore import QObject

from napari_voxelwise.gui.ivim.layers.exam import ExamLayers
from napari_voxelwise.gui.widgets.tasks import StatusArea, TaskRunner


class Action(QObject):
    """Asks the user, runs a task, and puts its result into the state. It lives with the dock."""

    def __init__(self, layers: ExamLayers, tasks: TaskRunner, status: StatusArea) -> None:
        super().__init__(tasks)
        self.state, self.layers, self.tasks, self.status = layers.state, layers, tasks, status
