"""The version that each of our stored formats carries."""

from napari_voxelwise.errors import InputError


def check_version(stored: object, known: int, name: str) -> None:
    """Refuse JSON whose `format_version` is absent or newer than `known`."""
    version = stored.get("format_version") if isinstance(stored, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{name} is damaged: it has no format version.")
    if version > known:
        raise InputError(
            f"{name} was written by a newer napari-voxelwise (format {version}; this one reads "
            f"up to {known}). Update napari-voxelwise to open it."
        )
