"""Sixteen float32 values as one Numba value, so that a kernel works on sixteen frames at once.

LLVM maps the vector onto whatever SIMD registers the CPU has. No lane reads another, so a
frame's result does not depend on its neighbours. Scratch arrays are float32 [rows, LANES],
C-contiguous, and nothing here checks bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16
Lanes = Any  # For annotations: the type exists only in compiled code.

# Without Numba's runtime a kernel cannot allocate, and counts no references.
kernel = njit(_nrt=False, error_model="numpy", nogil=True, no_cpython_wrapper=True)

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTS = ir.VectorType(ir.IntType(32), LANES)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


_lanes = _LanesType()


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def scratch(rows: int) -> np.ndarray:
    """Zeroed float32 [rows, LANES], each row on a cache line of its own."""
    raw = np.zeros((rows + 1) * LANES, np.float32)
    skip = -raw.ctypes.data % (4 * LANES) // 4
    return raw[skip : skip + rows * LANES].reshape(rows, LANES)


def _vectors(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    """The arguments as vectors: a number is copied to every lane."""
    vectors = []
    for value, kind in zip(args, signature.args, strict=True):
        if kind != _lanes:
            number = context.cast(builder, value, kind, types.float32)
            value = builder.insert_element(_FLOATS(None), number, ir.IntType(32)(0))
            value = builder.shuffle_vector(value, value, _INTS(0))
        vectors.append(value)
    return vectors


def _define(function: Any, emit: Callable[..., Any]) -> None:
    """Teach Numba a two-argument `function` on lanes; either argument may be a number."""

    @type_callable(function)
    def typer(_context: Any) -> Any:
        return lambda a, b: _lanes if _lanes in (a, b) else None

    for kinds in (_lanes, _lanes), (_lanes, types.Number), (types.Number, _lanes):
        lower_builtin(function, *kinds)(lambda *call: emit(call[1], *_vectors(*call)))


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=("contract",))


def _extreme(comparison: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(comparison, a, b), a, b)


for _function, _emit in {
    operator.add: _arithmetic("fadd"),
    operator.iadd: _arithmetic("fadd"),
    operator.sub: _arithmetic("fsub"),
    operator.mul: _arithmetic("fmul"),
    operator.truediv: _arithmetic("fdiv"),
    np.maximum: _extreme(">"),
    np.minimum: _extreme("<"),
}.items():
    _define(_function, _emit)


def _address(context: Any, builder: Any, kind: Any, array: Any, offset: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), _FLOATS.as_pointer())


def _row_address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    offset = builder.mul(args[1], args[1].type(LANES))
    return _address(context, builder, signature.args[0], args[0], offset)


@intrinsic
def load(_typing: Any, rows: Any, row: Any) -> Any:
    """`rows[row]`."""
    return _lanes(rows, types.intp), lambda *call: call[1].load(_row_address(*call), align=4)


@intrinsic
def store(_typing: Any, rows: Any, row: Any, value: Any) -> Any:
    """`rows[row] = value`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _row_address(context, builder, signature, args), align=4)

    return types.void(rows, types.intp, _lanes), emit


@intrinsic
def full(_typing: Any, number: Any) -> Any:
    """`number` in every lane."""
    return _lanes(number), lambda *call: _vectors(*call)[0]


@intrinsic
def if_above(_typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then if a > b else otherwise`, lane by lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right, yes, no = _vectors(context, builder, signature, args)
        return builder.select(builder.fcmp_ordered(">", left, right), yes, no)

    return _lanes(a, b, then, otherwise), emit


@intrinsic
def any_positive(_typing: Any, value: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(">", args[0], _FLOATS(0)), ir.IntType(LANES))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(_lanes), emit


@intrinsic
def sqrt(_typing: Any, value: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        kind, name = ir.FunctionType(_FLOATS, [_FLOATS]), f"llvm.sqrt.v{LANES}f32"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)

    return _lanes(_lanes), emit


@intrinsic
def _split_float(_typing: Any, value: Any) -> Any:
    """(m, e) with value = m * 2**e and m within a factor of sqrt(2) of 1."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits, sqrt_half = builder.bitcast(args[0], _INTS), _INTS(0x3F3504F3)
        exponent = builder.ashr(builder.sub(bits, sqrt_half), _INTS(23))
        mantissa = builder.sub(bits, builder.shl(exponent, _INTS(23)))
        parts = builder.bitcast(mantissa, _FLOATS), builder.sitofp(exponent, _FLOATS)
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(_lanes, 2)(_lanes), emit


@kernel
def log2(value: Lanes) -> Lanes:
    """Of positive values, to 1e-7, by the atanh series."""
    mantissa, exponent = _split_float(value)
    z = (mantissa - 1) / (mantissa + 1)
    z2 = z * z
    return exponent + z * (2 / np.log(2)) * (1 + z2 * (1 / 3 + z2 * (1 / 5 + z2 * (1 / 7))))


@kernel
def decibels(power: Lanes) -> Lanes:
    """Floored at -100 dB."""
    return log2(np.maximum(power, 1e-10)) * (10 * np.log10(2))


@kernel
def dot(weights: np.ndarray, rows: np.ndarray, first: int) -> Lanes:
    """The sum of `weights[i] * rows[first + i]`. The number of weights is a multiple of four."""
    a = b = c = d = full(0)
    for quad in range(len(weights) // 4):
        i = np.uintp(4 * quad)
        a += weights[i] * load(rows, first + 4 * quad)
        b += weights[i + np.uintp(1)] * load(rows, first + 4 * quad + 1)
        c += weights[i + np.uintp(2)] * load(rows, first + 4 * quad + 2)
        d += weights[i + np.uintp(3)] * load(rows, first + 4 * quad + 3)
    return (a + b) + (c + d)


@intrinsic
def transpose(
    _typing: Any, source: Any, reads: Any, read_from: Any, target: Any, writes: Any, write_from: Any
) -> Any:
    """Transpose a LANES x LANES tile between arrays that are read as flat.

    `target[write_from + writes[i] + j] = source[read_from + reads[j] + i]`.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def addresses(at: int) -> list[Any]:
            starts = context.make_array(signature.args[at + 1])(context, builder, args[at + 1]).data
            offsets = [builder.load(cgutils.gep(builder, starts, i)) for i in range(LANES)]
            array = signature.args[at], args[at]
            return [
                _address(context, builder, *array, builder.add(offset, args[at + 2]))
                for offset in offsets
            ]

        half = LANES // 2
        zips = [_INTS([s + i // 2 + i % 2 * LANES for i in range(LANES)]) for s in (0, half)]
        tile = [builder.load(address, align=4) for address in addresses(0)]
        for _ in range(LANES.bit_length() - 1):
            tile = [
                builder.shuffle_vector(tile[i], tile[i + half], z)
                for i in range(half)
                for z in zips
            ]
        for vector, address in zip(tile, addresses(3), strict=True):
            builder.store(vector, address, align=4)

    return types.void(source, reads, types.intp, target, writes, types.intp), emit
