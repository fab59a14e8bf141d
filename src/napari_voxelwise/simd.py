"""A numba type that holds one float32 for each of 16 voxels, in vector registers.

numba vectorises neither `np.exp` nor loops with branches. With `Lanes`, a kernel is written as if
for one voxel, with `where` in place of `if`, and LLVM maps it to the processor's own vector width.
Numbers mix freely with lanes. Arrays are (blocks, rows, 16): 16 voxels a block, one quantity a row.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.extending import (
    intrinsic,
    lower_builtin,
    lower_cast,
    models,
    register_model,
    type_callable,
)
from numpy.typing import DTypeLike

from napari_voxelwise.geometry import Array

WIDTH = 16
CACHE_LINE = 64


def empty(blocks: int, rows: int, dtype: DTypeLike = np.float32) -> Array:
    """Starts on a cache line, so that no vector straddles two."""
    size = blocks * rows * WIDTH * np.dtype(dtype).itemsize
    memory = np.empty(size + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(blocks, rows, WIDTH)


def full(blocks: int, rows: int, value: float, dtype: DTypeLike = np.float32) -> Array:
    array = empty(blocks, rows, dtype)
    array.fill(value)
    return array


def pack(values: Array, dtype: DTypeLike = np.float32) -> Array:
    """(voxels, rows) as blocks; spare lanes are zero."""
    whole, rest = divmod(len(values), WIDTH)
    packed = empty(whole + bool(rest), values.shape[1], dtype)
    by_voxel = packed.transpose(0, 2, 1)
    by_voxel[:whole] = values[: whole * WIDTH].reshape(whole, WIDTH, values.shape[1])
    by_voxel[whole:, :rest] = values[whole * WIDTH :]
    by_voxel[whole:, rest:] = 0
    return packed


def unpack(packed: Array) -> Array:
    """Blocks as (voxels, rows), spare lanes included."""
    return packed.transpose(0, 2, 1).reshape(-1, packed.shape[1])


Lanes = Any
Mask = Any  # one truth value a lane

# Without numba's reference counting, passing arrays around costs no atomic operations.
inline: Callable[[Callable[..., Any]], Any] = numba.njit(
    forceinline=True, error_model="numpy", _nrt=False, no_cpython_wrapper=True
)

FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
WORDS = ir.VectorType(ir.IntType(32), WIDTH)
TRUTHS = ir.VectorType(ir.IntType(1), WIDTH)


class VectorType(types.Type):
    """Scalars of the kind `scalar` convert to it."""

    scalar: type

    def can_convert_from(self, context: Any, other: types.Type) -> Any:
        return Conversion.safe if isinstance(other, self.scalar) else None


class LanesType(VectorType):
    scalar = types.Number


class MaskType(VectorType):
    scalar = types.Boolean


lanes, mask = LanesType("Lanes"), MaskType("Mask")
register_model(LanesType)(partial(models.PrimitiveModel, be_type=FLOATS))
register_model(MaskType)(partial(models.PrimitiveModel, be_type=TRUTHS))


def _splat(builder: Any, vector: ir.VectorType, value: Any) -> Any:
    first = builder.insert_element(vector(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, WORDS(None))


@lower_cast(types.Number, LanesType)
def _number_to_lanes(context: Any, builder: Any, source: Any, _: Any, value: Any) -> Any:
    return _splat(builder, FLOATS, context.cast(builder, value, source, types.float32))


@lower_cast(types.Boolean, MaskType)
def _boolean_to_mask(context: Any, builder: Any, source: Any, _: Any, value: Any) -> Any:
    return _splat(builder, TRUTHS, value)


def _operator(function: Any, signature: Any, emit: Callable[..., Any]) -> None:
    """Let `emit(builder, *values)` implement `function` wherever an operand is a vector."""

    def accept(*operands: types.Type) -> Any:
        return signature if signature.args[0] in operands else None

    typer = (lambda a: accept(a)) if len(signature.args) == 1 else (lambda a, b: accept(a, b))
    type_callable(function)(lambda _: typer)
    lower_builtin(function, *signature.args)(lambda _, builder, __, values: emit(builder, *values))


def _llvm(name: str, builder: Any, value: Any) -> Any:
    kind = ir.FunctionType(FLOATS, [FLOATS])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{WIDTH}f32")
    return builder.call(function, [value])


def _arithmetic(name: str, builder: Any, a: Any, b: Any) -> Any:
    return getattr(builder, name)(a, b, flags=["contract"])


def _compare(symbol: str, builder: Any, a: Any, b: Any) -> Any:
    return builder.fcmp_ordered(symbol, a, b)


def _extreme(symbol: str, builder: Any, a: Any, b: Any) -> Any:
    """min or max; a NaN in the first operand gives the second."""
    return builder.select(_compare(symbol, builder, a, b), a, b)


for _name, _code in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _function in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        _operator(_function, lanes(lanes, lanes), partial(_arithmetic, _code))
for _name, _code in {"lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items():
    _operator(getattr(operator, _name), mask(lanes, lanes), partial(_compare, _code))
_operator(operator.neg, lanes(lanes), ir.IRBuilder.fneg)
_operator(abs, lanes(lanes), partial(_llvm, "fabs"))
_operator(operator.and_, mask(mask, mask), ir.IRBuilder.and_)
_operator(operator.or_, mask(mask, mask), ir.IRBuilder.or_)
_operator(operator.invert, mask(mask), ir.IRBuilder.not_)


def _instruction(signature: Any, emit: Callable[..., Any]) -> tuple[Any, Any]:
    return signature, lambda _, builder, __, values: emit(builder, *values)


@intrinsic
def broadcast(_: Any, number: Any) -> Any:
    """The same number in every lane."""
    return _instruction(lanes(lanes), lambda _, value: value)


@intrinsic
def minimum(_: Any, a: Any, b: Any) -> Any:
    return _instruction(lanes(lanes, lanes), partial(_extreme, "<"))


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    return _instruction(lanes(lanes, lanes), partial(_extreme, ">"))


@intrinsic
def sqrt(_: Any, x: Any) -> Any:
    return _instruction(lanes(lanes), partial(_llvm, "sqrt"))


@intrinsic
def where(_: Any, condition: Any, yes: Any, no: Any) -> Any:
    return _instruction(lanes(mask, lanes, lanes), ir.IRBuilder.select)


@intrinsic
def anywhere(_: Any, condition: Any) -> Any:
    def emit(builder: Any, value: Any) -> Any:
        bits = builder.bitcast(value, ir.IntType(WIDTH))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return _instruction(types.boolean(mask), emit)


@intrinsic
def split_power_of_two(_: Any, x: Any) -> Any:
    """(n, x - n) for the integer n nearest x, with n given as 2**n. Needs |x| < 126."""

    def emit(builder: Any, x: Any) -> Any:
        # Adding 1.5 * 2**23 rounds x into the low bits, where 127 is the exponent's bias.
        rounder = FLOATS([1.5 * 2**23 + 127] * WIDTH)
        rounded = builder.fadd(x, rounder)
        power = builder.shl(builder.bitcast(rounded, WORDS), WORDS([23] * WIDTH))
        rest = builder.fsub(x, builder.fsub(rounded, rounder))
        return cgutils.pack_array(builder, [builder.bitcast(power, FLOATS), rest])

    return _instruction(types.UniTuple(lanes, 2)(lanes), emit)


@intrinsic
def split_exponent(_: Any, x: Any) -> Any:
    """(n, m) with x = m * 2**n and m between the square roots of 1/2 and 2. Needs x > 0."""

    def emit(builder: Any, x: Any) -> Any:
        bits, mantissa_bits, root_half = builder.bitcast(x, WORDS), WORDS([23] * WIDTH), 0x3F3504F3
        n = builder.ashr(builder.sub(bits, WORDS([root_half] * WIDTH)), mantissa_bits)
        m = builder.bitcast(builder.sub(bits, builder.shl(n, mantissa_bits)), FLOATS)
        return cgutils.pack_array(builder, [builder.sitofp(n, FLOATS), m])

    return _instruction(types.UniTuple(lanes, 2)(lanes), emit)


@intrinsic
def in_blocks(_: Any, array: Any, rows: Any) -> Any:
    """The same (blocks, `rows`, 16) array. The compiler now knows its shape, so that it can work
    out addresses once, and not at each `load` and `store`.
    """

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        view = context.make_array(array)(context, builder, values[0])
        shape = builder.insert_value(view.shape, values[1], 1)
        view.shape = builder.insert_value(shape, context.get_constant(types.intp, WIDTH), 2)
        return view._getvalue()

    return array(array, types.intp), emit


def _address(context: Any, builder: Any, kind: Any, array: Any, *index: Any) -> Any:
    view = context.make_array(kind)(context, builder, array)
    item = cgutils.get_item_pointer(context, builder, kind, view, index)
    vector = ir.VectorType(context.get_data_type(kind.dtype), WIDTH)
    return builder.bitcast(item, vector.as_pointer()), vector


@intrinsic
def load(_: Any, array: Any, i: Any, j: Any, k: Any) -> Any:
    """The 16 floats or unsigned integers from `array[i, j, k]` on. Bounds are not checked."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address, vector = _address(context, builder, array, *values)
        value = builder.load(address, align=1, typ=vector)
        return value if array.dtype == types.float32 else builder.uitofp(value, FLOATS)

    return lanes(array, types.intp, types.intp, types.intp), emit


