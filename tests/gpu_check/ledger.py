"""What a simulated GPU was asked to do, and how long an H100 would take over it."""

import math
from collections import Counter
from dataclasses import dataclass, field

BYTES_A_SECOND = {
    "matmul": 2.4e12,
    "attention": 1.8e12,
    "index": 0.8e12,
    "sort": 0.15e12,
    "pointwise": 2.4e12,
    "strided": 1.2e12,
}
FLOPS, ATTENTION_FLOPS = 684e12, 150e12
LAUNCH_SECONDS, SYNC_SECONDS = 7e-6, 15e-6
"""Of the host's time."""

PRODUCTS = {"mm", "addmm", "bmm"}
SORTS = {"sort", "_unique2", "isin", "topk", "nonzero", "searchsorted"}
GATHERS = {"index", "index_select", "gather", "embedding"}
SCATTERS = {"index_put_", "index_copy_", "index_add_", "scatter_", "scatter_add_"}
FILLS = {"zero_", "fill_", "new_zeros", "zeros_like", "ones_like", "full_like", "new_ones", "new_full"}


@dataclass
class Ledger:
    syncs: int = 0
    launches: int = 0
    bytes: Counter = field(default_factory=Counter)
    """By the name of the operation or kernel, as `seconds` are."""
    seconds: Counter = field(default_factory=Counter)

    @property
    def host_seconds(self):
        return self.launches * LAUNCH_SECONDS + self.syncs * SYNC_SECONDS

    def add(self, name, kind, moved, flops=0):
        self.launches += 1
        self.bytes[name] += moved
        self.seconds[name] += max(
            moved / BYTES_A_SECOND[kind], flops / (FLOPS if kind == "matmul" else ATTENTION_FLOPS)
        )

    def add_operation(self, name, inputs, outputs):
        """One of torch's. Each byte that it reads counts once, and so does each that it writes."""
        read, written, first = size_of(*inputs), size_of(*outputs), size_of(*inputs[:1])
        if name in PRODUCTS:
            self.add(name, "matmul", read + written, 2 * outputs[0].numel() * inputs[-1].shape[-2])
        elif name == "scaled_dot_product_attention":
            (*heads, queries, size), keys = inputs[0].shape, inputs[1].shape[2]
            flops = 4 * math.prod(heads) * size * rounded_up(queries, 64) * rounded_up(keys, 64)
            self.add(name, "attention", read + written, flops)
        elif name in GATHERS:
            self.add(name, "index", read - first + min(first, written) + written)
        elif name in SCATTERS:
            self.add(name, "index", read - first + inputs[-1].numel() * inputs[0].itemsize)
        elif name in FILLS:
            self.add(name, "pointwise", written)
        else:
            layouts = {(tensor.dtype, tensor.shape) for tensor in inputs if tensor.dim()}
            is_plain = len(layouts) <= 1 and all(tensor.is_contiguous() for tensor in inputs)
            kind = "sort" if name in SORTS else "pointwise" if is_plain else "strided"
            self.add(name, kind, read - first * (name == "copy_") + written)


def size_of(*tensors):
    """Their bytes, without the repeats of an expanded axis."""
    return sum(
        tensor.itemsize * math.prod(n for n, step in zip(tensor.shape, tensor.stride(), strict=True) if step or not n)
        for tensor in tensors
        if tensor is not None
    )


def rounded_up(count, multiple):
    return -(-count // multiple) * multiple
