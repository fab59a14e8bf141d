"""What each plot shows, in display units. The widget and the figures draw the same ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from napari_voxelwise.geometry import Array
from napari_voxelwise.ivim.decay import MEAN_SIGNAL, PREVIEW, QUICK_FIT, Decay
from napari_voxelwise.ivim.models import Parameter
from napari_voxelwise.ivim.motion import Motion
from napari_voxelwise.ivim.statistics import MapAgreement, plotted_range
from napari_voxelwise.reports.comparison.wording import axis_title, fit_colours

B_TITLE = "b (s/mm²)"
Range = tuple[float, float]


@dataclass(frozen=True, eq=False)
class Mark:
    """Without a `colour` it takes the text's; with a `label` it is in the legend."""

    style: Literal["line", "dashes", "points", "cloud"]
    x: Array
    y: Array
    colour: str | None = None
    label: str = ""


@dataclass(frozen=True, eq=False)
class Chart:
    x_title: str
    y_title: str
    marks: list[Mark]
    x_range: Range
    y_range: Range
    log: bool = False


def trace_colours(decay: Decay) -> dict[str, str]:
    """By label. What is not a fit of the maps, such as that of the mean signal, is grey."""
    return fit_colours((trace.method for trace in decay.traces), (MEAN_SIGNAL, PREVIEW, QUICK_FIT))


def decay_chart(decay: Decay, log: bool = False) -> Chart:
    colours = trace_colours(decay)
    signal = np.where(decay.signal > 0, decay.signal, np.nan) if log else decay.signal
    marks = [
        Mark("line", decay.fine_b, trace.curve, colours[trace.method], trace.method)
        for trace in decay.traces
        if trace.curve is not None
    ]
    marks.append(Mark("points", decay.b_values, signal))
    known = np.log(signal[np.isfinite(signal)]) if log else signal
    low, high = np.exp(_span(known)) if log else _span(known)
    return Chart(B_TITLE, "Signal", marks, _span(decay.fine_b), (low, high), log)


def residual_chart(decay: Decay) -> Chart:
    colours = trace_colours(decay)
    marks = [
        Mark("points", decay.b_values, trace.residual, colours[trace.method])
        for trace in decay.traces
        if trace.residual is not None
    ]
    b_range = _span(decay.fine_b)
    y_range = _span(np.concatenate([[0], *(sign * m.y for m in marks for sign in (1, -1))]))
    return Chart(B_TITLE, "Residual", [_level(b_range, 0), *marks], b_range, y_range)


def histogram_chart(decay: Decay, parameter: Parameter) -> Chart:
    colours = trace_colours(decay)
    edges, shares = decay.histograms(parameter.name)
    steps = np.repeat(edges * parameter.display_scale, 2)
    marks = [
        Mark("line", steps, np.pad(np.repeat(share, 2), 1), colours[method], method)
        for method, share in shares.items()
    ]
    top = max((mark.y.max() for mark in marks), default=0) or 1
    return Chart(axis_title(parameter), "% of voxels", marks, _span(steps), (0, 1.05 * top))


def scatter_chart(
    pairs: Sequence[MapAgreement],
    parameter: Parameter,
    colours: Sequence[str],
    first: str,
    second: str,
) -> Chart:
    """The second method against the first, for one parameter in one or more ROIs."""
    scale = parameter.display_scale
    marks = [
        Mark("cloud", scale * p.first, scale * p.second, colour, p.roi.name)
        for p, colour in zip(pairs, colours, strict=True)
    ]
    both = plotted_range([values for mark in marks for values in (mark.x, mark.y)])
    marks.append(Mark("dashes", np.array(both), np.array(both)))
    titles = (f"{axis_title(parameter)}, {method}" for method in (first, second))
    return Chart(next(titles), next(titles), marks, both, both)


def bland_altman_chart(
    pairs: Sequence[MapAgreement],
    parameter: Parameter,
    colours: Sequence[str],
    first: str,
    second: str,
) -> Chart:
    """Difference against mean. A single ROI also gets its bias and limits of agreement."""
    scale = parameter.display_scale
    marks = [
        Mark("cloud", scale * (p.first + p.second) / 2, scale * (p.second - p.first), colour)
        for p, colour in zip(pairs, colours, strict=True)
    ]
    x_range = plotted_range([mark.x for mark in marks])
    y_range = plotted_range([mark.y for mark in marks])
    if len(pairs) == 1:
        low, bias, high = (scale * value for value in (pairs[0].low, pairs[0].bias, pairs[0].high))
        marks += [_level(x_range, low), _level(x_range, high), _level(x_range, bias, "line")]
        y_range = _span(np.array([*y_range, low, high]))
    else:
        marks.append(_level(x_range, 0))
    x_title = f"Mean {axis_title(parameter)}"
    return Chart(x_title, f"{second} − {first}", marks, x_range, y_range)


def motion_chart(motion: Motion) -> Chart:
    volumes = np.arange(1, len(motion.millimetres) + 1)
    known = np.where(motion.measured.any(axis=0), motion.millimetres, np.nan)
    y_range = _span(np.array([0, motion.pixel.min(), motion.millimetres.max()]))
    return Chart("Volume", "Shift (mm)", [Mark("points", volumes, known)], _span(volumes), y_range)


def log_ticks(limits: Range) -> list[float]:
    """A few round values, spread evenly along a logarithmic axis."""
    figures = 1 if limits[1] > 4 * limits[0] else 2
    ticks = {float(f"{value:.{figures}g}") for value in np.geomspace(*limits, 9)[1::2]}
    return sorted(value for value in ticks if limits[0] <= value <= limits[1])


def _level(x_range: Range, y: float, style: Literal["line", "dashes"] = "dashes") -> Mark:
    return Mark(style, np.array(x_range), np.full(2, y))


def _span(values: Array) -> Range:
    known = values[np.isfinite(values)]
    low, high = (float(known.min()), float(known.max())) if known.size else (0, 0)
    margin = 0.06 * (high - low) or 0.1 * abs(high) or 1
    return low - margin, high + margin
