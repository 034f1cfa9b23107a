"""The machine operations that kernels need and Numba does not offer.

They are written in LLVM's portable terms, so they compile for any processor.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types

from transforms.core.jit import checks_bounds, inline, intrinsic

WORD_BYTES = 8
COPY_BYTES = 32
VECTOR_BYTES = 64
LANES = 32

_BYTE, _INT32, _INT64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
# For each byte, the positions of its bits, the set ones first.
_SET_BITS = np.array(
    [sorted(range(8), key=lambda i: (~byte >> i) & 1) for byte in range(256)], "i2"
)


def _pointer(context: Any, builder: Any, kind: Any, array: Any, index: Any, to: Any) -> Any:
    """The address of `array[index]` as a pointer to `to`, which may span several items."""
    view = context.make_array(kind)(context, builder, array)
    if checks_bounds():
        items = context.get_abi_sizeof(to) * 8 // kind.dtype.bitwidth
        for edge in (index, builder.add(index, _INT64(max(items - 1, 0)))):
            cgutils.do_boundscheck(context, builder, edge, view.nitems)
    return builder.bitcast(builder.gep(view.data, [index]), to.as_pointer())


def _read(context: Any, builder: Any, kind: Any, array: Any, index: Any, to: Any) -> Any:
    return builder.load(_pointer(context, builder, kind, array, index, to), align=1)


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _spread(builder: Any, value: Any, vector: Any) -> Any:
    first = builder.insert_element(vector(None), builder.trunc(value, vector.element), _INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT32, vector.count)(None))


def _reduce(builder: Any, operation: str, vector: Any) -> Any:
    name = f"llvm.vector.reduce.{operation}.v{vector.type.count}{vector.type.element}"
    return _call(builder, name, vector.type.element, vector)


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """`array[index]`, without the cost of allowing for a negative index."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        item = context.get_data_type(array.dtype)
        value = _read(context, builder, array, args[0], args[1], item)
        return context.cast(builder, value, array.dtype, result)

    result = types.int64 if isinstance(array.dtype, types.Integer) else array.dtype
    return result(array, types.int64), generate


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """`array[index] = value`, for integers, likewise."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> None:
        address = _pointer(
            context, builder, array, args[0], args[1], context.get_data_type(array.dtype)
        )
        builder.store(context.cast(builder, args[2], types.int64, array.dtype), address)

    return types.void(array, types.int64, types.int64), generate


@intrinsic
def publish(_: Any, array: Any, index: Any, value: Any) -> Any:
    """`store`, such that a thread that sees the value also sees every store before it."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> None:
        item = context.get_data_type(array.dtype)
        address = _pointer(context, builder, array, args[0], args[1], item)
        builder.store_atomic(builder.trunc(args[2], item), address, "release", item.width // 8)

    return types.void(array, types.int64, types.int64), generate


@intrinsic
def load_word(_: Any, array: Any, index: Any) -> Any:
    """The 8 bytes at `array[index]`, as one little-endian integer."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return _read(context, builder, array, args[0], args[1], _INT64)

    return types.int64(array, types.int64), generate


@intrinsic
def per_vector(_: Any, array: Any) -> Any:
    """The items in `COPY_BYTES`, as a constant. With `array.itemsize` it would take a division."""
    return types.int64(array), lambda *_: _INT64(COPY_BYTES * 8 // array.dtype.bitwidth)


@intrinsic
def copy_vector(_: Any, source: Any, start: Any, target: Any, at: Any) -> Any:
    """Copies `COPY_BYTES` bytes from `source[start]` to `target[at]`."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> None:
        vector = ir.VectorType(_BYTE, COPY_BYTES)
        value = _read(context, builder, source, args[0], args[1], vector)
        builder.store(value, _pointer(context, builder, target, args[2], args[3], vector), align=1)

    return types.void(source, types.int64, target, types.int64), generate


@intrinsic
def bytes_between(_: Any, array: Any, index: Any, low: Any, high: Any) -> Any:
    """A mask whose bit i says whether `low <= array[index + i] <= high`, for 64 bytes."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        vector = ir.VectorType(_BYTE, VECTOR_BYTES)
        value = _read(context, builder, array, args[0], args[1], vector)
        width = _spread(builder, builder.sub(args[3], args[2]), vector)
        above = builder.sub(value, _spread(builder, args[2], vector))
        inside = builder.icmp_unsigned("<=", above, width)
        return builder.bitcast(inside, _INT64)

    return types.int64(array, types.int64, types.int64, types.int64), generate


@intrinsic
def differing_bytes(_: Any, array: Any, index: Any, other: Any, at: Any) -> Any:
    """A mask whose bit i says whether the two differ in their i-th byte, for `COPY_BYTES`."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        vector = ir.VectorType(_BYTE, COPY_BYTES)
        left = _read(context, builder, array, args[0], args[1], vector)
        right = _read(context, builder, other, args[2], args[3], vector)
        return builder.zext(
            builder.bitcast(builder.icmp_unsigned("!=", left, right), _INT32), _INT64
        )

    return types.int64(array, types.int64, other, types.int64), generate


@intrinsic
def masked_dot(_: Any, array: Any, index: Any, masks: Any, at: Any, factors: Any) -> Any:
    """The sum of `(word & mask) * factor` over the words in `COPY_BYTES`, modulo 2**64."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        vector = ir.VectorType(_INT64, COPY_BYTES // WORD_BYTES)
        words = _read(context, builder, array, args[0], args[1], vector)
        kept = builder.and_(words, _read(context, builder, masks, args[2], args[3], vector))
        return _reduce(
            builder,
            "add",
            builder.mul(kept, _read(context, builder, factors, args[4], _INT64(0), vector)),
        )

    return types.int64(array, types.int64, masks, types.int64, factors), generate


@intrinsic
def lowest_lane(_: Any, array: Any, index: Any, count: Any) -> Any:
    """`min(array[index : index + min(count, LANES)])`, for unsigned 32-bit integers."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        vector = ir.VectorType(_INT32, LANES)
        counts = _spread(builder, args[2], vector)
        is_inside = builder.icmp_signed("<", vector(list(range(LANES))), counts)
        lanes = _read(context, builder, array, args[0], args[1], vector)
        lanes = builder.select(is_inside, lanes, vector([-1] * LANES))
        return builder.zext(_reduce(builder, "umin", lanes), _INT64)

    return types.int64(array, types.int64, types.int64), generate


@intrinsic
def lowest_bit(_: Any, mask: Any) -> Any:
    """The position of the lowest set bit; 64 if there is none."""

    def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.false_bit)

    return types.int64(types.int64), generate


