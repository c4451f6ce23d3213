"""One Python source for a kernel: Numba compiles it for the CPU, `cupyx.jit` for the GPU.

Kernels and helpers keep to what both compilers accept; docs/architecture.md lists the rules.
"""

import contextlib
import fcntl
import hashlib
import inspect
import logging
import os
import tempfile
import types
import warnings
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import numba
import platformdirs
from numpy.typing import NDArray

Array: TypeAlias = Any  # Lives on a device: a NumPy or a CuPy array.
HostArray: TypeAlias = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

KERNELS: list["Kernel"] = []
_gpu_sources: dict[Any, Callable[..., Any]] = {}


@cache
def _cache_folder() -> Path | None:
    """Numba's cache misses an edit to a helper in another file, so key it by all our source."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    text = b"".join(path.read_bytes() for path in sources)
    digest = hashlib.sha256(text + numba.__version__.encode()).hexdigest()
    root = os.environ.get("GRAPHTAP_CACHE_DIR") or platformdirs.user_cache_dir("graphtap")
    folder = Path(root, "kernels", digest[:16])
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        logging.getLogger("graphtap").warning(
            "Cannot keep compiled kernels in %s (%s), so every start compiles them. Set "
            "GRAPHTAP_CACHE_DIR to a folder that can be written.",
            root,
            error.strerror,
        )
        return None
    return folder


def share_cache_with_cupy() -> None:
    """Call it before CuPy is imported, which would fail to make its own in a read-only home."""
    if folder := _cache_folder():
        os.environ.setdefault("CUPY_CACHE_DIR", str(folder / "cuda"))
    elif "CUPY_CACHE_DIR" not in os.environ:
        os.environ.update(CUPY_CACHE_DIR=os.sep, CUPY_CACHE_IN_MEMORY="1")  # It must exist, unused.


def _save_in_turn(save: Callable[..., None], folder: str, *arguments: Any) -> None:
    """Numba numbers its files with no lock, so two servers could swap their kernels' types."""
    # A full disk costs the next start its time, and must not fail this request.
    with contextlib.suppress(OSError), Path(folder, "lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        save(*arguments)


def cpu_function(source: Function) -> Function:
    """Compile for the CPU alone. It may not allocate, so arrays need no reference counts."""
    jit = partial(numba.njit, source, nogil=True, error_model="numpy", _nrt=False)
    if not (folder := _cache_folder()):
        return cast(Function, jit())
    previous, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
    try:
        compiled = jit(cache=True)
    finally:
        numba.config.CACHE_DIR = previous
    files = compiled._cache._cache_file
    files.save = partial(_save_in_turn, files.save, compiled.stats.cache_path)
    return cast(Function, compiled)


def helper(source: Function) -> Function:
    """A function that kernels call, with one body for both devices."""
    compiled = numba.njit(source, error_model="numpy", forceinline=True, _nrt=False)
    _gpu_sources[compiled] = source
    return cast(Function, compiled)


def on_gpu(gpu_source: Callable[..., Any]) -> Callable[[Function], Function]:
    """Give a helper or a Numba intrinsic another body on the GPU."""

    def bind(cpu_form: Function) -> Function:
        _gpu_sources[cpu_form] = gpu_source
        return cpu_form

    return bind


class Kernel:
    """A function `(start, stop, ...)` that handles rows `start` to `stop`, in any order."""

    def __init__(self, source: Callable[..., None]) -> None:
        self.source = source
        self.name = source.__name__
        self.cpu = cpu_function(source)
        parameters = list(inspect.signature(source).parameters.values())[2:]
        self._scalars = [
            (position, parameter.annotation)
            for position, parameter in enumerate(parameters)
            if parameter.annotation in (int, float, bool)
        ]
        KERNELS.append(self)

    def cast(self, arguments: tuple[Any, ...]) -> list[Any]:
        """Give scalars their declared types, so that both compilers see the same ones."""
        result = list(arguments)
        for position, declared in self._scalars:
            result[position] = declared(result[position])
        return result


kernel = Kernel


@cache
def for_gpu(source: Callable[..., Any], is_helper: bool = False) -> Any:
    """The CuPy kernel with the same body, its helpers rebound to their GPU forms."""
    import cupy
    from cupyx import jit

    warnings.filterwarnings("ignore", "cupyx.jit.rawkernel is experimental")
    warnings.filterwarnings("ignore", "Decorator (kernel|helper) may not supported")
    scope = source.__globals__ | {"jit": jit, "cupy": cupy}
    for name in source.__code__.co_names:
        if callable(scope.get(name)) and scope[name] in _gpu_sources:
            scope[name] = for_gpu(_gpu_sources[scope[name]], is_helper=True)
    rebound = types.FunctionType(source.__code__, scope)
    return jit.rawkernel(mode="numpy", device=is_helper)(rebound)
