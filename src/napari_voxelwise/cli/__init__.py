"""The `voxelwise` command: argument handling only."""

import atexit
import gc
import io
import sys
from collections.abc import Sequence

from cyclopts import App, CycloptsError

from napari_voxelwise import __version__
from napari_voxelwise.errors import InputError, explain
from napari_voxelwise.formats.common.files import ExistsError

# Named by import path, so that --help loads none of them.
COMMANDS = {
    "view": ("view:view", "Open napari with the fitting widget."),
    "fit": ("fit:fit", "Fit IVIM maps to a diffusion series."),
    "volumes": ("volumes:volumes", "List the volumes and b-values of a diffusion series."),
    "compare": ("compare:compare", "Fit several methods and write a report."),
    "change": ("change:change", "Measure how ROIs have changed between two visits."),
    "outlines": ("outlines:outlines", "Compare two readers' outlines."),
    "batch": ("batch:batch", "Fit every patient in a folder."),
    "study": ("study:app", "Create, score, merge and export an MRSI reader study."),
    "agreement": ("agreement:agreement", "Measure the agreement between MRSI readers."),
    "install-stan": ("install_stan:install_stan", "Install CmdStan, for the Stan engine."),
}
IMAGE_COMMANDS = ("fit", "volumes", "compare", "change", "outlines")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status: 2 for bad input."""
    if arguments is None:
        # The process is ours. Most of its objects are imported, and stay: by default the garbage
        # collector would go through them all several times, and again at the exit.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        if set(sys.argv[1:2]) & set(IMAGE_COMMANDS):
            _import_nibabel_alone()
    for stream in sys.stdout, sys.stderr:
        # Redirected output on Windows is in a code page that lacks most characters.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    app = App(
        name="voxelwise",
        help="IVIM fitting and prostate MRSI scoring.",
        version=__version__,
        help_format="plaintext",
        result_action="return_value",
    )
    for name, (target, summary) in COMMANDS.items():
        app.command(f"{__name__}.{target}", name=name, help=summary)
    try:
        return app(arguments, exit_on_error=False, print_error=False) or 0
    except ExistsError as error:
        message = f"{error} Choose another place, or add --overwrite."
    except (InputError, OSError) as error:
        message = explain(error)
    except CycloptsError as error:
        message = str(error)
    print(message, file=sys.stderr)
    return 2


def _import_nibabel_alone() -> None:
    """It would import pydicom, for header extensions that no command reads, in 0.15 s."""
    if "pydicom" not in sys.modules:
        sys.modules["pydicom"] = None  # type: ignore[assignment]
        try:
            import nibabel  # noqa: F401
        finally:
            del sys.modules["pydicom"]
