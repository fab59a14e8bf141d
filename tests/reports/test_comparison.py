import re
from dataclasses import replace
from xml.etree import ElementTree

import equations
import numpy as np
import pytest

from napari_voxelwise import InputError, ivim
from napari_voxelwise.display import DisplayGrid
from napari_voxelwise.geometry import Roi
from napari_voxelwise.reports.comparison import figures, map_grid, wording
from napari_voxelwise.reports.comparison.report import Report


@pytest.fixture(scope="module")
def phantom():
    return ivim.phantoms.make("abdomen", shape=(40, 36, 3))


def test_the_page_stands_alone_and_states_the_actual_settings(phantom, tmp_path):
    settings = ivim.METHODS["lsq-seg"].settings(b_threshold=400)
    fits = [ivim.fit(phantom.series, "lsq-seg", settings=settings), ivim.fit(phantom.series, "adc")]
    single, air = np.zeros((2, *phantom.series.shape), bool)
    single[20, 18, 1] = air[0, 0, 0] = True
    rois = [replace(phantom.rois[0], name=r"_<b>$\x$"), Roi("one", single), Roi("air", air)]
    report = Report(phantom.series, fits, rois, phantom.truth, {"adc": "the ROIs changed"})
    report.write(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert set(re.findall(r'(?:src|href)="(.{10})', page)) == {"data:image"}
    assert r"_&lt;b&gt;$\x$" in page
    assert "<b>" not in page
    for words in ("b threshold: 400 s/mm²", "since ADC was fitted, the ROIs changed", "MAE"):
        assert words in page
    assert f"<td>{1e3 * np.nanmean(fits[0]['D'][rois[0].mask]):.2f}</td>" in page
    assert page.count("not a medical device") == 1


def test_a_map_that_the_prior_made_is_not_given_as_a_number(tmp_path):
    b = np.array([0, 0, 150, 400, 600, 800.0])
    series = equations.roi("ivim", b, np.random.default_rng(0))
    Report(series, [ivim.fit(series, "gauss-seg", np.ones(series.shape))]).write(
        tmp_path / "r.html"
    )
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    sections = re.findall("<h2>(.*)</h2>", page)
    assert (sections[0], sections[-1]) == ("ROI estimates", "Statistics of the maps")
    tables = {text.split(",")[0]: text for text in page.split("<h3>")[1:]}
    assert "undetermined (quartiles" in tables["D*"]
    assert "undetermined (quartiles" not in tables["D"]


def test_adc_is_called_adc(phantom, tmp_path):
    Report(phantom.series, [ivim.fit(phantom.series, "adc")]).write_folder(tmp_path)
    page = re.sub(r'src="[^"]*"', "", (tmp_path / "report.html").read_text(encoding="utf-8"))
    assert "ADC, apparent diffusion coefficient" in page
    assert not re.search(r"\b(adc|D|IVIM)\b", page)
    assert ",adc,D," in (tmp_path / "rois.csv").read_text(encoding="utf-8")


@pytest.mark.parametrize("flip", [1, -1])
def test_figures_are_radiological(flip):
    """A fitted patch on the patient's front right is drawn at the top left."""
    affine, patch = np.diag([flip, 1, 5, 1]), np.full((20, 20, 1), np.nan)
    patch[::flip][15:, 15:] = 1
    shown = map_grid.MapGrid([map_grid.Column("", "", "viridis", 0, 1)], {"": [patch]})
    grid = DisplayGrid(patch.shape, affine)
    figure = figures.grid_figure(shown, grid, np.zeros(patch.shape), [], 0)
    (axes,) = (axes for axes in figure.axes if axes.images)
    drawn = axes.images[0].get_array().any(axis=2)
    assert drawn[:5, :5].all()
    assert drawn.sum() == 25
    assert axes.yaxis_inverted()
    assert not axes.xaxis_inverted()


def test_figures_are_saved_as_files(phantom, tmp_path):
    report = Report(phantom.series, [ivim.fit(phantom.series, "adc")])
    report.write_folder(tmp_path, "svg")
    drawings = sorted((tmp_path / "figures").iterdir())
    assert [path.stem[:4] for path in drawings] == ["maps", "roi-"]
    assert ElementTree.parse(drawings[0]).getroot().tag.endswith("svg")
    with pytest.raises(InputError, match="already exists"):
        report.write_folder(tmp_path)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (1.0, "1.00"),
        (999.7, "1000"),
        (0.09996, "0.100"),
        (-1e-9, "0.0000"),
        (np.nan, "–"),
        (7, "7"),
    ],
)
def test_numbers_have_three_figures(value, text):
    assert wording.number(value) == text
