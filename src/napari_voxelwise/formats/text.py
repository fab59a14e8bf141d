"""Plain text files."""

from pathlib import Path

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats.atomic import PathLike, atomic_path


def read_text(path: PathLike, max_megabytes: int) -> str:
    """The text of a file in any common encoding."""
    import charset_normalizer

    path = Path(path)
    if not path.is_file():
        raise InputError(f"There is no file at {path}.")
    if path.stat().st_size > max_megabytes * 2**20:
        raise InputError(f"{path.name} is larger than the limit of {max_megabytes} MB.")
    text = charset_normalizer.from_path(path).best()
    if text is None:
        raise InputError(f"{path.name} is not a text file.")
    return str(text)


def write_text(path: PathLike, text: str, overwrite: bool = False) -> None:
    """Write UTF-8, atomically."""
    with atomic_path(path, overwrite) as partial:
        partial.write_text(text, encoding="utf-8", newline="")
