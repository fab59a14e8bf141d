"""Plain Python as part of a vectorised kernel, for code whose size depends on the model.

An `unrolled` function runs once, while its caller is compiled. Its loops, lists and calls vanish;
what remains is the arithmetic that it did on its `Traced` arguments, in registers.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy.lib.mixins import NDArrayOperatorsMixin

from napari_voxelwise import simd, simd_math
from napari_voxelwise.compiled import kernel
from napari_voxelwise.ivim.models.derivatives import SMALLEST, Dual

OPERATIONS: dict[np.ufunc, Any] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.negative: operator.neg,
    np.absolute: abs,
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
    np.bitwise_and: operator.and_,
    np.bitwise_or: operator.or_,
    np.invert: operator.invert,
    np.minimum: simd.minimum,
    np.maximum: simd.maximum,
    np.sqrt: simd.sqrt,
    np.exp: simd_math.exp,
    np.log: simd_math.log,
}


class Traced(NDArrayOperatorsMixin):
    """A kernel's value of the numba type `kind`. Without a builder, only types are worked out."""

    def __init__(self, tracer: "Tracer", kind: Any, value: Any = None) -> None:
        self.tracer, self.kind, self.value = tracer, kind, value

    def __array_ufunc__(self, function: np.ufunc, _: str, /, *operands: Any, **__: Any) -> Any:
        if any(isinstance(each, Dual) for each in operands):
            return NotImplemented
        if function is np.power:
            base, exponent = operands
            if isinstance(exponent, int) and exponent == 2:
                return base * base
            return np.exp(exponent * np.log(np.maximum(base, SMALLEST)))
        if function is np.multiply and getattr(operands[1], "kind", None) == simd.mask:
            return call(simd.where, operands[1], operands[0], 0.0)
        return call(OPERATIONS[function], *operands)

    def __getitem__(self, index: Any) -> Any:
        return call(operator.getitem, self, index)


class Tracer:
    def __init__(self, typing: Any, context: Any = None, builder: Any = None) -> None:
        self.typing, self.context, self.builder = typing, context, builder

    def call(self, function: Any, *operands: Any) -> Traced:
        given = [self.pack(each) for each in operands]
        kind = self.typing.resolve_value_type(function)
        signature = self.typing.resolve_function_type(kind, tuple(each.kind for each in given), {})
        if not self.builder:
            return Traced(self, signature.return_type)
        values = [
            self.context.cast(self.builder, each.value, each.kind, wanted)
            for each, wanted in zip(given, signature.args, strict=True)
        ]
        result = self.context.get_function(kind, signature)(self.builder, values)
        return Traced(self, signature.return_type, result)

    def unpack(self, kind: Any, value: Any) -> Any:
        """Tuples become lists, and literal strings themselves."""
        if isinstance(kind, types.StringLiteral):
            return kind.literal_value
        if isinstance(kind, types.BaseTuple):
            return [
                self.unpack(item, self.builder and self.builder.extract_value(value, index))
                for index, item in enumerate(kind)
            ]
        return Traced(self, kind, value)

    def pack(self, item: Any) -> Traced:
        if isinstance(item, Traced):
            return item
        if isinstance(item, list | tuple):
            parts = [self.pack(each) for each in item]
            kind, values = types.Tuple([each.kind for each in parts]), [p.value for p in parts]
            value = self.builder and self.context.make_tuple(self.builder, kind, values)
            return Traced(self, kind, value)
        kind = types.intp if isinstance(item, int) else types.float32
        return Traced(self, kind, self.builder and self.context.get_constant(kind, item))


def call(function: Any, *operands: Any) -> Any:
    """Within an `unrolled` function, call what a kernel can call."""
    tracer = next(each.tracer for each in operands if isinstance(each, Traced))
    return tracer.call(function, *operands)


def unrolled(function: Callable[..., Any]) -> Any:
    """Let kernels call `function`. It gets tuples as lists, and constant strings as they are."""

    def run(tracer: Tracer, kind: Any, value: Any = None) -> Traced:
        return tracer.pack(function(*tracer.unpack(kind, value)))

    def typer(typing: Any, *kinds: Any) -> Any:
        arguments = types.StarArgTuple(kinds)

        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            return run(Tracer(typing, context, builder), arguments, values[0]).value

        return run(Tracer(typing), arguments).kind(arguments), emit

    return intrinsic(prefer_literal=True)(typer)


def model_kernel(name: str, signature: str) -> Callable[[Callable[..., Any]], Any]:
    """Declare a module's kernel for one model. `compiled.load` knows it as "module:name"."""
    return kernel(signature, variant=name, _nrt=False)
