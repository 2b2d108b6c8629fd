"""What kernels need of the processor and numba does not offer. LLVM makes them for any processor."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 32


@intrinsic
def prefetch(_: Any, array: Any, position: Any) -> tuple[Any, Any]:
    """Starts loading `array[position]`. It never faults, wherever that lies."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(8).as_pointer())
        word = ir.IntType(32)
        prototype = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        read, keep_close, is_data = word(0), word(3), word(1)
        builder.call(
            builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=prototype), [address, read, keep_close, is_data]
        )

    return types.void(array, position), generate


@intrinsic
def count_bits(_: Any, bits: Any) -> tuple[Any, Any]:
    return types.int64(types.uint64), lambda _context, builder, _signature, arguments: builder.ctpop(arguments[0])


@intrinsic
def count_smaller(_: Any, values: Any, size: Any, first: Any, ranks: Any) -> tuple[Any, Any]:
    """For `LANES` of the int32 `values` from `first` on, how many of `values[:size]` are smaller, into `ranks`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source, target = (context.make_array(signature.args[at])(context, builder, arguments[at]).data for at in (0, 3))
        vector = ir.VectorType(ir.IntType(32), LANES)
        zeros = vector(None)

        def lanes(data: Any) -> Any:
            return builder.bitcast(builder.gep(data, [arguments[2]]), vector.as_pointer())

        own, smaller = builder.load(lanes(source), align=4), cgutils.alloca_once_value(builder, zeros)
        with cgutils.for_range(builder, arguments[1]) as loop:
            value = builder.insert_element(zeros, builder.load(builder.gep(source, [loop.index])), ir.IntType(32)(0))
            is_smaller = builder.icmp_signed("<", builder.shuffle_vector(value, zeros, zeros), own)
            builder.store(builder.add(builder.load(smaller), builder.zext(is_smaller, vector)), smaller)
        builder.store(builder.load(smaller), lanes(target), align=4)

    return types.void(values, size, first, ranks), generate
