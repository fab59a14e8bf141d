"""How a table's numbers look, in reports and in the widgets."""

import math


def number(value: object, decimals: int = 3) -> str:
    """A dash stands for None and NaN."""
    if isinstance(value, float):
        return "–" if math.isnan(value) else f"{value:.{decimals}f}"
    return "–" if value is None else f"{value:,}" if isinstance(value, int) else str(value)


def shade(share: float) -> str:
    """A background for black text: white at 0 and a mid blue at 1."""
    share = 0 if math.isnan(share) else min(max(share, 0), 1)
    return "#{:02x}{:02x}{:02x}".format(*(round(255 - share * drop) for drop in (135, 75, 30)))
