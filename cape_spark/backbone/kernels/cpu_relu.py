"""A ReLU and the product after it on a CPU. A trained model's ReLU passes about one value in ten."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from cape_spark.backbone.kernels.simd import full, load, positive_lanes, store
from cape_spark.compiled import compiled

SIDE_MULTIPLE = 64
"""The kernel takes weights whose sides are multiples of this."""


@compiled
def add_relu_product(inputs: np.ndarray, weight: np.ndarray, hidden: np.ndarray) -> None:
    """`hidden += relu(inputs) @ weight`, multiplying only the values that pass."""
    passed = np.empty(inputs.shape[1], np.uint64)
    for row in range(len(inputs)):
        count = 0
        for start in range(0, inputs.shape[1], 64):
            lanes = positive_lanes(load(inputs, (row, start), 64))
            while lanes:
                passed[count] = np.uint64(start) + trailing_zeros(lanes)
                count += 1
                lanes &= lanes - np.uint64(1)
        for start in range(0, weight.shape[1], 64):
            total = full(0, 64)
            for place in range(count):
                total += load(weight, (passed[place], start), 64) * full(inputs[row, passed[place]], 64)
            store(hidden, (row, start), load(hidden, (row, start), 64) + total)
