"""How every numba kernel is compiled and cached."""

from typing import Any

from numba import njit


def compiled(function: Any = None, **options: Any) -> Any:
    """`njit`, cached on disk and free of the GIL. Use it bare, or with more of `njit`'s options."""
    decorate = njit(cache=True, nogil=True, **options)
    return decorate(function) if function else decorate
