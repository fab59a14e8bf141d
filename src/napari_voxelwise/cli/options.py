"""The options that `fit`, `compare` and `batch` share."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, make_dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Group, Parameter

from napari_voxelwise import ivim
from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.detect.series import Candidate, SeveralSeries
from napari_voxelwise.geometry import Roi
from napari_voxelwise.ivim import export, loading
from napari_voxelwise.ivim.fitting import checked_method
from napari_voxelwise.ivim.job import Job, Loading
from napari_voxelwise.ivim.methods.b_values import TooFewBValues
from napari_voxelwise.progress import Progress, silent

INPUTS, FITTING, SETTINGS, OUTPUTS = (
    Group.create_ordered(name) for name in ("Reading", "Fitting", "Method settings", "Outputs")
)
MAX_VOLUMES = 100_000

SeriesPath = Annotated[
    Path, Parameter(name="path", help="A NIfTI, NRRD or PAR/REC file, or a DICOM or BIDS folder.")
]
Method = Annotated[str, Parameter(help=f"One of {', '.join(ivim.METHODS)}.")]
Overwrite = Annotated[
    bool, Parameter(negative="", show_default=False, help="Replace earlier results.")
]


@Parameter(name="*", group=INPUTS, negative="", show_default=False)
@dataclass(frozen=True, kw_only=True)
class Inputs:
    bvals: str | None = None
    """A b-value file, or the values in quotes. By default those in or beside the images."""
    series: str = ""
    """Which of several series: its DICOM number or file name. 17,18,19 joins three."""
    exclude: str = ""
    """Volumes to leave out, counted from 1, such as 3,7-9. `voxelwise volumes` lists them."""
    include: str = ""
    """Volumes to fit although they were set aside."""
    set_b: str = ""
    """Corrected b-values as volume=b, such as 2=10,3=25."""
    register: Annotated[bool, Parameter(negative="--no-register")] = True
    """Correct in-plane motion and eddy currents where that lowers the residual (the default)."""

    def loading(self) -> Loading:
        pairs = [re.fullmatch(r"(\d+)=(\d+\.?\d*)", pair) for pair in _items(self.set_b)]
        if not all(pairs):
            raise InputError(f"--set-b takes volume=b, such as 2=10,3=25, not “{self.set_b}”.")
        set_b = {int(pair[1]): float(pair[2]) for pair in pairs if pair}
        exclude, include = _numbers(self.exclude), _numbers(self.include)
        return Loading(self.bvals, _items(self.series), exclude, include, set_b, self.register)

    def load(
        self,
        path: Path,
        mask: Path | Sequence[Path] | None,
        threads: int | None = None,
        progress: Progress = silent,
    ) -> tuple[ivim.Series, list[Roi], list[str]]:
        """The series, its ROIs, and the notes, which every fit's record repeats."""
        masks = [mask] if isinstance(mask, Path) else mask or []
        with option_hints():
            series, rois = self.loading().load(path, masks, threads, progress)
        return series, rois, list(series.notes)


@Parameter(name="*", group=FITTING)
@dataclass(frozen=True, kw_only=True)
class Fitting:
    model: Annotated[
        str | None,
        Parameter(help=f"The signal model: one of {', '.join(ivim.MODELS)}. By default ivim."),
    ] = None
    engine: str = "native"
    """native, or stan for the reference models."""
    seed: int = 0
    """The same seed gives the same maps."""
    threads: int | None = None
    """By default, one for each core."""


@Parameter(name="*", group=OUTPUTS, negative="", show_default=False)
@dataclass(frozen=True, kw_only=True)
class Formats:
    xlsx: bool = False
    """Also write the table as an Excel workbook."""
    parametric_map: bool = False
    """Also write DICOM Parametric Maps. DICOM output names the patient."""
    dicom_series: bool = False
    """Also write each map as an ordinary DICOM MR series."""
    seg: bool = False
    """Also write the ROIs as a DICOM SEG."""

    def outputs(self, bids_prefix: str | None = None) -> export.Outputs:
        return export.Outputs(bids_prefix, **vars(self))


