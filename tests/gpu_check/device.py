"""A simulated `cuda:0`. It computes on the CPU, takes the code's CUDA branches, and refuses what CUDA would refuse."""

from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from triton.runtime.jit import JITFunction

from cape_spark.backbone.models.layers import Layers, Nodes
from tests.gpu_check.launches import Launch
from tests.gpu_check.ledger import PRODUCTS, Ledger
from tests.gpu_check.traffic import cost_of

CUDA, MEMORY = torch.device("cuda:0"), 80 * 10**9
SYNCS = dict.fromkeys(["_local_scalar_dense", "nonzero", "_unique2", "masked_select", "equal"], 1) | {"isin": 2}
FREE = {"empty", "new_empty", "empty_like", "empty_strided", "_unsafe_view", "lift_fresh", "_local_scalar_dense"}
ONE_KERNEL = {"scaled_dot_product_attention", "rms_norm"}


class SimulatedGpu:
    """A `hollow` one skips products and kernels, and draws log-probabilities by chance: it counts, at any size."""

    def __init__(self, hollow):
        self.hollow, self.ledger = hollow, Ledger()
        self.variants = {}
        """A launch of each kernel that Triton would have compiled."""
        self.kernel_bytes = []
        """For each interpreted launch: the kernel's name, the bytes that were counted, and those that it touched."""
        self.arriving = []
        self.random = torch.Generator().manual_seed(0)

    def synchronize(self):
        self.ledger.syncs += 1
        self.arriving.clear()

    def launch(self, launch):
        with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
            assert all(map(is_on_gpu, launch.tensors)), f"{launch.name} was given a tensor of the host's"
            self.variants.setdefault(launch.variant, launch)
            kind, moved, flops = cost_of(launch.name, given := launch.arguments)
            self.ledger.add(launch.name, kind, moved, flops)
            if not self.hollow:
                self.kernel_bytes.append((launch.name, moved, launch.interpret()))
            elif launch.name == "log_probs":
                self.draw_log_probs(given.outputs)
            elif launch.name == "child_keys":
                given.keys.copy_(Layers().child_keys(Nodes(*launch.args[:3]), given.most, *launch.args[3:7]))
            elif launch.name == "normalise" and given.gain is not None:
                given.outputs.zero_()

    def draw_log_probs(self, tensor):
        return tensor.uniform_(-10, 0, generator=self.random)


@contextmanager
def simulated_gpu(hollow=False):
    """Only this thread sees it."""
    gpu = SimulatedGpu(hollow)

    class Stream:
        synchronize = gpu.synchronize

        def __init__(self, device=None):
            pass

        def wait_stream(self, other):
            pass

    cuda = {
        "device_count": lambda: 1,
        "get_device_properties": lambda _: SimpleNamespace(total_memory=MEMORY),
        "current_stream": Stream,
        "Stream": Stream,
        "stream": nullcontext,
        "device": nullcontext,
    }

    def run(kernel, *args, grid, warmup, **kwargs):
        gpu.launch(Launch(kernel, grid, args, kwargs))

    with ExitStack() as stack:
        for part in (patch.multiple(torch.cuda, **cuda), patch.object(JITFunction, "run", run), Moves(gpu), Work(gpu)):
            stack.enter_context(part)
        yield gpu


def is_on_gpu(tensor):
    return torch._C._has_storage(tensor) and getattr(tensor.untyped_storage(), "place", None) == "gpu"


def _put(tensor, place="gpu"):
    tensor.untyped_storage().place = place
    return tensor


def _is_cuda(value):
    return isinstance(value, str | torch.device) and torch.device(value).type == "cuda"


