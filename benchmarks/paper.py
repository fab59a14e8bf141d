"""Lanzarone et al.'s simulation study, by every method: `python -m benchmarks.paper`."""

import argparse
from itertools import product
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.harness import print_table
from benchmarks.paper_printed import SNRS, TABLE_1, TABLE_2, TABLE_2_METHODS
from napari_voxelwise import ivim
from napari_voxelwise.formats.tables import write_csv
from napari_voxelwise.ivim.models import IVIM
from napari_voxelwise.ivim.statistics import roi_table
from napari_voxelwise.reports.colours import DISTINCT

KINDS = tuple(ivim.phantoms.RINGS)
METHODS = [name for name, method in ivim.METHODS.items() if "ivim" in method.served]
MEASURES = {"bias": "Bias, %", "mae": "MAE, %", "cv": "CV"}
PRIOR_SNR = 60


def main(arguments=()):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("dist/paper"), help="for figures and CSV")
    parser.add_argument("--size", type=int, default=128, help="voxels along a phantom's side")
    options = parser.parse_args(arguments)
    options.out.mkdir(parents=True, exist_ok=True)
    results, centred = {}, {}
    for kind in KINDS:
        fits = {}
        for snr in SNRS:
            phantom = ivim.phantoms.make(kind, snr, seed=snr, shape=(options.size,) * 2 + (1,))
            fits[snr] = [ivim.fit(phantom.series, name, phantom.labels) for name in ivim.METHODS]
            results |= measure(kind, snr, phantom, fits[snr], phantom.rois)
            if snr == PRIOR_SNR:
                centred |= priors_at_truth(kind, phantom)
        draw_maps(phantom, fits).savefig(options.out / f"paper-{kind}-maps.png")
        draw_errors(kind, results).savefig(options.out / f"paper-{kind}-errors.png")
    save(options.out / "results.csv", results)
    save(options.out / "priors-at-truth.csv", centred)
    print_distances(results)
    print_table_1(results)
    print_table_2(results, centred)
    print_errors(results)


def measure(kind, snr, phantom, fits, rois):
    """Statistics in the paper's units, by (phantom, tissue, parameter, method, SNR)."""
    masks, results = {roi.name: roi.mask for roi in rois}, {}
    for row in roi_table(fits, rois, phantom.truth):
        if row.parameter in IVIM.names:
            true = float(phantom.truth[row.parameter][masks[row.roi]][0])
            values = {"truth": true, "mean": row.mean, "sd": row.sd, "median": row.median}
            scale = IVIM.parameters[row.parameter].display_scale
            results[kind, row.roi, row.parameter, row.method, snr] = {
                **{name: value * scale for name, value in values.items()},
                "bias": 100 * row.bias / true,
                "mae": 100 * row.mae / true,
                "cv": row.cv,
            }
    return results


def priors_at_truth(kind, phantom):
    """Fit the whole image with each tissue's true values as the prior means."""
    results = {}
    for roi, name in product(phantom.rois, TABLE_2_METHODS):
        d, f, d_star = (phantom.truth[parameter][roi.mask][0] for parameter in IVIM.names)
        settings = ivim.METHODS[name].settings(prior_d=d, prior_f=f, prior_d_star=d_star)
        maps = ivim.fit(phantom.series, name, phantom.labels, settings=settings)
        results |= measure(kind, PRIOR_SNR, phantom, [maps], [roi])
    return results


def save(path, results):
    columns = ["phantom", "tissue", "parameter", "method", "snr", *next(iter(results.values()))]
    write_csv(path, columns, [(*key, *row.values()) for key, row in results.items()], True)


def centre(method, row):
    """The paper's least-squares "means" behave as medians."""
    return row["median" if method.startswith("lsq") else "mean"]


def print_distances(results):
    rows = []
    for method in TABLE_1["muscle", "D"]:
        cells = []
        for parameter in IVIM.names:
            gaps = [
                abs(100 * centre(method, results[KINDS[0], *key, method, snr]) / mean - 100)
                for key, printed in TABLE_1.items()
                for snr, (mean, _) in zip(SNRS, printed[method], strict=True)
                if key[1] == parameter
            ]
            cells.append(f"{np.median(gaps):.1f} / {max(gaps):.1f}")
        rows.append([method, *cells])
    columns = ["Method", *(IVIM.parameters[name].label for name in IVIM.names)]
    print_table("Distance from Table 1, %: median / largest", columns, rows)


