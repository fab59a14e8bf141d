"""numba kernels that are compiled once, in other processes, and cached on disk.

Compiling holds the GIL for seconds and cannot be interrupted. In a child process it leaves the
window responsive and the job cancellable.
"""

import functools
import gc
import hashlib
import importlib
import math
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, cast

import numba
import numpy as np
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

from napari_voxelwise.parallel import thread_count
from napari_voxelwise.progress import Progress, silent

COMPILING = "Compiling for this computer (first use only)"
TYPICAL_SECONDS = 5
MAX_COMPILERS = 4  # each takes 0.3 GB
PLAIN_VALUES = (str, bytes, int, float, complex, type(None), np.generic, numba.types.Type)

_pending: dict[str, list[tuple[Any, str]]] = {}
_lock = threading.Lock()


def kernel(
    signature: Any, variant: str = "", **options: Any
) -> Callable[[Callable[..., Any]], Any]:
    """Declare a nogil kernel, to be made ready by `load` before it is called.

    A `variant` is loaded by itself, as "module:variant".
    """

    def declare(function: Callable[..., Any]) -> Any:
        function.__qualname__ += f"_{variant}"
        dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
        name = f"{function.__module__}:{variant}" if variant else function.__module__
        _pending.setdefault(name, []).append((dispatcher, signature))
        return dispatcher

    return declare


def load(*modules: str, progress: Progress = silent) -> None:
    """Make the kernels of these modules ready, and say why if that takes long."""
    if all(_pending.get(module) == [] for module in modules):
        return
    start = time.monotonic()
    for finished in begin(*modules):
        while not finished.wait(0.05):
            progress(1 - math.exp((start - time.monotonic()) / TYPICAL_SECONDS), COMPILING)
    with _lock:
        for module in modules:
            _compile(module)


def begin(*modules: str) -> list[threading.Event]:
    """Load what is cached, and start compiling the rest. Returns an event for each of the rest."""
    for module in modules:
        importlib.import_module(module.partition(":")[0])
    missing = [each for each in modules if each in _compilers.finished or not _from_cache(each)]
    return _compilers.request(missing)


