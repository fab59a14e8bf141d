"""Errors that a user should read, from slots that Qt calls."""

from collections.abc import Iterator
from contextlib import contextmanager

from napari_voxelwise.errors import InputError, explain
from napari_voxelwise.gui.messages import MessageLine


@contextmanager
def reported(message: MessageLine) -> Iterator[None]:
    try:
        yield
    except (InputError, OSError) as error:
        message.complain(explain(error))
