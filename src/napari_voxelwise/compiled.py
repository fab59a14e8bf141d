"""numba kernels that are compiled once, in another process, and cached on disk.

Compiling holds the GIL for seconds and cannot be interrupted. In a child process it leaves the
window responsive and the job cancellable.
"""

import functools
import hashlib
import importlib
import math
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import event

from napari_voxelwise.progress import Progress, silent

COMPILING = "Compiling for this computer (first use only)"
TYPICAL_SECONDS = 8

_pending: dict[str, list[tuple[Any, str]]] = {}
_compilers: dict[str, subprocess.Popen[bytes]] = {}
_lock = threading.Lock()


def kernel(
    signature: str, variant: str = "", sources: tuple[Path, ...] = (), **options: Any
) -> Callable[[Callable[..., Any]], Any]:
    """Declare a nogil kernel, to be made ready by `load` before it is called.

    A `variant` is loaded by itself, as "module:variant". `sources` are further folders whose code
    goes into the kernel.
    """

    def declare(function: Callable[..., Any]) -> Any:
        # numba notices changes to the kernel's own file only, not to what it calls beside it.
        folders = Path(function.__code__.co_filename).parent, *sources
        function.__qualname__ += f"_{variant}{_digest(folders)}"
        dispatcher = numba.njit(nogil=True, cache=True, error_model="numpy", **options)(function)
        name = f"{function.__module__}:{variant}" if variant else function.__module__
        _pending.setdefault(name, []).append((dispatcher, signature))
        return dispatcher

    return declare


@functools.cache
def _digest(folders: tuple[Path, ...]) -> str:
    files = (path for folder in folders for path in sorted(folder.glob("*.py")))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:8]


def load(*modules: str, progress: Progress = silent) -> None:
    """Make the kernels of these modules ready, and say why if that takes long."""
    start = time.monotonic()
    for module in modules:
        importlib.import_module(module.partition(":")[0])
    for compiler in [_compiler_if_needed(module) for module in modules]:
        while compiler and compiler.poll() is None:
            progress(1 - math.exp((start - time.monotonic()) / TYPICAL_SECONDS), COMPILING)
            time.sleep(0.05)
    with _lock:
        for module in modules:
            _compile(module)


class _NotCachedError(Exception):
    pass


class _RefuseToCompile(event.Listener):
    """numba announces a compilation only after it has missed its cache."""

    def __init__(self) -> None:
        self._thread = threading.current_thread()

    def on_start(self, _: event.Event) -> None:
        if threading.current_thread() is self._thread:
            raise _NotCachedError

    def on_end(self, _: event.Event) -> None:
        pass


def _compiler_if_needed(module: str) -> subprocess.Popen[bytes] | None:
    with _lock:
        if module not in _compilers:
            try:
                with event.install_listener("numba:compile", _RefuseToCompile()):
                    _compile(module)
            except _NotCachedError:
                source = module.partition(":")[0]
                program = f"import {source}, {__name__} as kernels; kernels._compile({module!r})"
                _compilers[module] = subprocess.Popen(
                    [sys.executable, "-P", "-c", program],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
                )
        return _compilers.get(module)


def _compile(module: str) -> None:
    kernels = _pending.get(module, [])
    while kernels:
        dispatcher, signature = kernels[-1]
        dispatcher.compile(signature)
        dispatcher.disable_compile()
        kernels.pop()
