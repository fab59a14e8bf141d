"""`voxelwise volumes`."""

from rich.console import Console
from rich.table import Table

from napari_voxelwise.cli import options
from napari_voxelwise.cli.terminal import progress_bar


def volumes(path: options.SeriesPath, /, *, inputs: options.Inputs = options.Inputs()) -> None:
    """List the volumes of a series: b-value, its source, mean signal, and whether it is fitted."""
    with options.option_hints(), progress_bar() as progress:
        scan = inputs.loading().scan(path, progress)
    table = Table("Volume", "b (s/mm²)", "Source", "Mean signal", "Include", "Remark", box=None)
    for number, b_value, source, mean, include, remark in scan.table:
        cells = f"{b_value:g}", source, f"{mean:.5g}", "yes" if include else "no", remark
        table.add_row(str(number), *cells)
    Console(markup=False).print(table)
    options.print_notes(scan.series.notes)