def _setting_options() -> Iterator[tuple[str, Any, Any]]:
    """A setting of one name means the same in every method, so it has one option."""
    users: dict[str, dict[str, Any]] = {}
    for method in ivim.METHODS.values():
        for item in fields(method.settings):
            users.setdefault(item.name, {})[method.name] = item
    for name, items in users.items():
        item = next(iter(items.values()))
        unit = "mm²/s" if item.metadata["scale"] != 1 else item.metadata["unit"]
        by_default: dict[object, list[str]] = {}
        for method_name, each in items.items():
            by_default.setdefault(each.default, []).append(method_name)
        defaults = "; ".join(
            f"{f'{default} {unit}'.strip()} for {', '.join(names)}"
            for default, names in by_default.items()
        )
        option = Parameter(help=f"{item.metadata['help']} Default: {defaults}.")
        if item.default is False:
            option = Parameter.combine(option, Parameter(negative=""))
        yield name, Annotated[type(item.default) | None, option], field(default=None)


Settings: Any = Parameter(name="*", group=SETTINGS)(
    make_dataclass(
        "Settings",
        list(_setting_options()),
        namespace={"__module__": __name__},
        frozen=True,
        kw_only=True,
    )
)


def settings_for(method: str, given: Any, beside: Sequence[str] = ()) -> Any:
    """The settings of `method`. An option that neither it nor one `beside` it has is refused."""
    for name in (method, *beside):
        checked_method(name)
    known = {
        name: {item.name for item in fields(ivim.METHODS[name].settings)}
        for name in (method, *beside)
    }
    values = {name: value for name, value in vars(given).items() if value is not None}
    for name in values.keys() - set().union(*known.values()):
        raise InputError(f"--{name.replace('_', '-')} is not a setting of {' or '.join(known)}.")
    return ivim.METHODS[method].settings(
        **{name: values[name] for name in known[method] & values.keys()}
    )


def job(
    method: str, inputs: Inputs, fitting: Fitting, settings: Any, outputs: export.Outputs
) -> Job:
    """Options that do not go together are refused here, before any file is read."""
    chosen = settings_for(method, settings)
    checked_method(method, fitting.model, fitting.engine)
    return Job(
        inputs.loading(), method, chosen, fitting.engine, fitting.seed, outputs, fitting.model
    )


@contextmanager
def option_hints() -> Iterator[None]:
    """Where the widget would ask a question, name the option that answers it."""
    try:
        yield
    except ivim.MissingBValues as error:
        raise InputError(f"{error} Give them with --bvals.") from error
    except TooFewBValues as error:
        raise InputError(f"{error} For an ADC, give --method adc.") from error
    except SeveralSeries as error:
        raise InputError(f"{error} {_series_hint(error.candidates)}".strip()) from error


def _series_hint(candidates: Sequence[Candidate]) -> str:
    """The values of --series that give most b-values, with their dates if those differ."""
    found = loading.choices(candidates)
    counts = [len({b for each in choice for b in each.b_values}) for choice in found]
    least = min(max(counts, default=0), 4)  # as many as IVIM needs, if any has them
    found = [choice for choice, count in zip(found, counts, strict=True) if count >= least][:4]
    dated = len({choice[0].metadata.date for choice in found}) > 1
    hints = []
    for choice in found:
        keys, date = ",".join(each.key for each in choice), choice[0].metadata.date
        quoted = keys if re.fullmatch(r"[\w.,/][-\w.,/]*", keys) else f'"{keys}"'
        hints.append(f"--series {quoted}" + (f" (of {date})" if dated and date else ""))
    more = "" if least else ", and give the b-values in that order with --bvals"
    return f"Use {' or '.join(hints)}{more}." if hints else ""


def print_notes(notes: Iterable[str]) -> None:
    for note in dict.fromkeys(notes):
        print(f"Note: {note}", file=sys.stderr)


def _items(text: str) -> tuple[str, ...]:
    return tuple(item.strip() for item in text.split(",") if item.strip())


def _numbers(text: str) -> tuple[int, ...]:
    numbers: list[int] = []
    for item in _items(text):
        span = re.fullmatch(r"(\d+)(?:-(\d+))?", item)
        if not span or not int(span[1]) <= int(span[2] or span[1]) <= MAX_VOLUMES:
            raise InputError(f"Volumes are listed like 3,7-9, not “{text}”.")
        numbers += range(int(span[1]), int(span[2] or span[1]) + 1)
    return tuple(numbers)
