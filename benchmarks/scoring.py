"""The MRSI study and its widget, on 40,960 spectra. Needs a display (or `xvfb-run`)."""

import shutil
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.harness import command_time, print_table
from napari_voxelwise import mrsi
from napari_voxelwise.mrsi.simulation.spectra import cohort, write_cohort

KEYS = 200
LATENCIES = ("Median", "95 %", "Worst", "Median CPU", "With the image", "With the image, CPU")
STEPS = ("Create", "Open", "Merge", "Export")


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def clocks():
    return np.array([time.perf_counter(), time.thread_time()])


def scored_copy(study, path):
    """A copy in which a second reader has scored every voxel to be read."""
    with mrsi.Study.open(shutil.copy(study, path)) as copy:
        reading = copy.reading("e2")
        for name, case in copy.cases.items():
            reading.score_region(name, np.argwhere(case.pool), 2)
    return path


class Driver:
    """The widget in a window of 1366 x 768, with its dialogs answered."""

    def __init__(self):
        import napari
        from qtpy.QtWidgets import QApplication

        self.viewer = napari.Viewer()
        self.viewer.window.resize(1366, 768)
        self.events = QApplication.processEvents
        self.events()
        start = clocks()
        _, self.widget = self.viewer.window.add_plugin_dock_widget(
            "napari-voxelwise", "MRSI scoring"
        )
        self.events()
        self.opening = clocks() - start

    def run(self, action, **answers):
        from napari_voxelwise.gui.widgets import dialogs

        for dialog, answer in answers.items():
            setattr(dialogs, dialog, lambda *_, answer=answer: answer)
        start = time.perf_counter()
        action()
        while self.widget.busy:
            self.events()
            time.sleep(0.005)
        for _ in range(3):
            self.events()
        assert not self.widget.message.is_error, self.widget.message.text()
        return time.perf_counter() - start

    def keys(self):
        """Milliseconds from each key to the painted spectrum and to the end of all redrawing."""
        from qtpy.QtTest import QTest

        times = []
        for _ in range(KEYS):
            start = clocks()
            QTest.keyClick(self.widget, "2")
            painted = clocks()
            while self.widget.busy:
                time.sleep(0.001)
                self.events()
            for _ in range(3):
                self.events()
            times.append([*(painted - start), *(clocks() - start)])
            time.sleep(0.02)
        return 1000 * np.array(times)


def through_python(folder, sources):
    path = folder / "study.mrsistudy"
    times = [seconds(lambda: mrsi.Study.create(path, sources).close())]
    times.append(seconds(lambda: mrsi.Study.open(path).close()))
    copy = scored_copy(path, folder / "copy")
    with mrsi.Study.open(path) as study:
        return [*times, seconds(lambda: study.merge(copy)), seconds(lambda: study.export(folder))]


def through_command(folder, sources):
    path, (spectra, t2, gland) = folder / "study.mrsistudy", zip(*sources, strict=True)
    create = ("create", path, *spectra, "--t2", *t2, "--gland", *gland)
    times = [command_time("study", *create, repeats=1), command_time("study", "status", path)]
    times.append(
        command_time("study", "merge", path, scored_copy(path, folder / "copy"), repeats=1)
    )
    return [*times, command_time("study", "export", path, "--out", folder, repeats=1)]


def through_widget(folder, sources, driver):
    path, files = folder / "study.mrsistudy", driver.widget.files
    driver.run(lambda: driver.widget.previews.open([each[0] for each in sources]))
    times = [driver.run(driver.widget.previews.create, save_file=path)]
    files.close()
    copy = scored_copy(path, folder / "copy")
    times.append(driver.run(files.choose, open_file=path))
    times.append(driver.run(files.merge, open_files=[copy]))
    times.append(driver.run(files.export, open_folder=folder))
    files.close()
    return times


def latency(folder, driver):
    """With the gland filling each grid, all 40,960 spectra are in the reading."""
    everywhere = np.ones((16, 16, 16), np.int16)
    cases = [replace(patient.case, gland=everywhere) for patient in cohort(10, seed=7)]
    study = mrsi.Study.create(folder / "whole.mrsistudy", cases)
    driver.widget.state.open(study)
    rows = []
    for mode, blinded in (("Blinded", True), ("With anatomy", False)):
        begin = driver.run(lambda blinded=blinded, mode=mode: driver.widget.begin(mode, blinded))
        times = driver.keys()
        figures = (*np.percentile(times[:, 0], [50, 95, 100]), *np.median(times[:, 1:], axis=0))
        rows.append([mode, f"{driver.widget.state.reading.total:,}", begin, *map(float, figures)])
    driver.widget.files.close()
    return rows


def main():
    with tempfile.TemporaryDirectory() as temporary:
        driver = Driver()
        print_table(
            f"MRSI scoring: ms from key to next spectrum, saving included ({KEYS} keys)",
            ["Mode", "Spectra", "Begin, s", *LATENCIES],
            latency(Path(temporary), driver),
        )
        rows = []
        for count, shape in ((1, (8, 8, 4)), (10, (16, 16, 16))):
            sources = write_cohort(Path(temporary, f"cases{count}"), count, seed=8, shape=shape)
            for name, way in (
                ("Python", through_python),
                ("Command", through_command),
                ("Widget", lambda folder, sources: through_widget(folder, sources, driver)),
            ):
                with tempfile.TemporaryDirectory() as folder:
                    size = f"{count * np.prod(shape):,}"
                    rows.append([size, name, *way(Path(folder), sources)])
        print_table("MRSI study: seconds (wall clock)", ["Spectra", "Through", *STEPS], rows)
        print("\nThe widget opens in {:.2f} s ({:.2f} s of CPU).".format(*driver.opening))
        driver.viewer.close()


if __name__ == "__main__":
    main()
