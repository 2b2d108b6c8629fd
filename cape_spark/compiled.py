"""How every numba kernel is compiled and cached.

numba's own cache goes by a kernel's path and its one source file. So it misses a changed helper or constant in another
file, starts anew for each copy of a zip, and fails where neither the package nor a home can be written. Here a kernel's
file is named by all that went into its machine code.
"""

import dis
import inspect
import pickle
import sys
from collections.abc import Iterator
from contextlib import suppress
from enum import EnumMeta
from functools import cache, cached_property
from hashlib import sha256
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any
from uuid import uuid4

import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps

from cape_spark.user_cache import cache_folder, remove_old

_LIBRARIES = ("builtins", "llvmlite", "math", "numba", "numpy")  # their versions stand for their code


def compiled(function: Any = None, **options: Any) -> Any:
    """`njit`, cached on disk and free of the GIL. Use it bare, or with more of `njit`'s options."""

    def decorate(function: Any) -> Any:
        kernel = numba.njit(nogil=True, **options)(function)
        kernel._cache = _KernelCache(kernel)
        return kernel

    return decorate(function) if function else decorate


class _KernelCache(NullCache):
    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        if file := self._file(signature, context.codegen()):
            with suppress(OSError, EOFError, pickle.UnpicklingError):  # missing or cut short
                return CompileResult._rebuild(context, *pickle.loads(file.read_bytes()))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        file = self._file(signature, result.codegen)
        if file and not result.lifted and not result.library.has_dynamic_globals:
            with suppress(OSError):  # a full disk costs only time
                draft = file.with_suffix(f".{uuid4().hex}")
                draft.write_bytes(dumps(result._reduce()))
                draft.replace(file)
                remove_old(file.parent, f"{self._kernel.__name__}-*")

    def _file(self, signature: Any, codegen: Any) -> Path | None:
        switches = (numba.config.BOUNDSCHECK, str(numba.config.OPT))
        versions = (sys.version, numba.__version__, np.__version__)
        key = (self._source, [_layout(kind) for kind in signature], codegen.magic_tuple(), switches, versions)
        folder = _folder()
        return folder and folder / f"{self._kernel.__name__}-{sha256(repr(key).encode()).hexdigest()[:32]}.nbc"

    @cached_property
    def _source(self) -> list[Any]:
        return list(_describe(self._kernel, set()))


@cache
def _folder() -> Path | None:
    return cache_folder("kernels", numba.config.CACHE_DIR)


def _layout(kind: Any) -> Any:
    """An argument's type, with what its name leaves out: a named tuple's class and the order of its fields."""
    members = [_layout(member) for member in kind] if isinstance(kind, numba.types.BaseTuple) else None
    return str(kind), list(_describe(getattr(kind, "instance_class", None), set())), members


def _describe(value: Any, seen: set[int]) -> Iterator[Any]:
    """All that numba would compile into a kernel that names `value`."""
    if isinstance(value, tuple | list):
        yield type(value).__name__, len(value)
        for member in value:
            yield from _describe(member, seen)
    elif isinstance(value, set | frozenset):
        yield sorted(map(repr, value))
    elif isinstance(value, dict):
        yield from _describe(list(value.items()), seen)
    elif isinstance(value, np.ndarray):
        yield value.dtype.str, value.shape, value.tobytes()
    elif isinstance(value, CodeType):
        yield value.co_code, value.co_names, value.co_varnames, value.co_exceptiontable
        yield from _describe(value.co_consts, seen)
    elif isinstance(value, ModuleType):
        yield value.__name__
    elif isinstance(value, EnumMeta):
        yield repr(list(value))
    elif isinstance(value, type):
        yield value.__module__, value.__qualname__, getattr(value, "_fields", None)
    elif isinstance(function := getattr(value, "py_func", None) or getattr(value, "_defn", value), FunctionType):
        yield function.__module__, function.__qualname__
        if id(function) not in seen and not _is_library(function.__module__):
            seen.add(id(function))
            # An intrinsic or an overload also depends on whatever its file registers with numba.
            yield from _describe(getattr(value, "targetoptions", None) or _text_of(function.__module__), seen)
            closure = [cell.cell_contents for cell in function.__closure__ or ()]
            yield from _describe([function.__code__, function.__defaults__, closure], seen)
            yield from _describe(list(_named_by(function.__code__, function.__globals__)), seen)
    else:
        yield repr(value)


def _named_by(code: CodeType, namespace: dict[str, Any]) -> Iterator[Any]:
    for name in dict.fromkeys(step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"):
        yield (value := namespace.get(name))
        if isinstance(value, ModuleType) and not _is_library(value.__name__):
            yield [vars(value).get(attribute) for attribute in code.co_names]
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _named_by(inner, namespace)


def _is_library(module: str) -> bool:
    return module.partition(".")[0] in _LIBRARIES


@cache
def _text_of(module: str) -> str:
    return sha256(inspect.getsource(sys.modules[module]).encode()).hexdigest()
