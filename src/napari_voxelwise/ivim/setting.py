"""One setting of a method or of an engine, described once."""

from collections.abc import Collection
from dataclasses import Field, field
from typing import Any


def setting(
    default: Any, label: str, help: str, minimum: float = 0, maximum: float = 1, **display: Any
) -> Any:
    """A settings field. The widget's form, the command's options and the docs are made from it."""
    described = {"label": label, "help": help, "minimum": minimum, "maximum": maximum}
    return field(default=default, metadata={**described, "scale": 1, "unit": "", **display})


def applies(item: Field[Any], engine: str, parameters: Collection[str]) -> bool:
    """Whether a setting has any effect on this engine, for a model with these parameters."""
    about = item.metadata
    needed = about.get("needs", "D").split()
    return about.get("engine", engine) == engine and any(name in parameters for name in needed)