class _Compilers:
    """Child processes, one for each core, that live while modules are waiting."""

    def __init__(self) -> None:
        self.finished: dict[str, threading.Event] = {}
        self._waiting: list[str] = []
        self._running, self._lock = 0, threading.Lock()

    def request(self, modules: Sequence[str]) -> list[threading.Event]:
        """The latest request is served first: the user is waiting for that one."""
        with self._lock:
            for module in reversed(modules):
                if module not in self.finished:
                    self.finished[module] = threading.Event()
                elif module in self._waiting:
                    self._waiting.remove(module)
                else:
                    continue
                self._waiting.append(module)
            while self._running < min(len(self._waiting), thread_count(None), MAX_COMPILERS):
                child = subprocess.Popen(
                    [sys.executable, "-P", "-c", f"import {__name__} as own; own._serve()"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    bufsize=0,
                    creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
                )
                self._running += 1
                threading.Thread(target=self._feed, args=[child], daemon=True).start()
            return [self.finished[module] for module in modules]

    def _feed(self, child: Any) -> None:
        with child:
            while module := self._next():
                with suppress(OSError):  # `load` compiles what a child has failed to
                    child.stdin.write(f"{module}\n".encode())
                    child.stdout.readline()
                self.finished[module].set()

    def _next(self) -> str | None:
        with self._lock:
            if self._waiting:
                return self._waiting.pop()
            self._running -= 1
            return None


_compilers = _Compilers()


def _serve() -> None:
    """In a child: compile each module that is named to it, and answer with a line."""
    gc.set_threshold(100_000)
    for module in map(str.strip, sys.stdin):
        importlib.import_module(module.partition(":")[0])
        _compile(module)
        print(flush=True)
    gc.freeze()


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


def _from_cache(module: str) -> bool:
    """Whether the module's kernels could be made ready without compiling."""
    try:
        with _lock, event.install_listener("numba:compile", _RefuseToCompile()):
            _compile(module)
    except _NotCachedError:
        return False
    return True


class _Cache(FunctionCache):
    """numba's own imports the whole compiler first, which takes longer than most commands' work.

    Compiled code needs only the runtime, unless it hashes text.
    """

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


def _compile(module: str) -> None:
    kernels = _pending.get(module, [])
    while kernels:
        dispatcher, signature = kernels[-1]
        if dispatcher.stats.cache_path is None:
            # numba notices changes to the kernel's own file only, so its name carries the rest.
            dispatcher.py_func.__qualname__ += _Dependencies(dispatcher).digest
            dispatcher._cache = _Cache(dispatcher.py_func)
        dispatcher.compile(signature)
        dispatcher.disable_compile()
        kernels.pop()


class _Dependencies:
    """A digest of the code and constants that a kernel reaches, outside other libraries."""

    def __init__(self, dispatcher: Any) -> None:
        self._hash = hashlib.sha256()
        self._seen: dict[int, object] = {}
        package = sys.modules[dispatcher.__module__.partition(".")[0]]
        self._root = str(Path(package.__file__ or "").parent)
        self._add(dispatcher)
        self.digest = self._hash.hexdigest()[:8]

    def _add(self, item: Any) -> None:
        if isinstance(item, PLAIN_VALUES):
            self._hash.update(repr(item).encode())
        elif isinstance(item, np.ndarray):
            self._add((item.shape, item.dtype.str, item.tobytes()))
        else:
            for part in self._parts(item):
                self._add(part)

    def _parts(self, item: Any) -> Iterable[object]:
        if isinstance(item, tuple | list):
            return type(item), len(item), *item
        if isinstance(item, set | frozenset):
            return sorted(item, key=repr)
        if isinstance(item, CodeType):
            return [_bytecode(item)]
        if id(item) in self._seen:
            return ()
        self._seen[id(item)] = item
        if isinstance(item, Mapping):
            return item.items()
        if isinstance(item, functools.partial):
            return item.func, item.args, item.keywords
        if isinstance(item, property | functools.cached_property):
            return [item.fget if isinstance(item, property) else item.func]
        if isinstance(item, ModuleType):
            return self._registrations(item)
        if hasattr(item, "__wrapped__") and not isinstance(item, FunctionType):
            return item.__wrapped__, getattr(item, "targetoptions", None)
        module = sys.modules.get(getattr(item, "__module__", None) or "")
        if not self._is_ours(module):
            return getattr(item, "__name__", None), getattr(item, "__wrapped__", None)
        if isinstance(item, FunctionType):
            cells = [cell.cell_contents for cell in item.__closure__ or ()]
            named = _named([item.__code__], item.__globals__, self._is_ours)
            return module, item.__code__, item.__defaults__, item.__kwdefaults__, cells, named
        if isinstance(item, type):
            members = [
                each for name, each in vars(item).items() if callable(each) or name[0] != "_"
            ]
            return module, item.__bases__, members
        # Not what an object has cached since it was made, which differs between processes.
        fields = getattr(item, "__dataclass_fields__", ())
        return type(item), [getattr(item, name) for name in fields]

    def _registrations(self, module: ModuleType) -> Iterable[object]:
        """No name leads to what a module registers with numba, so such a module counts whole."""
        origins = {getattr(each, "__module__", None) for each in vars(module).values()}
        if not self._is_ours(module) or "numba.core.extending" not in origins:
            return ()
        code = cast(Any, module.__loader__).get_code(module.__name__)
        return code, _named(_inner(code), vars(module), self._is_ours)

    def _is_ours(self, module: object) -> bool:
        file = getattr(module, "__file__", None) if isinstance(module, ModuleType) else None
        return bool(file and file != __file__ and file.startswith(self._root))


@functools.cache
def _bytecode(code: CodeType) -> bytes:
    """A digest that leaves out line numbers and paths."""
    constants = [
        sorted(map(repr, each)) if isinstance(each, frozenset) else each
        for each in code.co_consts
        if not isinstance(each, CodeType)
    ]
    parts = code.co_code, code.co_names, constants, [*map(_bytecode, _inner(code))]
    return hashlib.sha256(repr(parts).encode()).digest()


def _inner(code: CodeType) -> list[CodeType]:
    return [each for each in code.co_consts if isinstance(each, CodeType)]


def _named(
    codes: list[CodeType], scope: dict[str, Any], is_ours: Callable[[object], bool]
) -> list[object]:
    """The globals that this code names, and the attributes of our modules among those."""
    for code in codes:
        codes += _inner(code)
    names = sorted({name for code in codes for name in code.co_names if name[:2] != "__"})
    scopes, found = [scope], []
    for each in scopes:
        found += (values := [each[name] for name in names if name in each])
        inner = (vars(value) for value in values if is_ours(value))
        scopes += [new for new in inner if not any(new is old for old in scopes)]
    return found
