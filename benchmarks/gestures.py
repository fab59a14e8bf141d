"""How soon each outlining gesture is answered, on a 256 x 256 x 40 x 16 series.

It needs a display.
"""

from functools import partial

import numpy as np

from benchmarks.harness import print_table
from benchmarks.window import large_phantom, pause, watch, window, write_series

TUMOUR, LIVER = np.array([191, 147, 21]), np.array([180, 120, 21])


def measure(window):
    """Each gesture's name, and the longest stall after each of its events."""
    widget, state = window.widget, window.state

    def send(kind, voxel):
        window.mouse(kind, window.point(voxel))

    def cost(action):
        return pause(0.1, action)[-1]

    def drag(tool, path):
        state.take_tool(tool)
        watch(lambda: None, lambda: not widget.busy)
        events = [("ButtonPress", path[0]), *(("Move", each) for each in path[1:])]
        events.append(("ButtonRelease", path[-1]))
        return [cost(partial(send, *each)) for each in events]

    def edit(text, mask, *later):
        def trigger():
            menu.aboutToShow.emit()
            next(each for each in menu.actions() if each.text().startswith(text)).trigger()

        menu, costs = widget.roi_panel.edit_menu, []
        for _ in range(2):
            widget.viewer.dims.set_point(1, state.exam.grid.position(TUMOUR)[0])
            state.edit_roi(state.active_roi.key, mask=mask)
            watch(lambda: None, lambda: not widget.busy)
            costs += map(cost, (trigger, *later))
        return costs

    def add_margin():
        widget.editing.dialog.millimetres.setValue(5)

    def accept():
        widget.editing.dialog.accept()

    def line(start, length):
        return [start + np.array([step, 0, 0]) for step in np.linspace(0, length, 7)]

    turn = np.linspace(0, 2 * np.pi, 9)
    ring = LIVER + 30 * np.array([np.cos(turn), np.sin(turn), 0 * turn]).T
    widget.viewer.dims.set_point(1, state.exam.grid.position(TUMOUR)[0])
    drag("brush", line(TUMOUR, 1))  # the first ROI's layers are made
    yield "Brush", drag("brush", line(LIVER, 30))
    yield "Grow, to a radius of 20 mm", drag("grow", line(TUMOUR, 14))
    lesion = state.active_roi.mask
    yield "Move", drag("move", line(TUMOUR, 12))
    yield "Freehand", drag("freehand", ring)
    yield "Ellipse", drag("ellipse", [each + np.array([0, n, 0]) for n, each in enumerate(ring)])
    yield "Grow, to a radius of 70 mm", drag("grow", line(LIVER, -50))
    organ = state.active_roi.mask
    for name, mask in (("lesion", lesion), ("organ", organ)):
        gaps = mask & (np.arange(40) % 2 == 1)
        yield f"Fill between slices, {name}", edit("Fill", gaps)
        yield f"Grow by 5 mm with its dialog, {name}", edit("Grow", mask, add_margin, accept)
    yield "Copy to the next slice", edit("Copy", gaps)
    yield "Undo", [cost(state.undo) for _ in range(3)]


def main():
    rows, series = {}, large_phantom().series
    with window() as opened:
        state, path = opened.state, write_series(opened.folder, series)
        opened.step("Load", partial(opened.widget.open_paths, [path]))
        for panes in (False, True):
            opened.step("View", partial(state.view, panes=panes))
            for name, costs in measure(opened):
                rows.setdefault(name, [name]).extend([np.median(costs), max(costs)])
            state.delete_rois(state.active_roi.key)
    columns = ["Gesture", "One view, median", "Longest", "Three panes, median", "Longest"]
    print_table("Stall of the window after an event (ms)", columns, list(rows.values()))


if __name__ == "__main__":
    main()
