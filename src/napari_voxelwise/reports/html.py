"""Self-contained HTML pages from the templates beside this module, and how their cells look."""

import base64
import io
import math
from typing import TYPE_CHECKING

import jinja2

from napari_voxelwise import __version__

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def render(template: str, **values: object) -> str:
    """Fill a template that extends base.html. Text is escaped; `figure | data_uri` embeds one."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("napari_voxelwise.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["data_uri"] = _data_uri
    return environment.get_template(template).render(version=__version__, **values)


def _data_uri(figure: "Figure") -> str:
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=130)
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()


def number(value: object, decimals: int = 3) -> str:
    """A dash stands for None and NaN."""
    if isinstance(value, float):
        return "–" if math.isnan(value) else f"{value:.{decimals}f}"
    return "–" if value is None else f"{value:,}" if isinstance(value, int) else str(value)


def shade(share: float) -> str:
    """A background for black text: white at 0 and a mid blue at 1."""
    share = 0 if math.isnan(share) else min(max(share, 0), 1)
    return "#{:02x}{:02x}{:02x}".format(*(round(255 - share * drop) for drop in (135, 75, 30)))