@intrinsic
def count_bits(_: Any, mask: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, args: builder.ctpop(args[0])


@intrinsic
def _copy_plus(_: Any, source: Any, start: Any, addend: Any, target: Any, at: Any) -> Any:
    """`target[at : at + 8] = source[start : start + 8] + addend`, for 16-bit integers."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> None:
        vector = ir.VectorType(ir.IntType(16), 8)
        value = _read(context, builder, source, args[0], args[1], vector)
        value = builder.add(value, _spread(builder, args[2], vector))
        builder.store(value, _pointer(context, builder, target, args[3], args[4], vector), align=1)

    return types.void(source, types.int64, types.int64, target, types.int64), generate


@intrinsic
def usually(_: Any, condition: Any) -> Any:
    """The condition, with the advice to keep the registers for the case where it holds."""

    def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
        bit = cgutils.true_bit
        return _call(builder, "llvm.expect.i1", bit.type, args[0], bit)

    return types.boolean(types.boolean), generate


@intrinsic
def choose(_: Any, condition: Any, this: Any, that: Any) -> Any:
    """`this if condition else that`, never by a branch, which the processor would guess wrong."""

    def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
        chosen = builder.select(*args)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return types.int64(types.boolean, types.int64, types.int64), generate


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Starts to bring `array[index]` into the processor's cache."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> None:
        address = _pointer(context, builder, array, args[0], args[1], _BYTE)
        for_reading, keep_close, is_data = _INT32(0), _INT32(3), _INT32(1)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, for_reading, keep_close, is_data)

    return types.void(array, types.int64), generate


@inline
def copy(source: Any, start: int, end: int, target: Any, at: int) -> int:
    """Copies `source[start:end]` to `target[at:]` and returns the position after it.

    Whole vectors are moved, so both arrays need slack, and what follows the copy is overwritten.
    """
    step = per_vector(source)
    copy_vector(source, start, target, at)
    done = step
    while done < end - start:
        copy_vector(source, start + done, target, at + done)
        done += step
    return at + end - start


@inline
def list_bits(mask: int, first: int, target: np.ndarray, at: int) -> int:
    """Lists `first + i` for each set bit i, as `copy` would, in 16-bit integers. Never branches."""
    for low in range(0, 64, 8):
        byte = (mask >> low) & 0xFF
        _copy_plus(_SET_BITS, 8 * byte, first + low, target, at)
        at += count_bits(byte)
    return at
