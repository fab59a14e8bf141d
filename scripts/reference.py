"""Rewrite the generated part of docs/reference.md from the methods' settings."""

from dataclasses import fields
from pathlib import Path

from napari_voxelwise import ivim

PAGE = Path(__file__).resolve().parents[1] / "docs" / "reference.md"
MARK = "<!-- The rest is written by scripts/reference.py. -->\n"


def settings_table():
    rows = {}
    for method in ivim.METHODS.values():
        for item in fields(method.settings):
            unit = "mm²/s" if item.metadata["scale"] != 1 else item.metadata["unit"]
            meaning = item.metadata["help"].replace("*", r"\*")
            row = f"| `{item.name}` | {item.default} {unit}".rstrip() + f" | {meaning}"
            rows.setdefault(row, []).append(method.name)
    lines = [
        f"{row} | {'all' if len(names) == len(ivim.METHODS) else ', '.join(names)} |"
        for row, names in rows.items()
    ]
    return "\n".join(
        ["", "| Setting | Default | Meaning | Methods |", "| --- " * 4 + "|", *lines, ""]
    )


def page():
    return PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK + settings_table()


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
