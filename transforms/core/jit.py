"""How kernels are compiled.

Kernels allocate nothing: their Python callers hand them the arrays to fill. That lets them run
without reference counts, which would otherwise dominate their inner loops.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
from numba.core.caching import InTreeCacheLocator
from numba.extending import register_jitable

from transforms.core import user_cache

_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


class _Locator(InTreeCacheLocator):
    """Numba's own go by the source's path, so that each new environment would compile again."""

    def get_cache_path(self) -> str:
        kind = "checked" if checks_bounds() else "kernels"
        return str(user_cache.folder(Path(self._py_file)) / f"{kind}-{numba.__version__}")


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compiles a function that Python calls. It releases the GIL and is cached on disk."""
    config: Any = numba.config  # Numba reads the setting once, right here.
    theirs, config.CACHE_LOCATOR_CLASSES = config.CACHE_LOCATOR_CLASSES, f"{__name__}._Locator"
    try:
        return cast(F, numba.njit(nogil=True, cache=True, **_OPTIONS)(function))
    finally:
        config.CACHE_LOCATOR_CLASSES = theirs


def inline[F: Callable[..., Any]](function: F) -> F:
    """Compiles a function that only kernels call, as a part of them."""
    return cast(F, register_jitable(forceinline=True, **_OPTIONS)(function))


def intrinsic(generator: Callable[..., Any]) -> Callable[..., Any]:
    """Kernels call the result without the generator's first parameter."""
    return numba.extending.intrinsic(generator)


def checks_bounds() -> bool:
    return bool(numba.config.BOUNDSCHECK)  # type: ignore[attr-defined]
