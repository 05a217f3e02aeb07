"""SIMD arithmetic lane by lane, and vectors that are only partly loaded or stored."""

import math
from typing import Any

from llvmlite import ir
from numba import types

from runners.kernels.cpu import simd
from runners.kernels.cpu.simd import _I32, Vector, _call, _filled, _operation

_LN2_HIGH, _LN2_LOW = 0.693145751953125, 1.42860682030941723212e-6  # The first has few digits.
# By bits: the fraction's bits, the exponent's bias, the series' degree and the lowest argument.
_FORMATS = {32: (23, 127, 7, -80.0), 64: (52, 1023, 13, -700.0)}


def _suffix(kind: Any) -> str:
    return f"v{kind.count}{kind.element.intrinsic_name}"


def _first_lanes(builder: Any, count: Any, num_lanes: int) -> Any:
    """Return the mask of the first `count` lanes."""
    counts = _filled(builder, builder.trunc(count, _I32), num_lanes)
    return builder.icmp_signed("<", counts.type([_I32(n) for n in range(num_lanes)]), counts)


def _instruction(name: str) -> Any:
    def operation(typing: Any, left: Any, right: Any) -> Any:
        return left(left, left), lambda context, builder, _, values: getattr(builder, name)(*values)

    operation.__name__ = operation.__qualname__ = name
    return _operation(operation)


plus, minus, times, divided = map(_instruction, ("fadd", "fsub", "fmul", "fdiv"))


@_operation
def four(typing: Any, array: Any, number: Any) -> Any:
    """Return a vector of four times `number`, in the computed type of `array`."""
    real = simd._real(array)
    signature = Vector(real, 4)(array, real)
    return signature, lambda context, builder, _, values: _filled(builder, values[1], 4)


@_operation
def lane(typing: Any, vector: Any, index: Any) -> Any:
    signature = vector.dtype(vector, types.int64)
    return signature, lambda context, builder, _, values: builder.extract_element(*values)


@_operation
def if_above(typing: Any, left: Any, right: Any, chosen: Any, other: Any) -> Any:
    """Return `chosen` in the lanes where `left > right`, and `other` in the rest."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *values[:2]), *values[2:])

    return left(left, left, left, left), build


@_operation
def dot(typing: Any, left: Any, right: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        terms, count = builder.fmul(*values), left.num_lanes
        while count > 1:
            count //= 2
            indices = ir.VectorType(_I32, count)
            low = builder.shuffle_vector(terms, terms, indices(list(range(count))))
            high = builder.shuffle_vector(terms, terms, indices(list(range(count, 2 * count))))
            terms = builder.fadd(low, high)
        return builder.extract_element(terms, _I32(0))

    return left.dtype(left, left), build


@_operation
def exp(typing: Any, vector: Any) -> Any:
    """Return e^x for x ≤ 0, as 2^n times a Taylor series of the rest. Results near the type's
    smallest are 0, and NaN stays NaN. The kernel must not allow reordered arithmetic."""
    fraction_bits, bias, degree, lowest = _FORMATS[vector.dtype.bitwidth]

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        x, kind = values[0], values[0].type
        words = ir.VectorType(ir.IntType(vector.dtype.bitwidth), kind.count)

        def multiply_add(*terms: Any) -> Any:
            return _call(builder, f"llvm.fmuladd.{_suffix(kind)}", kind, *terms)

        # Adding this rounds to a whole number n, and leaves the exponent of 2^n in the last bits.
        shift = kind(1.5 * 2**fraction_bits + bias)
        shifted = multiply_add(x, kind(1 / math.log(2)), shift)
        n = builder.fsub(shifted, shift)
        rest = multiply_add(n, kind(-_LN2_LOW), multiply_add(n, kind(-_LN2_HIGH), x))
        series = kind(1 / math.factorial(degree))
        for power in reversed(range(degree)):
            series = multiply_add(series, rest, kind(1 / math.factorial(power)))
        scale = builder.shl(builder.bitcast(shifted, words), words(fraction_bits))
        result = builder.fmul(series, builder.bitcast(scale, kind))
        return builder.select(builder.fcmp_ordered("<", x, kind(lowest)), kind(None), result)

    return vector(vector), build


@_operation
def load_part(typing: Any, like: Any, array: Any, offset: Any, count: Any) -> Any:
    """Load at most `count` numbers. The other lanes are 0, and their memory is not touched."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = simd._vector_address(context, builder, array, values[1:3], like.num_lanes)
        kind = ir.VectorType(context.get_data_type(array.dtype), like.num_lanes)
        mask = _first_lanes(builder, values[3], like.num_lanes)
        name = f"llvm.masked.load.{_suffix(kind)}.p0"
        stored = _call(builder, name, kind, address, _I32(1), mask, kind(None))
        return simd._widened(builder, stored)

    return like(like, array, types.int64, types.int64), build


@_operation
def store_part(typing: Any, array: Any, offset: Any, count: Any, vector: Any) -> Any:
    """Store at most the first `count` lanes."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = simd._vector_address(context, builder, array, values[:2], vector.num_lanes)
        stored = simd._narrowed(builder, values[3], array)
        mask = _first_lanes(builder, values[2], vector.num_lanes)
        name = f"llvm.masked.store.{_suffix(stored.type)}.p0"
        _call(builder, name, ir.VoidType(), stored, address, _I32(1), mask)

    return types.void(array, types.int64, types.int64, vector), build
