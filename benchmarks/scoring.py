"""The MRSI study and its widget, on 40,960 spectra. Needs a display (or `xvfb-run`)."""

import shutil
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.harness import command_time, print_table
from napari_voxelwise import mrsi
from napari_voxelwise.formats.scores import IMPORTED, Score, write_scores
from napari_voxelwise.mrsi.simulation.spectra import cohort, write_cohort

KEYS = 100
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


def noisy_scores(truths, readers):
    """Simulated readers: the true score with noise, for `truths` {case: scores (x, y, z)}."""
    random, scores = np.random.default_rng(1), []
    for reader in range(readers):
        for case, truth in truths.items():
            given = np.rint(truth + random.normal(0, 0.7, truth.shape)).clip(1, 5).astype(int)
            scores += [
                Score(case, x, y, z, f"r{reader}", IMPORTED, 0, int(given[x, y, z]))
                for x, y, z in np.argwhere(truth).tolist()
            ]
    return scores


class Driver:
    """The widget in a window of 1366 x 768, with its dialogs answered."""

    def __init__(self):
        import napari
        from qtpy.QtWidgets import QApplication

        self.viewer = napari.Viewer()
        self.viewer.window.resize(1366, 768)
        self.events = QApplication.processEvents
        self.events()
        self.watch(self._open)

    def _open(self):
        _, self.widget = self.viewer.window.add_plugin_dock_widget(
            "napari-voxelwise", "MRSI scoring"
        )

    def run(self, action, **answers):
        return self.watch(action, **answers)[0] / 1000

    def watch(self, action, **answers):
        """Milliseconds: the wait, the longest stall, and the most CPU time in one stall."""
        from napari_voxelwise.gui.widgets import dialogs

        for dialog, answer in answers.items():
            setattr(dialogs, dialog, lambda *_, answer=answer: answer)
        beats, idle = [clocks()], 0
        action()
        while idle < 3:
            beats.append(clocks())
            self.events()
            time.sleep(0.002)
            idle = 0 if self.widget.busy else idle + 1
        beats = 1000 * np.array([*beats, clocks()])
        assert not self.widget.message.is_error, self.widget.message.text()
        return [float(beats[-1, 0] - beats[0, 0]), *np.diff(beats, axis=0).max(axis=0).tolist()]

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


def tour(folder, sources, driver):
    """Every kind of action in a new window, on the study that the command made in `folder`."""
    widget, state, files = driver.widget, driver.widget.state, driver.widget.files

    def step(title, action, **answers):
        return [title, *driver.watch(action, **answers)]

    def tab(title):
        number = 1 + list(widget.readers.tabs).index(title)
        return step(f"{title} tab", lambda: widget.tabs.setCurrentIndex(number))

    yield step("Open a study", files.choose, open_file=folder / "study.mrsistudy")
    yield step(
        "Import scores", files.import_scores, open_file=folder / "people.csv", ask="1 is no tumour"
    )
    yield step("Begin with anatomy", lambda: widget.begin("e1", False))
    yield step("Score a voxel", lambda: widget.request(2))
    yield step("Next slice", lambda: state.step((1, 0, 0)))
    yield step("Next case", lambda: state.go_to_case("case-02"))
    yield step("Spectra on the image", lambda: state.display(spectra_on_image=True))
    yield step("Spectra off", lambda: state.display(spectra_on_image=False))
    yield step("Raw spectrum", lambda: widget.request("view"))
    tabs = widget.readers
    yield tab("Automatic")
    yield step("Five automatic readers", tabs.automatic.run_button.click)
    yield tab("Maps")
    yield step("Another reader's map", lambda: tabs.maps.reader.setCurrentIndex(1))
    yield step("Another of its maps", lambda: tabs.maps.overlay.setCurrentIndex(1))
    yield step("Next case, with a map", lambda: state.go_to_case("case-03"))
    yield tab("Assist")
    yield step("Start a guided reading", tabs.assist.start_button.click)
    yield tab("Agreement")
    yield step("Accuracy", lambda: tabs.agreement.reference.setCurrentIndex(1))
    yield step("Full report", tabs.agreement.report_button.click)
    yield step("Export the report", tabs.agreement.export_button.click, open_folder=folder / "out")
    yield step("Export the scores", files.export, open_folder=folder / "out")
    yield step("Leave the reading", files.leave)
    yield step("Begin blinded", lambda: widget.begin("e3", True))
    yield step("Close the study", files.close)
    yield step("Look at a file", lambda: widget.previews.open([sources[0][0]]))
    yield step("Close the file", state.close_drafts)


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
        rows, driver = [], None
        for count, shape in ((10, (16, 16, 16)), (1, (8, 8, 4))):
            folders = [Path(temporary, f"{name}{count}") for name in ("cases", "a", "b", "c")]
            for folder in folders:
                folder.mkdir()
            sources = write_cohort(folders[0], count, seed=8, shape=shape)
            times = {"Command": through_command(folders[1], sources)}
            if driver is None:  # before this process has loaded anything else
                patients = enumerate(cohort(count, seed=8, points=64), 1)
                truths = {f"case-{n:02}": patient.truth["score"] for n, patient in patients}
                write_scores(folders[1] / "people.csv", noisy_scores(truths, 2))
                driver = Driver()
                print_table(
                    "The scoring widget, on 40,960 spectra",
                    ["Step", "Wait (ms)", "Longest stall (ms)", "Most CPU in a stall (ms)"],
                    tour(folders[1], sources, driver),
                )
            times["Python"] = through_python(folders[2], sources)
            times["Widget"] = through_widget(folders[3], sources, driver)
            rows += [[f"{count * np.prod(shape):,}", name, *row] for name, row in times.items()]
            for folder in folders:
                shutil.rmtree(folder)
        print_table("MRSI study: seconds (wall clock)", ["Spectra", "Through", *STEPS], rows)
        print_table(
            f"MRSI scoring: ms from key to next spectrum, saving included ({KEYS} keys)",
            ["Mode", "Spectra", "Begin, s", *LATENCIES],
            latency(Path(temporary), driver),
        )
        driver.viewer.close()


if __name__ == "__main__":
    main()