class _WholeStore(ir.StoreInstr):
    """LLVM would make a masked store of one that keeps some lanes, which is slow on AMD's Zen."""

    def descr(self, text: list[str]) -> None:
        super().descr(text)
        text[-1] = text[-1].replace("store", "store volatile", 1)


@intrinsic
def store(_: Any, array: Any, i: Any, j: Any, k: Any, value: Any) -> Any:
    """The inverse of `load`, for float32 arrays."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address, _ = _address(context, builder, array, *values[:-1])
        builder.store(values[-1], address, align=1).__class__ = _WholeStore
        return context.get_dummy_value()

    return types.none(array, types.intp, types.intp, types.intp, lanes), emit


@intrinsic
def uniform(_: Any, generator: Any) -> Any:
    """Draws from (0, 1), by xoshiro128+ on a uint32 (1, 4, 16) state: one stream a lane."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        def words(n: int) -> Any:
            return WORDS([n] * WIDTH)

        index = partial(context.get_constant, types.intp)
        addresses = [
            _address(context, builder, generator, values[0], index(0), index(row), index(0))[0]
            for row in range(4)
        ]
        a, b, c, d = (builder.load(address, align=1, typ=WORDS) for address in addresses)
        top_bits = builder.or_(builder.lshr(builder.add(a, d), words(8)), words(1))
        c, d = builder.xor(c, a), builder.xor(d, b)
        state = (
            builder.xor(a, d),
            builder.xor(b, c),
            builder.xor(c, builder.shl(b, words(9))),
            builder.or_(builder.shl(d, words(11)), builder.lshr(d, words(21))),
        )
        for word, address in zip(state, addresses, strict=True):
            builder.store(word, address, align=1)
        return builder.fmul(builder.sitofp(top_bits, FLOATS), FLOATS([2.0**-24] * WIDTH))

    return lanes(generator), emit