def print_table_1(results):
    for parameter, digits in zip(IVIM.names, (2, 3, 1), strict=True):
        rows = []
        for tissue in ivim.phantoms.RINGS[KINDS[0]][1]:
            for method, printed in TABLE_1[tissue, parameter].items():
                cells = []
                for snr, (mean, sd) in zip(SNRS, printed, strict=True):
                    row = results[KINDS[0], tissue, parameter, method, snr]
                    ours = f"{row['mean']:.{digits}f} ({row['sd']:.{digits}f})"
                    if method.startswith("lsq"):
                        ours += f" [{row['median']:.{digits}f}]"
                    cells.append(f"{ours} · *{mean:.{digits}f} ({sd:.{digits}f})*")
                rows.append([f"{tissue}, {row['truth']:.{digits}f}", method, *cells])
        title = f"{IVIM.parameters[parameter].label}: mean (SD) [median] · *printed*"
        print_table(title, ["Tissue, truth", "Method", *(f"SNR {snr}" for snr in SNRS)], rows)


def print_table_2(results, centred):
    rows = []
    for (kind, tissue, parameter), printed in TABLE_2.items():
        cells = []
        for method, (usual, at_truth) in zip(TABLE_2_METHODS, printed, strict=True):
            key = kind, tissue, parameter, method, PRIOR_SNR
            ours = f"{results[key]['bias']:.1f} → {centred[key]['bias']:.1f}"
            cells.append(f"{ours} · *{usual} → {at_truth}*")
        rows.append([f"{kind} {tissue}", IVIM.parameters[parameter].label, *cells])
    title = f"Bias at SNR {PRIOR_SNR}, %: usual priors → priors at the truth · *printed*"
    print_table(title, ["Tissue", "Parameter", *TABLE_2_METHODS], rows)


def print_errors(results):
    for kind in KINDS:
        tissues, rows = ivim.phantoms.RINGS[kind][1], []
        for method in METHODS:
            errors = [
                [[results[kind, t, p, method, snr]["mae"] for t in tissues] for p in IVIM.names]
                for snr in SNRS
            ]
            rows.append(
                [method, *("{:.1f} / {:.1f} / {:.0f}".format(*e) for e in np.mean(errors, 2))]
            )
        title = f"{kind}: MAE of D / f / D*, %, averaged over the tissues"
        print_table(title, ["Method", *(f"SNR {snr}" for snr in SNRS)], rows)


def draw_maps(phantom, fits):
    """Like the paper's Figure 1: the truth and every method, at each SNR."""
    truth = {**phantom.truth, "fDstar": phantom.truth["f"] * phantom.truth["Dstar"]}
    figure = Figure(figsize=(18, 9), dpi=80, layout="constrained")
    for panel, (snr, some) in zip(figure.subfigures(2, 2).flat, fits.items(), strict=True):
        panel.suptitle(f"SNR {snr}", fontweight="bold")
        columns = {"truth": truth} | {maps.method: maps for maps in some if maps.method in METHODS}
        grid = panel.subplots(
            len(IVIM.parameters), len(columns), subplot_kw={"xticks": [], "yticks": []}
        )
        for row, (name, parameter) in zip(grid, IVIM.parameters.items(), strict=True):
            scale = parameter.display_scale
            style = {
                "cmap": IVIM.parameters[name].colour_map,
                "vmin": 0,
                "vmax": 1.4 * scale * truth[name].max(),
            }
            for axes, maps in zip(row, columns.values(), strict=True):
                image = axes.imshow(scale * maps[name][..., 0].T, **style)
            row[0].set_ylabel(parameter.label)
            panel.colorbar(image, ax=row, label=parameter.display_unit, pad=0.01, aspect=10)
        for axes, title in zip(grid[0], columns, strict=True):
            axes.set_title(title, fontsize=10)
    return figure


def draw_errors(kind, results):
    """Like its Figure 2: bias, MAE and CV against SNR."""
    tissues = ivim.phantoms.RINGS[kind][1]
    figure = Figure(figsize=(18, 7), dpi=80, layout="constrained")
    grid = figure.subplots(len(MEASURES), len(IVIM.names) * len(tissues), sharex=True)
    for row, (name, label) in zip(grid, MEASURES.items(), strict=True):
        row[0].set_ylabel(label)
        for axes, (parameter, tissue) in zip(row, product(IVIM.names, tissues), strict=True):
            for method, colour in zip(METHODS, DISTINCT, strict=False):
                values = [results[kind, tissue, parameter, method, snr][name] for snr in SNRS]
                axes.plot(SNRS, values, "o-", color=colour, label=method, markersize=3)
            if parameter == "Dstar" and name != "cv":
                axes.set_yscale("symlog", linthresh=10)
                axes.yaxis.set_major_formatter("{x:g}")
            axes.axhline(0, color="black", linewidth=0.5)
            axes.set(title=f"{IVIM.parameters[parameter].label}, {tissue}", xticks=SNRS)
    figure.supxlabel("SNR")
    figure.legend(handles=axes.lines[:-1], loc="outside upper center", ncols=len(METHODS))
    return figure


if __name__ == "__main__":
    main(None)
