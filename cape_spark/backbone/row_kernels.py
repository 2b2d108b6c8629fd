"""Row-by-row work on a CPU in fp32, where torch would take several passes or multiply zeros."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from cape_spark.backbone.kernels.simd import full, load, positive_lanes, prefetch, store
from cape_spark.compiled import compiled

SPARSE_MULTIPLE = 128
"""`relu_product` takes weights whose sides are multiples of this."""


@compiled(error_model="numpy", fastmath={"reassoc", "contract"})
def normalise_rows(rows: np.ndarray, epsilon: float, normalised: np.ndarray) -> None:
    for row in range(len(rows)):
        squares = np.float32(0)
        for column in range(rows.shape[1]):
            squares += rows[row, column] * rows[row, column]
        factor = np.float32(1 / np.sqrt(squares / rows.shape[1] + epsilon))
        for column in range(rows.shape[1]):
            normalised[row, column] = rows[row, column] * factor


@compiled
def relu_product(inputs: np.ndarray, weight: np.ndarray, outputs: np.ndarray) -> None:
    """`relu(inputs) @ weight`. A trained model's ReLU passes about one value in ten, and only those are multiplied."""
    passed = np.empty(inputs.shape[1], np.uint64)
    for row in range(len(inputs)):
        count = 0
        for start in range(0, inputs.shape[1], 64):
            for line in range(start, start + 64, 16):
                prefetch(inputs, (row + 1, line))
            lanes = positive_lanes(load(inputs, (row, start), 64))
            while lanes:
                passed[count] = np.uint64(start) + trailing_zeros(lanes)
                count += 1
                lanes &= lanes - np.uint64(1)
        # Two halves of a row at once keep more loads in flight.
        half = weight.shape[1] // 2
        for start in range(0, half, 64):
            first = second = full(0, 64)
            for unit in passed[:count]:
                value = full(inputs[row, unit], 64)
                first += load(weight, (unit, start), 64) * value
                second += load(weight, (unit, half + start), 64) * value
            store(outputs, (row, start), first)
            store(outputs, (row, half + start), second)