class Moves(TorchFunctionMode):
    """What Python sees of where a tensor is, and the copies between the host and the GPU."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        tensor = args[0] if args and isinstance(args[0], Tensor) else None
        is_there = tensor is not None and is_on_gpu(tensor)
        if name == "__get__" and is_there:
            seen = {"device": CUDA, "is_cpu": False, "is_cuda": True}
            if (field := getattr(function.__self__, "__name__", "")) in seen:
                return seen[field]
        if name in ("numpy", "__array__"):
            if is_there:
                raise TypeError("can't convert cuda:0 device type tensor to numpy")
            assert not any(tensor is copy for copy in self.gpu.arriving), "a copy was read before it had arrived"
        if name == "tolist" and is_there:
            self.gpu.synchronize()
        if name == "pin_memory":
            return _put(tensor.clone(), "pinned")
        if name in ("to", "cpu") and tensor is not None:
            given = [*args[1:], *kwargs.values(), *["cpu"] * (name == "cpu")]
            if places := [value for value in given if isinstance(value, str | torch.device)]:
                dtype = next((value for value in given if isinstance(value, torch.dtype)), tensor.dtype)
                if _is_cuda(places[0]) == is_there:
                    return tensor.to(dtype)
                return self._copy(tensor, dtype, kwargs.get("non_blocking", False))
        if _is_cuda(kwargs.get("device")):
            with torch._C._DisableTorchDispatch():
                made = function(*args, **kwargs | {"device": "cpu"})
            if name in ("tensor", "as_tensor"):
                return self._copy(made, made.dtype, non_blocking=False)
            if name not in FREE:
                self.gpu.ledger.add_operation("fill_", [], [made])
            return _put(made)
        return function(*args, **kwargs)

    def _copy(self, tensor, dtype, non_blocking):
        with torch._C._DisableTorchDispatch():
            copy = tensor.to(dtype, copy=True)
        self.gpu.ledger.launches += 1
        if not (non_blocking and hasattr(tensor.untyped_storage(), "place")):  # pageable memory makes the host wait
            self.gpu.synchronize()
        elif is_on_gpu(tensor):
            self.gpu.arriving.append(copy)
        return copy if is_on_gpu(tensor) else _put(copy)


class Work(TorchDispatchMode):
    """torch's operations on the GPU's tensors."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            return self._dispatch(operation, operation.overloadpacket.__name__, args, kwargs or {})

    def _dispatch(self, operation, name, args, kwargs):
        given = (args, {key: value for key, value in kwargs.items() if key != "out"})
        inputs = [value for value in tree_leaves(given) if isinstance(value, Tensor)]
        if not any(map(is_on_gpu, inputs)):
            return operation(*args, **kwargs)
        if name not in ONE_KERNEL and operation.has_kernel_for_dispatch_key("CompositeImplicitAutograd"):
            with self:
                result = operation._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
            return tree_map_only(Tensor, _put, result)

        indexes = [index for index in args[1] if index is not None] if name in ("index", "index_put_") else []
        for index in indexes:
            self.gpu.ledger.syncs += index.dtype == torch.bool or not is_on_gpu(index)
        strays = [tensor for tensor in inputs if tensor.dim() and not is_on_gpu(tensor)]
        if any(all(stray is not index for index in indexes) for stray in strays):
            raise RuntimeError(f"Expected all tensors to be on the same device, in {operation}")
        self.gpu.ledger.syncs += SYNCS.get(name, 0)

        result = self._compute(operation, name, args, kwargs)
        outputs = [_put(value) for value in tree_leaves(result) if isinstance(value, Tensor)]
        if not operation.is_view and name not in FREE and any(output.numel() for output in outputs):
            self.gpu.ledger.add_operation(name, inputs, outputs)
        return result

    def _compute(self, operation, name, args, kwargs):
        if name in PRODUCTS:
            return self._product(operation, args, kwargs.get("out"))
        if name == "_log_softmax" and self.gpu.hollow:
            return self.gpu.draw_log_probs(torch.empty_like(args[0]))
        if name == "scaled_dot_product_attention":
            tensors = [value for value in args if isinstance(value, Tensor)]
            for tensor in tensors:  # or CUDA would take its slow way, which holds every score
                steps = [step for step, n in zip(tensor.stride()[:3], tensor.shape, strict=False) if n > 1]
                assert (tensor.dim(), tensor.dtype) == (4, args[0].dtype)
                assert not any(step * tensor.itemsize % 16 for step in (*steps, tensor.storage_offset()))
            mixed = operation(*tree_map_only(Tensor, Tensor.float, args), **kwargs).to(args[0].dtype)
            return mixed.transpose(1, 2).contiguous().transpose(1, 2)  # CUDA's layout
        return operation(*args, **kwargs)

    def _product(self, operation, args, out):
        """16-bit factors are summed in fp32, as tensor cores do."""
        *addend, first, second = (value for value in args if isinstance(value, Tensor))
        dtype = args[-1] if isinstance(args[-1], torch.dtype) else first.dtype
        assert first.dtype == second.dtype
        assert dtype in (first.dtype, torch.float32)
        assert all(tensor.dtype in (first.dtype, dtype) for tensor in addend)
        result = torch.empty(*first.shape[:-1], second.shape[-1], dtype=dtype) if out is None else out
        if self.gpu.hollow:
            return result
        return result.copy_(operation.overloadpacket.default(*(t.float() for t in (*addend, first, second))))
