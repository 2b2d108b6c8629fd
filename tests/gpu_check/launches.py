"""Triton's launches without a GPU: run in its interpreter, or compiled for a GPU that is not there."""

import re
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from tempfile import NamedTemporaryFile
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime import interpreter
from triton.runtime.jit import JITFunction, create_function_from_signature

ARCHITECTURES = (80, 90)
SHARED_MEMORY = 99 * 1024
"""The most that a program may have on the smallest GPUs since Ampere."""


class Build(NamedTuple):
    registers: int
    spilled_bytes: int
    shared_bytes: int

    @property
    def fits(self):
        return not self.spilled_bytes and self.shared_bytes <= SHARED_MEMORY


@dataclass(frozen=True)
class Launch:
    kernel: JITFunction
    grid: tuple
    args: tuple
    kwargs: dict

    @property
    def name(self):
        return self.kernel.fn.__name__

    @property
    def arguments(self):
        return SimpleNamespace(**dict(zip(self.kernel.arg_names, self.args, strict=False)), **self.kwargs)

    @property
    def tensors(self):
        return [value for value in vars(self.arguments).values() if isinstance(value, torch.Tensor)]

    @property
    def variant(self):
        """Equal for launches that Triton would serve with one compiled kernel."""
        return self.name, repr(_binder(self.kernel, 90)(*self.args, **self.kwargs)[1:])

    def interpret(self):
        """Runs it, refuses any address outside its tensors, and gives the distinct bytes read plus those written."""
        builder, touched = interpreter.interpreter_builder, {"load": [], "store": []}
        starts, ends = np.array([_extent(tensor) for tensor in self.tensors], np.uint64).T

        def watching(way, mask_place):
            access = getattr(builder, f"create_masked_{way}")

            def watched(*args):
                addresses = np.unique(args[0].data[np.broadcast_to(args[mask_place].data, args[0].data.shape)])
                inside = (addresses[:, None] >= starts) & (addresses[:, None] < ends)
                assert inside.any(axis=1).all(), f"{self.name} would {way} outside its tensors"
                touched[way].append(addresses * 16 + args[0].get_element_ty().primitive_bitwidth // 8)
                return access(*args)

            return patch.object(builder, f"create_masked_{way}", watched)

        def call(function, *args, **kwargs):
            return _interpreted(function.fn).rewrite()(*args, **kwargs)

        # As TRITON_INTERPRET=1 would, but for this launch alone, so that the process can also compile.
        with ExitStack() as stack, watching("load", 1), watching("store", 2), np.errstate(all="ignore"):
            stack.enter_context(patch.object(JITFunction, "__call__", call))
            stack.callback(interpreter._patch_lang(triton.language.standard.sum.fn).restore)
            _interpreted(self.kernel.fn).run(*self.args, grid=self.grid, warmup=False, **self.kwargs)
        return sum(int((np.unique(np.concatenate(own)) % 16).sum()) for own in touched.values() if own)

    def build(self, architecture):
        """Compiles it as a launch on a GPU of that compute capability would."""
        target = GPUTarget("cuda", architecture, 32)
        bound = _binder(self.kernel, architecture)(*self.args, **self.kwargs)
        options, *described = self.kernel._pack_args(make_backend(target), self.kwargs, *bound)
        built = triton.compile(ASTSource(self.kernel, *described), target, vars(options))
        with NamedTemporaryFile(suffix=".cubin") as file:
            file.write(built.asm["cubin"])
            file.flush()
            usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
        registers, stack = re.search(r"REG:(\d+) STACK:(\d+)", usage).groups()
        return Build(int(registers), int(stack), built.metadata.shared)


_interpreted = cache(interpreter.InterpretedFunction)


@cache
def _binder(kernel, architecture):
    backend = make_backend(GPUTarget("cuda", architecture, 32))
    return create_function_from_signature(kernel.signature, kernel.params, backend)


def _extent(tensor):
    last = sum((count - 1) * step for count, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.itemsize * bool(tensor.numel())
