"""Vectors of fp32 for numba, whose own vectoriser will not keep a tile of sums in registers.

They are LLVM's vectors, so they compile for any CPU, and one that is wider than a register takes several.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model


class Vector(types.Type):
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"Vector({lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(ir.FloatType(), vector.lanes))


def _address(context: Any, builder: Any, signature: Any, arguments: Any, vector: Vector) -> Any:
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, arguments[0])
    parts = zip(cgutils.unpack_tuple(builder, arguments[1]), index_type, strict=True)
    index = [context.cast(builder, part, kind, types.intp) for part, kind in parts]
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, index)
    return builder.bitcast(pointer, context.get_value_type(vector).as_pointer())


def _pick(builder: Any, first: Any, second: Any, lanes: Sequence[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), list(lanes)))


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """The `lanes` values that lie in memory from `array[index]` on. `lanes` must be a constant."""
    vector = Vector(lanes.literal_value)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments, vector)
        return builder.load(address, align=4, typ=context.get_value_type(vector))

    return vector(array, index, lanes), build


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments, vector), align=4)

    return types.none(array, index, vector), build


@intrinsic(prefer_literal=True)
def full(_: Any, value: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        blank = ir.Constant(ir.VectorType(ir.FloatType(), 1), None)
        single = builder.insert_element(blank, arguments[0], ir.IntType(32)(0))
        return _pick(builder, single, single, [0] * lanes.literal_value)

    return Vector(lanes.literal_value)(types.float32, lanes), build


@intrinsic
def join(_: Any, first: Any, second: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _pick(builder, arguments[0], arguments[1], range(2 * first.lanes))

    return Vector(2 * first.lanes)(first, second), build


def _half(lanes_of: Callable[[int], range]) -> Any:
    @intrinsic
    def half(_: Any, vector: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return _pick(builder, arguments[0], arguments[0], lanes_of(vector.lanes))

        return Vector(vector.lanes // 2)(vector), build

    return half


lower, upper = _half(lambda lanes: range(lanes // 2)), _half(lambda lanes: range(lanes // 2, lanes))
evens, odds = _half(lambda lanes: range(0, lanes, 2)), _half(lambda lanes: range(1, lanes, 2))


@intrinsic
def maximum(_: Any, first: Any, second: Any) -> Any:
    """Lane by lane. A NaN in `first` stays."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *arguments), arguments[1], arguments[0])

    return first(first, second), build


@intrinsic
def positive_lanes(_: Any, vector: Any) -> Any:
    """A bit for each of 64 lanes, set where it is above 0 or NaN."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(builder.fcmp_unordered(">", arguments[0], arguments[0].type(None)), ir.IntType(64))

    return types.uint64(Vector(64)), build


@intrinsic
def exp(_: Any, vector: Any) -> Any:
    """e to each lane, to within a few roundings, for lanes from -80 to 80."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        floats, integers = arguments[0].type, ir.VectorType(ir.IntType(32), vector.lanes)

        def multiply_add(first: Any, second: Any, third: Any) -> Any:
            return builder.fadd(builder.fmul(first, second, flags=["contract"]), third, flags=["contract"])

        # e^x = 2^n e^r. Adding 1.5 × 2^23 rounds n into the low bits, and 127 more makes them an exponent.
        rounder = floats([1.5 * 2**23 + 127] * vector.lanes)
        rounded = multiply_add(arguments[0], floats([1.4426950408889634] * vector.lanes), rounder)
        rest = multiply_add(builder.fsub(rounded, rounder), floats([-0.6931471805599453] * vector.lanes), arguments[0])
        series = floats([1 / 720] * vector.lanes)
        for factorial in (120, 24, 6, 2, 1, 1):
            series = multiply_add(series, rest, floats([1 / factorial] * vector.lanes))
        power = builder.shl(builder.bitcast(rounded, integers), integers([23] * vector.lanes))
        return builder.fmul(series, builder.bitcast(power, floats))

    return vector(vector), build


def _define(operation: Any, instruction: str) -> None:
    @intrinsic
    def apply(_: Any, first: Any, second: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments, flags=["contract"])

        return first(first, second), build

    @overload(operation, strict=False)
    def choose(first: Any, second: Any) -> Any:
        return (lambda first, second: apply(first, second)) if isinstance(first, Vector) and first == second else None


_define(operator.add, "fadd")
_define(operator.iadd, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
